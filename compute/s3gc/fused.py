"""Train I on the CPU while Θ is frozen: many minibatches in one kernel, which all threads run.

A minibatch's gradients are all taken before it changes a row. But a row that it visits once, as it does most, has no
other reader, and moves at once, while it is in the cache. Only the others wait for their gradients' sum.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.atomics import DONE, TAKEN, add_one, claim, give_way, new_counters, read
from graphshoal.compute.kernels.float16 import bits
from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import LANES, aligned, load, padded, prefetch, store
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.kernels.tiles import Floats
from graphshoal.compute.s3gc.batches import ALONE, link_visits, visit_table
from graphshoal.compute.s3gc.fused_loss import Group, differentiate
from graphshoal.compute.s3gc.rows import LINE, Tables, descend_row, squared_length
from graphshoal.settings.s3gc import Train

_VISITS_A_CALL = 2**20
_ROWS_AHEAD = 8


class FusedEngine:
    backend = "fused Numba kernel on the CPU"

    def __init__(self, settings: Train, batch_walks: int, steps: int, team: Team) -> None:
        self.rate, self.batch_walks, self.team = settings.identity_rate, batch_walks, team
        visits, groups = batch_walks * (steps + 1), batch_walks // settings.group_walks
        threads = max(min(team.size, groups // 2), 1)
        self.buffers = [(Group.empty(settings, steps), visit_table(visits)) for _ in range(threads)]
        batches = max(_VISITS_A_CALL // visits, 1)
        self.links, self.repeats = (np.empty((batches, size), np.int32) for size in (visits, visits // 2 + 1))
        self.gradients = aligned(visits, padded(settings.dimensions), np.float32)
        self.losses = np.empty((batches, groups))

    def train(self, tables: Tables, walks: NDArray[np.int32]) -> Iterator[float]:
        span = len(self.links) * self.batch_walks
        for first in range(0, len(walks), span):
            visits = np.ascontiguousarray(walks[first : first + span]).reshape(-1, self.links.shape[1])
            moved = bits(tables.identity), tables.accumulator, self.rate
            shared = visits, self.links, self.repeats, self.gradients, *moved
            self.team.split(self._join, len(self.buffers), new_counters(), *shared, self.losses)
            yield from (self.losses[: len(visits)].sum(axis=1) / self.batch_walks).tolist()

    def _join(self, thread: int, _: int, *shared: Any) -> None:
        _work(len(self.buffers), *self.buffers[thread], *shared)

    def flush(self, tables: Tables) -> dict[str, NDArray[Any]]:
        return {}


@kernel
def _work(
    threads: int,
    group: Group,
    table: NDArray[np.int32],
    counters: NDArray[np.int64],
    visits: NDArray[np.int32],
    links: NDArray[np.int32],
    repeats: NDArray[np.int32],
    gradients: Floats,
    identity: NDArray[np.uint16],
    accumulator: Floats,
    rate: float,
    losses: NDArray[np.float64],
) -> None:
    """Claim tasks from an atomic counter until none is left: one to link each minibatch's visits, then for each
    minibatch one a thread for its groups, and one a thread for its repeated rows.

    A task is claimed only when all that it follows is done, so a thread that has lost its core holds up no other.
    """
    batches, groups = len(visits), losses.shape[1]
    while True:
        task = read(counters, TAKEN)
        if task == batches * (1 + 2 * threads):
            return
        turn, part = divmod(task - batches, threads)
        if turn >= 0 and read(counters, DONE) < task - part:
            give_way()
        elif claim(counters, TAKEN, task):
            batch = task if turn < 0 else turn // 2
            rows, linked, repeated = visits[batch], links[batch], repeats[batch]
            if turn < 0:
                repeated[-1] = link_visits(rows, table, linked, repeated)
            elif turn % 2 == 0:
                start, stop = groups * part // threads, groups * (part + 1) // threads
                _train_groups(start, stop, group, rows, linked, gradients, identity, accumulator, rate, losses[batch])
            else:
                own = repeated[repeated[-1] * part // threads : repeated[-1] * (part + 1) // threads]
                _descend_repeats(own, rows, linked, gradients, identity, accumulator, rate)
            add_one(counters, DONE)


@kernel
def _train_groups(
    start: int,
    stop: int,
    group: Group,
    visits: NDArray[np.int32],
    links: NDArray[np.int32],
    gradients: Floats,
    identity: NDArray[np.uint16],
    accumulator: Floats,
    rate: float,
    losses: NDArray[np.float64],
) -> None:
    rows, squared, walks = group.rows, group.numbers[0], len(group.negatives)
    (size, width), length = rows.shape, len(rows) // walks
    for index in range(start, stop):
        for walk in range(walks):
            for step in range(length):
                row, own = np.int64(visits[np.uint64(index * size + walk * length + step)]), step * walks + walk
                for column in range(0, width, LANES):
                    store(rows, own * width + column, load(identity, row * width + column))
        losses[index] = differentiate(group)
        for walk in range(walks):
            for step in range(length):
                visit, own = index * size + walk * length + step, step * walks + walk
                coming = np.int64(visits[np.uint64(min(visit + size, stop * size - 1))])  # of the next group
                prefetch(accumulator, coming)
                for column in range(0, width, LINE):
                    prefetch(identity, coming * width + column)
                if links[np.uint64(visit)] == ALONE:
                    node = visits[np.uint64(visit)]
                    descend_row(node, rows, own, squared[np.uint64(own)], identity, accumulator, rate)
                else:
                    for column in range(0, width, LANES):
                        store(gradients, visit * width + column, load(rows, own * width + column))


@kernel
def _descend_repeats(
    last_visits: NDArray[np.int32],
    visits: NDArray[np.int32],
    links: NDArray[np.int32],
    gradients: Floats,
    identity: NDArray[np.uint16],
    accumulator: Floats,
    rate: float,
) -> None:
    width = identity.shape[1]
    for index in range(len(last_visits)):
        coming = np.int64(last_visits[min(index + _ROWS_AHEAD, len(last_visits) - 1)])
        prefetch(accumulator, visits[coming])
        for column in range(0, width, LANES):
            prefetch(gradients, coming * width + column)
            prefetch(gradients, np.int64(links[coming]) * width + column)
            prefetch(identity, np.int64(visits[coming]) * width + column)
        last = visit = np.int64(last_visits[index])
        while links[visit] >= 0:
            visit = np.int64(links[visit])
            for column in range(0, width, LANES):
                at = last * width + column
                store(gradients, at, load(gradients, at) + load(gradients, visit * width + column))
        slot = last_visits[index]
        descend_row(visits[slot], gradients, slot, squared_length(gradients, slot), identity, accumulator, rate)
