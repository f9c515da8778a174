import numpy as np
import pytest

from embedded import blobs
from graphshoal.compute.clustering import lloyd, metrics
from graphshoal.compute.clustering.assignment import Tally, assign
from graphshoal.compute.clustering.kmeans import KMeans, settle
from graphshoal.compute.clustering.lloyd import Fit, Lloyd
from graphshoal.compute.clustering.nearest import nearest
from graphshoal.compute.clustering.repair import splits
from graphshoal.compute.kernels import faiss_calls


def accuracy(labels, clusters):
    return metrics.label_scores(metrics.contingency(labels, clusters, clusters.max() + 1))["accuracy"]


@pytest.mark.parametrize("seed", range(4))
def test_one_start_finds_a_hundred_planted_clusters(seed):
    rows, labels = blobs([60] * 100, width=32, noise=0.5, seed=seed)
    assert accuracy(labels, KMeans(seed, restarts=1).fit(rows, 100).labels) > 0.999


def test_repair_moves_a_centre_that_lloyd_cannot():
    rows, labels = blobs([200] * 4, noise=0.1)
    stuck = np.vstack([rows[labels == 0][:2], rows[labels == 1][0], rows[labels >= 2].mean(axis=0)])
    assert accuracy(labels, Lloyd().iterate(rows, stuck, 50).labels) < 0.7
    assert accuracy(labels, settle(Lloyd(), rows, stuck, 50).labels) == 1


def test_many_clusters_in_two_levels():
    rows, labels = blobs([16] * 800, width=32, noise=0.3)
    fit = KMeans(0).fit(rows, 800)
    assert len(fit.centres) == 800
    assert accuracy(labels, fit.labels) > 0.99


@pytest.mark.parametrize(("distinct", "repeats", "k"), [(2, 50, 5), (1, 9, 1), (7, 1, 7), (40, 30, 600), (600, 1, 600)])
def test_no_more_clusters_than_distinct_rows(distinct, repeats, k):
    rows = np.tile(blobs([1] * distinct)[0], (repeats, 1))
    fit = KMeans(0).fit(rows, k)
    assert np.bincount(fit.labels).tolist() == [repeats] * distinct
    assert np.allclose(fit.centres[fit.labels], rows, atol=2e-3)


@pytest.mark.parametrize("k", [9, 600])
def test_threads_do_not_change_the_fit(k):
    rows, _ = blobs([1500] * 6, noise=2)
    one, two = (KMeans(3, restarts=3, threads=threads).fit(rows, k) for threads in (1, 2))
    assert np.array_equal(one.centres, two.centres)
    assert (np.diff(np.bincount(one.labels)) <= 0).all()


def test_count_and_mean_are_exact_past_what_float32_counts():
    rows = np.full((2**20 + 1, 1), 0.1, np.float32)
    tally = Tally.empty(1, 1)
    for _ in range(17):
        tally.add(rows, np.zeros(len(rows), np.int32), np.zeros((1, 1), np.float32))
    assert tally.sizes[0] == 17 * (2**20 + 1) > 2**24
    assert tally.means[0, 0] == pytest.approx(float(rows[0, 0]), rel=1e-9)


def test_assign_is_the_nearest_centre_and_its_margin():
    rows, _ = blobs([300] * 5, noise=1.5)
    clusters, confidence = assign(rows[5:], rows[:5])
    squares = np.square(rows[5:, None].astype(float) - rows[:5]).sum(axis=2)
    assert np.array_equal(clusters, squares.argmin(axis=1))
    squares.sort(axis=1)
    assert np.allclose(confidence, 1 - squares[:, 0] / squares[:, 1], atol=1e-5)
    assert assign(rows, rows[:1])[1].min() == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("count", "width", "k"), [(1, 1, 2), (49, 15, 16), (2500, 16, 17), (101, 37, 100)])
def test_the_fused_search_equals_the_matrix_of_distances(count, width, k, dtype):
    random = np.random.default_rng(k)
    rows, centres = random.normal(size=(count, width)).astype(dtype), random.normal(size=(k, width)).astype("f4")
    squares = np.square(rows[:, None].astype(float) - centres).sum(axis=2)
    found = nearest(rows, centres)
    assert np.array_equal(found.labels, squares.argmin(axis=1))
    assert np.allclose(np.transpose(found[1:]), np.sort(squares)[:, :2], atol=1e-4)
    assert all(map(np.array_equal, assign(rows, centres), assign(rows, centres, threads=2)))


def test_ties_go_to_the_first_centre_and_rows_that_are_not_finite_to_none():
    rows, centres = np.ones((4, 20), np.float16), np.zeros((40, 20), np.float32)
    centres[[5, 21, 33]], rows[1, 19], rows[2, 0] = 1, np.nan, np.inf
    clusters, confidence = assign(rows, centres / 2)
    assert (clusters.tolist(), confidence[[0, 3]].tolist()) == ([5, -1, -1, 5], [0, 0])


@pytest.mark.parametrize("most_for_faiss", [0, 2**28], ids=["our kernel", "FAISS"])
def test_iterations_are_plain_lloyd(most_for_faiss, monkeypatch):
    monkeypatch.setattr(lloyd, "_MOST_FAISS_PRODUCTS", most_for_faiss)
    rows, _ = blobs([150] * 4, width=3, noise=0.7)
    centres = rows[:9].astype(float)
    for _ in range(4):
        labels = np.square(rows[:, None] - centres).sum(axis=2).argmin(axis=1)
        centres = np.array([rows[labels == cluster].mean(axis=0, dtype=float) for cluster in range(9)])
    fit, squares = Lloyd().iterate(rows, rows[:9], 4), np.square(rows[:, None] - centres).sum(axis=2)
    assert np.allclose(fit.centres, centres, atol=1e-5)
    assert np.array_equal(fit.labels, squares.argmin(axis=1))
    assert fit.inertia == pytest.approx(squares.min(axis=1).sum(), rel=1e-5)


def test_the_gpus_path_gives_the_same_fit_with_a_cpu_index_in_its_place(monkeypatch):
    import faiss

    made = []
    monkeypatch.setattr(faiss_calls, "_gpu_resources", lambda: "the card")
    monkeypatch.setattr(
        faiss, "GpuIndexFlatL2", lambda card, width: made.append(card) or faiss.IndexFlatL2(width), raising=False
    )
    rows, _ = blobs([100] * 8, noise=0.5)
    assert np.array_equal(KMeans(0, gpu=True).fit(rows, 8).centres, KMeans(0).fit(rows, 8).centres)
    assert set(made) == {"the card"}


def test_a_split_gains_what_two_planted_groups_save():
    rows, labels = blobs([200, 10, 90, 90, 1], noise=0.05)
    means, pairs = (np.array([rows[own == c].mean(axis=0) for c in np.unique(own)]) for own in (labels, labels // 2))
    fit = Fit(pairs, (labels // 2).astype(np.int32), np.square(rows - pairs[labels // 2]).sum(axis=1))
    saved = np.bincount(fit.labels, fit.squares - np.square(rows - means[labels]).sum(axis=1))
    assert np.allclose(splits(rows, fit).gains, saved, rtol=1e-4)


def test_accuracy_rises_with_confidence():
    rows, labels = blobs([1500] * 5, noise=2)
    clusters, confidence = assign(rows, KMeans(0, restarts=2).fit(rows, 5).centres)
    by_quarter = [accuracy(labels[part], clusters[part]) for part in np.array_split(np.argsort(confidence), 4)]
    assert (np.diff(by_quarter) > 0.02).all()
