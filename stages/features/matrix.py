"""A matrix file as the features stage sees it: one group of columns, whose row i is node i."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from scipy import sparse

from graphshoal import progress
from graphshoal.compute.features.kernels import Rows
from graphshoal.compute.features.sampling import Group, Sample, chosen_rows
from graphshoal.compute.features.scaling import as_csr
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import InputError
from graphshoal.stages.context import Context
from graphshoal.storage.readers.sources import RowMatrix
from graphshoal.storage.scratch.prepared_spool import MatrixBlocks

_SMALL_CHUNKS_BYTES = 2**25  # the stage's own estimate has room for these
_MOST_CHECKERS = 4  # as many as the one thread that reads and writes can keep busy


@dataclass(frozen=True)
class MatrixReader:
    blocks: MatrixBlocks

    def groups(self, block: int) -> Iterator[tuple[slice, list[Rows]]]:
        """Pieces of a block, each with its place in it."""
        at = 0
        for rows in self.blocks.pieces(block, to_float32):
            yield slice(at, at := at + rows.shape[0]), [rows]


class MatrixFeatures:
    def __init__(self, context: Context, source: str, matrix: RowMatrix) -> None:
        if matrix.shape[0] != context.shape.nodes:
            raise InputError(f"{source} has {matrix.shape[0]:,} rows for {context.shape.nodes:,} nodes.")
        chosen = context.settings.features
        if chosen.ignore or chosen.categories or chosen.text:
            raise InputError(
                f"{source} is a matrix, but features.ignore, features.categories and features.text name "
                "columns of a table. Unset them."
            )
        self._context, self._matrix = context, matrix
        self._blocks = MatrixBlocks.of(source, matrix, context.out, context.blocks)
        self.decoding_bytes = self._blocks.file.decoding_bytes if self._blocks.file else 0
        if self.decoding_bytes > max(context.resources.spare_bytes(), _SMALL_CHUNKS_BYTES):
            raise InputError(
                f"Decoding a row of the chunks of {source} takes {progress.size(self.decoding_bytes)}, more than the "
                "budget has left. Raise --memory, or save the array in chunks of fewer rows."
            )

    def gather(self, blocks: list[int]) -> None:
        threads = min(self._context.resources.threads, _MOST_CHECKERS)
        with progress.bar("unpack features", max(blocks) + 1, "blocks") as advance, Team(threads) as team:
            self._blocks.spool(self._matrix, blocks, partial(team.stream, ahead=1), advance)

    def sample(self) -> Sample:
        settings, (nodes, columns), names = self._context.settings, self._matrix.shape, self._matrix.names
        rows = chosen_rows(
            nodes, settings.features.sample_rows, settings.seed,
            lambda pilot: sum(as_csr(piece).nnz for piece in self._blocks.take(pilot)),
        )  # fmt: skip
        values = sparse.vstack([as_csr(piece) for piece in self._blocks.take(rows)], "csr")
        name = names.__getitem__ if names and len(names) == columns else "feature {}".format
        group = Group(values, settings.features.scaling, 1.0, name, "Features")
        return Sample(rows, [group], {"columns": columns})

    def reader(self) -> MatrixReader:
        return MatrixReader(self._blocks)
