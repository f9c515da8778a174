"""The nearest centres of rows, with the product and the search fused so that no matrix of distances is stored.

Centres lie across the lanes of a vector, sixteen to a panel, and six rows are multiplied with a panel at a time.
A row's result depends on no other row, so it is the same however rows are shared out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import frozen, to_float32
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import LANES, aligned, if_less, load, lowest, padded, splat, store
from graphshoal.compute.kernels.threads import Team

Rows = NDArray[np.float32]
Labels = NDArray[np.int32]
Values = NDArray[np.float32]
Float16Rows = NDArray[np.uint16]

_TILE = 48  # rows that share a pass over the panels
_LEAST_PRODUCTS = 2**24  # multiplications that are worth starting another thread for
_NO_FLOAT16, _NO_FLOAT32 = frozen(np.empty((0, 0), np.float16)), frozen(np.empty((0, 0), np.float32))


class Found(NamedTuple):
    labels: Labels
    """Each row's nearest centre, or -1 where the row is not finite."""
    squares: Values
    """The squared distance to it."""
    next_squares: Values
    """The squared distance to the second nearest centre."""


def nearest(rows: NDArray[Any], centres: Rows, threads: int = 1) -> Found:
    """`rows` may be float16 or float32."""
    found = Found(np.empty(len(rows), np.int32), np.empty(len(rows), np.float32), np.empty(len(rows), np.float32))
    panels = _panels(to_float32(centres))

    def search(start: int, stop: int) -> None:
        part = slice(start, stop)
        _search(*either(rows[part]), panels, found.labels[part], found.squares[part], found.next_squares[part])

    with Team(threads) as team:
        team.split(search, len(rows), least=-(-_LEAST_PRODUCTS // panels.size))
    return found


def either(rows: NDArray[Any]) -> tuple[Float16Rows, Rows]:
    """Rows as `read_row` takes them: one of the two is empty, so that a kernel is compiled once for both types."""
    if rows.dtype == np.float16 and rows.shape[1] >= LANES:
        return frozen(np.ascontiguousarray(rows)), _NO_FLOAT32
    return _NO_FLOAT16, frozen(to_float32(rows))


@inline
def read_row(float16: Float16Rows, float32: Rows, row: int, out: Values, at: int) -> None:
    width = float16.shape[1] + float32.shape[1]
    if width < LANES:
        for column in range(width):
            out[at + column] = float32[row, column]
        return
    for start in range(0, width, LANES):
        column = min(start, width - LANES)
        place = row * width + column
        store(out, at + column, load(float16, place) if len(float16) else load(float32, place))


def _panels(centres: Rows) -> Rows:
    """A panel has a line of -2 times each column, then the squared lengths, then the centres' numbers."""
    count, width = centres.shape
    lines = np.zeros((padded(count), width + 2), np.float32)
    lines[:count, :width], lines[:count, width] = -2 * centres, np.einsum("ij,ij->i", centres, centres)
    lines[count:, width], lines[:, width + 1] = np.inf, np.arange(len(lines))
    out = aligned(len(lines) // LANES, (width + 2) * LANES, np.float32)
    out.reshape(-1, width + 2, LANES)[:] = lines.reshape(-1, LANES, width + 2).mT
    return out


@inline
def _keep(score: Any, numbers: Any, state: Values, row: int) -> None:
    """Each lane keeps its lowest score, the next, and the number of the lowest's centre."""
    at = 3 * LANES * row
    best, second = load(state, at), load(state, at + LANES)
    beaten = if_less(score, best, best, score)
    store(state, at, if_less(score, best, score, best))
    store(state, at + LANES, if_less(beaten, second, beaten, second))
    store(state, at + 2 * LANES, if_less(score, best, numbers, load(state, at + 2 * LANES)))


@kernel
def _search(
    float16: Float16Rows, float32: Rows, panels: Rows, labels: Labels, squares: Values, next_squares: Values
) -> None:
    """A score is a squared distance less the row's squared length."""
    width, far, half = float16.shape[1] + float32.shape[1], splat(np.inf), splat(0.5)
    tile, state = np.zeros(_TILE * width, np.float32), np.empty(_TILE * 3 * LANES, np.float32)
    for first in range(0, len(labels), _TILE):
        count = min(_TILE, len(labels) - first)
        for row in range(count):
            read_row(float16, float32, first + row, tile, row * width)
        for at in range(0, len(state), LANES):
            store(state, at, far)
        for panel in range(len(panels)):
            line = panel * panels.shape[1]
            numbers = load(panels, line + (width + 1) * LANES)
            for row in range(0, count, 6):
                a = b = c = d = e = f = load(panels, line + width * LANES)
                for column in range(width):
                    centres, at = load(panels, line + column * LANES), row * width + column
                    a = a + centres * splat(tile[np.uint64(at)])
                    b = b + centres * splat(tile[np.uint64(at + width)])
                    c = c + centres * splat(tile[np.uint64(at + 2 * width)])
                    d = d + centres * splat(tile[np.uint64(at + 3 * width)])
                    e = e + centres * splat(tile[np.uint64(at + 4 * width)])
                    f = f + centres * splat(tile[np.uint64(at + 5 * width)])
                _keep(a, numbers, state, row)
                _keep(b, numbers, state, row + 1)
                _keep(c, numbers, state, row + 2)
                _keep(d, numbers, state, row + 3)
                _keep(e, numbers, state, row + 4)
                _keep(f, numbers, state, row + 5)
        for row in range(count):
            length, at = np.float32(0), 3 * LANES * row
            for column in range(width):
                length += tile[np.uint64(row * width + column)] * tile[np.uint64(row * width + column)]
            best, numbers = load(state, at), load(state, at + 2 * LANES)
            least = lowest(best)
            lowest_numbers = if_less(splat(least), best, far, numbers)
            number = lowest(lowest_numbers)
            second = lowest(if_less(lowest_numbers, splat(number) + half, load(state, at + LANES), best))
            labels[first + row] = np.int32(number) if length < np.inf and least < np.inf else -1
            squares[first + row] = max(length + least, np.float32(0))
            next_squares[first + row] = max(length + second, np.float32(0))
