"""How a phase of training divides its memory between rows and walks."""

import math
from bisect import bisect
from dataclasses import dataclass

from graphshoal.compute.kernels.simd import padded
from graphshoal.compute.s3gc.schedule import Phase
from graphshoal.compute.s3gc.walk_steps import Rules
from graphshoal.compute.s3gc.walks import SweptGraph
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Shape

GPU_DEPTH = 2
"""Minibatches under way on a GPU while the host gathers the next."""

ENCODED_ROWS = 4096
"""Rows that are encoded at a time."""

_BATCHES_A_ROUND = 128
_LEAST_STORED_BYTES = 2**28
_ENTRIES_A_VISIT = 64  # that can be copied into memory in the time that this saves on a step
_LEAST_USEFUL_WALKS = 2**18
_ENTRIES_A_WALK = 16  # a sweep costs what the CSR does, so a larger graph is worth more walks at once


def block_bytes(rows: int, width: int, features: int) -> int:
    """Of a task that encodes one block, in pieces."""
    return min(rows, ENCODED_ROWS) * (12 * width + 4 * padded(features)) + rows * 4 * (width + features)


@dataclass(frozen=True)
class Budget:
    shape: Shape
    settings: Settings
    resources: Resources
    phase: Phase
    features: int
    cuda: bool

    @property
    def input_width(self) -> int:
        return 2 * padded(self.features) * self.phase.trains_encoder

    @property
    def identity_width(self) -> int:
        return padded(self.settings.train.dimensions) * self.phase.trains_identity

    @property
    def row_bytes(self) -> int:
        return 2 * (self.input_width + self.identity_width) + 8

    @property
    def visits(self) -> int:
        return self.phase.batch_walks * (self.phase.walk.steps + 1)

    @property
    def fused(self) -> bool:
        return not (self.cuda or self.settings.train.loss == "paper")

    @property
    def task_bytes(self) -> int:
        """Of a task that loads or saves one block."""
        rows = min(self.settings.ingest.block_rows, self.shape.nodes)
        return block_bytes(rows, self.identity_width, self.features)

    @property
    def sweep_bytes(self) -> int:
        """Of a task that moves a round's rows from or to one block."""
        return min(self.settings.ingest.block_rows, self.shape.nodes) * (
            2 * (self.input_width + self.identity_width) + 16
        )

    @property
    def step_bytes(self) -> int:
        """Of the activations and gradients in one step, wherever it runs; the fused encoder needs less than torch."""
        values = 3 * self.input_width + 16 * padded(self.settings.train.dimensions)
        return 4 * (self.visits * values + 6 * self.phase.batch_walks * self.settings.train.group_walks)

    def limits(self) -> tuple[int, int]:
        """The least memory, and the most that is of use."""
        least_rows = min(max(self.visits, self.shape.nodes // 64), self.shape.nodes)
        least = self._fixed_bytes(self.task_bytes) + least_rows * self.row_bytes + 5 * self.shape.nodes
        ample = (
            self._fixed_bytes(self.resources.threads * self.task_bytes)
            + self._useful_rows() * self.row_bytes
            + self.shape.nodes
        )
        ample += self.shape.graph_bytes if self.gains_from_graph else self._useful_walks() * self._walker_bytes
        return least + self._walk_bytes(self.phase.batch_walks), ample + self._walk_bytes(self._useful_walks())

    @property
    def gains_from_graph(self) -> bool:
        """Whether there are enough walks to repay holding the CSR in memory."""
        return self.phase.walks * self.phase.walk.steps * _ENTRIES_A_VISIT > self.shape.entries

    def holds_all_rows(self, spare_bytes: int) -> bool:
        """Whether all the rows that the phase visits fit at once."""
        if self._useful_rows() == self.shape.nodes:
            return self.resident_walks(spare_bytes) > 0
        return spare_bytes >= self.limits()[0] and self.round_sizes(spare_bytes)[1] >= self._useful_walks()

    def stored_walks(self) -> int:
        """The most that are drawn ahead into scratch, which they fill no more than I would."""
        room = max(2 * self.shape.nodes * self.identity_width, _LEAST_STORED_BYTES)
        return max(room // (4 * self.visits), 1) * self.phase.batch_walks

    def swept_walks(self, spare_bytes: int) -> int:
        """The walks to draw in one series of sweeps, while there are no rows in memory."""
        blocks = -(-self.shape.nodes // self.settings.ingest.block_rows)
        shares_bytes = 4 * self.shape.weighted * self.shape.entries // blocks  # a block's cumulative weights
        room = 0.8 * spare_bytes - self.resources.threads * shares_bytes
        return max(min(int(room / self._walker_bytes), self._useful_walks()), self.phase.batch_walks)

    def resident_walks(self, spare_bytes: int) -> int:
        """The walks to draw at once beside a row for every node; 0 if those rows are not worth it or do not fit."""
        room = spare_bytes - self._fixed_bytes(self._tasks(spare_bytes, self.task_bytes) * self.task_bytes)
        left = room - self.shape.nodes * self.row_bytes
        if self._useful_rows() < self.shape.nodes or left < self._walk_bytes(self.phase.batch_walks):
            return 0
        return self._whole_batches(min(left // self._walk_bytes(1), _BATCHES_A_ROUND * self.phase.batch_walks))

    def round_sizes(self, spare_bytes: int) -> tuple[int, int]:
        """The rows in a round, and the walks to draw at once: as many as visit that many nodes at worst."""
        nodes, tasks = self.shape.nodes, self._tasks(spare_bytes, self.sweep_bytes)
        room = spare_bytes - self._fixed_bytes(tasks * self.sweep_bytes) - nodes // 4

        def rows(walks: int) -> int:
            visited = -nodes * math.expm1(-walks * (self.phase.walk.steps + 1) / nodes)
            return min(round(1.01 * visited) + self.visits, nodes)

        def needed(walks: int) -> int:
            return rows(walks) * self.row_bytes + self._walk_bytes(walks)

        walks = self._whole_batches(bisect(range(1, self._useful_walks() + 1), room, key=needed))
        return rows(walks), walks

    @property
    def _walker_bytes(self) -> int:
        return SweptGraph.walker_bytes(Rules.of(self.phase.walk, 0))

    def _tasks(self, spare_bytes: int, task_bytes: int) -> int:
        return min(self.resources.threads, max(spare_bytes // (8 * task_bytes), 1))

    def _whole_batches(self, walks: int) -> int:
        return max(min(walks, self._useful_walks()) // self.phase.batch_walks, 1) * self.phase.batch_walks

    def _useful_rows(self) -> int:
        visits = self.phase.walks * (self.phase.walk.steps + 1)
        return self.shape.nodes if self.phase.trains_identity else min(visits, self.shape.nodes)

    def _useful_walks(self) -> int:
        walks = max(self.shape.entries // _ENTRIES_A_WALK, _LEAST_USEFUL_WALKS, 64 * self.phase.batch_walks)
        return min(walks, self.phase.walks)

    def _walk_bytes(self, walks: int) -> int:
        """Of two rounds: the next arrives before the last is let go."""
        return 2 * walks * 4 * (self.phase.walk.steps + 1)

    def _fixed_bytes(self, tasks_bytes: int) -> int:
        if self.fused and not self.phase.trains_encoder:
            group, width = self.settings.train.group_walks, self.identity_width
            room = 64 * self.visits + 4 * group * ((self.phase.walk.steps + 3) * (width + 36) + group)
            rooms = min(self.resources.threads, self.phase.batch_walks // group) * room
            return tasks_bytes + 4 * self.visits * self.identity_width + 6 * max(self.visits, 2**20) + rooms
        channels = 2 * (GPU_DEPTH + 1) if self.cuda else 1  # pinned buffers round up to a power of two
        staging = channels * self.visits * (self.row_bytes + 2 * self.identity_width)
        batches = (min(self.resources.threads, 8) + 2) * 48 * max(self.visits, 2**16)
        return tasks_bytes + staging + batches + (0 if self.cuda else self.step_bytes)
