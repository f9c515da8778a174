"""Nodes that are the rows of a matrix and have ids of their own, as the cells of an AnnData file do."""

from collections.abc import Generator, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.stages.ingest.coding import LABELS
from graphshoal.stages.ingest.positions import Positions, blocks_of
from graphshoal.stages.ingest.scatter import Piece
from graphshoal.stages.ingest.survey import Survey
from graphshoal.storage.artifacts.ids import NodeIds, write_ids
from graphshoal.storage.readers.node_columns import NodeTable
from graphshoal.storage.readers.sources import EdgeBatch
from graphshoal.storage.single_cell.h5ad import Cells, is_h5ad


def has_named_rows(survey: Survey) -> bool:
    return is_h5ad(survey.inputs.edges) or is_h5ad(survey.inputs.features)


class NamedRows(Positions):
    """The nodes keep the rows' order. Matrices and arrays beside them go by row, and tables by id."""

    def save_ids(self) -> tuple[int, dict[int, int]]:
        blocks = blocks_of(self.context, self.size.nodes)
        for block in range(len(blocks)):
            write_ids(self.context.out, block, pa.concat_arrays([self._names[slice(*blocks.span(block))]]))
        NodeIds(self.context.out, blocks, pa.string(), stored=True).save_header()
        return self.size.nodes, {}

    def rows(self, role: int, nodes: NodeTable) -> Iterator[NDArray[Any]]:
        pieces = [ids.cast(pa.string()) for ids in nodes.table.id_batches(str(nodes.id))]
        yield self._find(pa.chunked_array(pieces), None if role == LABELS else nodes.table.source)

    def edges(self, skipped: int) -> Generator[Piece, None, None]:
        edges = self.survey.edges
        assert edges
        if not edges.table or edges.table.is_array:
            yield from super().edges(skipped)
            return
        for batch in edges.batches():
            if skipped < (count := len(batch.sources)):
                ends = pa.chunked_array([ids[skipped:].cast(pa.string()) for ids in batch[:2]])
                sources, targets = self._find(ends, edges.source).reshape(2, -1)
                yield Piece.of(EdgeBatch(sources, targets, None if batch.weights is None else batch.weights[skipped:]))
            skipped = max(skipped - count, 0)

    @cached_property
    def _names(self) -> pa.Array:
        first, *others = dict.fromkeys(filter(is_h5ad, self.survey.inputs.sources().values()))
        names = Cells.open(first).names()
        for other in others:
            if not Cells.open(other).names().equals(names):
                raise InputError(f"{first} and {other} must hold the same cells in the same order.")
        return names

    def _find(self, ids: pa.ChunkedArray, source: str | None) -> NDArray[np.int32]:
        """-1 for an id that names no cell, which is refused if its `source` is given."""
        rows = np.asarray(pc.index_in(ids, self._names).fill_null(-1))
        if source and (rows < 0).any():
            raise InputError(
                f"{source} has the id {str(ids[int(np.argmin(rows))])[:60]!r}, but no cell is called that. They have "
                f"names like {self._names[0].as_py()[:60]!r}. Correct it, or remove the row."
            )
        return rows
