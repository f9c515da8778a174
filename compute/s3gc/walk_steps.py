"""The steps of second-order random walks (Eq. 4 and 5), on whichever rows of the graph are at hand.

A walker needs one row at a time: its own to propose steps, or its previous node's to test them. The bias is by
rejection. Several proposals are tested together, and the first that passes counts, so few steps take a second try.
Walkers move in crowds, a pass at a time, so that each one's cache misses overlap with the others'.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.randomness import draw, uniform
from graphshoal.compute.kernels.simd import prefetch
from graphshoal.settings.s3gc import FixedWalk

# A walker is one row of int32. With a bias, its path is followed by its candidates and two counts.
NEEDS, _TAKEN, PATH = range(3)
_TRIES, _CANDIDATES = -1, -2
NONE = -1
_CROWD = 256
_MOST_CANDIDATES = 8
_PICK, _HEIGHT, _RESTART = (purpose << 7 for purpose in range(3))  # above the bits that count the steps


class Rules(NamedTuple):
    stream: int
    steps: int
    p: float
    q: float
    restart: float
    candidates: int
    """The most proposals of one try; 0 without a bias."""

    @classmethod
    def of(cls, walk: FixedWalk, stream: int) -> "Rules":
        """Where few neighbours are shared, about one proposal in q passes."""
        candidates = 0 if walk.p == walk.q == 1 else min(max(math.ceil(3 * (walk.q - 1)), 1), _MOST_CANDIDATES)
        return cls(stream, walk.steps, float(walk.p), float(walk.q), float(walk.restart), candidates)

    @property
    def columns(self) -> int:
        return PATH + self.steps + 1 + (self.candidates and self.candidates + 2)


@kernel
def start(begin: int, end: int, walkers: NDArray[np.int32], first: int, nodes: int, stream: int) -> None:
    """Starts follow a permutation for each epoch. It need only mix neighbouring numbers, so it can be cheap."""
    bits = 2
    while (1 << bits) < nodes:
        bits += 1
    mask, (epoch, position) = (1 << bits) - 1, divmod(first + begin, nodes)
    key = int(np.int64(draw(stream, -1 - epoch)))
    for index in range(begin, end):
        node = position
        while True:  # each step permutes the numbers below 2^bits; repeating until below `nodes` permutes those
            for turn in range(3):
                node = (node * 0x2C1B3C6D + (key >> (16 * turn))) & mask
                node ^= node >> (bits // 2)
            if node < nodes:
                break
        position += 1
        if position == nodes:
            epoch, position, key = epoch + 1, 0, int(np.int64(draw(stream, -2 - epoch)))
        walkers[index, _TRIES] = walkers[index, _CANDIDATES] = 0  # without a bias these are places of the path
        walkers[index, NEEDS] = walkers[index, PATH] = node
        walkers[index, _TAKEN] = 0


@kernel
def cumulate(
    rows: NDArray[np.int64], offsets: NDArray[np.int64], weights: NDArray[np.float32], shares: NDArray[np.float32]
) -> None:
    """For each entry of the rows, the share of its row's weight up to it. `shares` may be `weights`."""
    for row in rows:
        whole = so_far = 0.0
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            whole += weights[entry]
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            so_far += weights[entry]
            shares[entry] = so_far / whole


@kernel
def _bisect(
    values: NDArray[Any], spans: NDArray[np.int64], bounds: NDArray[np.float64], unsettled: NDArray[np.int64]
) -> None:
    """Narrow each span (first, last) of ascending values to the first above its bound, or else to the last."""
    count = len(spans)
    for place in range(count):
        unsettled[place] = place
        prefetch(values, (spans[place, 0] + spans[place, 1]) >> 1)
    while count:
        kept = 0
        for place in range(count):
            search = np.uint64(unsettled[place])
            low, high = spans[search, 0], spans[search, 1]
            middle = (low + high) >> 1
            above = -np.int64(values[np.uint64(middle)] > bounds[search])  # a mask, since no branch would be foreseen
            high = (middle & above) | (high & ~above)
            low = min((low & above) | ((middle + 1) & ~above), high)
            spans[search, 0], spans[search, 1] = low, high
            prefetch(values, (low + high) >> 1)
            unsettled[np.uint64(kept)] = search
            kept += low < high
        count = kept


@inline
def _random(rules: Rules, number: int, purpose: int, taken: int, attempt: int) -> float:
    return uniform(draw(draw(rules.stream, number), taken + 1 + purpose + (attempt << 9)))


@inline
def _restarted(rules: Rules, number: int, taken: int) -> bool:
    return rules.restart > 0 and _random(rules, number, _RESTART, taken, 0) < rules.restart


@inline
def _standing(rules: Rules, number: int, taken: int) -> int:
    """The column of the node that the next step leaves."""
    return PATH if _restarted(rules, number, taken) else PATH + taken


@kernel
def advance(
    walkers: NDArray[np.int32],
    order: NDArray[np.int32],
    first: int,
    rules: Rules,
    first_node: int,
    offsets: NDArray[np.int64],
    neighbours: NDArray[np.int32],
    shares: NDArray[np.float32],
    is_whole: bool,
) -> None:
    """Serve the walkers in `order`, until each needs another row or, if the graph `is_whole`, to their ends.

    Row `index` of `walkers` is walk number `first + index`. `shares` is empty without weights.
    """
    width, held = walkers.shape[1], PATH + rules.steps + 1
    ceiling, floor, back = max(1.0, 1 / rules.q), min(1.0, 1 / rules.q), 1 / rules.p
    crowd, needs, moves = np.empty(_CROWD, np.int64), np.empty(_CROWD, np.int64), np.empty(_CROWD, np.int64)
    previous, ends = np.empty(_CROWD, np.int64), np.empty(_CROWD, np.int64)
    most = _CROWD * _MOST_CANDIDATES
    spans, unsettled = np.empty((most, 2), np.int64), np.empty(most, np.int64)
    bounds, heights, excess = np.empty(most, np.float64), np.empty(most, np.float64), np.empty(_CROWD, np.float64)
    size = joined = 0
    while size or joined < len(order):
        while size < _CROWD and joined < len(order):
            crowd[size] = order[joined]
            prefetch(walkers, crowd[size] * width)
            prefetch(walkers, crowd[size] * width + width - 1)
            size, joined = size + 1, joined + 1
        for member in range(size):
            needs[member], moves[member] = walkers[np.uint64(crowd[member]), NEEDS] - first_node, NONE
            prefetch(offsets, needs[member])

        # Those without candidates come first, and propose.
        proposing = size
        if rules.candidates:
            proposing = 0
            for member in range(size):
                if not walkers[crowd[member], _CANDIDATES]:
                    crowd[member], crowd[proposing] = crowd[proposing], crowd[member]
                    needs[member], needs[proposing] = needs[proposing], needs[member]
                    proposing += 1
            for member in range(proposing):
                index = crowd[member]
                taken, row = walkers[index, _TAKEN], needs[member]
                is_free = taken == 0 or offsets[row + 1] - offsets[row] < 2 or _restarted(rules, first + index, taken)
                previous[member] = NONE if is_free else walkers[index, _standing(rules, first + index, taken - 1)]
                excess[member] = max(back - ceiling, 0)  # the part of the return's weight above the ceiling
                spans[member, 0], spans[member, 1] = (0, 0) if is_free else (offsets[row], offsets[row + 1] - 1)
                bounds[member] = previous[member] - 1
            if back > ceiling and len(shares):
                _bisect(neighbours, spans[:proposing], bounds, unsettled)
            for member in range(proposing if back > ceiling else 0):
                low, entry = offsets[needs[member]], spans[member, 0]
                if len(shares):
                    excess[member] *= shares[entry] - (shares[entry - 1] if entry > low else 0)
                else:
                    excess[member] /= offsets[needs[member] + 1] - low

        count = 0
        for member in range(proposing):
            index, row = crowd[member], needs[member]
            low, high, taken = offsets[np.uint64(row)], offsets[np.uint64(row + 1)], walkers[np.uint64(index), _TAKEN]
            is_biased = rules.candidates > 0 and previous[member] != NONE
            attempt = walkers[index, _TRIES] if is_biased else 0
            for _ in range(0 if low == high else rules.candidates if is_biased else 1):
                at, pick = np.uint64(count), _random(rules, first + index, _PICK, taken, attempt)
                if len(shares):
                    spans[at, 0], spans[at, 1], bounds[at] = low, high - 1, pick
                else:
                    spans[at, 0] = low + int(pick * (high - low))
                    prefetch(neighbours, spans[at, 0])
                count += 1
                if is_biased:
                    heights[at] = _random(rules, first + index, _HEIGHT, taken, attempt) * (ceiling + excess[member])
                    attempt = walkers[index, _TRIES] = attempt + 1
                    if heights[at] < floor or heights[at] >= ceiling:  # it needs no test
                        break
            ends[member] = count
        if len(shares):
            _bisect(shares, spans[:count], bounds, unsettled)
            for proposal in range(count):
                prefetch(neighbours, spans[proposal, 0])

        count = 0
        for member in range(proposing):
            if count == ends[member]:  # a node without edges
                moves[member] = first_node + needs[member]
            elif not rules.candidates or previous[member] == NONE:
                moves[member] = neighbours[np.uint64(spans[np.uint64(count), 0])]
            else:
                index, kept = crowd[member], 0
                for proposal in range(count, ends[member]):
                    height = heights[proposal]
                    node = previous[member] if height >= ceiling else neighbours[spans[proposal, 0]]
                    if node == previous[member] and height >= back:
                        continue
                    is_sure = node == previous[member] or height < floor
                    if is_sure and not kept:
                        moves[member] = node
                        break
                    walkers[index, held + kept] = ~node if is_sure else node
                    kept += 1
                    if is_sure:
                        break
                if kept:
                    walkers[index, _CANDIDATES], walkers[index, NEEDS] = kept, previous[member]
            count = ends[member]

        # The others are at their previous node's row. A candidate passes by being in it if q > 1, else by not being.
        count = 0
        for member in range(proposing, size):
            index, row = crowd[member], needs[member]
            for column in range(held, held + walkers[index, _CANDIDATES]):
                if walkers[index, column] >= 0:
                    spans[count, 0], spans[count, 1] = offsets[row], offsets[row + 1] - 1
                    bounds[count] = walkers[index, column] - 1
                    count += 1
            ends[member] = count
        _bisect(neighbours, spans[:count], bounds, unsettled)
        count = 0
        for member in range(proposing, size):
            index = crowd[member]
            for column in range(held, held + walkers[index, _CANDIDATES]):
                node = walkers[index, column]
                if node < 0 or (neighbours[spans[count + column - held, 0]] == node) == (rules.q > 1):
                    moves[member] = max(node, ~node)
                    break
            walkers[index, _CANDIDATES], count = 0, ends[member]
            walkers[index, NEEDS] = walkers[index, _standing(rules, first + index, walkers[index, _TAKEN])]

        kept = 0
        for member in range(size):
            own = np.uint64(crowd[member])
            if moves[member] != NONE:
                taken = walkers[own, _TAKEN] = walkers[own, _TAKEN] + 1
                walkers[own, np.uint64(PATH + taken)] = moves[member]
                node = walkers[own, np.uint64(_standing(rules, first + crowd[member], taken))]
                walkers[own, NEEDS] = node if taken < rules.steps else NONE
                if rules.candidates:
                    walkers[own, _TRIES] = 0
            crowd[np.uint64(kept)] = crowd[member]
            kept += walkers[own, NEEDS] != NONE and (is_whole or walkers[own, NEEDS] == first_node + needs[member])
        size = kept
