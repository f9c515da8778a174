"""Random walks, on a graph that is held in memory or in sweeps over its blocks.

`walks(first, count, team)` gives the walks of those numbers, one a row, start first. Each run of as many walks as
there are nodes starts once from every node. A walk depends only on its number: never on the way that it is drawn,
the blocks, the threads or the other walks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.s3gc.walk_steps import NEEDS, NONE, PATH, Rules, advance, cumulate, start

_CACHED_VALUES = 2**17
_CROWDED = 128  # walkers, for whom reading a block in order costs less than seeking


class HeldGraph:
    """It takes over the arrays of a whole CSR."""

    def __init__(self, offsets: NDArray[np.int64], neighbours: NDArray[np.int32], weights: NDArray[Any], team: Team):
        self.nodes, self.rows = len(offsets) - 1, (offsets, neighbours, weights)

        def prepare(begin: int) -> None:
            cumulate(np.arange(begin, min(begin + _CACHED_VALUES, self.nodes)), offsets, weights, weights)

        team.each(prepare, range(0, self.nodes if len(weights) else 0, _CACHED_VALUES))
        offsets.flags.writeable = neighbours.flags.writeable = False  # as mapped blocks are, so one kernel serves both

    def walks(self, rules: Rules, first: int, count: int, team: Team) -> NDArray[np.int32]:
        walks, piece = np.empty((count, rules.steps + 1), np.int32), _CACHED_VALUES // rules.columns

        def share(begin: int, end: int) -> None:
            walkers, order = np.empty((piece, rules.columns), np.int32), np.arange(piece, dtype=np.int32)
            for at in range(begin, end, piece):
                size = min(piece, end - at)
                start(0, size, walkers, first + at, self.nodes, rules.stream)
                advance(walkers, order[:size], first + at, rules, 0, *self.rows, True)
                _copy_paths(walkers, walks[at : at + size])

        team.split(share, count, least=4096)
        return walks


@dataclass(frozen=True)
class SweptGraph:
    """Each sweep sorts the walkers by the block that they need and serves each once, so the CSR is read in sequence."""

    nodes: int
    block_rows: int
    read_block: Callable[[int, NDArray[np.int64] | None], tuple[NDArray[Any], ...]]
    """A block's offsets, neighbours and weights; told which rows will be read, or None for many."""

    @staticmethod
    def walker_bytes(rules: Rules) -> int:
        return 4 * (rules.columns + 1)

    def walks(self, rules: Rules, first: int, count: int, team: Team) -> NDArray[np.int32]:
        walkers, order = np.empty((count, rules.columns), np.int32), np.empty(count, np.int32)
        blocks = -(-self.nodes // self.block_rows)

        def serve(task: tuple[int, NDArray[np.int64], bool]) -> None:
            block, cuts, crowded = task
            own = np.concatenate([order[begin:end] for begin, end in cuts[:, block : block + 2].tolist()])
            first_node = block * self.block_rows
            rows = None if crowded else np.unique(walkers[own, NEEDS]) - np.int64(first_node)
            offsets, neighbours, weights = self.read_block(block, rows)
            shares = np.empty(len(weights), np.float32)
            if len(weights):
                cumulate(np.arange(len(offsets) - 1) if rows is None else rows, offsets, weights, shares)
            advance(walkers, own, first, rules, first_node, offsets, neighbours, shares, blocks == 1)

        team.split(start, count, walkers, first, self.nodes, rules.stream, least=4096)
        while True:
            cuts = np.array(team.split(_sort, count, walkers, self.block_rows, blocks, order, least=4096))
            waiting = np.diff(cuts).sum(axis=0)
            if not waiting.any():
                return walkers[:, PATH : PATH + rules.steps + 1]
            shares = np.array_split(cuts, min(len(cuts), -(-4 * team.size // blocks)))
            # In a graph of one block, a walker goes on to rows that nobody can name beforehand.
            busy, crowded = np.flatnonzero(waiting).tolist(), (waiting > _CROWDED) | (blocks == 1)
            team.each(serve, [(block, share, crowded[block]) for block in busy for share in shares])


@kernel
def _copy_paths(walkers: NDArray[np.int32], walks: NDArray[np.int32]) -> None:
    for step in range(walks.shape[1]):
        for index in range(len(walks)):
            walks[index, step] = walkers[index, PATH + step]


@kernel
def _sort(
    begin: int, end: int, walkers: NDArray[np.int32], block_rows: int, blocks: int, order: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Put a share's unfinished walkers in order of block, and return where each block's begin."""
    cuts = np.zeros(blocks + 2, np.int64)
    cuts[0] = cuts[1] = begin
    for index in range(begin, end):
        if walkers[index, NEEDS] != NONE:
            cuts[np.uint32(walkers[index, NEEDS]) // np.uint32(block_rows) + 2] += 1
    for block in range(blocks):
        cuts[block + 2] += cuts[block + 1]
    for index in range(begin, end):
        if walkers[index, NEEDS] != NONE:
            cut = np.int64(np.uint32(walkers[index, NEEDS]) // np.uint32(block_rows)) + 1
            order[cuts[cut]] = index
            cuts[cut] += 1
    return cuts[:-1]
