"""The rows that training reads and writes on the host, and the row-wise optimiser of I."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.jit import kernel
from graphshoal.compute.simd import LANES, load, prefetch, splat, store, total

LINE = 32  # float16 values in a cache line
TINY = 1e-12
_LINES_AHEAD = 96
_VISITS_AHEAD = 8


@dataclass(frozen=True)
class Tables:
    """One row for each node of a round. Widths are multiples of LANES, and 0 for what is not being trained."""

    inputs: NDArray[np.float16]
    """A row of ÂX, then the same row of S_kX."""
    identity: NDArray[np.float16]
    energy: NDArray[np.float32]
    """Adagrad's one number for each row of I: the sum of its gradients' squared lengths."""


def unit_rows(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scale in place. A row of zeros stays so."""
    rows *= (1 / np.sqrt(np.einsum("ij,ij->i", rows, rows) + np.float32(TINY)))[:, None]
    return rows


@kernel
def gather(start: int, stop: int, rows: NDArray[np.int32], table: NDArray[np.uint16], out: NDArray[np.uint16]) -> None:
    width = table.shape[1]
    ahead = _LINES_AHEAD * LINE // max(width, LINE)
    for slot in range(start, stop if width else start):
        coming = np.int64(rows[min(slot + ahead, stop - 1)]) * width
        for column in range(0, width, LINE):
            prefetch(table, coming + column)
        at = np.int64(rows[slot]) * width
        for column in range(0, width, LANES):
            store(out, slot * width + column, load(table, at + column))


@kernel
def scatter(start: int, stop: int, rows: NDArray[np.int32], table: NDArray[np.uint16], new: NDArray[np.uint16]) -> None:
    width = table.shape[1]
    for slot in range(start, stop):
        for column in range(0, width, LANES):
            store(table, np.int64(rows[slot]) * width + column, load(new, slot * width + column))


@kernel
def descend(
    start: int,
    stop: int,
    rows: NDArray[np.int32],
    gradients: NDArray[Any],
    last_visit: NDArray[np.int32],
    earlier_visit: NDArray[np.int32],
    identity: NDArray[np.uint16],
    energy: NDArray[np.float32],
    rate: float,
) -> None:
    """Row-wise Adagrad on distinct rows. There is a gradient for each visit, or without visits for each row."""
    width = identity.shape[1]
    sums = np.empty(width, np.float32)
    for slot in range(start, stop):
        coming = np.int64(rows[min(slot + _LINES_AHEAD // 3, stop - 1)])
        prefetch(energy, coming)
        for column in range(0, width, LINE):
            prefetch(identity, coming * width + column)
        visit = np.int64(last_visit[slot]) if len(last_visit) else slot
        for column in range(0, width, LANES):
            store(sums, column, load(gradients, visit * width + column))
        if len(last_visit):
            coming = np.int64(last_visit[min(slot + _VISITS_AHEAD, stop - 1)])
            earlier = np.int64(earlier_visit[coming])
            for column in range(0, width, LINE):
                prefetch(gradients, coming * width + column)
                prefetch(gradients, earlier * width + column)
            while earlier_visit[visit] >= 0:
                visit = np.int64(earlier_visit[visit])
                for column in range(0, width, LANES):
                    store(sums, column, load(sums, column) + load(gradients, visit * width + column))
        squares = splat(0.0)
        for column in range(0, width, LANES):
            squares = squares + load(sums, column) * load(sums, column)
        row = np.int64(rows[slot])
        energy[row] += total(squares)
        move = splat(np.float32(rate) / np.sqrt(energy[row] + np.float32(TINY)))
        for column in range(0, width, LANES):
            store(identity, row * width + column, load(identity, row * width + column) - move * load(sums, column))
