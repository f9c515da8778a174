"""A matrix file as the features stage sees it: one group of columns, whose row i is node i."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from graphshoal import progress
from graphshoal.compute.features.kernels import Rows
from graphshoal.compute.features.sampling import Group, Sample, chosen_rows
from graphshoal.compute.features.scaling import as_csr
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import InputError
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.readers.sources import RowMatrix
from graphshoal.storage.run.results import SideFeatures
from graphshoal.storage.scratch.prepared_spool import MatrixBlocks

_SMALL_CHUNKS_BYTES = 2**25  # the stage's own estimate has room for these
_MOST_CHECKERS = 4  # as many as the one thread that reads and writes can keep busy


@dataclass(frozen=True)
class MatrixReader:
    blocks: MatrixBlocks
    first: int
    """The node of the first row."""

    def groups(self, start: int, stop: int) -> Iterator[tuple[slice, list[Rows]]]:
        """Pieces of a span of nodes, each with its place in it."""
        start, stop = start - self.first, stop - self.first
        for block in _blocks_under(self.blocks.blocks, start, stop):
            at = self.blocks.blocks.span(block)[0]
            for rows in self.blocks.pieces(block, to_float32):
                low, high = max(at, start), min(at + rows.shape[0], stop)
                if low < high:
                    yield (
                        slice(low - start, high - start),
                        [rows if high - low == rows.shape[0] else rows[low - at : high - at]],
                    )
                at += rows.shape[0]


def _blocks_under(blocks: Blocks, start: int, stop: int) -> range:
    start, stop = max(start, 0), min(stop, blocks.rows)
    return range(start // blocks.block_rows, -(-stop // blocks.block_rows) if start < stop else 0)


class MatrixFeatures:
    def __init__(self, context: Context, file: SideFeatures, source: str, matrix: RowMatrix, spool: str) -> None:
        if matrix.shape[0] != (nodes := file.stop - file.first):
            raise InputError(f"{source} has {matrix.shape[0]:,} rows for {nodes:,} nodes.")
        chosen = context.settings.features
        if (chosen.ignore or chosen.categories or chosen.text) and len(context.results.ingest.feature_files) == 1:
            raise InputError(
                f"{source} is a matrix, but features.ignore, features.categories and features.text name "
                "columns of a table. Unset them."
            )
        self.context, self._matrix, self._first = context, matrix, file.first
        self._blocks = MatrixBlocks.of(source, matrix, context.out, Blocks(nodes, context.blocks.block_rows), spool)
        self.decoding_bytes = self._blocks.file.decoding_bytes if self._blocks.file else 0
        if self.decoding_bytes > max(context.resources.spare_bytes(), _SMALL_CHUNKS_BYTES):
            raise InputError(
                f"Decoding a row of the chunks of {source} takes {progress.size(self.decoding_bytes)}, more than the "
                "budget has left. Raise --memory, or save the array in chunks of fewer rows."
            )

    def gather(self, blocks: list[int]) -> None:
        threads = min(self.context.resources.threads, _MOST_CHECKERS)
        spans = np.array([self.context.blocks.span(block) for block in blocks]) - self._first
        blocks = [own for start, stop in spans.tolist() for own in _blocks_under(self._blocks.blocks, start, stop)]
        with progress.bar("unpack features", max(blocks, default=0) + 1, "blocks") as advance, Team(threads) as team:
            self._blocks.spool(self._matrix, blocks, partial(team.stream, ahead=1), advance)

    def sample(self) -> Sample:
        settings, (nodes, columns), names = self.context.settings, self._matrix.shape, self._matrix.names
        rows = chosen_rows(
            nodes, settings.features.sample_rows, settings.seed,
            lambda pilot: sum(as_csr(piece).nnz for piece in self._blocks.take(pilot)),
        )  # fmt: skip
        values = sparse.vstack([as_csr(piece) for piece in self._blocks.take(rows)], "csr")
        name = names.__getitem__ if names and len(names) == columns else "feature {}".format
        group = Group(values, settings.features.scaling, 1.0, name, "Features")
        return Sample(self._first + rows, [group], {"columns": columns})

    def reader(self, layout: dict[str, Any]) -> MatrixReader:
        """In an update, the layout is the earlier run's."""
        if (columns := layout["columns"]) != self._matrix.shape[1]:
            had = "a table" if columns is None else f"{columns:,}"
            raise InputError(
                f"The features are a matrix of {self._matrix.shape[1]:,} columns, but the earlier run had {had}."
            )
        return MatrixReader(self._blocks, self._first)
