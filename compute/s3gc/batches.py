"""Which rows a minibatch, or a round of them, needs: each once, however often the walks visit it."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.threads import Team

ALONE = -2
"""The link of the only visit to a row."""


class Batch(NamedTuple):
    rows: NDArray[np.int32]
    """The distinct rows."""
    slots: NDArray[np.int32]
    """The walks, as positions in `rows`."""


def batches(walks: NDArray[np.int32], batch_walks: int, team: Team) -> Iterator[Batch]:
    """The minibatches in order. The team makes the next ones while these are trained on."""
    span = batch_walks * max(16384 // batch_walks, 1)

    def make(first: int) -> list[Batch]:
        starts = range(first, min(first + span, len(walks)), batch_walks)
        table = visit_table(batch_walks * walks.shape[1])
        return [Batch(*_distinct(np.ascontiguousarray(walks[at : at + batch_walks]), table)) for at in starts]

    coming: deque[Future[list[Batch]]] = deque()
    for first in range(0, len(walks), span):
        coming.append(team.submit(make, first))
        if len(coming) > min(team.size, 8):
            yield from coming.popleft().result()
    while coming:
        yield from coming.popleft().result()


def visit_table(visits: int) -> NDArray[np.int32]:
    """Room for `link_visits`: a hash table so empty that a second probe is rare."""
    return np.empty((8 if visits <= 2**14 else 4) << (visits - 1).bit_length(), np.int32)


@kernel
def link_visits(
    visits: NDArray[np.int32], table: NDArray[np.int32], links: NDArray[np.int32], repeats: NDArray[np.int32]
) -> int:
    """Link each visit to the one before it to the same row. A row's first has -1, or ALONE if it stays the only one.

    Returns how many rows have several visits, and lists the last visit of each in `repeats`.
    """
    for cell in range(len(table)):
        table[cell] = -1
    count = 0
    for visit in range(len(visits)):
        row = visits[visit]
        cell = (((row * 0x9E3779B1) & 0xFFFFFFFF) * len(table)) >> 32
        earlier = table[np.uint64(cell)]
        while earlier >= 0 and visits[np.uint64(earlier)] != row:
            cell = (cell + 1) & (len(table) - 1)
            earlier = table[np.uint64(cell)]
        table[np.uint64(cell)], links[visit] = visit, earlier if earlier >= 0 else ALONE
        if earlier >= 0 and links[np.uint64(earlier)] == ALONE:
            links[np.uint64(earlier)], repeats[np.uint64(count)] = -1, cell
            count += 1
    for index in range(count):
        repeats[index] = table[repeats[index]]
    return count


@kernel
def _distinct(walks: NDArray[np.int32], table: NDArray[np.int32]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    visits = walks.reshape(-1)
    rows, slots = np.empty(len(visits), np.int32), np.empty(len(visits), np.int32)
    link_visits(visits, table, slots, rows)
    count = 0
    for visit in range(len(visits)):
        earlier = slots[visit]
        rows[count], slots[visit] = visits[visit], count if earlier < 0 else slots[earlier]
        count += earlier < 0
    return rows[:count], slots.reshape(walks.shape)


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
