import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from graphshoal import SEGSC
from graphshoal.compute.features import extremes
from graphshoal.compute.features.scaling import Scaling, as_csr


def tamed(rows):
    return extremes.tamed(rows, extremes.fences(as_csr(rows)))


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_columns_are_left_alone(seed):
    random, n = np.random.default_rng(seed), 5000
    columns = [
        random.normal(-3, 1e-3, n),
        random.normal(1.7e9, 1e3, n),
        random.exponential(size=n),
        random.random(n) < 0.001,
        random.choice([5, 10, 15, 20, 500], n),
        np.where(random.random(n) < 0.9, 999, random.integers(28, size=n)),
        np.where(random.random(n) < 0.01, 0, random.normal(2000, 1, n)),
    ]
    rows = np.column_stack([column for column in columns if column.any()])
    assert tamed(rows) is rows


@pytest.mark.parametrize(("code", "share"), [(-9999, 0.01), (-9999, 0.2), (9.97e36, 0.001), (1e300, 0.001)])
def test_a_code_becomes_the_median_in_dense_and_sparse_rows(code, share):
    random = np.random.default_rng(0)
    rows = np.column_stack([random.normal(50, 10, 4000), random.integers(1, 6, 4000), random.integers(18, 99, 4000)])
    is_code = random.random(rows.shape) < share
    stored = as_csr(spoiled := np.where(is_code, code, rows))
    found = tamed(spoiled)
    np.testing.assert_allclose(found, np.where(is_code, np.median(spoiled, axis=0), rows), rtol=1e-3)
    assert np.array_equal(extremes.tamed(stored.data, extremes.fences(stored), stored.indices), found.ravel())


def test_a_long_tail_keeps_its_order():
    rows = np.sort(np.random.default_rng(0).pareto(0.7, (20_000, 1)), axis=0)
    found = tamed(rows)
    assert (np.diff(found, axis=0) > 0).all()
    assert found.max() < rows.max() / 5
    assert Scaling.fit(as_csr(rows), "auto").knee.all()


def test_new_rows_meet_the_same_fences():
    rows = np.random.default_rng(0).normal(size=(500, 3))
    scaled = Scaling.fit(as_csr(rows), "auto").apply(np.array([[1e12, 1, -9999]]))
    np.testing.assert_allclose(scaled, [[0, 1, 0]], atol=0.2)


@pytest.mark.parametrize("columns", [8, 128])
def test_extreme_values_do_not_decide_the_other_rows_clusters(columns):
    rows, labels = make_blobs(1500, columns, centers=4, random_state=0)
    if columns == 8:
        rows[np.random.default_rng(0).random(rows.shape) < 0.01] = -9999
    else:
        rows[7] = 1e12
    clean = (np.abs(rows) < 100).all(axis=1)
    assert adjusted_rand_score(labels[clean], SEGSC(4, threads=1).fit_predict(rows)[clean]) == 1


def test_fifty_far_rows_beside_two_large_blobs_are_a_cluster():
    labels, centres = np.repeat([0, 1, 2], [100_000, 100_000, 50]), np.zeros((3, 8))
    centres[1, 0], centres[2, 1] = 10, 50
    rows = centres[labels] + np.random.default_rng(0).normal(size=(len(labels), 8))
    clusters = SEGSC(3, threads=1).fit_predict(rows)
    assert sorted(np.bincount(clusters)) == pytest.approx([50, 100_000, 100_000], rel=1e-3)
    assert len(set(clusters[labels == 2])) == 1
