"""Which columns of a table hold the ends of an edge, its weight, a node's id and its label."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers import cells, names
from graphshoal.storage.readers.tables import Table, open_table

NONE = "none"
"""What a column flag takes to say that there is no such column."""

_FIRST_TIMESTAMP = 10**8
_UNIQUE_BEYOND_CHANCE = 100


@dataclass(frozen=True)
class EdgeTable:
    table: Table
    source: str
    target: str
    weight: str | None


@dataclass(frozen=True)
class NodeTable:
    table: Table
    id: str | None
    """None where row i is node i."""
    label: str | None


def open_edge_table(source: str, flags: Ingest) -> EdgeTable:
    ends = flags.source_column, flags.target_column
    table = _open(source, (*ends, flags.weight_column))
    if len(table.names) < 2:
        raise InputError(f"{source} has one column, but an edge needs two, split by commas, tabs or spaces.")
    _require_header(table, ends, "--source-column")
    weight = _flagged(table, flags.weight_column, "--weight-column")
    first, second = _flagged(table, ends[0], "--source-column"), _flagged(table, ends[1], "--target-column")
    free = [name for name in table.names if name not in (first, second, weight, table.index)]
    first = first or _only(names.SOURCE, free)
    second = second or _only(names.TARGET, free)
    free = [name for name in free if name not in (first, second)]
    if flags.weight_column is None and len(free) > (first is None) + (second is None):
        weight = _only(names.WEIGHT, free)
    free = [name for name in free if name != weight]
    if not (first and second):
        own = [name for name in free if names.plain(name) in ("id", "index", "edgeid", "key")]
        free = [name for name in free if name not in own] if len(free) - len(own) >= 2 else free
        if len(free) < (first is None) + (second is None):
            raise InputError(f"{source} has too few columns for these flags: {table.listing()}.")
        first, second = first or free.pop(0), second or free.pop(0)
        _require_ends(table, first, second, free)
    if first == second:
        raise InputError(f"--source-column and --target-column both name column {first} of {source}.")
    if flags.weight_column is None and not table.has_header and free:
        weight = _unnamed_weight(table, free[0])
    return EdgeTable(table, first, second, weight)


def open_node_table(source: str, flags: Ingest, edge_ids: set[str] | None, labels_apart: bool = False) -> NodeTable:
    """A feature table. `edge_ids` is a sample of the edges' ids, where there are edges."""
    table = _open(source, (flags.id_column, flags.label_column))
    label = None
    if flags.label_column and labels_apart:  # the flag is for the other file, but that column is no feature
        label = next((name for name in table.names if names.plain(name) == names.plain(flags.label_column)), None)
        label = label if table.has_header else None
    elif flags.label_column:
        label = _flagged(table, flags.label_column, "--label-column")
    id_column = _id_column(table, flags, edge_ids, label)
    if label is None and (flags.label_column is None or labels_apart):
        label = _usual_label(table, [name for name in table.names if name != id_column])
    return NodeTable(table, id_column, label)


def open_label_table(source: str, flags: Ingest, edge_ids: set[str] | None) -> NodeTable:
    table = _open(source, (flags.id_column, flags.label_column))
    if len(table.names) == 1:
        return NodeTable(table, None, table.names[0])
    label = _flagged(table, flags.label_column, "--label-column")
    if flags.id_column and not any(names.plain(name) == names.plain(flags.id_column) for name in table.names):
        by_place = flags.id_column.isdecimal() or len(table.names) > 2
        flags = flags if by_place else flags.model_copy(update={"id_column": None})
    id_column = _id_column(table, flags, edge_ids, label)
    if id_column is None and len(table.names) == 2:
        id_column = next(name for name in table.names if name != (label or _only(names.LABEL, list(table.names))))
    free = [name for name in table.names if name not in (id_column, table.index)]
    label = label or (free[0] if len(free) == 1 else _usual_label(table, free))
    if label is None:
        raise InputError(f"{source}: which column holds the label? Give --label-column one of: {table.listing()}.")
    return NodeTable(table, id_column, label)


def sample_ids(column: pa.Array) -> set[str]:
    return set(map(str, column.drop_null().to_pylist()))


def _open(source: str, flags: tuple[str | None, ...]) -> Table:
    return open_table(source, [flag for flag in flags if flag and flag not in (NONE, "last")])


def _flagged(table: Table, value: str | None, flag: str) -> str | None:
    return None if value is None or (value == NONE and NONE not in table.names) else table.column(value, flag)


def _only(kind: re.Pattern[str], among: list[str]) -> str | None:
    found = names.matching(kind, among)
    return found[0] if len(found) == 1 else None


def _require_header(table: Table, flags: tuple[str | None, ...], flag: str) -> None:
    """Reading a header as data invents a node, and the opposite loses one. A column's number says: no header."""
    if table.layout and table.layout.unsure and not any(value and value.isdecimal() for value in flags):
        row = [str(table.head(name)[0]) for name in table.names[:4]]
        raise InputError(
            f"{table.source}: is the first row ({', '.join(row)[:80]}) a header or data? "
            f"Give {flag} {row[0][:40]} if it is a header, or {flag} 1 if it is data."
        )


def _require_ends(table: Table, first: str, second: str, others: list[str]) -> None:
    """The first two columns are the ends, unless another pair shares ids where they share none."""
    if (lone := _only(names.WEIGHT, [first, second])) and len(lone) > 1:
        raise InputError(f"{table.source} has a weight ({lone}) but not two columns of ids: {table.listing()}.")
    seen = {name: sample_ids(table.head(name)) for name in (first, second, *others[:8])}
    rivals = [name for name in others[:8] if seen[name] & (seen[first] | seen[second])]
    values = cells.integers(table.head(first)) if _could_be_id(table.head(first)) else None
    counter = values is not None and len(values) > 20 and bool((np.diff(values) == 1).all())
    textual = [name for name in rivals if table.numbers(table.head(name)) is None]
    if (textual and not seen[first] & seen[second]) or (counter and rivals and _is_whole(table.head(rivals[0]))):
        raise InputError(
            f"{table.source}: which columns hold the ends of an edge? "
            f"Give --source-column and --target-column two of: {table.listing()}."
        )


def _unnamed_weight(table: Table, name: str) -> str | None:
    values = table.numbers(table.head(name))
    if values is None or values.null_count == len(values):
        return None
    if _is_whole(table.head(name)) and np.asarray(values.drop_null()).min() > _FIRST_TIMESTAMP:
        raise InputError(
            f"{table.source}: column {name} looks like a time ({table.head(name)[0]}), not a weight. "
            f"Give --weight-column {NONE} to ignore it, or --weight-column {name} to use it."
        )
    return name


def _id_column(table: Table, flags: Ingest, edge_ids: set[str] | None, label: str | None) -> str | None:
    if flags.id_column:
        return _flagged(table, flags.id_column, "--id-column")
    free = [name for name in table.names if name != label]
    usual = names.matching(names.ID, free)
    candidates = [name for name in dict.fromkeys([*usual, *free[:16], *free[-2:]]) if _could_be_id(table.head(name))]
    if edge_ids and not all(value.lstrip("-").isdecimal() for value in edge_ids):
        shared = {name: len(sample_ids(table.head(name)) & edge_ids) for name in candidates}
        best = max(shared, key=shared.__getitem__, default=None)
        if best and shared[best]:
            if str(table.head(best)[0]) not in edge_ids:
                _require_header(table, (), "--id-column")
            return best
    _require_header(table, (flags.label_column,), "--id-column")
    if usual:
        return next((name for name in usual if names.plain(name) not in ("index", "idx")), usual[0])
    unique = [name for name in candidates if len(table.head(name).unique()) == len(table.sample)]
    if edge_ids and len(edge_ids) > 3:
        for name in unique:
            if len(sample_ids(table.head(name)) & edge_ids) >= 0.9 * len(edge_ids):
                return name
    if named := [name for name in unique if names.ends_in_id(name)]:
        return named[0]
    first = next((name for name in free if name != table.index), None)
    if first in unique and len(table.names) > 1 and _is_unnamed_id(table, first, edge_ids):
        return first
    if edge_ids and not table.index and len(table.sample) >= _UNIQUE_BEYOND_CHANCE:
        _require_no_hidden_id(table, unique, edge_ids)
    return table.index


def _require_no_hidden_id(table: Table, unique: list[str], edge_ids: set[str]) -> None:
    """The first rows of two large files share few ids, so a column of ids can only be suspected by its range."""
    known = [int(text) for text in edge_ids if text.isdecimal() and len(text) < 20]
    for name in unique if known else ():
        values = cells.integers(table.head(name))
        if values is not None and min(known) <= np.median(values) <= max(known):
            raise InputError(
                f"{table.source}: column {name} could hold the ids that the edges use. "
                f"Give --id-column {name} if it does, or --id-column {NONE} if row i is node i."
            )


def _is_unnamed_id(table: Table, name: str, edge_ids: set[str] | None) -> bool:
    """Whether a first column without repeats is the id, and not a measurement or a text."""
    column = table.head(name)
    if not _is_whole(column):
        short = np.mean([value.count(" ") for value in sample_ids(column)]) < 3
        return bool(short) and table.numbers(column) is None
    values: Any = cells.integers(column)
    counts = values is not None and len(values) > 3 and (np.diff(np.sort(values)) == 1).all() and values.min() <= 1
    if counts or (len(column) >= _UNIQUE_BEYOND_CHANCE and (edge_ids is not None or not table.has_header)):
        return True
    return bool(edge_ids) and len(sample_ids(column) & (edge_ids or set())) >= min(len(column), len(edge_ids or ())) / 2


def _could_be_id(column: pa.Array) -> bool:
    return not column.null_count and (pa.types.is_integer(column.type) or pa.types.is_string(column.type))


def _is_whole(column: pa.Array) -> bool:
    return _could_be_id(column) and all(value.removeprefix("-").isdecimal() for value in sample_ids(column))


def _usual_label(table: Table, free: list[str]) -> str | None:
    """A column that is called a label, or the one column of words that ends a table without a header."""
    if len(free) < 2:
        return None
    if table.has_header:
        return next((name for name in names.matching(names.LABEL, free) if _has_classes(table.head(name))), None)
    last = table.head(free[-1])
    if table.numbers(last) is not None or not _has_classes(last):
        return None
    return free[-1] if all(table.numbers(table.head(name)) is not None for name in free[:-1][:64]) else None


def _has_classes(column: pa.Array) -> bool:
    """Gephi's `Label` is a node's caption, and a `target` may be a measurement."""
    return not pa.types.is_nested(column.type) and len(column.drop_null().unique()) <= max(len(column) / 2, 3)
