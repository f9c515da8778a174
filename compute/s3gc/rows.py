"""The rows that training reads and writes on the host, and the row-wise optimiser of I."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import LANES, load, prefetch, splat, store, total

LINE = 32  # float16 values in a cache line
TINY = 1e-12
_LINES_AHEAD = 96


@dataclass(frozen=True)
class Tables:
    """One row for each node of a round. Widths are multiples of LANES, and 0 for what is not being trained."""

    inputs: NDArray[np.float16]
    """What Θ takes, then what Θ' takes: rows of ÂX and S_kX, or of X twice."""
    identity: NDArray[np.float16]
    accumulator: NDArray[np.float32]
    """Adagrad's accumulator, one number for each row of I: the sum of its gradients' squared lengths."""


class Engine(Protocol):
    """Trains on the tables: one for each device and placement of the rows."""

    backend: str

    def train(self, tables: Tables, walks: NDArray[np.int32]) -> Iterator[float]:
        """Train on whole minibatches of walks over the tables' rows, and yield the mean loss of each."""

    def flush(self, tables: Tables) -> dict[str, NDArray[Any]]:
        """Bring the host's tables up to date, and return the weights that are being trained."""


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


@inline
def squared_length(gradients: NDArray[Any], slot: int) -> float:
    width, squares = gradients.shape[1], splat(0.0)
    for column in range(0, width, LANES):
        lanes = load(gradients, slot * width + column)
        squares = squares + lanes * lanes
    return total(squares)  # type: ignore[no-any-return]


@inline
def descend_row(
    row: int,
    gradients: NDArray[Any],
    slot: int,
    squared: float,
    identity: NDArray[np.uint16],
    accumulator: NDArray[np.float32],
    rate: float,
) -> None:
    """Row-wise Adagrad, with the gradient that `gradients` has at `slot`, and its squared length."""
    width = identity.shape[1]
    summed = accumulator[np.uint64(row)] = accumulator[np.uint64(row)] + squared
    move = splat(np.float32(rate) / np.sqrt(summed + np.float32(TINY)))
    for column in range(0, width, LANES):
        at = row * width + column
        store(identity, at, load(identity, at) - move * load(gradients, slot * width + column))


@kernel
def descend(
    start: int,
    stop: int,
    rows: NDArray[np.int32],
    gradients: NDArray[Any],
    identity: NDArray[np.uint16],
    accumulator: NDArray[np.float32],
    rate: float,
) -> None:
    """On distinct rows, with a gradient for each."""
    width = identity.shape[1]
    for slot in range(start, stop):
        coming = np.int64(rows[min(slot + _LINES_AHEAD // 3, stop - 1)])
        prefetch(accumulator, coming)
        for column in range(0, width, LINE):
            prefetch(identity, coming * width + column)
        descend_row(rows[slot], gradients, slot, squared_length(gradients, slot), identity, accumulator, rate)
