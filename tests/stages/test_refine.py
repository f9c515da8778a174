import numpy as np
import pytest
from scipy import sparse, special, stats
from sklearn.metrics import normalized_mutual_info_score as nmi

from embedded import Embedded, blobs, planted_graph
from graphshoal.compute.clustering import blockmodel
from graphshoal.compute.clustering.blockmodel import Model, believed, clusters_of, leads_of
from graphshoal.errors import CollapseError
from graphshoal.stages.cluster import refine, trial
from graphshoal.storage.artifacts.clusters import BLOCK_MODEL, Centres
from graphshoal.storage.artifacts.handles import ASSIGNMENTS, CONFIDENCE


def csr(graph, weighted=False):
    return graph.indptr.astype("i8"), graph.indices.astype("i4"), graph.data[: graph.nnz * weighted].astype("f4")


def counted(graph, rows, labels, weighted=False):
    return blockmodel.count(labels.max() + 1, csr(graph, weighted), rows, labels, believed(labels))


def run_of(folder, graph, features, learned, related=True, **options):
    """A run whose embedding is `learned`, from the graph alone, and then the smoothed features."""
    smoothed = features + related * (graph @ features) / np.maximum(graph.sum(axis=1), 1)[:, None]
    run = Embedded(folder, np.hstack([learned, smoothed]), graph, **options)
    run._save("features", "features.zarr", features, np.float16)
    run.facts["propagate"] |= {
        "agreement": 0.05 * related,
        "related": related,
        "close": False,
        "width": features.shape[1],
    }
    run.facts["embed"] = {"backend": "given", "learned_width": learned.shape[1]}
    return run


def around(labels, noise, seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(labels.max() + 1, 16))[labels] + noise * random.normal(size=(len(labels), 16))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("f4")


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sweep_is_the_formula(weighted):
    rows, labels = blobs([1500, 700, 300], width=5, noise=2)
    graph = planted_graph(labels, degree=3, weighted=weighted)
    fitted = Model.fit(counted(graph, rows, labels, weighted))
    model = Model(fitted.slopes, fitted.intercepts, fitted.votes, 0.2)
    beliefs = believed(labels, np.random.default_rng(0).random(len(labels)).round(1))
    found, counts = blockmodel.sweep(model, csr(graph, weighted), rows, beliefs)
    chosen, leads = clusters_of(found), leads_of(found)

    draws = (graph.sum(axis=1) / np.maximum(graph.power(2).sum(axis=1), 1e-30))[:, None]
    sure, held = (draws * (graph @ (np.eye(3)[labels] * lead)) for lead in (1, leads_of(beliefs)[:, None]))
    links = np.eye(3)[labels].T @ sure + 0.1
    means = np.stack([rows[labels == cluster].mean(axis=0) for cluster in range(3)])
    within = np.cov((rows - means[labels]).T, bias=True)
    scores = np.stack([stats.multivariate_normal(mean, within).logpdf(rows) for mean in means], axis=1)
    scores += np.log(np.bincount(labels))
    scores += held @ np.log(links / links.sum(axis=1, keepdims=True)).T / (0.8 + 0.2 * sure.sum(axis=1))[:, None]
    posterior = special.softmax(scores, axis=1)
    np.testing.assert_allclose(leads, np.diff(np.sort(posterior))[:, -1], atol=0.015)
    np.testing.assert_array_equal(chosen[leads > 0.01], posterior.argmax(axis=1)[leads > 0.01])
    np.testing.assert_allclose(counts.links, posterior.T @ held, rtol=0.01)
    np.testing.assert_allclose(counts.sums, posterior.T @ rows, atol=0.5)


def test_neighbours_are_correlated_only_where_clusters_hide_structure():
    rows, labels = blobs([500] * 4)
    graph = planted_graph(labels, degree=20)
    assert counted(graph, rows, labels).correlation < 0.01
    assert counted(graph, rows, np.where(np.arange(2000) % 2, labels, 0)).correlation > 0.1


def test_sweeps_over_a_dense_graph_do_not_swing_every_node_one_way():
    rows, labels = blobs([100] * 6, noise=3)
    graph = np.triu(np.random.default_rng(0).random((600, 600)) < np.where(labels[:, None] == labels, 0.65, 0.4), 1)
    graph = sparse.csr_array((graph | graph.T).astype("f4"))
    found = np.where(np.random.default_rng(1).random(600) < 0.3, labels, np.arange(600) % 11 % 6)
    counts, beliefs = counted(graph, rows, found), believed(found)
    for _ in range(30):
        beliefs, counts = blockmodel.sweep(Model.fit(counts), csr(graph), rows, beliefs)
    assert nmi(labels, clusters_of(beliefs)) > 0.95


def test_a_starved_cluster_keeps_its_members_even_if_that_starves_another():
    before, after = believed(np.array([0, 0, 1, 2])), believed(np.array([0, 0, 0, 1]))
    blockmodel.keep_alive(before, after, np.ones(3, "i8"))
    assert clusters_of(after).tolist() == [0, 0, 1, 2]
    assert leads_of(after).tolist() == [1, 1, 0, 0]


@pytest.fixture(scope="module")
def planted():
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(4), [600, 400, 300, 200]))
    return labels, planted_graph(labels, degree=10, inside=0.7)


def test_edges_and_features_together_beat_k_means(tmp_path, planted):
    labels, graph = planted
    found = []
    for sweeps in (0, None):
        run = run_of(tmp_path / str(sweeps), graph, around(labels, 3, 1), around(labels, 5, 2))
        facts = run.run("cluster", k=4, sweeps=sweeps)
        found.append(run.read("cluster", ASSIGNMENTS.name))
    assert nmi(labels, found[1]) > max(nmi(labels, found[0]) + 0.2, 0.85)

    centres, stored = Centres.open(run.store("cluster")), run.read("embed", "embeddings.zarr").astype(float)
    assert centres.sizes.tolist() == np.bincount(found[1]).tolist() == sorted(centres.sizes, reverse=True)
    assert facts["inertia"] == pytest.approx(np.square(stored - centres.points[found[1]]).sum(), rel=1e-5)
    confidence = run.read("cluster", CONFIDENCE.name)
    is_right = found[1] == labels
    assert confidence[is_right].mean() > confidence[~is_right].mean() + 0.1

    model, lens = blockmodel.unpack(run.store("cluster").load_arrays(BLOCK_MODEL))
    traits = lens.project(run.read("embed", "embeddings.zarr"), run.read("features", "features.zarr"))
    again = clusters_of(blockmodel.sweep(model, csr(graph), traits, believed(found[1]))[0])
    assert (again == found[1]).mean() > 0.99


def test_features_with_clusters_of_their_own_do_not_overrule_a_clear_graph(tmp_path, planted):
    labels, other = planted[0], np.roll(planted[0], 1)
    run = run_of(tmp_path, planted_graph(labels, 10), around(other, 0.2, 1), around(labels, 2, 2), related=False)
    assert run.run("cluster", k=4)["start"] == "the graph"
    assert nmi(labels, run.read("cluster", ASSIGNMENTS.name)) > 0.95


def test_the_features_decide_where_the_graph_is_noise(tmp_path, planted):
    labels, other = planted[0], np.roll(planted[0], 1)
    run = run_of(tmp_path, planted_graph(other, inside=0), around(labels, 0.5, 1), around(other, 9, 2), related=False)
    facts = run.run("cluster", k=4)
    assert (facts["start"], facts["model"]) == ("the features", "broad")
    assert nmi(labels, run.read("cluster", ASSIGNMENTS.name)) > 0.95


def test_clusters_that_link_to_each_other_sharpen_what_the_features_say(tmp_path, planted):
    labels, random = planted[0], np.random.default_rng(0)
    pairs = random.integers(len(labels), size=(2, 40_000))
    pairs = pairs[:, labels[pairs[0]] == (labels[pairs[1]] + 1) % 4]
    graph = sparse.csr_array((np.ones(pairs.size, "f4"), np.hstack([pairs, pairs[::-1]])), shape=(1500, 1500)).sign()
    found = []
    for sweeps in (0, None):
        run = run_of(tmp_path / str(sweeps), graph, around(labels, 2, 1), around(labels * 0, 9, 2), related=False)
        run.facts["propagate"]["related"] = sweeps == 0
        run.run("cluster", k=4, sweeps=sweeps)
        found.append(nmi(labels, run.read("cluster", ASSIGNMENTS.name)))
    assert found[1] > found[0] + 0.1


@pytest.mark.parametrize("levels", [1, 5])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_category_that_is_often_wrong_does_not_become_the_clusters(tmp_path, planted, monkeypatch, levels, is_large):
    (labels, graph), random = planted, np.random.default_rng(0)
    told = np.where(random.random(1500) < 0.5, labels, random.integers(4, size=1500))
    codes = np.eye(4 * levels, dtype="f4")[told * levels + random.integers(levels, size=1500)]
    monkeypatch.setattr(refine, "_WORK", 1 if is_large else refine._WORK)
    run = run_of(tmp_path, graph, codes - codes.mean(axis=0), around(labels, 1.5, 2))
    assert run.run("cluster", k=4)["model"] == "wary"
    assert nmi(labels, run.read("cluster", ASSIGNMENTS.name)) > 0.8 > 2 * nmi(labels, told)


def test_the_chosen_k_decides_whether_a_range_is_refined(tmp_path, planted):
    labels, graph = planted
    facts = run_of(tmp_path, graph, around(labels, 1, 1), around(labels, 1, 2)).run("cluster", k="2..600")
    assert (facts["k"], facts["sweeps"] > 0) == (4, True)


def test_far_too_many_clusters_all_keep_members(tmp_path, planted):
    labels, graph = planted
    run = run_of(tmp_path, graph, around(labels, 1, 1), around(labels, 1, 2))
    assert run.run("cluster", k=60)["k"] == 60


def test_threads_and_an_interruption_change_nothing(tmp_path, planted, monkeypatch):
    labels, graph = planted
    monkeypatch.setattr(refine, "_HEAT", 1)  # so that the winner has moved on from where it was judged
    first, second = (
        run_of(tmp_path / name, graph, around(labels, 3, 1), around(labels, 5, 2), block_rows=200) for name in "ab"
    )
    facts = first.run("cluster", k=4)
    assert facts["sweeps"] > 3

    # As on a large graph, nothing is cached and every sweep is saved. The last file cannot be written at first.
    monkeypatch.setattr(trial, "CACHED_ROWS", 0)
    obstacle = second.store("cluster").path(BLOCK_MODEL)
    obstacle.mkdir(parents=True)
    with pytest.raises(IsADirectoryError):
        second.run("cluster", k=4, threads=3)
    obstacle.rmdir()
    assert second.run("cluster", k=4, threads=2) == facts
    second.store("cluster").remove(f"{ASSIGNMENTS}/c.3.0")
    assert second.run("cluster", k=4) == facts
    for name in (ASSIGNMENTS.name, CONFIDENCE.name):
        np.testing.assert_array_equal(first.read("cluster", name), second.read("cluster", name))


def test_a_row_that_is_not_finite_is_refused_even_outside_the_sample(tmp_path, planted):
    labels, graph = planted
    rows = around(labels, 1, 1)
    rows[7] = np.nan
    with pytest.raises(CollapseError, match="not finite"):
        Embedded(tmp_path, rows, graph).run("cluster", k=4, sample_rows=20)
