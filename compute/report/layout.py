"""A 2-D map on which every cluster of every level is one region, and neighbours in the embedding lie together.

The nodes start along a Hilbert curve, in the order of the tree of clusters. They are then pulled towards their
neighbours and fellow members and pushed from random others, under the Cauchy kernel that UMAP and LargeVis use.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.randomness import generator
from graphshoal.compute.kernels.threads import Team

_NEIGHBOURS, _WINDOW, _PUSHES = 4, 256, 3
_ROUNDS, _MOVES = (24, 200), 200_000
_EXTENT, _CURVE_BITS = 24.0, 9


def layout(
    rows: NDArray[np.float32], clusters: NDArray[Any], edges: sparse.csr_array | None, stream: int, team: Team
) -> NDArray[np.float64]:
    """Positions in the unit square. `rows` are principal components, and `clusters` has a row for each level."""
    count, random = len(rows), generator(stream)
    order = _tree_order(rows, clusters)
    rows, clusters = rows[order], clusters[:, order]
    # Two sets of windows overlap, so that a large cluster does not fall apart at their ends.
    near = partial(_nearest, rows, clusters, float(rows.var(axis=0).sum()) + 1e-9)
    starts = range(_WINDOW, count, _WINDOW), range(_WINDOW // 2, count - _WINDOW // 4, _WINDOW)
    pulls = [np.concatenate(team.each(near, np.split(np.arange(count), cuts))) for cuts in starts]
    pulls += [_fellows(level, random)[:, None] for level in clusters]
    strengths = [1.0] * (2 * _NEIGHBOURS) + [1.0] * len(clusters)
    if edges is not None and edges.nnz:
        pulls.append(_linked(edges[order][:, order], random))
        strengths += [0.4] * _NEIGHBOURS

    start = _EXTENT * _along_curve(count) + random.normal(scale=0.02, size=(count, 2))
    rounds, spacing = int(np.clip(_MOVES // count, *_ROUNDS)), 0.5 * _EXTENT / np.sqrt(count + 100)
    xs, ys = np.array(start.T, np.float32, order="C")
    others, shuffled = np.array(np.hstack(pulls).T, np.uint32, order="C"), random.permutation(count).astype(np.uint32)
    scratch = np.empty((2, 2 * count), np.float32)
    shifts = random.integers(count, size=(rounds, len(others), _PUSHES))
    _relax(xs, ys, others, np.array(strengths, np.float32), np.float32(spacing), shuffled, shifts, scratch)
    places = np.column_stack([xs, ys]).astype(np.float64)
    # A few far islands should not shrink the rest to a dot, so they are drawn in.
    places -= np.median(places, axis=0)
    radii = np.hypot(*places.T) + 1e-9
    limit = np.quantile(radii, 0.97)
    places *= (np.minimum(radii, limit + 0.15 * limit * np.tanh((radii / limit - 1).clip(0) / 0.15)) / radii)[:, None]
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    return np.asarray(0.5 + places[np.argsort(order)] / max(2 * np.abs(places).max(), 1e-9))


def _tree_order(rows: NDArray[np.float32], clusters: NDArray[Any]) -> NDArray[np.intp]:
    """Siblings go by the direction in which they lie from their parent, in the first two components."""
    plane, keys = rows[:, 0] + 1j * rows[:, min(1, rows.shape[1] - 1)], []
    above = np.zeros_like(plane)
    for level in clusters:
        own = np.unique(level, return_inverse=True)[1]
        means = ((np.bincount(own, plane.real) + 1j * np.bincount(own, plane.imag)) / np.bincount(own))[own]
        keys += [np.angle(means - above), own]
        above = means
    return np.lexsort([np.angle(plane - above), *reversed(keys)])


def _along_curve(count: int) -> NDArray[np.float64]:
    """Evenly spaced points of a Hilbert curve, with its square bent into a disc of diameter 1."""
    steps = (2 * np.arange(count) + 1) * 4**_CURVE_BITS // (2 * count)
    x, y = np.zeros((2, count), np.int64)
    for side in (2**bit for bit in range(_CURVE_BITS)):
        right = steps >> 1 & 1
        up = (steps ^ right) & 1
        x, y = (np.where(up, own, np.where(right, side - 1 - other, other)) for own, other in ((x, y), (y, x)))
        x, y, steps = x + side * right, y + side * up, steps >> 2
    square = (np.column_stack([x, y]) + 0.5) / 2 ** (_CURVE_BITS - 1) - 1
    return np.asarray(square * np.sqrt(1 - square[:, ::-1] ** 2 / 2) / 2)


def _nearest(rows: NDArray[np.float32], clusters: NDArray[Any], penalty: float, window: NDArray[Any]) -> NDArray[Any]:
    """Inside a window of rows. Each level at which two rows part adds the penalty to their squared distance."""
    own, places = rows[window], np.arange(len(window))
    closeness = own @ own.T - np.einsum("ij,ij->i", own, own) / 2
    for level in clusters[:, window]:
        if level[0] != level[-1]:
            closeness -= (level[:, None] != level) * np.float32(penalty / 4)
    best, found = places, []
    for _ in range(_NEIGHBOURS):
        closeness[places, best] = -np.inf
        found.append(best := closeness.argmax(axis=1))
    return np.asarray(window[np.column_stack(found)])


def _fellows(level: NDArray[Any], random: np.random.Generator) -> NDArray[np.intp]:
    """A random member of each row's cluster, whose rows stand together."""
    starts = np.flatnonzero(np.diff(level, prepend=-1))
    sizes = np.diff(starts, append=len(level))
    return np.asarray(np.repeat(starts, sizes) + random.integers(np.repeat(sizes, sizes)))


def _linked(edges: sparse.csr_array, random: np.random.Generator) -> NDArray[Any]:
    """Random neighbours in the graph. A row without any gets itself."""
    degrees, own = np.diff(edges.indptr)[:, None], np.arange(edges.shape[0])[:, None]
    entries = edges.indptr[:-1, None] + (random.random((len(own), _NEIGHBOURS)) * degrees).astype(np.int64)
    return np.where(degrees > 0, edges.indices.take(entries, mode="clip"), own)


@kernel
def _relax(
    xs: NDArray[np.float32], ys: NDArray[np.float32], pulls: NDArray[np.uint32], strengths: NDArray[np.float32],
    spacing: np.float32, shuffled: NDArray[np.uint32], shifts: NDArray[np.int64], others: NDArray[np.float32],
) -> None:  # fmt: skip
    """Neighbours that are closer than `spacing` push each other away, so that no node hides another.

    `others` holds all places twice in shuffled order. Any stretch of it gives each node a random one to be pushed
    from, in a loop that vectorises.
    """
    count, one = len(xs), np.float32(1)
    for turn in range(len(shifts)):
        rate = np.float32(1 - turn / len(shifts))
        for row in range(count):
            others[0, row] = others[0, count + row] = xs[shuffled[row]]
            others[1, row] = others[1, count + row] = ys[shuffled[row]]
        for rank in range(len(pulls)):
            strength = np.float32(0.5) * rate * strengths[rank]
            for row in range(count):
                other = pulls[rank, row]
                x, y = xs[row] - xs[other], ys[row] - ys[other]
                square = x * x + y * y
                length = np.sqrt(square + np.float32(1e-12))
                pull = strength * (length - spacing) / (length * (one + square))
                xs[other], ys[other] = xs[other] + pull * x, ys[other] + pull * y
                xs[row], ys[row] = xs[row] - pull * x, ys[row] - pull * y
            for draw in range(_PUSHES):
                shift = np.uint64(shifts[turn, rank, draw])
                for row in range(count):
                    x, y = xs[row] - others[0, shift + np.uint64(row)], ys[row] - others[1, shift + np.uint64(row)]
                    square = x * x + y * y
                    push = (rate + rate) / ((np.float32(0.1) + square) * (one + square))
                    xs[row], ys[row] = xs[row] + push * x, ys[row] + push * y
