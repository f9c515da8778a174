"""Number the nodes in the ascending order of their ids."""

from collections.abc import Callable, Generator, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.graph.csr import Entries, renumber
from graphshoal.compute.kernels.threads import Team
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
from graphshoal.stages.ingest.positions import EDGES_AT_ONCE, blocks_of
from graphshoal.stages.ingest.reading import reading_team
from graphshoal.stages.ingest.scatter import Piece
from graphshoal.stages.ingest.sides import ONE_KIND, Sides, find_sides, has_role
from graphshoal.stages.ingest.survey import MOST_NODES, Survey, require_limits
from graphshoal.storage.artifacts.ids import NodeIds, write_ids
from graphshoal.storage.readers.edges import Edges
from graphshoal.storage.readers.node_columns import NodeTable
from graphshoal.storage.readers.pieces import Readers
from graphshoal.storage.scratch.id_runs import IdRuns

_ENDS = {None: EDGES | TARGETS, 0: EDGES | ROWS, 1: TARGETS | COLUMNS}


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
        side = self.sides.of_role.get(role, 0)
        for codes, nodes in self._parts(role):
            yield nodes.take(codes[0], axis=1).max(axis=0) if side is None else nodes[side].take(codes[0])

    def edges(self, skipped: int) -> Generator[Piece, None, None]:
        for part, nodes in self._parts(EDGES, skipped):
            for start in range(0, part.shape[1], EDGES_AT_ONCE):
                codes = part[:, start : start + EDGES_AT_ONCE]
                yield Piece(codes.shape[1], partial(_renumber, codes, nodes))

    @cached_property
    def sides(self) -> Sides:
        edges, counts = self.survey.edges, np.zeros(ROLE_SETS, np.int64)
        if not self.runs.ledger.complete:
            encode(self.runs, self._columns(), self.context.resources)
        if not edges or edges.is_bipartite is False:
            return ONE_KIND
        for _, roles in map(_distinct, self.runs.merged()):
            counts += np.bincount(roles, minlength=ROLE_SETS)
            if not edges.is_bipartite and (~roles & (EDGES | TARGETS) == 0).any():
                break  # one shared id settles it
        return find_sides(self.survey, counts)

    @cached_property
    def _numbered(self) -> tuple[int, dict[int, int]]:
        out, sides, edges = self.context.out, self.sides, self.survey.edges
        id_type, block_rows = self._id_type(), self.context.settings.ingest.block_rows
        matched, total = dict.fromkeys(FEATURE_BITS, 0), len(sides.members) * sum(self.runs.ledger.runs)

        def blocks(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            held, count = pa.chunked_array([], batches_type), 0
            for ids in batches:
                held, count = pa.chunked_array([*held.chunks, ids]), count + len(ids)
                if count > MOST_NODES:
                    require_limits(count, "The input")
                while len(held) >= block_rows:
                    yield held[:block_rows]
                    held = held[block_rows:]
            if len(held):
                yield held

        def write(block: tuple[int, pa.ChunkedArray]) -> int:
            write_ids(out, block[0], pa.concat_arrays(block[1].cast(id_type).chunks))
            return len(block[1])

        batches_type = pa.string() if self.runs.ledger.textual else pa.int64()
        with (
            progress.bar("numbering nodes", total, "ids") as advance,
            reading_team(self.context.resources) as (team, _),
        ):
            ids = (ids for side in range(len(sides.members)) for ids in self._number(side, matched, team, advance))
            nodes = sum(team.stream(write, enumerate(blocks(ids)), 1))
        require_limits(nodes, edges.source if edges else "The input")
        node_types = edges.node_types if edges and sides.sources else ()
        NodeIds(out, blocks_of(self.context, nodes), id_type, True, sides.sources, node_types).save_header()
        pa.default_memory_pool().release_unused()
        return nodes, matched

    def _number(self, side: int, matched: dict[int, int], team: Team, advance: progress.Advance) -> Iterator[pa.Array]:
        """The ids of one side. The pass for the last side also saves all numbers, and counts what is `matched`."""
        sides, is_last = self.sides, side == len(self.sides.members) - 1

        def count(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.Array, NDArray[np.int32], NDArray[np.int64]]:
            """Numbers count from 1 within the batch, and are 0 for an id that is no node."""
            starts, roles = _distinct(batch)
            is_node = sides.members[:, roles]
            numbers = np.cumsum(is_node, axis=1, dtype=np.int32) * is_node
            numbers = numbers.repeat(np.diff(starts, append=len(batch)), 1) if len(starts) < len(batch) else numbers
            return batch, batch["id"].take(starts[is_node[side]]), numbers, np.bincount(roles, minlength=ROLE_SETS)

        def placed() -> Iterator[tuple[pa.RecordBatch, pa.Array, NDArray[np.int32], NDArray[np.int32]]]:
            last = np.array([[-1], [sides.sources - 1]], np.int32)[: len(sides.members)]
            for batch, ids, numbers, counts in team.stream(count, self.runs.merged(), 1):
                yield batch, ids, numbers, last
                last = last + (sides.members @ counts).astype(np.int32)[:, None]
                for role in matched if is_last else ():
                    matched[role] += int(counts[has_role(role) & has_role(_ENDS[sides.of_role.get(role)])].sum())
                advance(len(batch))

        def save(piece: tuple[pa.RecordBatch, pa.Array, NDArray[np.int32], NDArray[np.int32]]) -> pa.Array:
            batch, ids, numbers, last = piece
            if is_last:
                self.runs.add_numbers(batch, np.where(numbers > 0, numbers + last, -1))
            return ids

        return team.stream(save, placed(), 1)

    def _parts(self, role: int, skipped: int = 0) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int32]]]:
        def each(task: Callable[[int], None], items: range) -> None:
            with Team(self.context.resources.threads) as team:
                team.each(task, items)

        self.save_ids()
        return self.runs.parts(role, len(self.sides.members), skipped, each)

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


def _distinct(batch: pa.RecordBatch) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
    """Where each id starts among the merged rows of the runs, and all its roles."""
    changes = pc.not_equal(batch["id"][1:], batch["id"][:-1]).to_numpy(zero_copy_only=False)
    starts, roles = np.flatnonzero(np.concatenate([[True], changes])), np.asarray(batch["roles"])
    return starts, np.bitwise_or.reduceat(roles, starts) if len(starts) < len(roles) else roles


def _renumber(codes: NDArray[np.int32], nodes: NDArray[np.int32], into: Entries) -> None:
    for end, numbers in enumerate((nodes[0], nodes[-1])):
        renumber(codes[end], numbers, into[end])
    into[2:] = codes[2:]


def _edge_batches(edges: Edges, readers: Readers) -> Iterator[Batch]:
    return (([sources, targets], weights) for sources, targets, weights in edges.batches(readers))


def _counting_column(role: int, count: int) -> Column:
    def batches(_: Readers) -> Iterator[Batch]:
        for start in range(0, count, EDGES_AT_ONCE):
            yield [pa.array(np.arange(start, min(start + EDGES_AT_ONCE, count)))], None

    return Column(role, count, False, batches)


def _id_column(role: int, nodes: NodeTable) -> Column:
    table = nodes.table
    return Column(
        role,
        table.estimate_rows(),
        not table.text,
        lambda _: (([ids], None) for ids in table.id_batches(str(nodes.id))),
    )
