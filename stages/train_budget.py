"""How a phase of training divides its memory between rows and walks."""

import math
from bisect import bisect
from dataclasses import dataclass

from graphshoal.compute.s3gc.schedule import Phase
from graphshoal.compute.s3gc.walks import walker_bytes
from graphshoal.compute.simd import padded
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Shape

GPU_DEPTH = 2
"""Minibatches under way on a GPU while the host gathers the next."""

_ROUNDS_OF_WALKS = 2  # one is trained on while the next is drawn
_LEAST_USEFUL_WALKS = 2**18
_ENTRIES_A_WALK = 16  # a sweep costs what the CSR does, so a larger graph is worth more walks at once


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
        return not (self.cuda or self.phase.trains_encoder or self.settings.train.loss == "paper")

    @property
    def task_bytes(self) -> int:
        """Of a task that loads or saves one block."""
        rows = min(self.settings.ingest.block_rows, self.shape.nodes)
        return rows * (4 * padded(self.features) + 12 * self.identity_width)

    @property
    def sweep_bytes(self) -> int:
        """Of a task that moves a round's rows from or to one block."""
        return min(self.settings.ingest.block_rows, self.shape.nodes) * (
            2 * (self.input_width + self.identity_width) + 16
        )

    @property
    def step_bytes(self) -> int:
        """Of torch's activations and gradients in one step, wherever it runs."""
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
        ample += self.shape.graph_bytes * self.phase.trains_identity
        return least + self._walk_bytes(self.phase.batch_walks), ample + self._walk_bytes(self._useful_walks())

    def resident_walks(self, spare_bytes: int) -> int:
        """The walks to draw at once beside a row for every node; 0 if those rows are not worth it or do not fit."""
        room = spare_bytes - self._fixed_bytes(self._tasks(spare_bytes, self.task_bytes) * self.task_bytes)
        left = room - self.shape.nodes * self.row_bytes
        if self._useful_rows() < self.shape.nodes or left < min(self._walk_bytes(self._useful_walks()), room // 10):
            return 0
        return self._whole_batches(left // self._walk_bytes(1))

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

    def holds_graph(self, spare_bytes: int, walks: int) -> bool:
        """Whether the CSR is swept often, and fits well beside what is still to be allocated."""
        coming = self._fixed_bytes(self.resources.threads * self.task_bytes) + self._walk_bytes(walks)
        return self.phase.trains_identity and 2 * self.shape.graph_bytes + coming < spare_bytes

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
        return _ROUNDS_OF_WALKS * walks * walker_bytes(self.phase.walk.steps)

    def _fixed_bytes(self, tasks_bytes: int) -> int:
        lanes = 2 * (GPU_DEPTH + 1) if self.cuda else 1  # pinned buffers round up to a power of two
        staging = lanes * self.visits * (self.row_bytes + 2 * self.identity_width)
        batches = (min(self.resources.threads, 8) + 2) * 48 * max(self.visits, 2**16)
        return tasks_bytes + staging + batches + (0 if self.cuda or self.fused else self.step_bytes)
