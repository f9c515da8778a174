"""A matrix file, block by block: read in place where it can be, and otherwise unpacked once onto disk."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.errors import InputError
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.readers.arrays import RowFile
from graphshoal.storage.readers.matrices import SeekableMatrix, checked, piece_rows
from graphshoal.storage.readers.sources import RowMatrix, sparse_spans
from graphshoal.storage.run.store import Store

Spread = Callable[[Callable[[Any], Any], Iterator[Any]], Iterator[Any]]
"""Like `map`, on several threads."""


class _Piece(NamedTuple):
    block: int
    first: int
    rows: Any


@dataclass(frozen=True)
class MatrixBlocks:
    """A handle that can be pickled. Its rows are checked floats: arrays, or CSR arrays."""

    source: str
    store: Store
    blocks: Blocks
    columns: int
    sparse: bool
    piece_rows: int
    file: RowFile | None
    folder: str

    @classmethod
    def of(cls, source: str, matrix: RowMatrix, store: Store, blocks: Blocks, folder: str) -> "MatrixBlocks":
        file = matrix.file if isinstance(matrix, SeekableMatrix) else None
        rows = piece_rows(matrix.shape, matrix.values)
        return cls(source, store, blocks, matrix.shape[1], matrix.sparse, rows, file, folder)

    def spool(self, matrix: RowMatrix, needed: list[int], spread: Spread, advance: Callable[[float], None]) -> None:
        """Unpack those of the blocks that are not at hand, in one pass over the file."""
        wanted = {block for block in needed if self.file is None and not self._has(block)}
        if not wanted:
            return
        unsynced = replace(self.store, durable=False)  # a resumed run hashes these files before it uses them
        pieces = (piece for piece in self._cut(matrix, max(wanted), advance) if piece.block in wanted)
        for block, parts in groupby(spread(self._parts, pieces), itemgetter(0)):
            with ExitStack() as stack:
                paths = [stack.enter_context(unsynced.writing(name)) for name in self._names(block)]
                files = [stack.enter_context(path.open("wb")) for path in paths]
                for _, arrays in parts:
                    for file, array in zip(files, arrays, strict=True):
                        file.write(np.ascontiguousarray(array).data)

    def pieces(self, block: int, widen: Callable[[NDArray[Any]], NDArray[Any]]) -> Iterator[Any]:
        """`widen` turns float16 into float32."""
        start, stop = self.blocks.span(block)
        if self.file is not None:
            for number, rows in enumerate(self.file.pieces(start, stop, self.piece_rows)):
                numbers = range(start + number * self.piece_rows, stop)
                yield checked(self.source, widen(rows) if rows.dtype == np.float16 else rows, numbers)
            return
        held = self._mapped(block)
        yield from (held[first:last] for first, last in self._spans(held, np.arange(stop - start)))

    def take(self, ascending_rows: NDArray[Any]) -> Iterator[Any]:
        """Some rows, a piece at a time."""
        if self.file is not None:
            for start in range(0, len(ascending_rows), self.piece_rows):
                rows = ascending_rows[start : start + self.piece_rows]
                yield checked(self.source, self.file.take(rows), rows)
            return
        cuts = self.blocks.cuts(ascending_rows)
        for block in np.flatnonzero(np.diff(cuts)).tolist():
            held, rows = self._mapped(block), ascending_rows[cuts[block] : cuts[block + 1]]
            rows = rows - self.blocks.span(block)[0]
            yield from (held[rows[first:last]] for first, last in self._spans(held, rows))

    def _spans(self, held: Any, rows: NDArray[Any]) -> Iterator[tuple[int, int]]:
        """Cut some rows of a block into pieces."""
        if self.sparse:
            return sparse_spans(np.append(0, np.diff(held.indptr)[rows].cumsum()), self.piece_rows)
        return pairwise([*range(0, len(rows), self.piece_rows), len(rows)])

    def _names(self, block: int) -> list[str]:
        return [f"{self.folder}/{block}/{part}" for part in ("values", "columns", "counts")[: 3 if self.sparse else 1]]

    def _has(self, block: int) -> bool:
        return all(map(self.store.has, self._names(block)))

    def _cut(self, matrix: RowMatrix, last_block: int, advance: Callable[[float], None]) -> Iterator[_Piece]:
        batches, held = matrix.batches(self.piece_rows), None
        for block in range(last_block + 1):
            at, stop = self.blocks.span(block)
            while at < stop:
                if held is None and (held := next(batches, None)) is None:
                    raise InputError(f"{self.source} ends after {at:,} of its {self.blocks.rows:,} rows.")
                rows, held = (held, None) if held.shape[0] <= stop - at else (held[: stop - at], held[stop - at :])
                yield _Piece(block, at, rows)
                at += rows.shape[0]
            advance(1)

    def _parts(self, piece: _Piece) -> tuple[int, list[NDArray[Any]]]:
        rows = checked(self.source, piece.rows, range(piece.first, piece.first + piece.rows.shape[0]))
        if not self.sparse:
            return piece.block, [rows]
        return piece.block, [rows.data, rows.indices.astype(np.int32), np.diff(rows.indptr).astype(np.int32)]

    def _mapped(self, block: int) -> Any:
        start, stop = self.blocks.span(block)
        values, *places = (self.store.mapped(name, np.int32) for name in self._names(block))
        count = len(places[0]) if self.sparse else (stop - start) * self.columns
        values = values.view(np.float32 if len(values) == count else np.float64)
        if not self.sparse:
            return values.reshape(stop - start, self.columns)
        offsets = np.append(0, np.cumsum(places[1], dtype=np.int64)).astype(np.int32 if count < 2**31 else np.int64)
        return sparse.csr_array((values, places[0], offsets), (stop - start, self.columns))
