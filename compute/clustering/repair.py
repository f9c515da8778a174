"""Merge and split clusters, to mend what Lloyd's iterations cannot.

They never move a centre from a cluster that has two to a pair of clusters that share one, and with dozens of clusters
nearly every start has such a fault. The repair merges the first and splits the second.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Rows
from graphshoal.compute.clustering.lloyd import Fit
from graphshoal.compute.clustering.nearest import nearest
from graphshoal.compute.kernels.float16 import frozen
from graphshoal.compute.kernels.jit import kernel

_SPLIT_ROUNDS = 4
_PIECE_VALUES = 2**21


class Splits(NamedTuple):
    """2-means inside every cluster."""

    gains: NDArray[np.float64]
    """The inertia that each split saves."""
    halves: Rows
    """Clusters x 2 x columns."""
    means: Rows


def splits(rows: Rows, fit: Fit) -> Splits:
    """Two first cuts are tried, both across the line from the mean to the farthest row. One through the mean parts
    equal halves, and one halfway to that row cuts off a small group."""
    means, farthest = fit.means(rows), np.zeros(len(fit.centres), np.intp)
    reach = np.zeros(len(means), np.float32)
    np.maximum.at(reach, fit.labels, fit.squares)
    outermost = np.flatnonzero(fit.squares == reach[fit.labels])
    farthest[fit.labels[outermost]] = outermost
    far, sizes = rows[farthest], np.bincount(fit.labels)[:, None, None]
    halves = np.stack([np.stack([2 * means - far, far], 1), np.stack([means, far], 1)], 1)  # cluster, cut, half
    sides, counts = np.zeros((len(rows), 2), np.int8), np.zeros((len(means), 2, 1), np.int64)
    sums = np.zeros((len(means), 2, rows.shape[1]))  # of the rows beyond each cut, as `counts` is
    for _ in range(_SPLIT_ROUNDS):
        normals = halves[:, :, 1] - halves[:, :, 0]
        offsets = np.einsum("kcj,kchj->kc", normals, halves) / 2
        _cut(frozen(rows), fit.labels, normals, offsets, sides, sums, counts)
        halves[:, :, 0] = (sizes * means[:, None] - sums) / np.maximum(sizes - counts, 1)
        halves[:, :, 1] = sums / np.maximum(counts, 1)
    gains = _merge_cost(halves[:, :, 0], (sizes - counts)[:, :, 0], halves[:, :, 1], counts[:, :, 0])
    return Splits(gains.max(axis=1), halves[np.arange(len(means)), gains.argmax(axis=1)], means)


@kernel
def _cut(
    rows: Rows,
    labels: NDArray[np.int32],
    normals: Rows,
    offsets: Rows,
    sides: NDArray[np.int8],
    sums: NDArray[np.float64],
    counts: NDArray[np.int64],
) -> None:
    """Find each row's side of its cluster's two cuts, and update the sums where that changes."""
    for row in range(len(rows)):
        cluster = labels[row]
        for cut in range(2):
            along = np.float32(0)
            for column in range(rows.shape[1]):
                along += rows[row, column] * normals[cluster, cut, column]
            change = int(along > offsets[cluster, cut]) - sides[row, cut]
            if change:
                sides[row, cut] += change
                counts[cluster, cut, 0] += change
                for column in range(rows.shape[1]):
                    sums[cluster, cut, column] += change * np.float64(rows[row, column])


def _merge_cost(means: Rows, sizes: NDArray[Any], other_means: Rows, other_sizes: NDArray[Any]) -> NDArray[Any]:
    """Ward's rise in inertia when two clusters become one."""
    gaps = np.square(means - other_means).sum(axis=-1)
    costs: NDArray[Any] = gaps * sizes * other_sizes / np.maximum(sizes + other_sizes, 1)
    return costs


def _partners(centres: Rows) -> NDArray[np.intp]:
    """The nearest other centre of each. The products are in float64, so BLAS's rounding does not decide."""
    exact, step, found = centres.astype(np.float64), -(-_PIECE_VALUES // len(centres)), []
    half_squares = np.einsum("ij,ij->i", exact, exact) / 2
    for start in range(0, len(exact), step):
        scores = (half_squares - exact[start : start + step] @ exact.T).astype(np.float32)
        np.fill_diagonal(scores[:, start:], np.inf)
        found.append(scores.argmin(axis=1))
    return np.concatenate(found)


def repaired(rows: Rows, fit: Fit) -> tuple[Rows, NDArray[np.bool_]]:
    """The centres after each merge that costs less inertia than a split elsewhere gains, and which of them changed."""
    (gains, halves, centres), sizes = splits(rows, fit), np.bincount(fit.labels)
    partners, changed = _partners(centres), np.zeros(len(centres), bool)
    costs = _merge_cost(centres, sizes, centres[partners], sizes[partners]) + 1e-6 * fit.inertia
    # A partner that is split itself takes the rows into its nearer half, which does not move to meet them.
    into_half = sizes * np.square(centres[:, None] - halves[partners]).sum(axis=2).min(axis=1)
    by_gain = np.argsort(gains, kind="stable").tolist()
    for one in np.argsort(costs, kind="stable").tolist():
        other = partners[one]
        while by_gain and changed[by_gain[-1]]:
            by_gain.pop()
        if not by_gain or gains[by_gain[-1]] <= costs[one]:
            break
        if changed[one] or changed[other] or one == other:
            continue
        split = next((s for s in reversed(by_gain) if not changed[s] and s not in (one, other)), other)
        elsewhere = gains[split] - costs[one] if split != other else 0
        if gains[other] - max(into_half[one], costs[one]) > max(elsewhere, 0):
            split = other
        elif elsewhere <= 0:
            continue
        changed[[one, other, split]] = True
        centres[other] += (centres[one] - centres[other]) * (sizes[one] / (sizes[one] + sizes[other]))
        centres[[one, split]] = halves[split]
    return centres, changed


def reassigned(rows: Rows, fit: Fit, centres: Rows, changed: NDArray[np.bool_], threads: int) -> Fit:
    """Only the rows of the changed clusters look for another centre, which is far less work than a whole pass."""
    labels, squares, moving = fit.labels.copy(), fit.squares.copy(), changed[fit.labels]
    labels[moving], squares[moving], _ = nearest(rows[moving], centres, threads)
    return Fit.without_empty(centres, labels, squares)


def filled(rows: Rows, fit: Fit, k: int, threads: int) -> Fit:
    """Split clusters until there are k, or until the rows of each are all alike."""
    had = 0
    while had < len(fit.centres) < k:
        had, (gains, halves, centres) = len(fit.centres), splits(rows, fit)
        changed = np.zeros(had, bool)
        changed[np.argsort(-gains, kind="stable")[: min(k - had, np.count_nonzero(gains))]] = True
        centres[changed] = halves[changed, 0]
        fit = reassigned(rows, fit, np.concatenate([centres, halves[changed, 1]]), changed, threads)
    return fit
