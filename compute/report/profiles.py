"""What sets each cluster apart: its typical members, its features and its neighbours."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.kernels.jit import kernel

_LEAST_Z = 3.5  # standard errors; a smaller difference turns up by chance among a table's columns


class Contrast(NamedTuple):
    column: int
    inside: float
    outside: float


@kernel
def square_gaps(
    rows: NDArray[np.float32], clusters: NDArray[np.int32], points: NDArray[np.float32], out: NDArray[np.float32]
) -> None:
    """Each row's squared distance to its cluster's point. Rows of clusters without a point are passed over."""
    for row in range(len(rows)):
        if clusters[row] < len(points):
            point, square = points[clusters[row]], np.float32(0)
            for column in range(len(point)):
                square += (rows[row, column] - point[column]) ** 2
            out[row] = square


def most_central(clusters: NDArray[Any], squares: NDArray[Any], count: int) -> NDArray[np.intp]:
    """The positions of each cluster's `count` rows of least squared distance, by cluster and then nearest first.

    One sort of packed keys, which hold clusters below 256. Positive floats sort as their bits do.
    """
    distance_bits = squares.astype(np.float32).view(np.int32).astype(np.int64)
    keys = np.sort(clusters.astype(np.int64) << 55 | distance_bits << 24 | np.arange(len(clusters)))
    ranked = keys >> 55
    leading = np.ones(len(keys), bool)
    leading[count:] = ranked[count:] != ranked[:-count]
    return np.asarray(keys[leading] & (2**24 - 1), np.intp)


def nearest_clusters(means: NDArray[np.float64], cluster: int, count: int) -> list[int]:
    squares = np.einsum("ij,ij->i", means, means) - 2 * means @ means[cluster]
    squares[cluster] = np.inf
    count = min(count, len(means) - 1)
    near = np.argpartition(squares, count)[:count]
    return [int(other) for other in near[np.argsort(squares[near])]]


def contrasts(
    values: sparse.csr_array, flags: NDArray[np.bool_], clusters: NDArray[Any], k: int, count: int
) -> list[list[Contrast]]:
    """For clusters 0..k-1, the columns whose mean differs most from the other rows', in standard deviations.

    A flag column counts as 1 wherever it is not zero, so its mean is a share.
    """
    n, width = values.shape
    data = np.where(flags[values.indices], values.data != 0, values.data).astype(np.float64)
    values = sparse.csr_array((data, values.indices, values.indptr), shape=values.shape)
    means = np.bincount(values.indices, data, width) / n
    zeros = n - np.bincount(values.indices, minlength=width)
    squares = np.bincount(values.indices, np.square(data - means[values.indices]), width) + zeros * means**2
    deviations = np.sqrt(squares / n)
    deviations[deviations <= 1e-7 * np.abs(means)] = np.inf
    found: list[list[Contrast]] = []
    for cluster in range(k):
        members = values[np.flatnonzero(clusters == cluster)]
        size = members.shape[0]
        if not 1 < size < n:
            found.append([])
            continue
        inside = np.bincount(members.indices, members.data, width) / size
        outside = (means * n - inside * size) / (n - size)
        effects = np.abs(inside - outside) / deviations
        by_chance = effects * np.sqrt(size * (n - size) / n) < _LEAST_Z
        too_rare = flags & (inside > outside) & (inside * size < 2.5)
        effects[by_chance | too_rare] = 0
        effects[flags & (inside < outside)] /= 2  # what members have says more than what they lack
        telling = np.flatnonzero(effects)
        best = telling[np.argsort(-effects[telling], kind="stable")[:count]]
        found.append([Contrast(int(column), inside[column], outside[column]) for column in best])
    return found
