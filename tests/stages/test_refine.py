import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import normalized_mutual_info_score as nmi

from embedded import Embedded, planted_graph
from graphshoal.errors import CollapseError
from graphshoal.stages import cluster
from graphshoal.stages.cluster import centres, refine
from graphshoal.storage.artifacts.clusters import Centres
from graphshoal.storage.artifacts.handles import ASSIGNMENTS, CONFIDENCE


def run_of(folder, graph, features, learned, related=True, **options):
    """A run whose embedding is `learned`, from the graph alone, and then the smoothed features."""
    smoothed = features + related * (graph @ features) / np.maximum(graph.sum(axis=1), 1)[:, None]
    run = Embedded(folder, np.hstack([learned, smoothed]), graph, **options)
    run._save("features", "features.zarr", features, np.float16)
    run.facts["features"]["width"], run.facts["embed"]["learned_width"] = features.shape[1], learned.shape[1]
    return run


def around(labels, noise, seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(labels.max() + 1, 16))[labels] + noise * random.normal(size=(len(labels), 16))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("f4")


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
    assert facts["explanation"].startswith("The clusters rest on the edges (") and 0.05 < facts["feature_share"] < 0.5


def test_confidence_is_about_the_chance_of_being_right(tmp_path):
    labels = np.arange(4000) % 4
    run = run_of(tmp_path, planted_graph(labels, degree=6, inside=0.6), around(labels, 3, 1), around(labels, 5, 2))
    run.run("cluster", k=4)
    found, confidence = run.read("cluster", ASSIGNMENTS.name), run.read("cluster", CONFIDENCE.name)
    is_right = np.array([np.bincount(labels[found == number]).argmax() for number in range(4)])[found] == labels
    for low, high in [(0, 0.4), (0.4, 0.8), (0.8, 0.98), (0.98, 1.01)]:
        own = (low <= confidence) & (confidence < high)
        lead = confidence[own].mean()  # over the next cluster, so the probability is from that to (1 + lead) / 2
        assert lead - 0.1 < is_right[own].mean() < (1 + lead) / 2 + 0.05


def test_features_with_clusters_of_their_own_do_not_overrule_a_clear_graph(tmp_path, planted):
    labels, other = planted[0], np.roll(planted[0], 1)
    run = run_of(tmp_path, planted_graph(labels, 10), around(other, 0.2, 1), around(labels, 2, 2), related=False)
    assert run.run("cluster", k=4)["explanation"] == "The clusters rest on the edges alone."
    assert nmi(labels, run.read("cluster", ASSIGNMENTS.name)) > 0.95


def test_the_features_decide_where_the_graph_is_noise(tmp_path, planted):
    labels, other = planted[0], np.roll(planted[0], 1)
    run = run_of(tmp_path, planted_graph(other, inside=0), around(labels, 0.5, 1), around(other, 9, 2), related=False)
    assert run.run("cluster", k=4)["explanation"] == "The clusters rest on the features alone."
    assert nmi(labels, run.read("cluster", ASSIGNMENTS.name)) > 0.95


def test_clusters_that_link_to_each_other_sharpen_what_the_features_say(tmp_path, planted):
    labels, random = planted[0], np.random.default_rng(0)
    pairs = random.integers(len(labels), size=(2, 40_000))
    pairs = pairs[:, labels[pairs[0]] == (labels[pairs[1]] + 1) % 4]
    graph = sparse.csr_array((np.ones(pairs.size, "f4"), np.hstack([pairs, pairs[::-1]])), shape=(1500, 1500)).sign()
    found = []
    for sweeps in (0, None):
        run = run_of(tmp_path / str(sweeps), graph, around(labels, 2, 1), around(labels * 0, 9, 2), related=False)
        run.run("cluster", k=4, sweeps=sweeps)
        found.append(nmi(labels, run.read("cluster", ASSIGNMENTS.name)))
    assert found[1] > found[0] + 0.1


def test_the_chosen_k_decides_whether_a_range_is_refined(tmp_path, planted):
    labels, graph = planted
    facts = run_of(tmp_path, graph, around(labels, 1, 1), around(labels, 1, 2)).run("cluster", k="2..600")
    assert (facts["k"], facts["sweeps"] > 0) == (4, True)


def test_far_too_many_clusters_all_keep_members(tmp_path, planted):
    labels, graph = planted
    run = run_of(tmp_path, graph, around(labels, 1, 1), around(labels, 1, 2))
    assert run.run("cluster", k=60)["k"] == 60


@pytest.mark.parametrize("k", [600, "auto"])
def test_many_small_communities_are_found_and_only_the_largest_get_centres(tmp_path, monkeypatch, k):
    monkeypatch.setattr(centres, "_UNASKED_CENTRES", 200)
    labels = np.arange(9000) % 600
    run = Embedded(tmp_path, around(labels, 3, 1), planted_graph(labels, degree=12))
    assert run.run("cluster", k=k)["k"] == pytest.approx(600, abs=0 if k == 600 else 10)
    assert nmi(labels, run.read("cluster", ASSIGNMENTS.name)) > 0.99
    found = Centres.open(run.store("cluster"))
    assert (found.sizes.sum(), len(found.points)) == (9000, 600 if k == 600 else 200)


def test_k_means_is_refined_above_the_full_models_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster.candidates, "resizes_communities", lambda *_: False)
    monkeypatch.setattr(cluster.Pool, "add_levels", lambda *_: None)
    labels = np.arange(9000) % 600
    found = []
    for sweeps in (0, None):
        run = Embedded(tmp_path / str(sweeps), around(labels, 0.7, 1), planted_graph(labels, degree=12))
        assert run.run("cluster", k=600, sweeps=sweeps)["k"] == 600
        found.append(nmi(labels, run.read("cluster", ASSIGNMENTS.name)))
    assert found[1] > found[0] + 0.05


def test_threads_and_an_interruption_change_nothing(tmp_path, planted, monkeypatch):
    labels, graph = planted
    first, second = (
        run_of(tmp_path / name, graph, around(labels, 3, 1), around(labels, 5, 2), block_rows=200) for name in "ab"
    )
    facts = first.run("cluster", k=4, sample_rows=1000)
    assert facts["sweeps"] > 2

    # As on a large graph, every sweep is saved. The run stops in its second, and must not choose again.
    monkeypatch.setattr(cluster.graph, "_CHECKPOINT_ENTRIES", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        sweep = refine.Refinement.sweep
        patch.setattr(refine.Refinement, "sweep", lambda self: interrupt() if len(self.state.scores) else sweep(self))
        second.run("cluster", k=4, sample_rows=1000, threads=3)
    with monkeypatch.context() as patch:
        patch.setattr(cluster.graph, "choose", None)
        assert second.run("cluster", k=4, sample_rows=1000, threads=2) == facts
    second.store("cluster").remove(f"{ASSIGNMENTS.name}/c.3.0")
    assert second.run("cluster", k=4, sample_rows=1000) == facts
    for name in (ASSIGNMENTS.name, CONFIDENCE.name):
        np.testing.assert_array_equal(first.read("cluster", name), second.read("cluster", name))


def interrupt():
    raise KeyboardInterrupt


def test_a_row_that_is_not_finite_is_refused_even_outside_the_sample(tmp_path, planted):
    labels, graph = planted
    rows = around(labels, 1, 1)
    rows[7] = np.nan
    with pytest.raises(CollapseError, match="not finite"):
        Embedded(tmp_path, rows, graph).run("cluster", k=4, sample_rows=20)
