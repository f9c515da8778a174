"""Nodes whose ids are their numbers."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.compute.graph.csr import Entries
from graphshoal.errors import InputError
from graphshoal.stages.context import Context
from graphshoal.stages.ingest.coding import (
    LABELS,
)
from graphshoal.stages.ingest.reading import reading_team
from graphshoal.stages.ingest.scatter import Piece
from graphshoal.stages.ingest.sides import ONE_KIND
from graphshoal.stages.ingest.survey import Size, Survey
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.readers.arrays import FlatFile
from graphshoal.storage.readers.cells import integers
from graphshoal.storage.readers.edges import NamedEdges, with_rows
from graphshoal.storage.readers.node_columns import NodeTable
from graphshoal.storage.readers.sources import EdgeBatch
from graphshoal.storage.readers.tables import Table
from graphshoal.wording import Flag

EDGES_AT_ONCE = 2**18


def blocks_of(context: Context, nodes: int) -> Blocks:
    return Blocks(nodes, min(context.settings.ingest.block_rows, nodes))


class Positions:
    """Nodes 0..n-1, where a matrix or an array says how many there are."""

    sides = ONE_KIND

    def __init__(self, context: Context, survey: Survey, size: Size) -> None:
        self.context, self.survey, self.size = context, survey, size

    def save_ids(self) -> tuple[int, dict[int, int]]:
        """The number of nodes and, where it is known here, how many of each file of features are in the edges."""
        NodeIds.numbered(self.context.out, blocks_of(self.context, self.size.nodes)).save_header()
        return self.size.nodes, {}

    def rows(self, role: int, nodes: NodeTable) -> Iterator[NDArray[Any]]:
        row = 0
        for ids in nodes.table.id_batches(str(nodes.id)):
            values = integers(ids)
            if role == LABELS and not self.size.stated and values is not None:
                yield np.where((values >= 0) & (values < self.size.nodes), values.astype(np.int64), -1)
            else:
                yield _checked(ids, self.size, row, nodes.table.place)
            row += len(ids)

    @property
    def is_portable(self) -> bool:
        return bool(self.survey.edges and self.survey.edges.arrays)

    def edges(self, skipped: int) -> Generator[Piece, None, None]:
        edges, row = self.survey.edges, 0
        assert edges
        if edges.table and edges.arrays:
            place = Table(edges.source, edges.table.parts).place  # without the rows that the table has cached
            for array in edges.arrays:
                for start in range(max(skipped - row, 0), array.shape[0], EDGES_AT_ONCE):
                    count = min(EDGES_AT_ONCE, array.shape[0] - start)
                    yield Piece(count, partial(_read_pairs, array, start, self.size, row + start, place))
                row += array.shape[0]
            return

        def checked(placed: tuple[NamedEdges, int]) -> Piece:
            batch, row = placed
            start = max(skipped - row, 0)
            ends = (_checked(ids, self.size, row, edges.place)[start:].astype(np.uint32) for ids in batch[:2])
            return Piece.of(EdgeBatch(next(ends), next(ends), None if batch.weights is None else batch.weights[start:]))

        with reading_team(self.context.resources, bool(edges.table and edges.table.text)) as (_, readers):
            placed = with_rows(edges.batches(readers))
            yield from readers.stream(
                checked, ((b, row) for b, row in placed if len(b.sources) > max(skipped - row, 0))
            )


def _read_pairs(
    array: FlatFile, start: int, size: Size, first_row: int, place: Callable[[int], str], into: Entries
) -> None:
    pairs = array.read(start, start + into.shape[1])
    if pairs.min() < 0 or pairs.max() >= size.nodes:
        for ids in pairs.T:
            _checked(pa.array(ids), size, first_row, place)
    into[0], into[1] = pairs.T


def _checked(ids: pa.Array, size: Size, first_row: int, place: Callable[[int], str]) -> NDArray[Any]:
    values, nodes = integers(ids), size.nodes
    if values is not None and values.min() >= 0 and values.max() < nodes:
        return values
    texts = ids.cast(pa.string()).to_pylist()
    bad = next(at for at, text in enumerate(texts) if not _is_below(text, nodes))
    fix = "Number the nodes from 0, as the rows are" if texts[bad] == str(nodes) else "Correct it"
    raise InputError(
        f"{place(first_row + bad)}: there is no node {texts[bad][:60]!r}, since {size.source} has the nodes "
        f"0 to {nodes - 1}. {fix}, or use tables with an id column ({Flag.ID_COLUMN})."
    )


def _is_below(text: str, nodes: int) -> bool:
    return text.isdecimal() and len(text) < 12 and str(int(text)) == text and int(text) < nodes
