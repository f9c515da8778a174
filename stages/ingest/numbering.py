"""Number the nodes. Either the inputs' ids are the numbers, or the nodes are all their ids in ascending order."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.compute.graph.csr import Entries, renumber
from graphshoal.errors import InputError
from graphshoal.stages.context import Context
from graphshoal.stages.ingest.coding import (
    COLUMNS,
    EDGES,
    FEATURE_BITS,
    LABELS,
    ROLE_SETS,
    ROWS,
    TARGETS,
    Batch,
    Column,
    encode,
)
from graphshoal.stages.ingest.reading import reading_team
from graphshoal.stages.ingest.scatter import Piece
from graphshoal.stages.ingest.sides import ONE_KIND, Sides, find_sides
from graphshoal.stages.ingest.survey import MOST_NODES, Size, Survey, require_limits
from graphshoal.storage.artifacts.ids import NodeIds, write_ids
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.readers.arrays import FlatFile
from graphshoal.storage.readers.cells import integers
from graphshoal.storage.readers.edges import Edges, NamedEdges, with_rows
from graphshoal.storage.readers.node_columns import NodeTable
from graphshoal.storage.readers.pieces import Readers
from graphshoal.storage.readers.sources import EdgeBatch
from graphshoal.storage.readers.tables import Table
from graphshoal.storage.scratch.id_runs import IdRuns
from graphshoal.wording import Flag

_EDGES_AT_ONCE = 2**18
_ENDS = {None: EDGES | TARGETS, 0: EDGES | ROWS, 1: TARGETS | COLUMNS}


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

    def edges(self, skipped: int) -> Iterator[Piece]:
        edges, row = self.survey.edges, 0
        assert edges
        if edges.table and edges.arrays:
            place = Table(edges.source, edges.table.parts).place  # without the rows that the table has cached
            for array in edges.arrays:
                for start in range(max(skipped - row, 0), array.shape[0], _EDGES_AT_ONCE):
                    count = min(_EDGES_AT_ONCE, array.shape[0] - start)
                    yield Piece(count, partial(_read_pairs, array, start, self.size, row + start, place))
                row += array.shape[0]
            return

        def checked(placed: tuple[NamedEdges, int]) -> Piece:
            batch, row = placed
            start = max(skipped - row, 0)
            ends = (_checked(ids, self.size, row, edges.place)[start:].astype(np.uint32) for ids in batch[:2])
            return Piece.of(EdgeBatch(next(ends), next(ends), None if batch.weights is None else batch.weights[start:]))

        with reading_team(self.context.resources) as (_, readers):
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


class Names:
    """The ids of the edges and of the features, with two kinds of node one side after the other. Nothing is read
    until it is asked for."""

    is_portable = False

    def __init__(self, context: Context, survey: Survey) -> None:
        self.context, self.survey = context, survey
        self.runs = IdRuns(context.out)

    def save_ids(self) -> tuple[int, dict[int, int]]:
        return self._numbered

    def rows(self, role: int, _: NodeTable) -> Iterator[NDArray[Any]]:
        self.save_ids()
        side = self.sides.of_role.get(role, 0)
        for codes, nodes in self.runs.parts(role, len(self.sides.members)):
            yield nodes.take(codes[0], axis=1).max(axis=0) if side is None else nodes[side].take(codes[0])

    def edges(self, skipped: int) -> Iterator[Piece]:
        self.save_ids()
        for part, nodes in self.runs.parts(EDGES, len(self.sides.members), skipped):
            for start in range(0, part.shape[1], _EDGES_AT_ONCE):
                codes = part[:, start : start + _EDGES_AT_ONCE]
                yield Piece(codes.shape[1], partial(_renumber, codes, nodes))

    @cached_property
    def sides(self) -> Sides:
        edges, counts = self.survey.edges, np.zeros(ROLE_SETS, np.int64)
        if not self.runs.ledger.complete:
            encode(self.runs, self._columns(), self.context.resources)
        if not edges or edges.is_bipartite is False:
            return ONE_KIND
        for _, _, roles in self._distinct():
            counts += np.bincount(roles, minlength=ROLE_SETS)
            if not edges.is_bipartite and (~roles & (EDGES | TARGETS) == 0).any():
                break  # one shared id settles it
        return find_sides(self.survey, counts)

    def _distinct(self) -> Iterator[tuple[pa.RecordBatch, NDArray[np.intp], NDArray[np.uint8]]]:
        """Batches of the runs' rows by id, with where each id starts and all its roles."""
        for batch in self.runs.merged():
            changes = pc.not_equal(batch["id"][1:], batch["id"][:-1]).to_numpy(zero_copy_only=False)
            starts = np.flatnonzero(np.concatenate([[True], changes]))
            yield batch, starts, np.bitwise_or.reduceat(np.asarray(batch["roles"]), starts)

    @cached_property
    def _numbered(self) -> tuple[int, dict[int, int]]:
        out, sides, edges = self.context.out, self.sides, self.survey.edges
        id_type, block_rows = self._id_type(), self.context.settings.ingest.block_rows
        held, written = pa.array([], id_type), 0
        for side in range(len(sides.members)):  # each pass writes one side's ids, and the last one all numbers
            counted, matched = np.array([[0], [sides.sources]])[: len(sides.members)], dict.fromkeys(FEATURE_BITS, 0)
            for batch, starts, roles in self._distinct():
                is_node = sides.members[:, roles]
                numbers = np.where(is_node, counted + np.cumsum(is_node, axis=1) - 1, -1)
                counted += np.count_nonzero(is_node, axis=1, keepdims=True)
                for role in matched:
                    ends = _ENDS[sides.of_role.get(role)]
                    matched[role] += int(np.count_nonzero((roles & role > 0) & (roles & ends > 0)))
                if (nodes := int(counted[-1, 0])) > MOST_NODES:
                    require_limits(nodes, "The input")
                if side == len(sides.members) - 1:
                    self.runs.add_numbers(batch, numbers.astype(np.int32).repeat(np.diff(starts, append=len(batch)), 1))
                held = pa.concat_arrays([held, batch["id"].take(starts[is_node[side]]).cast(id_type)])
                while len(held) >= block_rows:
                    write_ids(out, written, pa.concat_arrays([held[:block_rows]]))
                    held, written = held[block_rows:], written + 1
        require_limits(nodes := int(counted[-1, 0]), edges.source if edges else "The input")
        if len(held):
            write_ids(out, written, pa.concat_arrays([held]))
        node_types = edges.node_types if edges and sides.sources else ()
        NodeIds(out, blocks_of(self.context, nodes), id_type, True, sides.sources, node_types).save_header()
        pa.default_memory_pool().release_unused()
        return nodes, matched

    def _columns(self) -> list[Column]:
        edges, labels = self.survey.edges, self.survey.labels
        columns = []
        if edges:
            typed = edges.table is None or not edges.table.text
            columns.append(Column(EDGES, edges.estimate, typed, partial(_edge_batches, edges)))
            columns += map(_counting_column, (ROWS, COLUMNS), edges.sizes or ())
        for role, file in zip(FEATURE_BITS, self.survey.feature_files, strict=False):
            if file.table and file.table.id:
                columns.append(_id_column(role, file.table))
            elif not (edges and edges.sizes):
                columns.append(_counting_column(role, file.positions or 0))
        if labels and labels.table and labels.table.id and not self.survey.label_role():
            columns.append(_id_column(LABELS, labels.table))
        return columns

    def _id_type(self) -> pa.DataType:
        ledger = self.runs.ledger
        tables = self.survey.edges and self.survey.edges.table, self.survey.features and self.survey.features.table
        if set(ledger.types) == {"uint64"} and not any(table and table.text for table in tables):
            return pa.uint64()
        return pa.string() if ledger.textual or "string" in ledger.types else pa.int64()


def _renumber(codes: NDArray[np.int32], nodes: NDArray[np.int32], into: Entries) -> None:
    for end, numbers in enumerate((nodes[0], nodes[-1])):
        renumber(codes[end], numbers, into[end])
    into[2:] = codes[2:]


def _edge_batches(edges: Edges, readers: Readers) -> Iterator[Batch]:
    return (([sources, targets], weights) for sources, targets, weights in edges.batches(readers))


def _counting_column(role: int, count: int) -> Column:
    def batches(_: Readers) -> Iterator[Batch]:
        for start in range(0, count, _EDGES_AT_ONCE):
            yield [pa.array(np.arange(start, min(start + _EDGES_AT_ONCE, count)))], None

    return Column(role, count, False, batches)


def _id_column(role: int, nodes: NodeTable) -> Column:
    table = nodes.table
    return Column(
        role,
        table.estimate_rows(),
        not table.text,
        lambda _: (([ids], None) for ids in table.id_batches(str(nodes.id))),
    )


def _is_below(text: str, nodes: int) -> bool:
    return text.isdecimal() and len(text) < 12 and str(int(text)) == text and int(text) < nodes
