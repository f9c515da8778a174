"""Second-order random walks (Eq. 4 and 5), advanced together in sweeps over the blocks of the graph.

A walker needs one row of the graph at a time: its own to propose a step, or its previous node's to test one.
Each sweep sorts the walkers by the block that they need and serves each once, so the CSR is read in sequence.
A walk depends only on its number, never on the blocks, the threads or the other walks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.jit import inline, kernel
from graphshoal.compute.randomness import draw, uniform
from graphshoal.compute.simd import prefetch
from graphshoal.compute.threads import Team
from graphshoal.settings.s3gc import FixedWalk

# A walker is one row of int32, so that serving it costs one cache miss.
_NEEDS, _AT, _PREVIOUS, _CANDIDATE, _STEPS, _DRAWS, _PATH = range(7)
_NONE = -1
_AHEAD = 16
_CHUNK = 256
_PAGE_ENTRIES = 1024


def walker_bytes(steps: int) -> int:
    return 4 * (_PATH + steps + 2)


@dataclass(frozen=True)
class Walker:
    nodes: int
    block_rows: int
    read_block: Callable[[int, bool], tuple[NDArray[Any], ...]]
    """A block's offsets, neighbours and weights; told whether much of it will be used."""
    settings: FixedWalk
    stream: int

    def walks(self, first: int, count: int, team: Team) -> NDArray[np.int32]:
        """Walks number first.., one a row, start first. Each run of `nodes` walks starts once from every node."""
        walkers = np.empty((count, _PATH + self.settings.steps + 1), np.int32)
        order = np.empty(count, np.int32)
        blocks = -(-self.nodes // self.block_rows)
        team.split(_start, count, walkers, first, self.nodes, self.stream, least=4096)
        while True:
            cuts = np.array(team.split(_sort, count, walkers, self.block_rows, blocks, order, least=4096))
            waiting = np.diff(cuts).sum(axis=0)
            if not waiting.any():
                return walkers[:, _PATH:]
            shares = np.array_split(cuts, min(len(cuts), -(-4 * team.size // blocks)))

            def serve(task: tuple[int, NDArray[np.int64], bool]) -> None:
                block, share, crowded = task
                offsets, neighbours, weights = self.read_block(block, crowded)
                if crowded:  # touch the pages in order, or the walkers' random reads defeat reading ahead
                    neighbours[::_PAGE_ENTRIES].max(initial=0)
                bias = (self.settings.p, self.settings.q, self.settings.restart)
                spans = np.ascontiguousarray(share[:, block : block + 2])
                rows = (offsets, neighbours, _cumulative(offsets, weights))
                _serve(walkers, order, spans, first, self.stream, *bias, block * self.block_rows, *rows)

            busy = np.flatnonzero(waiting).tolist()
            team.each(serve, [(block, share, waiting[block] > 64) for block in busy for share in shares])


@kernel
def _start(start: int, stop: int, walkers: NDArray[np.int32], first: int, nodes: int, stream: int) -> None:
    """Starts follow a permutation for each epoch. It need only mix neighbouring numbers, so it can be cheap."""
    bits = 2
    while (1 << bits) < nodes:
        bits += 1
    mask, (epoch, position) = (1 << bits) - 1, divmod(first + start, nodes)
    for index in range(start, stop):
        key, node = int(np.int64(draw(stream, -1 - epoch))), position
        while True:  # each step permutes the numbers below 2^bits; repeating until below `nodes` permutes those
            for turn in range(3):
                node = (node * 0x2C1B3C6D + (key >> (16 * turn))) & mask
                node ^= node >> (bits // 2)
            if node < nodes:
                break
        epoch, position = (epoch, position + 1) if position + 1 < nodes else (epoch + 1, 0)
        walkers[index, _NEEDS] = walkers[index, _AT] = walkers[index, _PATH] = node
        walkers[index, _PREVIOUS] = walkers[index, _CANDIDATE] = _NONE
        walkers[index, _STEPS] = walkers[index, _DRAWS] = 0


@kernel
def _sort(
    start: int, stop: int, walkers: NDArray[np.int32], block_rows: int, blocks: int, order: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Put a share's unfinished walkers in order of block, and return where each block's begin."""
    cuts = np.zeros(blocks + 2, np.int64)
    cuts[0] = cuts[1] = start
    for index in range(start, stop):
        if walkers[index, _NEEDS] != _NONE:
            cuts[np.uint32(walkers[index, _NEEDS]) // np.uint32(block_rows) + 2] += 1
    for block in range(blocks):
        cuts[block + 2] += cuts[block + 1]
    for index in range(start, stop):
        if walkers[index, _NEEDS] != _NONE:
            cut = np.int64(np.uint32(walkers[index, _NEEDS]) // np.uint32(block_rows)) + 1
            order[cuts[cut]] = index
            cuts[cut] += 1
    return cuts[:-1]


def _cumulative(offsets: NDArray[np.int64], weights: NDArray[np.float32]) -> NDArray[np.float32]:
    shares = np.empty(len(weights), np.float32)
    if len(weights):
        _fill_cumulative(offsets, weights, shares)
    return shares


@kernel
def _fill_cumulative(offsets: NDArray[np.int64], weights: NDArray[np.float32], shares: NDArray[np.float32]) -> None:
    for row in range(len(offsets) - 1):
        whole = so_far = 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            whole += weights[entry]
        for entry in range(offsets[row], offsets[row + 1]):
            so_far += weights[entry]
            shares[entry] = so_far / whole


@inline
def _first_above(values: NDArray[Any], low: int, high: int, bound: float) -> int:
    """In ascending values[low:high]; the last if there is none."""
    high -= 1
    while low < high:
        middle = (low + high) >> 1
        if values[middle] > bound:
            high = middle
        else:
            low = middle + 1
    return low


@inline
def _random(walkers: NDArray[np.int32], index: int, first: int, stream: int) -> float:
    walkers[index, _DRAWS] += 1
    return uniform(draw(draw(stream, first + index), walkers[index, _DRAWS]))


@kernel
def _serve(
    walkers: NDArray[np.int32],
    order: NDArray[np.int32],
    spans: NDArray[np.int64],
    first: int,
    stream: int,
    p: float,
    q: float,
    restart: float,
    first_node: int,
    offsets: NDArray[np.int64],
    neighbours: NDArray[np.int32],
    shares: NDArray[np.float32],
) -> None:
    """Each chunk of walkers chooses its entries, which are prefetched, and then moves to them."""
    stride, steps = walkers.shape[1], walkers.shape[1] - _PATH - 1
    ceiling, floor = max(1.0, 1 / q), min(1.0, 1 / q)
    moves = np.empty((_CHUNK, 3), np.int64)
    for span in range(len(spans)):
        end = spans[span, 1]
        for chunk in range(spans[span, 0], end, _CHUNK):
            moving = 0
            for position in range(chunk, min(chunk + _CHUNK, end)):
                coming = np.int64(order[min(position + _AHEAD, end - 1)]) * stride
                prefetch(walkers, coming)
                prefetch(walkers, coming + stride - 1)
                index: Any = np.int64(order[position])
                at, previous, node = walkers[index, _AT], walkers[index, _PREVIOUS], walkers[index, _CANDIDATE]
                row = walkers[index, _NEEDS] - first_node
                low, high = offsets[row], offsets[row + 1]
                entry, settled = _NONE, True
                if node != _NONE:  # this row is the previous node's: is the candidate in it?
                    settled = (neighbours[_first_above(neighbours, low, high, node - 1)] == node) == (q > 1)
                    walkers[index, _NEEDS], walkers[index, _CANDIDATE] = at, _NONE
                elif low == high:
                    node = at
                else:
                    biased = (p != 1 or q != 1) and previous != _NONE and high - low > 1
                    excess = 0.0  # the part of the return's weight that stands above the ceiling
                    if biased and 1 / p > ceiling:
                        share = 1 / (high - low)
                        if len(shares):
                            back = _first_above(neighbours, low, high, previous - 1)
                            share = shares[back] - (shares[back - 1] if back > low else 0)
                        excess = (1 / p - ceiling) * share
                    while True:  # rejection sampling
                        pick = _random(walkers, index, first, stream)
                        entry = _first_above(shares, low, high, pick) if len(shares) else low + int(pick * (high - low))
                        if not biased:
                            prefetch(neighbours, entry)
                            break
                        height = _random(walkers, index, first, stream) * (ceiling + excess)
                        node, entry = previous if height >= ceiling else neighbours[entry], _NONE
                        if node != previous and height >= floor:
                            settled = False
                            walkers[index, _NEEDS], walkers[index, _CANDIDATE] = previous, node
                        if node != previous or height < 1 / p:
                            break
                if settled:
                    moves[moving, 0], moves[moving, 1], moves[moving, 2] = index, entry, node
                    moving += 1
            for move in range(moving):
                index, entry = moves[move, 0], moves[move, 1]
                node, previous = moves[move, 2] if entry == _NONE else neighbours[entry], walkers[index, _AT]
                taken = walkers[index, _STEPS] + 1
                walkers[index, _STEPS], walkers[index, _PATH + taken] = taken, node
                if restart and _random(walkers, index, first, stream) < restart:
                    node, previous = walkers[index, _PATH], _NONE
                walkers[index, _AT], walkers[index, _PREVIOUS] = node, previous
                walkers[index, _NEEDS] = node if taken < steps else _NONE
