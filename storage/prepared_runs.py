"""A node table in node order, whatever its size: sorted runs on disk, merged a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.prepared import SPOOL
from graphshoal.storage.readers.node_table import Cells
from graphshoal.storage.readers.tables import Table
from graphshoal.storage.store import Store

_INDEX = f"{SPOOL}/runs.json"
_RUN_BYTES = 2**24


@dataclass(frozen=True)
class TableRuns:
    """A handle that can be pickled. In a run, the node and the file's row follow the table's own columns."""

    table: Table
    columns: list[str]
    store: Store

    def write(self, nodes_of_rows: Callable[[], NDArray[np.int32]], advance: Callable[[float], None]) -> None:
        """Write the runs that are not at hand. Rows whose node is -1 are dropped."""
        if self.store.has(_INDEX) and all(self.store.has(name) for name, *_ in self.store.load_json(_INDEX)):
            return
        index, done, nodes = [], 0, nodes_of_rows()
        for number, run in enumerate(self._unsorted()):
            owners = nodes[done : done + len(run)]
            kept = np.flatnonzero(owners >= 0)
            order, name = kept[np.argsort(owners[kept], kind="stable")], f"{SPOOL}/{number}.arrow"
            if len(order):
                index.append((name, int(owners[order[0]]), int(owners[order[-1]])))
            if len(order) and not self.store.has(name):
                arrays = [*(column.combine_chunks().take(order) for column in run.columns), owners[order], done + order]
                batch = pa.record_batch(arrays, [str(place) for place in range(len(arrays))])
                with self.store.writing(name) as path, pa.ipc.new_file(str(path), batch.schema) as file:
                    file.write_batch(batch)
            done += len(run)
            advance(len(run))
        if done < len(nodes):
            raise InputError(f"{self.table.source} ends after {done:,} rows, but had {len(nodes):,} before.")
        self.store.save_json(_INDEX, index)

    def take(self, ascending_nodes: NDArray[Any]) -> Cells:
        parts = []
        for run, nodes in self._runs(ascending_nodes[0], ascending_nodes[-1] + 1):
            at = np.minimum(np.searchsorted(nodes, ascending_nodes), len(nodes) - 1)
            parts.append((run, at[nodes[at] == ascending_nodes]))
        return self._merged(parts)[1]

    def pieces(self, start: int, stop: int, rows: int) -> Iterator[tuple[NDArray[np.int32], Cells]]:
        """The nodes of a span that have a row, with those rows, at most so many at a time."""
        runs = list(self._runs(start, stop))
        for first in range(start, stop, rows):
            ends = np.array([first, min(first + rows, stop)], np.int32)
            parts = [(run, np.arange(*np.searchsorted(nodes, ends))) for run, nodes in runs]
            if any(len(at) for _, at in parts):
                yield self._merged(parts)

    def _unsorted(self) -> Iterator[pa.Table]:
        held: list[pa.RecordBatch] = []
        size = 0
        for batch in self.table.batches(self.columns):
            if held and (size >= _RUN_BYTES or batch.schema != held[0].schema):
                yield pa.Table.from_batches(held)
                held, size = [], 0
            held.append(batch)
            size += batch.nbytes + 32 * len(batch)
        if held:
            yield pa.Table.from_batches(held)

    def _runs(self, start: int, stop: int) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int32]]]:
        for name, first, last in self.store.load_json(_INDEX):
            if first < stop and last >= start:
                with pa.memory_map(str(self.store.checked(name))) as mapped:
                    run = pa.ipc.open_file(mapped).get_batch(0)
                yield run, np.asarray(run.column(len(self.columns)))

    def _merged(self, parts: list[tuple[pa.RecordBatch, Any]]) -> tuple[NDArray[np.int32], Cells]:
        """Some rows of each run, in node order. It goes a column at a time, so that they are held only once."""
        runs, places = zip(*((run, pa.array(at)) for run, at in parts if len(at)), strict=True)
        try:
            schema = pa.unify_schemas([run.schema for run in runs], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The files of {self.table.source} differ in a column's type: {error}.") from None

        def gathered(column: int) -> pa.Array:
            found, kind = (
                (run.column(column).take(at) for run, at in zip(runs, places, strict=True)),
                schema[column].type,
            )
            return pa.concat_arrays([each if each.type == kind else each.cast(kind, safe=False) for each in found])

        order = pa.array(np.argsort(np.asarray(gathered(len(self.columns)))))
        *arrays, nodes, file_rows = (gathered(column).take(order) for column in range(len(schema)))
        return np.asarray(nodes), Cells(self.table, pa.record_batch(arrays, self.columns), np.asarray(file_rows))
