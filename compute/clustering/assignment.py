"""Give rows to their nearest centre, and add up what each centre got."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.nearest import Float16Rows, either, nearest, read_row
from graphshoal.compute.kernels.jit import kernel

Rows = NDArray[np.float32]
Labels = NDArray[np.int32]

NOT_FINITE = "The embedding has values that are not finite. Lower the learning rate and run again."


class Tally(NamedTuple):
    """For each cluster, in 64 bits: in float32 a count stalls at 2²⁴."""

    sizes: NDArray[np.int64]
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    """Squared distances to the centre, which add up to the inertia."""

    @classmethod
    def empty(cls, k: int, width: int) -> "Tally":
        return cls(np.zeros(k, np.int64), np.zeros((k, width)), np.zeros(k))

    @classmethod
    def of(cls, rows: NDArray[Any], labels: Labels, centres: Rows) -> "Tally":
        tally = cls.empty(*centres.shape)
        tally.add(rows, labels, centres)
        return tally

    def add(self, rows: NDArray[Any], labels: Labels, centres: Rows) -> None:
        _add(*either(rows), labels, centres, *self)

    def merge(self, other: "Tally") -> None:
        self.sizes[...] += other.sizes
        self.sums[...] += other.sums
        self.squares[...] += other.squares

    @property
    def means(self) -> NDArray[np.float64]:
        return self.sums / np.maximum(self.sizes, 1)[:, None]


@kernel
def _add(
    float16: Float16Rows,
    float32: Rows,
    labels: Labels,
    centres: Rows,
    sizes: NDArray[Any],
    sums: NDArray[Any],
    squares: NDArray[Any],
) -> None:
    values = np.empty(centres.shape[1], np.float32)
    for row in range(len(labels)):
        cluster, square = labels[row], 0.0
        read_row(float16, float32, row, values, 0)
        for column in range(len(values)):
            value = np.float64(values[column])
            sums[cluster, column] += value
            gap = value - centres[cluster, column]
            square += gap * gap
        sizes[cluster] += 1
        squares[cluster] += square


def assign(rows: NDArray[Any], centres: Rows, threads: int = 1) -> tuple[Labels, NDArray[np.float32]]:
    """Each row's nearest centre, or -1 where the row is not finite, and the confidence in it.

    Confidence is 1 - a²/b² for the distances a and b to the two nearest centres: 0 on the border between
    them, and 1 at the centre.
    """
    labels, squares, next_squares = nearest(rows, centres, threads)
    with np.errstate(invalid="ignore"):
        return labels, (1 - squares / np.maximum(next_squares, 1e-12)).clip(0, 1)
