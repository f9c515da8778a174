"""The nearest centres of rows, with the product and the search fused so that no matrix of distances is stored.

Centres lie across the lanes of a vector, sixteen to a panel, and six rows are multiplied with a panel at a time.
A row's result depends on no other row, so it is the same however rows are shared out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import frozen, to_float32
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import LANES, aligned, if_less, load, lowest, prefetch, splat, store

Rows = NDArray[np.float32]
Labels = NDArray[np.int32]
Values = NDArray[np.float32]
Float16Rows = NDArray[np.uint16]

_TILE = 48  # rows that share a pass over the panels
_NO_HALVES, _NO_SINGLES = frozen(np.empty((0, 0), np.float16)), frozen(np.empty((0, 0), np.float32))
_NO_SCORES = np.empty((0, 0), np.float32)


class Found(NamedTuple):
    labels: Labels
    """-1 where the row is not finite."""
    squares: Values
    next_squares: Values
    """The squared distance to the second nearest centre."""

    @classmethod
    def empty(cls, count: int) -> "Found":
        return cls(np.empty(count, np.int32), np.empty(count, np.float32), np.empty(count, np.float32))


def as_searched(rows: NDArray[Any]) -> NDArray[Any]:
    """Contiguous, and float32 unless they are float16 and fill a vector."""
    return np.ascontiguousarray(rows) if rows.dtype == np.float16 and rows.shape[1] >= LANES else to_float32(rows)


def either(rows: NDArray[Any]) -> tuple[Float16Rows, Rows]:
    """Rows as `read_row` takes them: one of the two is empty, so that a kernel is compiled once for both types."""
    rows = frozen(as_searched(rows))
    return (rows, _NO_SINGLES) if rows.dtype == np.uint16 else (_NO_HALVES, rows)


@inline
def read_row(halves: Float16Rows, singles: Rows, row: int | np.int64, out: Values, at: int) -> None:
    width = halves.shape[1] + singles.shape[1]
    if width < LANES:
        for column in range(width):
            out[at + column] = singles[row, column]
        return
    for start in range(0, width, LANES):
        column = min(start, width - LANES)
        place = row * width + column
        store(out, at + column, load(halves, place) if len(halves) else load(singles, place))


def panels(centres: Rows) -> NDArray[np.float32]:
    out = aligned(-(-len(centres) // LANES), (centres.shape[1] + 2) * LANES, np.float32)
    _lay_out(frozen(to_float32(centres)), np.arange(len(centres), dtype=np.int32), out)
    return out


@kernel
def _lay_out(centres: Rows, chosen: Labels, out: Rows) -> None:
    """A panel has a line of -2 times each column, then the squared lengths, then the centres' numbers."""
    width = centres.shape[1]
    for place in range(len(out) * LANES):
        panel, lane, square = place // LANES, place % LANES, np.float32(0)
        centre = chosen[min(place, len(chosen) - 1)]
        for column in range(width):
            out[panel, column * LANES + lane] = np.float32(-2) * centres[centre, column]
            square += centres[centre, column] * centres[centre, column]
        out[panel, width * LANES + lane] = square if place < len(chosen) else np.inf
        out[panel, (width + 1) * LANES + lane] = centre


def search(start: int, stop: int, rows: NDArray[Any], chosen: Labels, laid_out: Rows, out: Found) -> None:
    """Fill `out[start:stop]` for `rows[chosen[start:stop]]`."""
    part = slice(start, stop)
    _search(*either(rows), chosen[part], laid_out, _NO_SCORES, out[0][part], out[1][part], out[2][part])


@inline
def _keep(score: Any, numbers: Any, state: Values, row: int, scores: Rows, panel: int) -> None:
    """Each lane keeps its lowest score, the next, and the number of the lowest's centre."""
    at = 3 * LANES * row
    best, second = load(state, at), load(state, at + LANES)
    beaten = if_less(score, best, best, score)
    store(state, at, if_less(score, best, score, best))
    store(state, at + LANES, if_less(beaten, second, beaten, second))
    store(state, at + 2 * LANES, if_less(score, best, numbers, load(state, at + 2 * LANES)))
    if len(scores):
        store(scores, row * scores.shape[1] + panel * LANES, score)


@kernel
def _search(
    halves: Float16Rows,
    singles: Rows,
    chosen: Labels,
    laid_out: Rows,
    scores: Rows,
    labels: Labels,
    squares: Values,
    next_squares: Values,
) -> None:
    """A score is a squared distance less the row's squared length. `scores` is empty, or gets those of one tile."""
    width, far, half = halves.shape[1] + singles.shape[1], splat(np.inf), splat(0.5)
    tile, state = np.zeros(_TILE * width, np.float32), np.empty(_TILE * 3 * LANES, np.float32)
    for first in range(0, len(chosen), _TILE):
        count = min(_TILE, len(chosen) - first)
        for row in range(count):
            coming = np.int64(chosen[min(first + row + 8, len(chosen) - 1)]) * width
            for column in range(0, singles.shape[1], LANES):
                prefetch(singles, coming + column)
            read_row(halves, singles, np.int64(chosen[first + row]), tile, row * width)
        for at in range(0, len(state), LANES):
            store(state, at, far)
        for panel in range(len(laid_out)):
            line = panel * laid_out.shape[1]
            numbers = load(laid_out, line + (width + 1) * LANES)
            for row in range(0, count, 6):
                a = b = c = d = e = f = load(laid_out, line + width * LANES)
                for column in range(width):
                    centres, at = load(laid_out, line + column * LANES), row * width + column
                    a = a + centres * splat(tile[np.uint64(at)])
                    b = b + centres * splat(tile[np.uint64(at + width)])
                    c = c + centres * splat(tile[np.uint64(at + 2 * width)])
                    d = d + centres * splat(tile[np.uint64(at + 3 * width)])
                    e = e + centres * splat(tile[np.uint64(at + 4 * width)])
                    f = f + centres * splat(tile[np.uint64(at + 5 * width)])
                _keep(a, numbers, state, row, scores, panel)
                _keep(b, numbers, state, row + 1, scores, panel)
                _keep(c, numbers, state, row + 2, scores, panel)
                _keep(d, numbers, state, row + 3, scores, panel)
                _keep(e, numbers, state, row + 4, scores, panel)
                _keep(f, numbers, state, row + 5, scores, panel)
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


def shortlists(start: int, stop: int, rows: Rows, laid_out: Rows, out: NDArray[np.int32]) -> None:
    """Fill `out[start:stop]` with those rows' nearest centres, nearest first. There must be that many centres."""
    scores, found = np.empty((_TILE, len(laid_out) * LANES), np.float32), Found.empty(_TILE)
    for first in range(start, stop, _TILE):
        chosen = np.arange(first, min(first + _TILE, stop), dtype=np.int32)
        _search(*either(rows), chosen, laid_out, scores, found.labels, found.squares, found.next_squares)
        _keep_lowest(scores, out[first : first + len(chosen)])


@kernel
def _keep_lowest(scores: Rows, out: NDArray[np.int32]) -> None:
    last = out.shape[1] - 1
    kept = np.empty(last + 1, np.float32)
    for row in range(len(out)):
        for place in range(last + 1):
            kept[place], out[row, place] = np.inf, 0
        for start in range(0, scores.shape[1], LANES):
            if lowest(load(scores, row * scores.shape[1] + start)) < kept[last]:
                for centre in range(start, start + LANES):
                    score, place = scores[row, centre], last
                    if score < kept[last]:
                        while place and score < kept[place - 1]:
                            kept[place], out[row, place] = kept[place - 1], out[row, place - 1]
                            place -= 1
                        kept[place], out[row, place] = score, centre


def search_shortlists(
    start: int,
    stop: int,
    rows: Rows,
    members: Labels,
    ends: NDArray[np.int64],
    centres: Rows,
    lists: Labels,
    out: Found,
) -> None:
    """For each group g of start..stop, the rows `members[ends[g]:ends[g + 1]]` choose among `centres[lists[g]]`.

    `out` is in the order of `members`.
    """
    room = aligned(-(-lists.shape[1] // LANES), (centres.shape[1] + 2) * LANES, np.float32)
    _search_groups(
        *either(rows),
        members,
        ends[start : stop + 1],
        frozen(centres),
        lists[start:stop],
        room,
        _NO_SCORES,
        out[0],
        out[1],
        out[2],
    )


@kernel
def _search_groups(
    halves: Float16Rows,
    singles: Rows,
    members: Labels,
    ends: NDArray[np.int64],
    centres: Rows,
    lists: Labels,
    room: Rows,
    scores: Rows,
    labels: Labels,
    squares: Values,
    next_squares: Values,
) -> None:
    for group in range(len(lists)):
        part = slice(ends[group], ends[group + 1])
        _lay_out(centres, lists[group], room)
        _search(halves, singles, members[part], room, scores, labels[part], squares[part], next_squares[part])
