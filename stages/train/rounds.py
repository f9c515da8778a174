"""The rows that S3GC trains on, a round at a time.

A round's rows are gathered in one sweep, trained on in memory and written back in one sweep. Where all rows
fit, they stay. The minibatches are the same either way, so the budget does not change the result.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import bits
from graphshoal.compute.kernels.simd import aligned, padded
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.s3gc.batches import take_round
from graphshoal.compute.s3gc.rows import Tables, gather, scatter
from graphshoal.stages.context import Context
from graphshoal.stages.train.budget import Budget
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.checkpoints import Checkpoint
from graphshoal.storage.scratch.rows import ScratchRows

_PAGES_A_TASK = 4096

FirstRows = Callable[[int], tuple[NDArray[np.float16], NDArray[np.float32] | float]]
"""A block of I and of its accumulator, as training finds them."""


class Rounds:
    def __init__(self, context: Context, inputs: Sequence[Matrix], budget: Budget, first_rows: FirstRows | None):
        """Block tasks run on this machine, whatever the scheduler."""
        self.context, self.blocks, self.inputs, self.budget = context.local(), context.blocks, inputs, budget
        self.walks_at_once = budget.resident_walks(context.resources.spare_bytes())
        self.resident = self.walks_at_once > 0
        self.spilled: ScratchRows | None = None
        if self.resident:
            self.tables = self._allocate(self.blocks.rows)
            self.accumulator = self.tables.accumulator
            self._load(first_rows)
            return
        if first_rows:
            self.accumulator = np.empty(self.blocks.rows, np.float32)
            self.spilled = ScratchRows(context.out.scratch() / "identity", budget.identity_width, np.float16)
            self._load(first_rows)
        rows, self.walks_at_once = budget.round_sizes(context.resources.spare_bytes())
        self.tables = self._allocate(rows)

    def _allocate(self, rows: int) -> Tables:
        tables = [aligned(rows, width, np.float16) for width in (self.budget.input_width, self.budget.identity_width)]
        with Team(self.context.resources.threads) as team:
            for table in tables:  # touched, so that the budget sees them when tasks are counted
                pages = table.reshape(-1)[::2048]
                team.each(lambda part: part.fill(0), np.split(pages, range(_PAGES_A_TASK, len(pages), _PAGES_A_TASK)))
        return Tables(tables[0], tables[1], np.empty(rows * self.budget.phase.trains_identity, np.float32))

    def _load(self, first_rows: FirstRows | None) -> None:
        def load(block: int) -> None:
            span = slice(*self.blocks.span(block))
            if self.resident:
                self._read_inputs(block, slice(None), span)
            if first_rows:
                identity, self.accumulator[span] = first_rows(block)
                if self.spilled:
                    self.spilled.write(span.start, identity)
                else:
                    self.tables.identity[span] = identity

        self.context.each(load, range(len(self.blocks)), "load rows", self.budget.task_bytes)

    def save(self, checkpoint: Checkpoint) -> None:
        identity, accumulator = checkpoint.create_rows(self.blocks, self.tables.identity.shape[1])

        def save(block: int) -> None:
            span = slice(*self.blocks.span(block))
            identity.write(
                block, self.spilled.read(span.start, span.stop) if self.spilled else self.tables.identity[span]
            )
            accumulator.write(block, self.accumulator[span, None])

        self._sweep(save, "checkpoint")

    @contextmanager
    def round(self, walks: NDArray[np.int32], batch_walks: int) -> Iterator[NDArray[np.int32]]:
        """Yield the leading walks whose rows `tables` now holds, as positions in it."""
        if self.resident:
            yield walks
            return
        taken, nodes = take_round(walks, batch_walks, self.blocks.rows, len(self.tables.inputs))
        cuts = self.blocks.cuts(nodes)

        def move(block: int, back: bool) -> None:
            part, (start, stop) = slice(cuts[block], cuts[block + 1]), self.blocks.span(block)
            if not len(rows := nodes[part] - np.int32(start)):
                return
            if not back:
                self._read_inputs(block, rows, part)
            if self.spilled and back:
                stored = self.spilled.read(start, stop)
                scatter(0, len(rows), rows, bits(stored), bits(self.tables.identity[part]))
                self.spilled.write(start, stored)
                self.accumulator[nodes[part]] = self.tables.accumulator[part]
            elif self.spilled:
                gather(0, len(rows), rows, bits(self.spilled.read(start, stop)), bits(self.tables.identity[part]))
                self.tables.accumulator[part] = self.accumulator[nodes[part]]

        self._sweep(lambda block: move(block, back=False), "gather rows")
        yield walks[:taken]
        if self.spilled:
            self._sweep(lambda block: move(block, back=True), "write rows back")

    def _read_inputs(self, block: int, rows: NDArray[np.int32] | slice, part: slice) -> None:
        for index, matrix in enumerate(self.inputs):
            into = self.tables.inputs[part, index * padded(matrix.width) : (index + 1) * padded(matrix.width)]
            into[:, : matrix.width], into[:, matrix.width :] = matrix.view(block)[rows], 0

    def _sweep(self, task: Callable[[int], None], label: str) -> None:
        self.context.each(task, range(len(self.blocks)), label, self.budget.sweep_bytes)
