"""The clustering on which many quick runs of k-means agree most.

Real data has several clusterings that are about equally tight, and the tightest is seldom the most useful. What they
have in common is, and it depends less on the seed.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from graphshoal.compute.clustering.assignment import Labels, Rows, Tally, assign
from graphshoal.compute.clustering.kmeans import KMeans, thinned
from graphshoal.compute.clustering.lloyd import Lloyd
from graphshoal.compute.kernels.randomness import generator, key
from graphshoal.compute.kernels.threads import Team

_VOTERS_A_RESTART = 2
_STARTS = 6
_ITERATIONS = 10


def agreed_centres(method: KMeans, rows: Rows, views: Sequence[slice], k: int) -> Rows:
    """The means of the agreed clusters, less any that no row is nearest to.

    Each run sees one view's columns of a few of the rows, which is too little work to repay setting up a GPU.
    """
    rows = thinned(rows, max(8192, 64 * k), generator(method.seed, "voting"))
    voters = max(round(_VOTERS_A_RESTART * method.restarts * min(25 / k, 1)), len(views), 3)

    def vote(voter: int) -> Labels:
        own, seed = rows[:, views[voter % len(views)]], key(method.seed, "voter", voter)
        few = np.ascontiguousarray(thinned(own, max(2048, 64 * k), generator(seed, "rows")))
        return assign(own, KMeans(seed, restarts=1).fit(few, k).centres)[0]

    with Team(method.threads) as team:
        votes = np.stack(team.each(vote, range(voters)), axis=1)
    tally = Tally.of(rows, consensus(votes, k), np.zeros((k, rows.shape[1]), np.float32))
    return Lloyd().place(rows, tally.means[tally.sizes > 0].astype(np.float32)).centres


def consensus(votes: Labels, k: int) -> Labels:
    """k-means on the one-hot codes of `votes`, which has a column for each voter, started from some of the voters."""
    ballots, owners, repeats = np.unique(votes, axis=0, return_inverse=True, return_counts=True)
    count, voters = ballots.shape
    places = (ballots + k * np.arange(voters)).ravel()
    codes = sparse.csr_array((np.ones(len(places)), places, voters * np.arange(count + 1)), shape=(count, voters * k))

    def settle(clusters: Labels) -> tuple[float, Labels]:
        for _ in range(_ITERATIONS):
            sizes = np.bincount(clusters, repeats, k)
            cells = places * k + np.repeat(clusters, voters)
            means = np.bincount(cells, np.repeat(repeats, voters), voters * k * k).reshape(-1, k) / np.maximum(sizes, 1)
            nearness = codes @ means - np.square(means).sum(axis=0) / 2
            before, clusters = clusters, nearness.argmax(axis=1).astype(np.int32)
            if np.array_equal(before, clusters):
                break
        return float(nearness.max(axis=1) @ repeats), clusters

    return max(map(settle, ballots.T[:_STARTS]), key=lambda found: found[0])[1][owners.ravel()]
