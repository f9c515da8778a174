"""Which columns of a table hold the two ends of an edge, and which its weight.

Flags and names decide first. Otherwise the ends are the two columns that hold the same population of nodes. Where no
two do, as with users and items, they are the first two. A column is never taken against the evidence of its cells:
the run then asks.
"""

import re
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers import names
from graphshoal.storage.readers.cells import counts_rows, integers, listed, sample_ids
from graphshoal.storage.readers.names import NONE
from graphshoal.storage.readers.tables import Table, open_table
from graphshoal.wording import Flag

_CLOCKS = (1900, 2100), (1900_01_01, 2100_12_31), (10**8, np.inf)
"""Years, dates written as one number, and Unix time."""
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4})($|[ T]\d)|\d\d?:\d\d(:\d\d)?$")
_LIST_ITEM = re.compile(r"""[^\s,;|\[\]{}'"]+""")
_COMPARED_COLUMNS = 10
_MOST_UNNAMED_COLUMNS = 32
_FEW = 20


@dataclass(frozen=True)
class EdgeTable:
    table: Table
    source: str
    target: str
    weight: str | None


@dataclass(frozen=True)
class _Values:
    """What the first rows of a column hold."""

    name: str
    kind: Literal["whole", "words", "measure"]
    """Measures are fractions, dates and columns named like a time. They are no ids."""
    distinct: set[str]
    numbers: NDArray[Any]
    """Empty unless all cells are numbers."""
    changes: int
    """How many cells differ from the cell above."""

    @classmethod
    def of(cls, table: Table, name: str) -> "_Values":
        column = table.head(name).drop_null()
        found, cells = table.numbers(column), listed(column)
        numbers = np.empty(0) if found is None or found.null_count else np.asarray(found)
        is_dated = not len(numbers) and all(_DATE.match(str(cell)) for cell in cells[:50])
        is_measure = is_dated or np.modf(numbers)[0].any() or (len(table.names) > 2 and names.only(names.TIME, [name]))
        kind: Any = "measure" if is_measure else "whole" if len(numbers) else "words"
        distinct = {f"{number:.0f}" for number in numbers} if kind == "whole" else sample_ids(column)
        return cls(name, kind, distinct, numbers, sum(a != b for a, b in pairwise(cells)))

    @property
    def rises(self) -> bool:
        """Like a clock or a counter, and also like the sources of a sorted list."""
        if not len(self.numbers) or len(self.distinct) < (5 if len(self.numbers) < _FEW else 3):
            return False
        in_step = len(self.numbers) >= _FEW and np.corrcoef(self.numbers, np.arange(len(self.numbers)))[0, 1] > 0.9
        return bool(in_step or (np.diff(self.numbers) >= 0).all())

    @property
    def is_time(self) -> bool:
        in_range = (low <= self.numbers.min() < self.numbers.max() <= high for low, high in _CLOCKS)
        return len(self.numbers) > 0 and any(in_range)

    @property
    def ticks(self) -> bool:
        """Whether it holds times, or numbers that all lie a fixed step apart, as a sensor's readings do."""
        has_step = self.kind == "whole" and np.gcd.reduce(np.diff(self.numbers).clip(-1e15, 1e15).astype(np.int64)) > 1
        return self.is_time or bool(has_step)

    def likeness(self, other: "_Values") -> float:
        """From 0 to 1, how far two columns hold the same population: by their shared ids or, since the first rows of
        a large graph share few, by the overlap of their ranges."""
        if "measure" in (self.kind, other.kind):
            return 0
        shared = len(self.distinct & other.distinct) / len(self.distinct | other.distinct)
        if not self.kind == other.kind == "whole":
            return shared
        lows, highs = (sorted(end(values.numbers) for values in (self, other)) for end in (np.min, np.max))
        return max(shared, float((highs[0] - lows[1] + 1) / (highs[1] - lows[0] + 1)))

    def matches(self, other: "_Values") -> bool:
        """Words are seldom shared by chance, but small numbers often are."""
        return self.likeness(other) > 0 if self.kind == other.kind == "words" else self.likeness(other) >= 0.5


def open_edge_table(source: str, flags: Ingest) -> EdgeTable:
    given = flags.source_column, flags.target_column
    table = open_table(source, (*given, flags.weight_column))
    if len(table.names) < 2:
        raise InputError(f"{source} has one column, but an edge needs two, split by commas, tabs or spaces.")
    table.require_header(given, Flag.SOURCE_COLUMN)
    weight = table.flagged(flags.weight_column, Flag.WEIGHT_COLUMN)
    first, second = table.flagged(given[0], Flag.SOURCE_COLUMN), table.flagged(given[1], Flag.TARGET_COLUMN)
    free = [name for name in table.names if name not in (first, second, weight, table.index)]
    first, second = first or _named_end(table, names.SOURCE, free), second or _named_end(table, names.TARGET, free)
    free = [name for name in free if name not in (first, second)]
    if flags.weight_column is None and len(free) > (first is None) + (second is None):
        weight = names.weight_among(free)
    if not (first and second):
        first, second = _ends(table, first, second, [name for name in free if name != weight])
    if len({first, second, weight}) < 3:
        raise InputError(f"Two flags name column {first if first in (second, weight) else second} of {source}.")
    if not any(given):
        _require_single_ids(table, first, second)
    later = [name for name in table.names[table.names.index(second) :] if name in free and name not in (first, second)]
    if flags.weight_column is None and later and not table.has_names:
        weight = None if later[0] in table.partitions else _unnamed_weight(table, later[0])
    return EdgeTable(table, first, second, weight)


def require_no_size_line(columns: EdgeTable, rows: int) -> None:
    """Some files open with the numbers of nodes and edges, which would pass for an edge."""
    table, count = columns.table, str(rows - 1)
    if table.has_header or not table.text or rows < 4:
        return
    top = [str(table.head(name)[0]) for name in table.names]
    sources, targets = (integers(table.head(name)) for name in (columns.source, columns.target))
    if sources is None or targets is None or count not in top[1:3] or top[1] not in (top[0], count):
        return
    if max(sources[1:].max(), targets[1:].max()) <= sources[0]:
        raise InputError(
            f"{table.place(0)} holds the numbers of nodes and edges, not an edge. Start it with #; if it is an edge, "
            f"give {Flag.SOURCE_COLUMN} 1. A METIS file has to be saved with one edge a row."
        )


def _named_end(table: Table, kind: re.Pattern[str], free: list[str]) -> str | None:
    """`start` and `end`, or `from` and `to`, may also be when an edge held."""
    name = names.only(kind, free)
    if name and len(free) > 3 and names.plain(name) in ("start", "end", "from", "to"):
        values = _Values.of(table, name)
        return None if values.kind == "measure" or (values.is_time and values.rises) else name
    return name


def _ends(table: Table, first: str | None, second: str | None, free: list[str]) -> tuple[str, str]:
    """The ends, of which one may be known."""
    known = [name for name in (first, second) if name]
    own_ids = [name for name in free if names.plain(name) in ("id", "index", "edgeid", "key")]
    free = [name for name in free if name not in own_ids] if len(free) - len(own_ids) >= 2 else free
    if len(candidates := [*known, *free][:_COMPARED_COLUMNS]) < 2:
        raise InputError(f"{table.source} has too few columns for these flags: {table.listing()}.")
    if len(lone := names.only(names.WEIGHT, candidates[:2]) or "") > 1:
        raise InputError(f"{table.source} has a weight ({lone}) but not two columns of ids: {table.listing()}.")
    _require_no_matrix(table)
    columns = [_Values.of(table, name) for name in candidates] if table.text or candidates[2:] else []
    if columns and _are_doubtful(table, *columns):
        # Without times, measurements and a word that every row repeats, the ends may be plain.
        columns = [
            values
            for values in columns
            if values.name in known
            or not (values.kind == "measure" or values.is_time or (values.kind == "words" and not values.changes))
        ]
        candidates = [values.name for values in columns]
        is_plain = columns[1:] and (columns[0].matches(columns[1]) or all(map(names.is_of_nodes, candidates[:2])))
        if not is_plain or _are_doubtful(table, *columns):
            raise InputError(
                f"{table.source}: which columns hold the ends of an edge? "
                f"Give {Flag.SOURCE_COLUMN} and {Flag.TARGET_COLUMN} two of: {table.listing()}."
            )
    return (candidates[1], candidates[0]) if second else (candidates[0], candidates[1])


def _are_doubtful(table: Table, first: _Values, second: _Values, *others: _Values) -> bool:
    """Whether the cells speak against these two columns as the ends."""
    if "measure" in (first.kind, second.kind):
        return bool(others) or not first.distinct & second.distinct
    others = tuple(values for values in others if values.kind != "measure")
    if len(others) > 1 and all(end.is_time and end.rises for end in (first, second)):
        return True
    are_named = [names.is_of_nodes(values.name) for values in (first, second, *others)]
    if all(are_named[:2]) and not any(are_named[2:]):
        return False
    is_counter = len(table.sample) > _FEW and counts_rows(table.head(first.name))
    could_be_ends = any(values.kind == "whole" and len(values.distinct) > _FEW // 2 for values in others[:1])
    if could_be_ends and (is_counter or (first.rises and first.ticks and not second.ticks)):
        return True
    if first.matches(second):  # in a matrix of counts, so do the next columns
        return len(table.sample) > 4 and len(others) > 1 and all(first.matches(values) for values in others)
    if any(are_named[2:]):
        return True
    # Among a few small numbers, a weight may match by chance, so that counts only against ends that share little.
    least = _FEW // 2 if 2 * len(first.distinct & second.distinct) > len(first.distinct) else 2
    for a, b in combinations((first, second, *others), 2):
        size = min(len(a.distinct), len(b.distinct))
        is_large = size > least and (2 * size >= len(second.distinct) or second.rises)
        is_apart = a is not first and size > _FEW // 2 and not first.likeness(second)
        if a.matches(b) and (a.kind == "words" or is_large or is_apart):
            return True
    # A type or a rating has few values, and unlike sorted sources they alternate.
    few = [len(end.distinct) for end in (first, second) if end.changes > 2 * len(end.distinct)]
    many = [len(values.distinct) for values in others if not (values.is_time or values.rises)]
    return min(few, default=_FEW) < min(_FEW, max(many, default=0) / 5)


def _require_no_matrix(table: Table) -> None:
    """A matrix has numbers throughout, and a name for each row, as many rows as columns, or very many columns."""
    corner, *columns = table.names
    rows, titles = len(table.sample), table.head(corner)
    is_titled = len(columns) > 2 - (corner == table.index) and table.has_header and table.numbers(titles) is None
    is_titled = is_titled and len(sample_ids(titles)) == rows and not any(map(names.is_of_nodes, columns))
    width = len(columns) + (corner != table.index)
    is_shaped = width > 4 and (width - rows in (0, 1) or width > _MOST_UNNAMED_COLUMNS)
    if 2 < width == rows <= 4 and not table.has_header:  # so small a one must be symmetric about a diagonal of zeros
        cells = np.array([listed(table.head(name)) for name in table.names], str)
        is_shaped = table.text and (cells == cells.T).all() and not any(cell.strip("0.") for cell in cells.diagonal())
    if (is_titled or is_shaped) and all(table.numbers(table.head(name)) is not None for name in columns[:64]):
        raise InputError(
            f"{table.source} looks like a matrix of {width:,} columns, not a list with one edge a row. "
            f"Save it as such a list or as npy; if it is one, give {Flag.SOURCE_COLUMN} and {Flag.TARGET_COLUMN}."
        )


def _require_single_ids(table: Table, first: str, second: str) -> None:
    """In an adjacency list, a cell such as `b;c` holds several ids that other cells hold alone."""
    ids = sample_ids(table.head(first)) | (targets := sample_ids(table.head(second)))
    lists = {cell: parts for cell in targets if len(parts := _LIST_ITEM.findall(cell)) > 1}
    tight = {cell for cell in lists if len(cell.split()) == 1}  # unlike `Paris, Texas`
    of_ids = [cell for cell, parts in lists.items() if (any if cell in tight else all)(part in ids for part in parts)]
    if len(of_ids) > max(len(lists) / 2, 1) or len({cell.count(";") + cell.count("|") for cell in tight}) > 3:
        raise InputError(
            f"{table.source} looks like an adjacency list: a cell such as {min(of_ids or lists)[:40]!r} holds several "
            f"ids. Save it with one edge a row, or give {Flag.TARGET_COLUMN} {second} if each cell is one id."
        )


def _unnamed_weight(table: Table, name: str) -> str | None:
    if sample_ids(table.head(name)) == {"{'weight':"}:
        raise InputError(
            f"{table.source} has its weights in NetworkX's dictionaries. Write it with write_weighted_edgelist, "
            f"or give {Flag.WEIGHT_COLUMN} {NONE} to ignore them."
        )
    found = table.numbers(table.head(name))
    if found is None or found.null_count == len(found):
        return None
    if (values := _Values.of(table, name)).is_time or values.rises:
        raise _no_weight(table, name, table.head(name)[-1])
    return name


def _no_weight(table: Table, name: str, example: object) -> InputError:
    return InputError(
        f"{table.source}: column {name} looks like a time or a counter ({example}), not a weight. "
        f"Give {Flag.WEIGHT_COLUMN} {NONE} to ignore it, or {Flag.WEIGHT_COLUMN} {name} to use it."
    )


@dataclass
class ClockCheck:
    """Follows a column through all rows, since a coarse clock stands still in the first ones."""

    last: float = -np.inf
    rises: int = 0
    has_fallen: bool = False

    def see(self, values: NDArray[Any]) -> None:
        if len(values) and not self.has_fallen:
            above = np.append(self.last, values[:-1])
            self.last, self.has_fallen = values[-1], bool((values < above).any())
            self.rises += int(np.count_nonzero(values > above))

    def require_weight(self, table: Table, name: str, rows: int) -> None:
        if rows >= _FEW and self.rises >= 3 and not self.has_fallen:
            raise _no_weight(table, name, f"{self.last:.15g}")
