"""Edges from any format, with their ids as the user wrote them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers import adjacency
from graphshoal.storage.readers.bundles import open_bundle
from graphshoal.storage.readers.cells import exact_ids, first_refused, integers
from graphshoal.storage.readers.npy import load_array
from graphshoal.storage.readers.roles import NONE, EdgeTable, open_edge_table, sample_ids
from graphshoal.storage.readers.sources import EdgeList
from graphshoal.storage.readers.tables import Table, data_files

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
    read: Callable[[], Iterator[NamedEdges]]
    place: Callable[[int], str]
    nodes: int | None = None
    """Known where the format is a matrix over the nodes."""
    table: Table | None = None
    notes: tuple[str, ...] = ()

    def batches(self) -> Iterator[NamedEdges]:
        """All edges in order, with their weights checked."""
        row = 0
        for batch in self.read():
            if batch.weights is not None and len(bad := np.flatnonzero(~_in_range(batch.weights))):
                raise InputError(
                    f"{self.place(row + bad[0])}: the weight {batch.weights[bad[0]]} is not a number from 0 to "
                    f"{HEAVIEST:g}. Correct it, or give --weight-column {NONE} to ignore the weights."
                )
            row += len(batch.sources)
            yield batch

    def sample(self) -> set[str]:
        """The ids of the first edges."""
        first = next(self.read(), None)
        return sample_ids(first.sources[:5000]) | sample_ids(first.targets[:5000]) if first else set()


def open_edges(source: str, flags: Ingest) -> Edges:
    if bundle := open_bundle(source):
        if bundle.edges is None:
            raise InputError(f"{source} holds no edges. Give it as --features only.")
        return _of_matrix(source, bundle.edges(), bundle.nodes, flags)
    paths = data_files(source)
    if all(path.suffix.lower() == ".npy" for path in paths):
        arrays = [load_array(path) for path in paths]
        if len(arrays) == 1 and adjacency.is_dense(arrays[0]):
            return _of_matrix(source, adjacency.dense(arrays[0]), len(arrays[0]), flags)
        return _of_arrays(source, paths, arrays, flags)
    if len(paths) == 1 and (matrix := adjacency.open_sparse(paths[0])):
        return _of_matrix(source, *matrix, flags)
    return _of_table(open_edge_table(source, flags))


def _in_range(weights: NDArray[Any]) -> NDArray[np.bool_]:
    return (weights >= 0) & (weights <= HEAVIEST)


def _of_matrix(source: str, entries: EdgeList, nodes: int, flags: Ingest) -> Edges:
    weighted = entries.weighted and flags.weight_column != NONE

    def read() -> Iterator[NamedEdges]:
        for sources, targets, weights in entries.batches(BATCH_EDGES):
            if weights is not None and not weighted:  # a stored zero is still no edge
                sources, targets, weights = sources[weights != 0], targets[weights != 0], None
            yield NamedEdges(pa.array(sources), pa.array(targets), weights)

    return Edges(source, entries.count, weighted, read, lambda row: f"{source}, entry {row + 1}", nodes)


def _of_arrays(source: str, paths: list[Path], arrays: list[NDArray[Any]], flags: Ingest) -> Edges:
    """Each array is 2 x E or E x 2, with a third row or column for weights."""
    for at, (path, array) in enumerate(zip(paths, arrays, strict=True)):
        if array.ndim != 2 or not {2, 3} & set(array.shape) or array.dtype.kind not in "iufUS":
            raise InputError(
                f"{path} is a {array.dtype} array of shape {array.shape}. "
                "Edges are 2 x E or E x 2, with a third row or column for weights."
            )
        arrays[at] = array.T if array.shape[1] == 2 or (array.shape[1] == 3 and len(array) != 2) else array
    if len({len(array) for array in arrays}) > 1:
        raise InputError(f"{source}: some of the arrays have weights and some have none.")
    weighted = len(arrays[0]) == 3 and flags.weight_column != NONE
    starts = np.cumsum([0, *(array.shape[1] for array in arrays)])

    def place(row: int) -> str:
        at = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{paths[at]}, row {row - starts[at]} (counted from 0)"

    def ids(values: NDArray[Any], first_row: int) -> pa.Array:
        if values.dtype.kind == "f":
            values = exact_ids(values, lambda at: place(first_row + at))
        column = pa.array(np.ascontiguousarray(values, values.dtype.newbyteorder("=")))
        return column.cast(pa.string()) if values.dtype.kind == "S" else column

    def read() -> Iterator[NamedEdges]:
        for array, first in zip(arrays, starts, strict=False):
            for start in range(0, array.shape[1], BATCH_EDGES):
                part = array[:, start : start + BATCH_EDGES]
                weights = part[2].astype(np.float64) if weighted else None
                yield NamedEdges(ids(part[0], first + start), ids(part[1], first + start), weights)

    if weighted and arrays[0].dtype.kind in "US":
        raise InputError(f"{source} is an array of text with a third column. Save it as a table.")
    notes = ("edges: the third row or column is the weight",) if weighted else ()
    return Edges(source, int(starts[-1]), weighted, read, place, notes=notes)


def _require_no_sizes(columns: EdgeTable, rows: int) -> None:
    """Some files open with the numbers of nodes and edges, which would pass for an edge."""
    table = columns.table
    if table.has_header or rows < 10 or str(table.head(columns.target)[0]) != str(rows - 1):
        return
    sources, targets = (integers(table.head(name)) for name in (columns.source, columns.target))
    if (
        sources is not None
        and targets is not None
        and max(sources[1:].max(), targets[1:].max()) <= sources[0] < rows - 1
    ):
        raise InputError(f"{table.place(0)} holds the numbers of nodes and edges, not an edge. Start it with #.")


def _of_table(columns: EdgeTable) -> Edges:
    table, weight = columns.table, columns.weight
    used = [columns.source, columns.target, *([weight] if weight else [])]
    if len(set(used)) < len(used):
        raise InputError(f"--weight-column names column {weight} of {table.source}, which holds ids.")

    def weights(column: pa.Array, first_row: int) -> NDArray[Any]:
        if (values := table.numbers(column)) is not None:
            return np.asarray(values.fill_null(np.nan))
        at = first_refused(column, table.numbers)
        raise InputError(
            f"{table.place(first_row + at)}: the weight {str(column[at])[:40]!r} in column {weight} is not a "
            f"number. Correct it, or give --weight-column {NONE} to ignore the weights."
        )

    def read() -> Iterator[NamedEdges]:
        row = 0
        for batch in table.batches(used, BATCH_EDGES):
            sources, targets = table.ids(batch, columns.source, row), table.ids(batch, columns.target, row)
            yield NamedEdges(sources, targets, weights(batch.column(weight), row) if weight else None)
            row += len(batch)
        _require_no_sizes(columns, row)

    note = f"edges: from column {columns.source} to column {columns.target}"
    note += f", weighted by column {weight}" if weight else ", without weights"
    if unused := [name for name in table.names if name not in (*used, table.index)]:
        note += f"; not used: column {', '.join(unused[:8])}" + ("" if weight else " (see --weight-column)")
    if table.counting_row:
        note += f"; the first row ({table.counting_row}) is read as an edge, so delete it if it is a header"
    notes = (note, *table.notes)
    return Edges(table.source, table.estimate_rows(), bool(weight), read, table.place, table=table, notes=notes)
