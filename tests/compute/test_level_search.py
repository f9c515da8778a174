import networkx as nx
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from graphshoal.compute.communities import aggregate, dense, finest, from_cells, leiden
from graphshoal.compute.communities.around import around
from graphshoal.compute.communities.components import beneath
from graphshoal.compute.communities.graph import in_memory
from graphshoal.compute.communities.labels import compact
from graphshoal.compute.communities.resize import limit_size, to_k
from graphshoal.compute.communities.search import find_levels
from graphshoal.compute.kernels.threads import Team
from nested_graphs import THREE_LEVELS, are_connected, are_nested, planted, random_graph, symmetric, within


def swept(adjacency, team=None):
    return in_memory(adjacency.indptr, adjacency.indices, adjacency.data, team or Team(1))


def columns(hierarchy):
    return hierarchy.columns(hierarchy.finest)


def assert_sound(adjacency, hierarchy, connected_from=0):
    assert are_nested(columns(hierarchy))
    for place, (level, labels) in enumerate(zip(hierarchy.levels, columns(hierarchy).T, strict=True)):
        assert place < connected_from or are_connected(adjacency, labels)
        assert np.array_equal(level.sizes, np.bincount(labels))
        assert level.volumes == pytest.approx(np.bincount(labels, adjacency.sum(axis=1)), rel=1e-4)
        assert level.inside == pytest.approx(np.bincount(labels, within(adjacency, labels).sum(axis=1)), abs=1e-2)


def agreement(truth, hierarchy):
    return [adjusted_rand_score(*pair) for pair in zip(truth.T, columns(hierarchy).T, strict=True)]


@pytest.fixture(scope="module")
def three_levels():
    adjacency, truth = planted(12_000, 120_000, *THREE_LEVELS)
    return adjacency, truth, find_levels(swept(adjacency), 0)


def test_three_planted_levels_give_three(three_levels):
    adjacency, truth, found = three_levels
    assert_sound(adjacency, found)
    assert min(agreement(truth, found)) > 0.97


def test_uneven_sizes_degrees_and_a_hub():
    adjacency, truth = planted(15_000, 220_000, [(10, 300), (4, 20)], [0.55, 0.25], exponent=2.5, hub=3000)
    assert min(agreement(truth, find_levels(swept(adjacency), 0))) > 0.9


@pytest.fixture
def as_if_large(monkeypatch):
    for module, name in (aggregate, "_LEAST_LIMIT"), (leiden, "_THOROUGH_ENTRIES"):
        monkeypatch.setattr(module, name, 0)


def noisy_cells(communities):
    """Each community in three parts, with a node in twenty put anywhere."""
    random = np.random.default_rng(0)
    cells = 3 * communities + random.integers(3, size=len(communities))
    return compact(np.where(random.random(len(cells)) < 0.05, random.permutation(cells), cells).astype(np.int32))


def test_cells_merge_into_large_communities_and_their_themes(as_if_large):
    adjacency, truth = planted(12_000, 150_000, [(500, 500), (4, 4)], [0.5, 0.3])
    graph = swept(adjacency)
    rungs = from_cells.best_rungs(graph, noisy_cells(truth[:, 1]), 0)
    assert [len(level) for level in rungs.levels] == [6, 24]
    assert_sound(adjacency, found := find_levels(graph, 0, shortcut=lambda: rungs))
    assert min(agreement(truth, found)) > 0.99


def test_cells_are_given_up_where_they_hide_small_communities_or_mean_nothing(as_if_large):
    adjacency, truth = planted(12_000, 120_000, *THREE_LEVELS)
    assert from_cells.best_rungs(swept(adjacency), noisy_cells(truth[:, 0]), 0) is None
    assert from_cells.best_rungs(swept(adjacency), noisy_cells(np.arange(12_000) % 20), 0) is None


@pytest.mark.parametrize("most_exact", [0, 512])
def test_a_graph_that_is_sampled_gives_the_same_levels_on_any_threads(as_if_large, monkeypatch, most_exact):
    monkeypatch.setattr(dense, "MOST_COMMUNITIES", most_exact)
    monkeypatch.setattr(finest, "_SAMPLED_ENTRIES", 2**14)
    monkeypatch.setattr(finest, "_LARGE_ENTRIES", 2**16)
    adjacency, truth = planted(15_000, 200_000, [(20, 100), (10, 10), (5, 5)], [0.5, 0.2, 0.15])
    found = find_levels(swept(adjacency), 0)
    with Team(5) as team:
        assert np.array_equal(columns(find_levels(swept(adjacency, team), 0)), columns(found))
    assert_sound(adjacency, found)
    assert min(agreement(truth, found)) > 0.97


@pytest.mark.parametrize(
    ("sizes", "edges", "share"), [((20, 200), 40_000, 0.6), ((500, 500), 40_000, 0.7), ((100, 100), 10_000, 0.9)]
)
def test_a_flat_block_model_gives_one_level(sizes, edges, share):
    adjacency, truth = planted(4000, edges, [sizes], [share])
    (score,) = agreement(truth, find_levels(swept(adjacency), 0))
    assert score > 0.9


@pytest.mark.parametrize(
    ("edges", "exponent", "is_weighted"),
    [(2500, None, False), (6000, 2.2, False), (30_000, None, False), (15_000, None, True)],
)
def test_a_random_graph_supports_no_level(edges, exponent, is_weighted):
    adjacency = random_graph(3000, edges, exponent)
    if is_weighted:
        pairs = np.column_stack(adjacency.nonzero())
        adjacency = symmetric(pairs[pairs[:, 0] < pairs[:, 1]], 3000, np.random.default_rng(0).lognormal(5, 1.5, edges))
    (level,) = find_levels(swept(adjacency), 0).levels
    assert level.evidence <= 0


def test_small_cliques_inside_communities_form_the_finest_level():
    random, cliques = np.random.default_rng(0), np.arange(4000).reshape(-1, 4)
    loose = planted(4000, 2000, [(20, 20)], [0])[0].nonzero()
    pairs = [cliques[:, [one, other]] for one in range(4) for other in range(one)]
    pairs.append(np.column_stack([np.arange(4000), np.arange(4000) // 40 * 40 + random.integers(40, size=4000)]))
    pairs = np.unique(np.sort(np.concatenate([*pairs, np.column_stack(loose)[:1000]])), axis=0)
    found = find_levels(swept(symmetric(pairs[pairs[:, 0] < pairs[:, 1]], 4000)), 0)
    assert adjusted_rand_score(np.arange(4000) // 4, found.finest) > 0.5
    assert max(adjusted_rand_score(np.arange(4000) // 40, labels) for labels in columns(found).T) > 0.8


@pytest.mark.parametrize("k", [1, 2, 10, 37, 60, 1000, 7000])
def test_any_k_is_reached_exactly(three_levels, k):
    adjacency, truth, found = three_levels
    labels = to_k(swept(adjacency), found, k, 0)
    assert np.array_equal(np.unique(labels), np.arange(k))
    if k == 10:
        assert adjusted_rand_score(truth[:, 0], labels) > 0.9


def test_small_components_take_none_of_the_k_clusters():
    graph = nx.disjoint_union_all([nx.barbell_graph(20, 0), nx.path_graph(2), nx.empty_graph(3)])
    graph = swept(nx.to_scipy_sparse_array(graph, dtype=np.float32))
    assert sorted(to_k(graph, find_levels(graph, 0), 2, 0).reshape(-1, 5)[:, 0]) == [-1, 0, 0, 0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("kind", ["merged", "noisy", "halved", "one"])
def test_levels_nest_around_any_clusters(three_levels, kind):
    adjacency, truth, communities = three_levels
    random = np.random.default_rng(0)
    clusters = {
        "merged": truth[:, 0] % 2,
        "noisy": np.where(random.random(12_000) < 0.02, random.integers(50, size=12_000), truth[:, 1]),
        "halved": 2 * truth[:, 2] + random.integers(2, size=12_000),
        "one": np.zeros(12_000),
    }[kind]
    clusters = compact(clusters.astype(np.int32))
    found, place = around(swept(adjacency), communities, clusters, 0)
    assert np.array_equal(found.labels(place), clusters)
    assert_sound(adjacency, found, connected_from=place + 1)
    assert (place, len(found)) == {"merged": (0, 4), "noisy": (1, 3), "halved": (3, 4), "one": (0, 4)}[kind]
    assert all(max(adjusted_rand_score(one, other) for other in columns(found).T) > 0.93 for one in truth.T)


@pytest.mark.parametrize("most", [1, 7, 40])
@pytest.mark.parametrize(
    "shape", [nx.complete_graph(100), nx.star_graph(100), nx.path_graph(300), nx.grid_2d_graph(15, 15)], ids=str
)
def test_a_size_limit_holds_where_nothing_suggests_a_split(shape, most):
    adjacency = nx.to_scipy_sparse_array(shape, dtype=np.float32)
    whole = beneath(None, swept(adjacency), np.zeros(len(shape), np.int32), 0.0)
    found = limit_size(swept(adjacency), whole, most, 0)
    assert_sound(adjacency, found)
    assert most / 4 <= found.levels[-1].sizes.max() <= most


@pytest.mark.parametrize("seed", range(25))
def test_tiny_graphs_of_any_density(seed):
    random = np.random.default_rng(seed)
    nodes = int(random.integers(2, 30))
    shape = nx.gnm_random_graph(nodes, int(random.integers(1, nodes * (1 + seed % 5))), seed)
    adjacency = nx.to_scipy_sparse_array(shape, dtype=np.float32)
    graph, clusters = swept(adjacency), compact(random.integers(1 + seed, size=nodes).astype(np.int32))
    communities = find_levels(graph, seed)
    assert_sound(adjacency, communities)
    found, place = around(graph, communities, clusters, seed)
    assert_sound(adjacency, limit_size(graph, found, 3, seed), connected_from=place + 1)
    k = int(random.integers(np.count_nonzero(graph.degrees))) + 1
    assert to_k(graph, communities, k, seed).max() + 1 == k
