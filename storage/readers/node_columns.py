"""Which columns of a table of features or labels hold the node's id and its label."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers import cells, names
from graphshoal.storage.readers.cells import counts_rows, sample_ids
from graphshoal.storage.readers.names import NONE
from graphshoal.storage.readers.tables import Table, open_table
from graphshoal.wording import Flag

_UNIQUE_BEYOND_CHANCE = 100
_FRACTION = re.compile(r"[-+(]?\d*[.,]\d+[-)]?")


@dataclass(frozen=True)
class NodeTable:
    table: Table
    id: str | None
    """None where row i is node i."""
    label: str | None


def open_node_table(source: str, flags: Ingest, edge_ids: set[str] | None, labels_apart: bool = False) -> NodeTable:
    """A feature table. `edge_ids` is a sample of the edges' ids, where there are edges."""
    table = open_table(source, (flags.id_column, flags.label_column))
    label = None
    if flags.label_column and labels_apart:  # the flag is for the other file, but that column is no feature
        label = next((name for name in table.names if names.plain(name) == names.plain(flags.label_column)), None)
        label = label if table.has_header else None
    elif flags.label_column:
        label = table.flagged(flags.label_column, Flag.LABEL_COLUMN)
    id_column = _id_column(table, flags, edge_ids, label)
    if not (id_column or flags.id_column):
        _require_positions(table, edge_ids, label)
    if table.layout and table.layout.lone_id and not (edge_ids and id_column):  # else its edges still make it a node
        raise InputError(
            f"{source}: is {table.layout.lone_id[:40]!r}, above the table, a title or a row that lacks its other "
            "cells? Start the line with # if it is a title. If it is a row, complete it and put a header above it."
        )
    if label is None and (flags.label_column is None or labels_apart):
        label = _usual_label(table, [name for name in table.names if name != id_column])
    return NodeTable(table, id_column, label)


def open_label_table(source: str, flags: Ingest, edge_ids: set[str] | None) -> NodeTable:
    table = open_table(source, (flags.id_column, flags.label_column))
    if len(table.names) == 1:
        return NodeTable(table, None, table.names[0])
    label = table.flagged(flags.label_column, Flag.LABEL_COLUMN)
    if flags.id_column and not any(names.plain(name) == names.plain(flags.id_column) for name in table.names):
        by_place = flags.id_column.isdecimal() or len(table.names) > 2
        flags = flags if by_place else flags.model_copy(update={"id_column": None})
    id_column = _id_column(table, flags, edge_ids, label)
    if id_column is None and len(table.names) == 2:
        id_column = next(name for name in table.names if name != (label or names.only(names.LABEL, table.names)))
    if not (id_column or flags.id_column):
        _require_positions(table, edge_ids, label)
    free = [name for name in table.names if name not in (id_column, table.index)]
    label = label or (free[0] if len(free) == 1 else _usual_label(table, free))
    if label is None:
        raise InputError(f"{source}: which column holds the label? Give {Flag.LABEL_COLUMN} one of: {table.listing()}.")
    return NodeTable(table, id_column, label)


def beside_labels(features: NodeTable, labels: NodeTable, flags: Ingest) -> NodeTable:
    """Where the feature table has the label file's columns too, they are its id and its label, and no features."""
    shares_id = labels.table.has_names and labels.id in features.table.names and labels.id != labels.table.index
    if shares_id and not (features.id or flags.id_column):
        features = replace(features, id=labels.id)
    if features.label is None and features.table.has_header and labels.label:
        classes = sample_ids(labels.table.head(labels.label))
        for name in features.table.names:
            if name != features.id and not name.isdecimal() and names.plain(name) == names.plain(labels.label):
                found = sample_ids(features.table.head(name))
                if 2 * len(found & classes) > len(found):
                    return replace(features, label=name)
    return features


def _id_column(table: Table, flags: Ingest, edge_ids: set[str] | None, label: str | None) -> str | None:
    if flags.id_column:
        return table.flagged(flags.id_column, Flag.ID_COLUMN)
    free = [name for name in table.names if name != label]
    usual = names.matching(names.ID, free)
    candidates = [name for name in dict.fromkeys([*usual, *free[:16], *free[-2:]]) if _could_be_id(table.head(name))]
    if edge_ids and not all(value.lstrip("-").isdecimal() for value in edge_ids):
        shared = {name: len(sample_ids(table.head(name)) & edge_ids) for name in candidates}
        best = max(shared, key=shared.__getitem__, default=None)
        if best and shared[best]:
            if str(table.head(best)[0]) not in edge_ids:
                table.require_header((), Flag.ID_COLUMN)
            return best
    table.require_header((flags.label_column,), Flag.ID_COLUMN)
    unique = [name for name in candidates if len(table.head(name).unique()) == len(table.sample)]
    shares = {name: share for name in unique if (share := _share_held(table, name, edge_ids)) >= 0.9}
    certain = [name for name in usual if names.plain(name) not in ("index", "idx")]
    named = [name for name in unique if names.ends_in_id(name)]
    covering = sorted(shares, key=lambda name: (-shares[name], name not in named))
    first = next((name for name in free if name != table.index), None)
    unnamed = [first] if first in unique and len(table.names) > 1 and _is_unnamed_id(table, first, edge_ids) else []
    index = table.index if table.index in table.names else None
    chosen = next(iter([*certain, *covering, *named, *usual, *unnamed]), index)
    if chosen in shares:
        rivals = [name for name in shares if shares[name] >= shares[chosen]]
    else:
        rivals = [name for name in unique if name in shares or _is_in_range(table, name, edge_ids)]
    if chosen in certain:  # `id` may only number the rows, beside a `user_id`
        rivals = [name for name in rivals if name in named and counts_rows(table.head(chosen))]
    if chosen in certain + named:
        rivals = [name for name in rivals if not counts_rows(table.head(name))]
    _require_no_rival(table, chosen, rivals)
    return chosen


def _require_positions(table: Table, edge_ids: set[str] | None, label: str | None) -> None:
    """Nothing later can check a join by position, so any sign against one stops the run."""
    if table.counting_row:
        raise InputError(
            f"{table.source}: is the first row ({table.counting_row}) the header that pandas gives to columns without "
            f"names, or data? Put names in its place if it is a header, or give {Flag.ID_COLUMN} {NONE} if it is data."
        )
    free = [name for name in (*table.names[:64], *table.names[64:][-2:]) if name != label]
    _require_no_rival(table, None, [name for name in free if _resembles_ids(table, name, edge_ids)])


def _resembles_ids(table: Table, name: str, edge_ids: set[str] | None) -> bool:
    """Whether a column has few repeats or gaps, and most of the edges' ids, though not in the order of the rows."""
    column = table.head(name)
    if not edge_ids or pa.types.is_nested(column.type) or len(column.unique()) < 0.75 * len(column):
        return False
    values = table.numbers(column)
    if values is None or np.modf(numbers := np.asarray(values.drop_null()))[0].any():
        return False
    held = {f"{number:.0f}" for number in numbers} & edge_ids
    is_moved = (numbers != np.flatnonzero(values.is_valid())).any()
    return bool(is_moved) and len(held) > 2 / 3 * min(len(column), len(edge_ids))


def _require_no_rival(table: Table, chosen: str | None, rivals: list[str]) -> None:
    for name in rivals:
        if chosen is None or not table.head(name).equals(table.head(chosen)):
            other = f"{chosen} if that one does" if chosen else f"{NONE} if row i is node i"
            raise InputError(
                f"{table.source}: column {name} could hold the ids that the edges use. "
                f"Give {Flag.ID_COLUMN} {name} if it does, or {Flag.ID_COLUMN} {other}."
            )


def _share_held(table: Table, name: str, edge_ids: set[str] | None) -> float:
    return len(sample_ids(table.head(name)) & edge_ids) / len(edge_ids) if edge_ids and len(edge_ids) > 3 else 0


def _is_in_range(table: Table, name: str, edge_ids: set[str] | None) -> bool:
    """The first rows of two large files share few ids, so a column of ids can only be suspected by its range."""
    known = [int(text) for text in edge_ids or () if text.isdecimal() and len(text) < 20]
    values = cells.integers(table.head(name))
    if not known or values is None or len(values) < _UNIQUE_BEYOND_CHANCE:
        return False
    if counts_rows(table.head(name)) and max(known) > int(values[0]) + 2 * table.estimate_rows():
        return False
    return bool(min(known) <= np.median(values) <= max(known))


def _is_unnamed_id(table: Table, name: str, edge_ids: set[str] | None) -> bool:
    """Whether a first column without repeats is the id, and not a measurement or a text."""
    column = table.head(name)
    if not _is_whole(column):
        texts = sample_ids(column)
        is_short = np.mean([text.count(" ") for text in texts]) < 3
        is_measured = 2 * sum(bool(_FRACTION.fullmatch(text)) for text in texts) > len(texts)
        return bool(is_short) and not is_measured and table.numbers(column) is None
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
