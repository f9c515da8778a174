"""Edges from any format, with their ids as the user wrote them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest, Repeats
from graphshoal.storage.readers import adjacency
from graphshoal.storage.readers.arrays import FlatFile
from graphshoal.storage.readers.bundles import open_bundle
from graphshoal.storage.readers.cells import first_refused, sample_ids
from graphshoal.storage.readers.edge_columns import ClockCheck, open_edge_table, require_no_size_line
from graphshoal.storage.readers.names import NONE
from graphshoal.storage.readers.node_types import UNNAMED, name_different_things, says_bipartite
from graphshoal.storage.readers.pieces import Readers, converted
from graphshoal.storage.readers.sources import EdgeList, data_files
from graphshoal.storage.readers.tables import Table
from graphshoal.wording import Flag

BATCH_EDGES = 2**18
HEAVIEST = 1e30
"""Leaves room to add up a hub's weights in float32."""


class NamedEdges(NamedTuple):
    sources: pa.Array
    targets: pa.Array
    weights: NDArray[Any] | None


@dataclass(frozen=True)
class Edges:
    source: str
    estimate: int
    weighted: bool
    read: Callable[[Readers | None], Iterator[NamedEdges]]
    place: Callable[[int], str]
    nodes: int | None = None
    """Known where the format is a matrix over the nodes."""
    table: Table | None = None
    notes: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """Notes on what the file holds but the graph does not use."""
    repeats: Repeats = "auto"
    min_weight: float | None = None
    is_bipartite: bool | None = None
    """As a flag or the file says. None leaves it to the ids."""
    node_types: tuple[str, str] = UNNAMED
    sizes: tuple[int, int] | None = None
    """The nodes of each side, where the format is a matrix between two kinds of node."""
    arrays: tuple[FlatFile, ...] = ()
    """The files, where they are arrays of integers with just a source and a target in each row."""

    @cached_property
    def names_differ(self) -> bool:
        """Whether the columns' names speak for two kinds of node where nothing else decides."""
        if self.is_bipartite is not None or self.node_types == UNNAMED:
            return False
        return name_different_things(*self.node_types, all(text.lstrip("-").isdecimal() for text in self.sample()))

    def batches(self, readers: Readers | None = None) -> Iterator[NamedEdges]:
        """All edges in order, with their weights checked."""

        def checked(placed: tuple[NamedEdges, int]) -> NamedEdges:
            batch, row = placed
            assert batch.weights is not None
            return batch._replace(weights=checked_weights(batch.weights, self.min_weight, self.place, row))

        batches = self.read(readers)
        return (readers.stream if readers else map)(checked, with_rows(batches)) if self.weighted else batches

    def sample(self, side: int | None = None) -> set[str]:
        """The ids of the first edges: of their sources (0), their targets (1) or both."""
        return self._first_ids[0] | self._first_ids[1] if side is None else self._first_ids[side]

    @cached_property
    def _first_ids(self) -> list[set[str]]:
        first = next(self.read(None), None)
        return [sample_ids(ids[:5000]) for ids in first[:2]] if first else [set(), set()]


def with_rows(batches: Iterator[NamedEdges]) -> Iterator[tuple[NamedEdges, int]]:
    """Each batch with its first row."""
    row = 0
    for batch in batches:
        yield batch, row
        row += len(batch.sources)


def open_edges(source: str, flags: Ingest) -> Edges:
    repeats = flags.repeats
    if bundle := open_bundle(source):
        if bundle.edges is None:
            raise InputError(f"{source} holds no edges. Give it as --features only.")
        edges = _of_matrix(source, bundle.edges(), (bundle.nodes, bundle.nodes), flags)
        repeats = "max" if repeats == "auto" and not bundle.repeats_count else repeats
    elif len(paths := data_files(source)) == 1 and (matrix := adjacency.open_matrix(paths[0])):
        edges = _of_matrix(source, *matrix, flags)
    else:
        edges = _of_table(source, flags)
    require_weights(source, edges.weighted, flags)
    return replace(edges, repeats=repeats, min_weight=flags.min_weight)


def require_weights(source: str, weighted: bool, flags: Ingest) -> None:
    if flags.min_weight and not weighted:
        raise InputError(
            f"{Flag.MIN_WEIGHT} needs weights, and {source} has none. Name them with {Flag.WEIGHT_COLUMN}."
        )


def checked_weights(
    weights: NDArray[Any], min_weight: float | None, place: Callable[[int], str], first_row: int = 0
) -> NDArray[Any]:
    """With 0, which is no edge, for those below the bound."""
    weights = weights if min_weight is None else np.where(weights < min_weight, 0, weights)
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights <= np.float64(HEAVIEST))))):
        found = weights[bad[0]]
        fix = (
            f"Give {Flag.MIN_WEIGHT} 0 to leave out the negative ones"
            if found < 0
            else f"Correct it, or give {Flag.WEIGHT_COLUMN} {NONE}"
        )
        raise InputError(f"{place(first_row + bad[0])}: the weight {found} is not from 0 to {HEAVIEST:g}. {fix}.")
    return weights


def _of_matrix(source: str, entries: EdgeList, shape: tuple[int, int], flags: Ingest) -> Edges:
    if shape[0] != shape[1] and flags.bipartite is False:
        raise InputError(f"{source} is a {shape[0]} x {shape[1]} matrix, but with one kind of node it must be square.")
    if shape[0] != shape[1] and flags.bipartite is None:
        adjacency.require_two_sides(source, shape, next(iter(entries.batches(BATCH_EDGES)), None))
    weighted = entries.weighted and flags.weight_column != NONE

    def read(_: Readers | None) -> Iterator[NamedEdges]:
        for sources, targets, weights in entries.batches(BATCH_EDGES):
            if weights is not None and not weighted:  # a stored zero is still no edge
                sources, targets, weights = sources[weights != 0], targets[weights != 0], None
            yield NamedEdges(pa.array(sources), pa.array(targets), weights)

    edges = Edges(source, entries.count, weighted, read, lambda row: f"{source}, entry {row + 1}")
    if shape[0] != shape[1] or flags.bipartite:
        return replace(edges, is_bipartite=True, sizes=shape)
    return replace(edges, is_bipartite=False, nodes=shape[0])


def _of_table(source: str, flags: Ingest) -> Edges:
    columns = open_edge_table(source, flags)
    table, weight = columns.table, columns.weight
    used = [columns.source, columns.target, *([weight] if weight else [])]

    def weights(column: pa.Array, first_row: int) -> NDArray[Any]:
        if (values := table.numbers(column)) is not None:
            return np.asarray(values.fill_null(np.nan))
        at = first_refused(column, table.numbers)
        raise InputError(
            f"{table.place(first_row + at)}: the weight {str(column[at])[:40]!r} in column {weight} is not a "
            f"number. Correct it, or give {Flag.WEIGHT_COLUMN} {NONE} to ignore the weights."
        )

    def convert(batch: pa.RecordBatch, row: int) -> NamedEdges:
        sources, targets = table.ids(batch, columns.source, row), table.ids(batch, columns.target, row)
        return NamedEdges(sources, targets, weights(batch.column(weight), row) if weight else None)

    def read(readers: Readers | None) -> Iterator[NamedEdges]:
        row, clock = 0, ClockCheck()
        streamed = (convert(batch, row) for batch in table.batches(used, BATCH_EDGES))
        for batch in converted(table, used, BATCH_EDGES, convert, readers) if readers else streamed:
            if batch.weights is not None:
                clock.see(batch.weights)
            yield batch
            row += len(batch.sources)
        if weight and not (flags.weight_column or table.has_names or weight in table.partitions):
            clock.require_weight(table, weight, row)
        if not flags.source_column:
            require_no_size_line(columns, row)

    note = f"edges: from column {columns.source} to column {columns.target}"
    note += f", weighted by column {weight}" if weight else ", without weights"
    if table.counting_row:
        note += f"; the first row ({table.counting_row}) is read as an edge, so delete it if it is a header"
    ignored = unused_note("column", [name for name in table.names if name not in (*used, table.index)], weight)
    edges = Edges(source, table.estimate_rows(), bool(weight), read, table.place, None, table, (note,), ignored)
    arrays = [part.format for part in table.parts if isinstance(part.format, FlatFile)]
    are_pairs = list(table.names) == used[:2] and all(array.dtype.kind in "iu" for array in arrays)
    return replace(
        edges,
        arrays=tuple(arrays) if are_pairs and len(arrays) == len(table.parts) else (),
        is_bipartite=True if flags.bipartite is None and says_bipartite(table) else flags.bipartite,
        node_types=(columns.source, columns.target) if table.has_names and table.has_header else UNNAMED,
    )


def unused_note(noun: str, unused: list[str], weight: str | None) -> tuple[str, ...]:
    hint = "" if weight else f" (see {Flag.WEIGHT_COLUMN})"
    return (f"edges: not used: {noun} {', '.join(unused)}{hint}",) if unused else ()
