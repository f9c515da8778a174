"""A node table as the features stage sees it: rows joined to nodes, and columns sorted into groups."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from graphshoal import progress
from graphshoal.compute.features.kernels import Rows
from graphshoal.compute.features.sampling import Group, Sample, chosen_rows
from graphshoal.compute.features.scaling import as_csr
from graphshoal.errors import InputError
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.handles import FEATURE_ROWS
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.readers import names
from graphshoal.storage.readers.column_kinds import judge, listed, named
from graphshoal.storage.readers.columnar import bounded
from graphshoal.storage.readers.display_names import GLANCE_ROWS, repeating_ids
from graphshoal.storage.readers.matrices import check_width
from graphshoal.storage.readers.node_table import PIECE_BYTES, SCALARS, Cells, Column, encode, grouped, is_list
from graphshoal.storage.readers.tables import Table, open_table
from graphshoal.storage.run.results import SideFeatures
from graphshoal.storage.scratch.prepared_runs import TableRuns
from graphshoal.wording import Flag

_PIECE_VALUES = 2**20
_MOST_PIECE_ROWS = 16384
_MOST_WEIGHT = 16  # however many numbers there are, a category beside them is still heard


@dataclass(frozen=True)
class TableReader:
    runs: TableRuns
    columns: list[Column]
    piece_rows: int

    def groups(self, start: int, stop: int) -> Iterator[tuple[NDArray[np.int32], list[Rows]]]:
        """Pieces of a span of nodes, each with its places in it."""
        for nodes, cells in self.runs.pieces(start, stop, self.piece_rows):
            yield nodes - start, [encode(cells, group) for group in grouped(self.columns)]


class TableFeatures:
    decoding_bytes = 10 * PIECE_BYTES
    """What each task may take for the text of a piece."""

    def __init__(self, context: Context, ingested: SideFeatures, source: str, spool: str) -> None:
        table = open_table(source, header=ingested.has_header)
        if len(context.results.ingest.feature_files) > 1:  # a setting may name a column of the other side's table
            chosen, there = context.settings.features, set(map(names.plain, table.names))
            own = {key: [name for name in getattr(chosen, key) if names.plain(name) in there] for key in names.NAMING}
            context = replace(
                context, settings=context.settings.model_copy(update={"features": chosen.model_copy(update=own)})
            )
        self.names = table.names
        ignored = [table.column(name, "features.ignore") for name in context.settings.features.ignore]
        roles = {"the id": [ingested.id_column or ""], "the label": [ingested.label_column or ""], "ignored": ignored}
        if table.index in table.names and table.index != ingested.id_column:
            roles["row names"] = [table.index]
        self._notes = [f"{listed(found)}: {role}, left out." for role, found in roles.items() if any(found)]
        left_out = {name for found in roles.values() for name in found if name}
        # In the order of their names, so that their order in the file does not change the result.
        columns = sorted((name for name in table.names if name not in left_out), key=_natural)
        check_width(source, (1, max(len(columns), 1)), sparse=False)
        self.context, self._runs = context, TableRuns(table, columns, context.out, spool)
        self._joined, self._first, self._stop = ingested.id_column is not None, ingested.first, ingested.stop

    def gather(self, blocks: list[int]) -> None:
        if self._runs.columns:
            with progress.bar("join features", self._stop - self._first, "rows") as advance:
                self._runs.write(self._nodes_of_rows, self.context.resources.spare_bytes(), advance)
            pa.default_memory_pool().release_unused()

    def sample(self) -> Sample:
        if not self._runs.columns:
            return Sample(np.empty(0, np.int64), [], {}, self._notes)
        settings, nodes = self.context.settings, self._stop - self._first
        counts = np.array([np.count_nonzero(rows >= 0) for _, rows in self._rows_of_nodes()])
        featured = int(counts.sum())
        ranks = chosen_rows(
            featured, settings.features.sample_rows, settings.seed,
            lambda pilot: _values(self._runs.take(self._ranked(pilot, counts))),
        )  # fmt: skip
        rows = self._ranked(ranks, counts)
        cells = self._runs.take(rows)
        copies = self._copies_of_ids(cells, rows)
        cells = replace(cells, batch=cells.batch.drop_columns(copies))
        columns, notes = judge(cells, settings.features)
        notes += [f"{listed(copies)}: the id again, left out."] * bool(copies)
        if not cells.batch.num_columns:
            return Sample(rows, [], {}, self._notes + notes)
        if featured < nodes:
            notes.append(f"The table has no row for {nodes - featured:,} of the nodes, which get average features.")
        step = _piece_rows(cells)
        groups = [_group(cells, step, group, settings.features.scaling) for group in grouped(columns)]
        layout = {"columns": None, "table": list(map(asdict, columns)), "piece_rows": step}
        del cells
        pa.default_memory_pool().release_unused()
        return Sample(rows, groups, layout | {"has_header": self._runs.table.has_header}, self._notes + notes)

    def reader(self, layout: dict[str, Any]) -> TableReader:
        """In an update, the layout is the earlier run's."""
        source = self._runs.table.source
        if layout["columns"] is not None:
            raise InputError(f"{source} is a table, but the earlier run's features were a matrix.")
        columns = [Column(**column) for column in layout["table"]]
        own = self._runs.columns
        found = _matched(self._runs.table, [column.name for column in columns])
        if absent := [name for name in found if name not in own]:
            raise InputError(f"{source} lacks what the run's features had. {listed(absent)}: add them.")
        columns = [replace(column, name=name) for column, name in zip(columns, found, strict=True)]
        return TableReader(self._runs, columns, layout["piece_rows"])

    def _copies_of_ids(self, cells: Cells, nodes: NDArray[np.int64]) -> list[str]:
        """Unless the user has said what they are."""
        if not self._joined:
            return []
        chosen, ids = self.context.settings.features, NODE_IDS.open(self.context).take(nodes[:GLANCE_ROWS])
        asked = [*named(cells, chosen.text, "features.text"), *named(cells, chosen.categories, "features.categories")]
        return [name for name in repeating_ids(cells.batch, ids.to_pylist()) if name not in asked]

    def _rows_of_nodes(self) -> Iterator[tuple[int, NDArray[np.int32]]]:
        """For each block, its first node and the table's row for each of its nodes."""
        blocks = self.context.blocks
        joined = FEATURE_ROWS.open(self.context) if self._joined else None
        for block in range(len(blocks)):
            nodes = np.arange(*blocks.span(block), dtype=np.int32)
            rows = joined.read(block)[:, 0] if joined else nodes - self._first
            yield int(nodes[0]), np.where((self._first <= nodes) & (nodes < self._stop), rows, -1)

    def _nodes_of_rows(self) -> NDArray[np.int32]:
        nodes = np.full(max(int(rows.max()) for _, rows in self._rows_of_nodes()) + 1, -1, np.int32)
        for start, rows in self._rows_of_nodes():
            nodes[rows[rows >= 0]] = start + np.flatnonzero(rows >= 0)
        return nodes

    def _ranked(self, ranks: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Of the nodes that have a row, those at these ascending ranks."""
        ends = np.cumsum(counts)
        shares = zip(self._rows_of_nodes(), np.split(ranks, np.searchsorted(ranks, ends)), ends - counts, strict=False)
        return np.concatenate([start + np.flatnonzero(rows >= 0)[at - first] for (start, rows), at, first in shares])


def new_rows(data: Any, layout: dict[str, Any], id_column: str | None) -> Iterator[tuple[Any, list[Rows]]]:
    """The ids and raw groups of a table, in a file or in memory, that has the columns of the run's own."""
    if not isinstance(data, str | Path):
        with tempfile.TemporaryDirectory() as folder:
            data = pa.table(data)
            with pa.ipc.new_file(path := f"{folder}/X", data.schema) as file:
                file.write_table(data)
            yield from new_rows(path, layout, id_column)
        return
    columns = [Column(**column) for column in layout["table"]]
    own = [column.name for column in columns]
    if layout["has_header"]:  # a few new rows cannot show that numbers are names
        table = open_table(str(data), own, all(map(str.isdecimal, own)) or None)
    else:
        table = open_table(str(data), header=False)
    found = _matched(table, own)
    id_column = None if id_column is None else table.column(id_column, Flag.ID_COLUMN)
    if id_column in found:
        raise InputError(
            f"{table.source} has a feature, {id_column}, where the run's table had its ids. "
            f"Name the ids with {Flag.ID_COLUMN}, or give {Flag.ID_COLUMN} none to number the rows."
        )
    done = 0
    batches = table.batches([*found, id_column] if id_column else found, layout["piece_rows"])
    for batch in (piece for whole in batches for piece in bounded(whole, PIECE_BYTES)):
        cells = Cells(table, batch.select(found).rename_columns(own), done + np.arange(len(batch)))
        ids = None if id_column is None else table.ids(batch, id_column, done)
        yield ids, [encode(cells, group) for group in grouped(columns)]
        done += len(batch)


def _matched(table: Table, wanted: list[str]) -> list[str]:
    there = {names.plain(name): name for name in table.names} | {name: name for name in table.names}
    if absent := [name for name in wanted if name not in there and names.plain(name) not in there]:
        raise InputError(f"{table.source} lacks what the run's features had. {listed(absent)}: add them.")
    return [there.get(name) or there[names.plain(name)] for name in wanted]


def _group(cells: Cells, step: int, columns: list[Column], scaling: str) -> Group:
    pieces = [as_csr(encode(cells.slice(at, step), columns)) for at in range(0, len(cells), step)]
    rows, first = sparse.vstack(pieces, "csr"), columns[0]
    name = [name for column in columns for name in column.feature_names()].__getitem__
    if first.kind in SCALARS:
        return Group(rows, scaling, min(len(columns), _MOST_WEIGHT), name, listed([each.name for each in columns]))
    if first.kind == "vector":
        return Group(rows, scaling, first.weight, name, f"Column {first.name}")
    if first.kind == "category":
        return Group(rows, "none", min(len(columns), _MOST_WEIGHT), name)
    return Group(rows, "tfidf", first.weight, name)


def _values(cells: Cells) -> int:
    """About how many features these rows will have, or more where their cells take much room."""
    total = 0
    for column in cells.batch.columns:
        if is_list(column):
            total += max(len(column.flatten()), len(cells))
        else:
            total += len(cells) if column.nbytes <= 32 * len(cells) else column.nbytes // 4
    return max(total, int(cells.batch.nbytes) // 12)


def _piece_rows(cells: Cells) -> int:
    return min(max(_PIECE_VALUES * len(cells) // _values(cells), 1), _MOST_PIECE_ROWS)


def _natural(name: str) -> list[Any]:
    return [int(part) if at % 2 else names.plain(part) for at, part in enumerate(re.split(r"([0-9]{1,18})", name))]
