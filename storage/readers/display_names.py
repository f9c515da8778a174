"""The column of a node table that gives the nodes their display names."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers import names
from graphshoal.storage.readers.cells import listed
from graphshoal.storage.readers.tables import Table
from graphshoal.wording import Flag

_USUAL = tuple(map(re.compile, ("(display|full|node)?name", "title", "label|caption", "(user|screen|nick)name|symbol")))
GLANCE_ROWS = 2000


def check_name_column(tables: Sequence[Table], wanted: str | None) -> None:
    """`tables` are all that hold features."""
    if not tables and wanted not in (None, names.NONE):
        raise InputError(f"{Flag.NAME_COLUMN} needs a table of the nodes as their features, and there is none.")
    if len(tables) > 1:
        names.require_on_a_side(wanted, (name for table in tables for name in table.names), Flag.NAME_COLUMN)
    for table in tables:
        name_column(table, wanted, (), len(tables) > 1)


def name_column(table: Table, wanted: str | None, taken: Collection[str | None], is_one_of_two: bool) -> str | None:
    """The column that the user named, or else one with a usual name that has no other role."""
    if is_one_of_two and wanted and names.plain(wanted) not in (*map(names.plain, table.names), names.NONE):
        wanted = None  # it is in the other side's table
    column = table.flagged(wanted, Flag.NAME_COLUMN) if wanted else usual_name_column(table.sample, taken)
    if column and pa.types.is_nested(table.head(column).type):
        raise InputError(f"{table.source}: column {column} holds lists. Give {Flag.NAME_COLUMN} a column of text.")
    return column


def usual_name_column(rows: pa.Table, taken: Collection[str | None]) -> str | None:
    """A column whose values mostly repeat is a category, whatever it is called."""
    free = [name for name in rows.column_names if name not in taken]
    for name in (name for kind in _USUAL for name in names.matching(kind, free)):
        if _is_text(values := rows.column(name)[:GLANCE_ROWS].drop_null()) and 2 * len(values.unique()) > len(values):
            return name
    return None


def repeating_ids(rows: pa.Table, ids: Sequence[Any]) -> list[str]:
    """The columns that only spell the ids again, as `Jon Snow` does `Jon-Snow`. Numbers may be measurements, so they
    count only in a column that is called like a caption, as Gephi and NetworkX write one."""
    spelled = [names.plain(str(value)) for value in ids[:GLANCE_ROWS]]
    found = []
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        is_caption = any(names.matching(kind, [name]) for kind in _USUAL)
        if _is_text(column) or is_caption:
            cells = zip(listed(column[:GLANCE_ROWS]), spelled, strict=False)
            pairs = [(str(cell), own) for cell, own in cells if cell not in (None, "")]
            is_copy = len(pairs) < 1.25 * sum(names.plain(text) == own for text, own in pairs)
            if is_copy and (is_caption or not all(text.isdecimal() for text, _ in pairs)):
                found.append(name)
    return found


def read_names(table: Table, column: str, rows: NDArray[Any]) -> pa.Array:
    """The names in these rows of the table, in one pass. Null for the row -1, and for an empty cell."""
    wanted, first, pieces = np.unique(rows[rows >= 0]), 0, [pa.array([], pa.string())]
    for batch in table.batches([column]):
        start, stop = np.searchsorted(wanted, [first, first + len(batch)])
        pieces.append(as_names(batch.column(0).take(wanted[start:stop] - first)))
        first += len(batch)
        if stop == len(wanted):
            break
    found, places = pa.concat_arrays(pieces), np.searchsorted(wanted, rows)
    return found.take(pa.array(places, mask=(rows < 0) | (places >= len(found))))


def as_names(values: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _is_text(column: Any) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string())
