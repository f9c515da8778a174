import numpy as np
import pytest

from embedded import blobs
from graphshoal.compute import metrics
from graphshoal.compute.assignment import Tally, assign, blended
from graphshoal.compute.choose_k import Edges, sweep
from graphshoal.compute.kmeans import KMeans, Solver


def accuracy(labels, clusters):
    return metrics.label_scores(metrics.contingency(labels, clusters, clusters.max() + 1))["accuracy"]


@pytest.mark.parametrize("seed", range(4))
def test_one_start_finds_a_hundred_planted_clusters(seed):
    rows, labels = blobs([60] * 100, width=32, noise=0.5, seed=seed)
    assert accuracy(labels, KMeans(seed, restarts=1).fit(rows, 100).labels) > 0.999


def test_repair_moves_a_centre_that_lloyd_cannot():
    rows, labels = blobs([200] * 4, noise=0.1)
    stuck = np.vstack([rows[labels == 0][:2], rows[labels == 1][0], rows[labels >= 2].mean(axis=0)])
    solver = Solver(rows.shape[1])
    assert accuracy(labels, solver.iterate(rows, stuck, 50).labels) < 0.7
    assert accuracy(labels, solver.settle(rows, stuck, 50).labels) == 1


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


def test_accuracy_rises_with_confidence():
    rows, labels = blobs([1500] * 5, noise=2)
    clusters, confidence = assign(rows, KMeans(0, restarts=2).fit(rows, 5).centres)
    by_quarter = [accuracy(labels[part], clusters[part]) for part in np.array_split(np.argsort(confidence), 4)]
    assert (np.diff(by_quarter) > 0.02).all()


@pytest.mark.parametrize(
    "sizes", [[300] * 3, [80] * 17, [30] * 100, [2000, 2000, 40], [900 // rank for rank in range(1, 31)], [8] * 3]
)
def test_sweep_finds_the_planted_k(sizes):
    centres, curve = sweep(KMeans(0), blobs(sizes, width=32, noise=0.25)[0], 2, 128)
    assert len(centres) == len(sizes) == max(curve, key=lambda point: point["score"])["k"]


def test_sweep_stays_in_its_range():
    centres, curve = sweep(KMeans(0), blobs([100] * 12)[0], 4, 9)
    assert [point["k"] for point in curve] == list(range(4, 10))
    assert 4 <= len(centres) <= 9


def test_blended_confidence_ranks_rows_that_a_model_is_equally_sure_of():
    rows, centres = np.array([[0.0], [0.3], [0.9]], np.float32), np.array([[0.0], [1.0]], np.float32)
    confidence = blended(rows, centres, np.zeros(3, np.int32), np.ones(3, np.float16))
    assert confidence == pytest.approx([1, 1 - (0.3 / 0.7) ** 2 / 2, 0.5])


def test_a_graph_without_features_decides_the_scale():
    """Two families of six groups: the embedding favours the families, and the edges the groups."""
    random, groups = np.random.default_rng(0), np.arange(1200) % 12
    centres = np.column_stack([np.eye(12), 4 * (np.arange(12) % 2)])
    rows = (centres[groups] + random.normal(scale=0.3, size=(1200, 13))).astype(np.float32)
    sources, reach = random.integers(1200, size=8000), random.choice([12, 2], 8000, p=[0.75, 0.25])
    ends = np.stack([sources, (sources + reach * random.integers(1200, size=8000)) % 1200])
    with_features, alone = (Edges(rows, ends, np.ones(8000, np.float32), alone) for alone in (False, True))
    assert len(sweep(KMeans(0), rows, 2, 16, with_features)[0]) == 2
    assert len(sweep(KMeans(0), rows, 2, 16, alone)[0]) == 12
