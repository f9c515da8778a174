"""A node table's cells as numbers, once it is known what each column is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.errors import InputError
from graphshoal.storage.readers import dates
from graphshoal.storage.readers.cells import MISSING, first_refused
from graphshoal.storage.readers.matrices import LARGEST
from graphshoal.storage.readers.tables import Table

EMPTY = "(empty)"
SCALARS = ("number", "boolean", "date")
TRUTHS = ("false", "true", "f", "t", "no", "yes", "n", "y", "0", "1")
PIECE_BYTES = 2**23
"""The most of a table that is turned into features at once. Splitting text into words takes ten times as much."""

_FEW_MEASUREMENTS = 32
_MANY_COUNTS = 100
_LIST_MARKS = "[](){} "


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    """number, boolean, date, category, text, tags or vector."""
    fill: Sequence[float] = ()
    """What an empty cell stands for: one number, or a whole vector."""
    values: Sequence[str] = ()
    """The categories, words or tags that get a feature each."""
    order: str = ""
    """Of a written date's fields, such as dmy."""
    weight: float = 1.0

    @cached_property
    def value_set(self) -> pa.Array:
        """Normalised again, since Arrow's releases differ in whether they compose letters and their accents."""
        return pc.utf8_normalize(pa.array(self.values, pa.string()), "NFKC")

    def feature_names(self) -> list[str]:
        if self.kind in SCALARS:
            return [self.name]
        if self.kind == "vector":
            return [f"{self.name}[{place}]" for place in range(len(self.fill))]
        return [f"{self.name}{' =' if self.kind == 'category' else ':'} {value}" for value in self.values]


@dataclass(frozen=True)
class Cells:
    """Some rows of a table, and where each of them stands in it."""

    table: Table
    batch: pa.RecordBatch
    file_rows: NDArray[Any]

    def __len__(self) -> int:
        return len(self.file_rows)

    def slice(self, start: int, count: int) -> "Cells":
        return Cells(self.table, self.batch.slice(start, count), self.file_rows[start : start + count])

    def plain(self, name: str) -> pa.Array:
        """As lower-case text, with null for what is missing."""
        column = self.batch.column(name)
        if is_list(column):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
        text = pc.utf8_trim_whitespace(pc.utf8_lower(column.cast(pa.string())))
        return pc.if_else(pc.is_in(text, pa.array(sorted(MISSING))), None, text)

    def scalars(self, column: Column) -> NDArray[np.float64]:
        """With NaN for what is missing."""
        name, stored = column.name, self.batch.column(column.name)
        if column.kind == "number":
            return self._numbers(name)
        if column.kind == "date" and pa.types.is_temporal(stored.type):
            return dates.stored_years(stored)
        text = self.plain(name)
        if column.kind == "date":
            values = dates.written_years(text, "ymd")
            if column.order not in ("", "ymd"):
                values = np.where(np.isnan(values), dates.written_years(text, column.order), values)
        else:
            values = (_floats(pc.index_in(text, pa.array(TRUTHS))) % 2).astype(np.float64)
        if len(bad := np.flatnonzero(np.isnan(values) & np.asarray(text.is_valid()))):
            self.refuse(name, bad[0], f"a {column.kind}")
        return values

    def lists(self, name: str) -> pa.Array:
        """A column of lists, stored as such or written like `[0.5, 2]` or `0.5;2`."""
        if is_list(column := self.batch.column(name)):
            return column
        text = pc.utf8_trim(self.plain(name), _LIST_MARKS)
        for mark in ",;|":
            text = pc.replace_substring(text, mark, " ")
        return pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))

    def vectors(self, name: str, length: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """The vectors that are there, and their rows."""
        lists = self.lists(name)
        lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
        there, wanted = np.flatnonzero(lengths), f"a list of {length} finite numbers"
        if len(bad := there[lengths[there] != length]):
            self.refuse(name, bad[0], wanted)
        flat = lists.flatten()
        try:
            values = _floats(flat if flat.type == pa.float32() else flat.cast(pa.float64(), safe=False))
        except pa.ArrowInvalid:
            numeric = pc.match_substring_regex(flat, r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$")
            self.refuse(name, there[pc.index(numeric, False).as_py() // length], wanted)
        if len(bad := np.flatnonzero(~(np.abs(values) <= LARGEST))):
            self.refuse(name, there[bad[0] // length], wanted)
        return values.reshape(len(there), length), there

    def tokens(self, name: str, kind: str) -> tuple[pa.Array, NDArray[np.int64]]:
        """The categories, tags or words of a column, and the row of each."""
        text = self.plain(name)
        is_ascii = pc.all(pc.string_is_ascii(text), min_count=0).as_py()
        text = text if is_ascii else pc.utf8_normalize(text, "NFKC")
        if kind == "category":
            return pc.binary_join(pc.ascii_split_whitespace(text), " ").fill_null(EMPTY), np.arange(len(text))
        if kind == "tags":
            split = pc.split_pattern(pc.replace_substring_regex(text, "[,;]", "|"), "|")
            tokens = pc.utf8_trim(split.flatten(), _LIST_MARKS + "'\"")
        else:
            if not is_ascii:  # scripts without spaces are taken a character at a time
                text = pc.replace_substring_regex(text, r"[\p{Han}\p{Hiragana}\p{Katakana}]", r" \0 ")
            # Spaces are left out of the pattern, because each match costs far more than the scan.
            split = pc.ascii_split_whitespace(pc.replace_substring_regex(text, r"[^\pL\pM\pN ]+", " "))
            tokens = split.flatten()
        said = pc.not_equal(tokens, "")
        return tokens.filter(said), np.asarray(pc.list_parent_indices(split).filter(said))

    def refuse(self, name: str, row: int, wanted: str) -> NoReturn:
        cell = str(self.batch.column(name)[int(row)].as_py())
        raise InputError(
            f"{self.table.place(int(self.file_rows[row]))}: column {name} holds {cell[:60]!r}, but needs {wanted}. "
            "Correct or empty the cell, or list the column under features.categories or features.ignore."
        )

    def as_numbers(self, column: pa.Array) -> pa.Array | None:
        """None if some cell is no number. Accountants write -1.5 as (1.5) or 1.5-."""
        found = self.table.numbers(column)
        if found is None and pa.types.is_string(column.type):
            signed = r"^(?:\(([^()]+)\)|([^-]+)-)$"
            if pc.match_substring_regex(column, signed).true_count:
                sizes = self.table.numbers(pc.replace_substring_regex(column, signed, r"\1\2"))
                negative = pc.match_substring_regex(column, signed)
                return None if sizes is None else pc.if_else(negative, pc.negate(sizes), sizes)
        return found

    def _numbers(self, name: str) -> NDArray[np.float64]:
        column = self.batch.column(name)
        if not column.null_count and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            values = _floats(column).astype(np.float64)
            if np.abs(values).max(initial=0) <= LARGEST:  # the usual case, which a wide table meets very often
                return values
        if pa.types.is_duration(column.type) or pa.types.is_time(column.type):
            column = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        if (found := self.as_numbers(column)) is None:
            self.refuse(name, first_refused(column, self.as_numbers), "a number")
        values = _floats(found)
        spoiled = np.abs(values) > LARGEST
        if pa.types.is_floating(column.type):  # the format has null for a gap, so NaN is a computation that failed
            spoiled |= np.asarray(pc.is_nan(column).fill_null(False))
        if len(bad := np.flatnonzero(spoiled)):
            self.refuse(name, bad[0], "a finite number")
        return values


def grouped(columns: Sequence[Column]) -> list[list[Column]]:
    """Columns that are scaled together: all scalars, all categories, and each other column alone."""
    scalars, categories = ([each for each in columns if each.kind in kinds] for kinds in (SCALARS, ("category",)))
    groups = [scalars, categories]
    # A few measurements, such as an age, beside a bag of words: no one scaling suits both.
    measured = [each for each in scalars if each.fill[0] not in range(9)]
    if len(measured) <= _FEW_MEASUREMENTS and sum(each.fill[0] == 0 for each in scalars) > _MANY_COUNTS:
        groups[:1] = measured, [each for each in scalars if each.fill[0] in range(9)]
    groups += [[each] for each in columns if each.kind not in (*SCALARS, "category")]
    return [group for group in groups if group]


def encode(cells: Cells, group: list[Column]) -> Any:
    """One group's raw features: an array, or a CSR array of counts."""
    first = group[0]
    if first.kind in SCALARS:
        out = np.empty((len(group), len(cells)))
        for values, column in zip(out, group, strict=True):
            values[:] = cells.scalars(column)
            values[np.isnan(values)] = column.fill[0]
        return np.ascontiguousarray(out.T)
    if first.kind == "vector":
        vectors, there = cells.vectors(first.name, len(first.fill))
        if len(there) == len(cells):
            return vectors
        filled = np.tile(np.asarray(first.fill, vectors.dtype), (len(cells), 1))
        filled[there] = vectors
        return filled
    rows, places, width = [], [], 0
    for column in group:
        tokens, owners = cells.tokens(column.name, column.kind)
        found = np.asarray(pc.index_in(tokens, column.value_set).fill_null(-1))
        rows.append(owners[found >= 0].astype(np.int32))
        places.append(found[found >= 0] + width)
        width += len(column.values)
    at = np.concatenate(rows), np.concatenate(places)
    return sparse.csr_array((np.ones(len(at[0]), np.float32), at), (len(cells), width))


def is_list(column: pa.Array) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _floats(column: pa.Array) -> NDArray[np.float64]:
    return np.asarray(column.to_numpy(zero_copy_only=False))
