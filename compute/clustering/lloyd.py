"""The loops of k-means over rows in memory. Those that take `start` and `stop` can be shared among threads."""

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.nearest import Labels, Rows, Values
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import LANES, prefetch

Sums = NDArray[np.float64]
Counts = NDArray[np.int64]

_SPLIT_ROUNDS = 4


@inline
def square_gap(rows: Rows, row: int, centres: Rows, centre: int) -> np.float32:
    square = np.float32(0)
    for column in range(rows.shape[1]):
        difference = rows[row, column] - centres[centre, column]
        square += difference * difference
    return square


@inline
def _add_row(rows: Rows, row: int, sign: float, sums: Sums, cluster: int) -> None:
    for column in range(rows.shape[1]):
        sums[cluster, column] += sign * rows[row, column]


@kernel
def own_squares(start: int, stop: int, rows: Rows, labels: Labels, centres: Rows, out: Values) -> None:
    for row in range(start, stop):
        out[row] = square_gap(rows, row, centres, labels[row])


@kernel
def lower_squares(start: int, stop: int, rows: Rows, centres: Rows, squares: Values) -> None:
    """Take further centres into the rows' squared distances to their nearest."""
    for row in range(start, stop):
        for centre in range(len(centres)):
            squares[row] = min(squares[row], square_gap(rows, row, centres, centre))


@kernel
def running_odds(squares: Values, least: float, out: Sums) -> None:
    whole = 0.0
    for row in range(len(squares)):
        whole += squares[row] if squares[row] > least else 0.0
        out[row] = whole


@kernel
def take_moves(
    rows: Rows,
    chosen: Labels,
    found: Labels,
    squares: Values,
    next_squares: Values,
    labels: Labels,
    bounds: Rows,
    sums: Sums,
    sizes: Counts,
) -> float:
    """Bring the chosen rows' labels and bounds, and the clusters' sums, up to date. A label of -1 is none yet.

    Return the least inertia that the moves save.
    """
    saved = 0.0
    for place in range(len(chosen)):
        row = chosen[place]
        old, new = labels[row], found[place]
        bounds[row, 0], bounds[row, 1] = np.sqrt(squares[place]), np.sqrt(next_squares[place])
        if old != new:
            if old >= 0:
                _add_row(rows, row, -1.0, sums, old)
                sizes[old] -= 1
                saved += next_squares[place] - squares[place]
            _add_row(rows, row, 1.0, sums, new)
            sizes[new] += 1
            labels[row] = new
    return saved


@kernel
def recentre(sums: Sums, sizes: Counts, centres: Rows, shifts: Values) -> float:
    """Move each centre that has rows to their mean, and return the inertia that this saves."""
    saved = 0.0
    for cluster in range(len(centres)):
        square = 0.0
        for column in range(centres.shape[1] if sizes[cluster] else 0):
            mean = np.float32(sums[cluster, column] / sizes[cluster])
            square += np.float64(mean - centres[cluster, column]) ** 2
            centres[cluster, column] = mean
        shifts[cluster] = np.sqrt(square)
        saved += sizes[cluster] * square
    return saved


@kernel
def doubtful(labels: Labels, shifts: Values, bounds: Rows, out: Labels) -> int:
    """List the rows whose nearest centre may have changed, by Hamerly's test, and count them.

    A row's bounds are one above its distance to its own centre and one below that to any other.
    """
    fastest, most, next_most, count = 0, np.float32(0), np.float32(0), 0
    for cluster in range(len(shifts)):
        next_most = max(next_most, min(most, shifts[cluster]))
        if shifts[cluster] > most:
            fastest, most = cluster, shifts[cluster]
    for row in range(len(labels)):
        bounds[row, 0] += shifts[labels[row]]
        bounds[row, 1] -= next_most if labels[row] == fastest else most
        out[count] = row
        count += bounds[row, 0] > bounds[row, 1]
    return count


def grouped(labels: Labels, k: int) -> tuple[Labels, Counts]:
    """Cluster c has the rows `members[ends[c]:ends[c + 1]]`."""
    members, ends = np.empty(len(labels), np.int32), np.zeros(k + 2, np.int64)
    _group(labels, members, ends)
    return members, ends[:-1]


@kernel
def _group(labels: Labels, members: Labels, ends: Counts) -> None:
    for label in labels:
        ends[label + 2] += 1
    for place in range(1, len(ends)):
        ends[place] += ends[place - 1]
    for row in range(len(labels)):
        members[ends[labels[row] + 1]] = row
        ends[labels[row] + 1] += 1


@kernel
def split_clusters(
    start: int,
    stop: int,
    rows: Rows,
    members: Labels,
    ends: Counts,
    squares: Values,
    gains: Sums,
    halves: Rows,
    means: Rows,
) -> None:
    """2-means inside each cluster: its mean, its two centres, and the inertia that they save.

    Two cuts are tried. One through the mean parts equal halves, and one halfway to the farthest row cuts off a small
    group. `sums` and `counts` are of the rows beyond each cut, and then of all.
    """
    width = rows.shape[1]
    sums, counts = np.empty((3, width)), np.empty(2, np.int64)
    points, normals, offsets = np.empty((2, 2, width), np.float32), np.empty((2, width), np.float32), np.empty(2)
    beyond = np.zeros(ends[stop] - ends[start], np.uint8)
    for cluster in range(start, stop):
        begin, end = ends[cluster], ends[cluster + 1]
        size, farthest, counts[0], counts[1] = end - begin, members[begin], 0, 0
        sums.fill(0)
        for place in range(begin, end):
            for column in range(0, width, LANES):
                prefetch(rows, np.int64(members[min(place + 8, len(members) - 1)]) * width + column)
            _add_row(rows, members[place], 1.0, sums, 2)
            if squares[members[place]] > squares[farthest]:
                farthest = members[place]
        for column in range(width):
            mean = means[cluster, column] = np.float32(sums[2, column] / size)
            points[0, 0, column], points[1, 0, column] = 2 * mean - rows[farthest, column], mean
            points[0, 1, column] = points[1, 1, column] = rows[farthest, column]
        for _ in range(_SPLIT_ROUNDS):
            for cut in range(2):
                offsets[cut] = 0
                for column in range(width):
                    normals[cut, column] = points[cut, 1, column] - points[cut, 0, column]
                    offsets[cut] += normals[cut, column] * (points[cut, 0, column] + points[cut, 1, column]) / 2
            for place in range(begin, end):
                row, one, other = members[place], np.float32(0), np.float32(0)
                for column in range(width):
                    one += rows[row, column] * normals[0, column]
                    other += rows[row, column] * normals[1, column]
                sides = (one > offsets[0]) + 2 * (other > offsets[1])
                changed = sides ^ beyond[place - ends[start]]
                if changed:
                    beyond[place - ends[start]] = sides
                    for cut in range(2):
                        if changed >> cut & 1:
                            sign = 2 * (sides >> cut & 1) - 1
                            _add_row(rows, row, float(sign), sums, cut)
                            counts[cut] += sign
            for cut in range(2):
                for column in range(width if 0 < counts[cut] < size else 0):
                    points[cut, 0, column] = (sums[2, column] - sums[cut, column]) / (size - counts[cut])
                    points[cut, 1, column] = sums[cut, column] / counts[cut]
        gains[cluster] = -1
        for cut in range(2):
            gain = square_gap(points[cut], 0, points[cut], 1) * counts[cut] * (size - counts[cut]) / size
            if gain > gains[cluster]:
                gains[cluster] = gain
                for column in range(width):
                    halves[cluster, 0, column], halves[cluster, 1, column] = (
                        points[cut, 0, column],
                        points[cut, 1, column],
                    )
