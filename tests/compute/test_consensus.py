import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from embedded import blobs
from graphshoal.compute.clustering.consensus import agreed_centres, consensus
from graphshoal.compute.clustering.kmeans import KMeans


@pytest.mark.parametrize("seed", range(3))
def test_voters_with_their_own_numbers_and_mistakes_agree_on_the_truth(seed):
    random = np.random.default_rng(seed)
    truth = random.integers(6, size=1000)
    told = [np.where(random.random(1000) < 0.3, random.integers(6, size=1000), truth) for _ in range(12)]
    votes = np.stack([random.permutation(6)[labels] for labels in told], axis=1).astype("i4")
    found = consensus(votes, 6)
    assert max(adjusted_rand_score(truth, labels) for labels in told) < 0.6
    assert adjusted_rand_score(truth, found) > 0.99

    codes = np.eye(6)[votes].reshape(1000, -1)
    means = np.stack([codes[found == cluster].mean(axis=0) for cluster in range(6)])
    np.testing.assert_array_equal(found, np.square(codes[:, None] - means).sum(axis=2).argmin(axis=1))


def test_two_views_outvote_a_third_whose_own_clusters_are_far_tighter():
    rows, labels = blobs([400] * 4, width=16, noise=0.3)
    other = 20 * np.random.default_rng(0).permutation(rows)
    both, views = np.hstack([rows, other]), (slice(0, 8), slice(8, 16), slice(16, 32))
    centres = [agreed_centres(KMeans(0, threads=threads), both, views, 4) for threads in (1, 2)]
    np.testing.assert_array_equal(*centres)
    nearest = np.square(rows[:, None] - centres[0][:, :16]).sum(axis=2).argmin(axis=1)
    assert adjusted_rand_score(labels, nearest) > 0.95


def test_every_agreed_centre_has_a_nearest_row():
    rows = np.random.default_rng(0).normal(size=(300, 3)).astype("f4")
    centres = agreed_centres(KMeans(0), rows, (slice(0, 1), slice(1, 2)), 200)
    assert len(np.unique(np.square(rows[:, None] - centres).sum(axis=2).argmin(axis=1))) == len(centres) > 100
