"""A node table in node order, whatever its size: sorted runs on disk, merged a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.columnar import decoded_bytes
from graphshoal.storage.readers.node_table import PIECE_BYTES, Cells
from graphshoal.storage.readers.tables import Table
from graphshoal.storage.run.store import Store

_RUN_BYTES = 2**24, 2**26
"""The least and the most. Each block reads from every run, so there should be few."""


@dataclass(frozen=True)
class TableRuns:
    """A handle that can be pickled. In a run, the node and the file's row follow the table's own columns."""

    table: Table
    columns: list[str]
    store: Store
    folder: str

    @property
    def _index(self) -> str:
        return f"{self.folder}/runs.json"

    def write(
        self, nodes_of_rows: Callable[[], NDArray[np.int32]], spare_bytes: int, advance: Callable[[float], None]
    ) -> None:
        """Write the runs that are not at hand. Rows whose node is -1 are dropped."""
        if self.store.has(self._index) and all(self.store.has(name) for name, *_ in self.store.load_json(self._index)):
            return
        index, done, nodes = [], 0, nodes_of_rows()
        unsynced = replace(self.store, durable=False)  # a resumed run hashes these files before it uses them
        for run in self._unsorted(_RUN_BYTES[spare_bytes > 8 * _RUN_BYTES[1] + nodes.nbytes]):
            owners = nodes[done : done + len(run)]
            kept = np.flatnonzero(owners >= 0)
            order, name = kept[np.argsort(owners[kept], kind="stable")], f"{self.folder}/{done}-{done + len(run)}.arrow"
            if len(order):
                index.append((name, int(owners[order[0]]), int(owners[order[-1]])))
            if len(order) and not self.store.has(name):
                arrays = [*(column.combine_chunks().take(order) for column in run.columns), owners[order], done + order]
                batch = pa.record_batch(arrays, [str(place) for place in range(len(arrays))])
                with unsynced.writing(name) as path, pa.ipc.new_file(str(path), batch.schema) as file:
                    file.write_batch(batch)
            done += len(run)
            advance(len(run))
        if done < len(nodes):
            raise InputError(f"{self.table.source} ends after {done:,} rows, but had {len(nodes):,} before.")
        self.store.save_json(self._index, index)

    def take(self, ascending_nodes: NDArray[Any]) -> Cells:
        def chosen(run: pa.RecordBatch, nodes: NDArray[np.int32]) -> pa.RecordBatch:
            at = np.minimum(np.searchsorted(nodes, ascending_nodes), len(nodes) - 1)
            return run.take(at[nodes[at] == ascending_nodes])

        return self._merged(starmap(chosen, self._runs(ascending_nodes[0], ascending_nodes[-1] + 1)))[1]

    def pieces(self, start: int, stop: int, rows: int) -> Iterator[tuple[NDArray[np.int32], Cells]]:
        """The nodes of a span that have a row, with those rows: so many at a time, or fewer if they are long."""
        runs = list(self._runs(start, stop))
        spans = [(first, min(first + rows, stop)) for first in reversed(range(start, stop, rows))]
        while spans:
            first, last = spans.pop()
            cuts = [(run, *np.searchsorted(nodes, np.array([first, last], np.int32)).tolist()) for run, nodes in runs]
            parts = [run[low:high] for run, low, high in cuts if low < high]
            if last - first > 1 and sum(map(decoded_bytes, parts)) > PIECE_BYTES:
                spans += [((first + last) // 2, last), (first, (first + last) // 2)]
            elif parts:
                yield self._merged(parts)

    def _unsorted(self, run_bytes: int) -> Iterator[pa.Table]:
        held: list[pa.RecordBatch] = []
        size = 0
        for batch in self.table.batches(self.columns, scratch=self.store.scratch()):
            if held and (size >= run_bytes or batch.schema != held[0].schema):
                yield pa.Table.from_batches(held)
                held, size = [], 0
            held.append(batch)
            size += batch.nbytes + 32 * len(batch)
        if held:
            yield pa.Table.from_batches(held)

    def _runs(self, start: int, stop: int) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int32]]]:
        for name, first, last in self.store.load_json(self._index):
            if first < stop and last >= start:
                with pa.memory_map(str(self.store.checked(name))) as mapped:
                    run = pa.ipc.open_file(mapped).get_batch(0)
                yield run, np.asarray(run.column(len(self.columns)))

    def _merged(self, parts: Iterable[pa.RecordBatch]) -> tuple[NDArray[np.int32], Cells]:
        """Some rows of each run, in node order. It goes a column at a time, so that they are held only once."""
        columns = self._joined([part for part in parts if len(part)]).columns
        order = pa.array(np.argsort(np.asarray(columns[-2])))
        *arrays, nodes, file_rows = [columns.pop(0).combine_chunks().take(order) for _ in range(len(columns))]
        return np.asarray(nodes), Cells(self.table, pa.record_batch(arrays, self.columns), np.asarray(file_rows))

    def _joined(self, parts: list[pa.RecordBatch]) -> pa.Table:
        if all(part.schema == parts[0].schema for part in parts):
            return pa.Table.from_batches(parts)
        try:
            schema = pa.unify_schemas([part.schema for part in parts], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The files of {self.table.source} differ in a column's type: {error}.") from None
        return pa.Table.from_batches([part.cast(schema, safe=False) for part in parts])
