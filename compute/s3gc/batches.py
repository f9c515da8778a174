"""Which rows a minibatch, or a round of them, needs: each once, however often the walks visit it."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.jit import inline, kernel
from graphshoal.compute.threads import Team


class Batch(NamedTuple):
    rows: NDArray[np.int32]
    """The distinct rows."""
    slots: NDArray[np.int32]
    """The walks, as positions in `rows`."""
    last_visit: NDArray[np.int32]
    """For each row, its last flat position in `slots`."""
    earlier_visit: NDArray[np.int32]
    """For each flat position, the one before it with the same row, or -1."""


def batches(walks: NDArray[np.int32], batch_walks: int, team: Team) -> Iterator[Batch]:
    """The minibatches in order. The team makes the next ones while these are trained on."""
    span = batch_walks * max(16384 // batch_walks, 1)

    def make(first: int) -> list[Batch]:
        starts = range(first, min(first + span, len(walks)), batch_walks)
        return [Batch(*_distinct(np.ascontiguousarray(walks[start : start + batch_walks]))) for start in starts]

    coming: deque[Future[list[Batch]]] = deque()
    for first in range(0, len(walks), span):
        coming.append(team.submit(make, first))
        if len(coming) > min(team.size, 8):
            yield from coming.popleft().result()
    while coming:
        yield from coming.popleft().result()


@kernel
def _distinct(
    walks: NDArray[np.int32],
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]:
    visits = walks.reshape(-1)
    bits = 4
    while (1 << bits) < 4 * len(visits):
        bits += 1
    table = np.empty(1 << bits, np.int32)
    table[:] = -1
    rows, slots = np.empty(len(visits), np.int32), np.empty(len(visits), np.int32)
    last_visit, earlier_visit = np.empty(len(visits), np.int32), np.empty(len(visits), np.int32)
    count = 0
    for visit in range(len(visits)):
        row = visits[visit]
        cell = ((row * 0x9E3779B1) & 0xFFFFFFFF) >> (32 - bits)
        while table[cell] >= 0 and rows[table[cell]] != row:
            cell = (cell + 1) & (len(table) - 1)
        slot = table[cell]
        if slot < 0:
            slot = table[cell] = count
            rows[slot], last_visit[slot] = row, -1
            count += 1
        slots[visit], earlier_visit[visit] = slot, last_visit[slot]
        last_visit[slot] = visit
    return rows[:count], slots.reshape(walks.shape), last_visit[:count], earlier_visit


@inline
def _ones(word: int) -> int:
    """The set bits among the low 32."""
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    return ((((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24) & 0xFF


@kernel
def take_round(walks: NDArray[np.int32], batch_walks: int, nodes: int, most_rows: int) -> tuple[int, NDArray[np.int32]]:
    """As many leading minibatches as are sure to visit at most `most_rows` nodes, and at least one.

    Returns the number of their walks and their nodes, ascending. Those walks now hold positions in that list.
    """
    words = np.zeros(nodes // 32 + 1, np.int64)  # low half: a bit for each node; high half: the bits before them
    count = taken = 0
    while taken < len(walks) and (taken == 0 or min(count + batch_walks * walks.shape[1], nodes) <= most_rows):
        for walk in range(taken, taken + batch_walks):
            for node in walks[walk]:
                count += 1 - ((words[node >> 5] >> (node & 31)) & 1)
                words[node >> 5] |= 1 << (node & 31)
        taken += batch_walks
    rows = np.empty(count, np.int32)
    count = 0
    for index in range(len(words)):
        word = words[index]
        words[index] |= count << 32
        while word:
            rows[count] = 32 * index + _ones((word & -word) - 1)
            word &= word - 1
            count += 1
    for walk in range(taken):
        for step in range(walks.shape[1]):
            node = walks[walk, step]
            word = words[node >> 5]
            walks[walk, step] = (word >> 32) + _ones(word & ((1 << (node & 31)) - 1))
    return taken, rows
