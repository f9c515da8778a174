import math

import numpy as np
import pytest

from graphshoal.compute.graph import nested_synth, synth
from graphshoal.errors import InputError
from graphshoal.pipeline.cli.synth import synthesize, synthesize_nested


def edges_of(graph):
    blocks = [graph.block(block) for block in range(graph.blocks)]
    assert [start for start, _ in blocks] == [sum(len(rows) for _, rows in blocks[:at]) for at in range(len(blocks))]
    return np.concatenate([rows for _, rows in blocks])


def distinct(edges):
    """How many different pairs of different nodes there are."""
    low, high = edges.min(axis=1).astype(np.int64), edges.max(axis=1)
    keys = np.sort((low << 32 | high)[low != high])
    return 1 + np.count_nonzero(np.diff(keys))


@pytest.mark.parametrize("seed", range(40))
def test_any_size_has_exactly_the_edges_asked_for(seed):
    random = np.random.default_rng(seed)
    nodes = int(random.integers(3, 150))
    k, hub = int(random.integers(1, nodes if seed % 3 else 3)), int(random.integers(nodes)) * (seed % 2)
    most = math.comb(nodes - bool(hub), 2) + hub
    count = most if seed % 4 == 0 else int(random.integers(max(hub, 1), most + 1))
    edges = edges_of(synth.power_law(nodes, count, k, random.random(), 2.5, hub, seed))
    assert len(edges) == distinct(edges) == count
    assert 0 <= edges.min() <= edges.max() < nodes


def test_the_power_law_graph_is_as_described():
    graph = synth.power_law(200_003, 2_200_000, 20, 0.55, 2.5, 100_000, 0)
    edges, labels = edges_of(graph), graph.labels()
    degrees = np.sort(np.bincount(edges.ravel()))
    assert distinct(edges) == 2_200_000
    assert degrees[-1] == 100_000
    assert np.ptp(np.bincount(labels)) == 1
    tail = degrees[degrees >= 40][:-1]
    assert 1 + 1 / np.log(tail / 39.5).mean() == pytest.approx(2.5, abs=0.15)  # Hill's estimate of the exponent
    for part in (edges[:20_000], edges[-20_000:]):  # any stretch of the file looks like the whole
        assert (labels[part[:, 0]] == labels[part[:, 1]]).mean() == pytest.approx(0.527, abs=0.015)
        assert (part[1:, 0] == part[:-1, 0]).mean() < 0.005
    assert (labels[1:] == labels[:-1]).mean() == pytest.approx(1 / 20, abs=0.005)


def test_the_block_model_has_the_papers_probabilities_and_variances(tmp_path):
    made = synthesize(tmp_path, 1000, None, 32, 10, p=0.65, q=0.4, sigma_c=0.5, sigma=1.5)
    edges, features, labels = map(np.load, (made.edges, made.features, made.labels))
    within = np.count_nonzero(labels[edges[:, 0]] == labels[edges[:, 1]])
    centres = np.stack([features[labels == cluster].mean(axis=0) for cluster in range(10)])
    assert (edges.dtype, features.dtype, distinct(edges)) == (np.int32, np.float32, len(edges))
    assert (within / 49_500, (len(edges) - within) / 450_000) == pytest.approx((0.65, 0.4), abs=0.008)
    assert (centres.std(), (features - centres[labels]).std()) == pytest.approx((0.52, 1.5), abs=0.06)


def test_default_features_alone_do_not_reveal_the_clusters(tmp_path):
    from sklearn.metrics import normalized_mutual_info_score

    made = synthesize(tmp_path, 50_000, 10, 64, 100, half=True)
    features, labels = np.load(made.features).astype(np.float32), np.load(made.labels)
    centres = np.stack([features[labels == cluster].mean(axis=0) for cluster in range(100)])
    nearest = (features @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)  # better than k-means can do
    assert 0.15 < normalized_mutual_info_score(labels, nearest) < 0.4


def test_files_depend_on_the_seed_and_not_on_threads(tmp_path):
    def contents(folder, **options):
        synthesize(tmp_path / folder, 40_000, 1_100_000, 32, 5, **options)
        return [path.read_bytes() for path in sorted((tmp_path / folder).glob("*.npy"))]

    first = contents("a", threads=1)
    assert first == contents("b", threads=3)
    assert all(old != new for old, new in zip(first, contents("a", seed=1), strict=True))


def test_a_users_files_are_not_overwritten(tmp_path):
    (tmp_path / "edges.npy").write_text("mine")
    with pytest.raises(InputError, match="not generated"):
        synthesize(tmp_path, 10, 10, 2, 2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["labels.npy", "levels.npy"])
def test_a_new_recipe_spares_an_array_saved_among_the_generated_ones(tmp_path, name):
    synthesize(tmp_path, 10, 10, 2, 2)
    np.save(tmp_path / name, np.zeros(10, np.int32))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=f"{name} was not generated"):
        synthesize(tmp_path, 10, 10, 2, 2, seed=1)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": 46}, "--edges must be between 1 and 45"),
        ({"k": 11}, "-k"),
        ({"nodes": 2**31}, "--nodes"),
        ({"p": 0.5, "q": 0.1}, "either --edges"),
        ({"within": math.nan}, "--within"),
    ],
)
def test_impossible_graphs_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        synthesize(tmp_path, **{"nodes": 10, "edges": 10, "features": 2, "k": 2} | options)


@pytest.mark.parametrize(("exponent", "hub"), [(None, 0), (2.0, 1200)])
def test_a_nested_graph_has_distinct_edges_in_the_shares_asked_for(tmp_path, monkeypatch, exponent, hub):
    monkeypatch.setattr(nested_synth, "_BLOCK_EDGES", 1000)
    options = {"sizes": "100..300,3..5", "shares": "0.5,0.3", "exponent": exponent, "hub": hub}
    edges = np.load(synthesize_nested(tmp_path, 5000, 20_000, 4, **options).edges)
    levels = np.load(tmp_path / "levels.npy")
    assert len(edges) == distinct(edges) == 20_000 and np.bincount(edges.ravel()).max() >= hub
    assert np.array_equal(np.load(tmp_path / "labels.npy"), levels[:, 1]) and np.bincount(levels[:, 1]).max() <= 300
    together = (levels[edges[:, 0]] == levels[edges[:, 1]]).mean(axis=0)
    assert together == pytest.approx([0.83, 0.58], abs=0.15 if hub else 0.03)


@pytest.mark.parametrize(
    "options", [{"sizes": "a"}, {"sizes": "9..3,2,2"}, {"shares": "0.5"}, {"shares": "0.5,0.5,0.5"}]
)
def test_a_bad_nested_graph_is_refused(tmp_path, options):
    with pytest.raises(InputError, match=r"--sizes|--shares"):
        synthesize_nested(tmp_path, 5000, 20_000, 0, **options)
