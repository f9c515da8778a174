"""Give rows to their nearest centre, and add up what each centre got."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.halves import to_single
from graphshoal.compute.jit import kernel

Rows = NDArray[np.float32]
Labels = NDArray[np.int32]

NOT_FINITE = "The embedding has values that are not finite. Lower the learning rate and run again."


class Tally(NamedTuple):
    """For each cluster. FAISS keeps these in float32, where a count stalls at 2²⁴."""

    sizes: NDArray[np.int64]
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    """Squared distances to the centre, which add up to the inertia."""

    @classmethod
    def empty(cls, k: int, width: int) -> "Tally":
        return cls(np.zeros(k, np.int64), np.zeros((k, width)), np.zeros(k))

    @classmethod
    def of(cls, rows: Rows, labels: Labels, centres: Rows) -> "Tally":
        tally = cls.empty(*centres.shape)
        tally.add(rows, labels, centres)
        return tally

    def add(self, rows: Rows, labels: Labels, centres: Rows) -> None:
        _add(rows, labels, centres, *self)

    @property
    def means(self) -> NDArray[np.float64]:
        return self.sums / np.maximum(self.sizes, 1)[:, None]


@kernel
def _add(
    rows: Rows, labels: Labels, centres: Rows, sizes: NDArray[Any], sums: NDArray[Any], squares: NDArray[Any]
) -> None:
    for row in range(len(rows)):
        cluster, square = labels[row], 0.0
        for column in range(rows.shape[1]):
            value = np.float64(rows[row, column])
            sums[cluster, column] += value
            gap = value - centres[cluster, column]
            square += gap * gap
        sizes[cluster] += 1
        squares[cluster] += square


@contextmanager
def faiss_threads(count: int) -> Iterator[None]:
    """OpenMP's limit belongs to the calling thread, so a limit that was set in another does not hold here."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(count)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


def assign(rows: NDArray[Any], centres: Rows) -> tuple[Labels, NDArray[np.float32]]:
    """Each row's nearest centre, or -1 where the row is not finite, and the confidence in it.

    Confidence is 1 - a²/b² for the distances a and b to the two nearest centres: 0 on the border between
    them, and 1 at the centre.
    """
    with faiss_threads(1):
        squares, nearest = faiss.knn(to_single(rows), centres, 2)
    confidence = 1 - squares[:, 0] / np.maximum(squares[:, 1], 1e-12)
    return nearest[:, 0].astype(np.int32), confidence.clip(0, 1)


def blended(rows: NDArray[Any], centres: Rows, clusters: Labels, leads: NDArray[Any]) -> NDArray[np.float32]:
    """The confidence in clusters that a model chose: half its lead, and half the rows' own margin if they agree.

    The lead alone is 1 for most nodes, and so cannot rank them.
    """
    nearest, margins = assign(rows, centres)
    return np.asarray((leads + margins * (nearest == clusters)) / 2, np.float32)
