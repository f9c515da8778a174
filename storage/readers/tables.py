"""The one reader of tables: text, Parquet, Arrow or arrays of edges, as a file, a folder or a glob."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from graphshoal.errors import InputError
from graphshoal.storage.readers import cells, names
from graphshoal.storage.readers.arrays import FlatFile
from graphshoal.storage.readers.columnar import BATCH_BYTES
from graphshoal.storage.readers.header import counts_from_zero
from graphshoal.storage.readers.layout import Layout
from graphshoal.storage.readers.table_files import TableFile, open_files
from graphshoal.wording import Flag

_SAMPLE_ROWS = 2000
_SPOILED_IDS = {
    r"[\r\n]": "runs over several lines. Close its quote.",
    r"^\d([.,]\d+)?E\+\d\d$": "was rounded by a spreadsheet, which merges ids. Export the column as text.",
    r"^#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?)$": "is a spreadsheet's error. Correct it, or remove the row.",
}


@dataclass(frozen=True)
class Table:
    """Text gives trimmed strings, with null for an empty cell. Other formats keep their types."""

    source: str
    parts: tuple[TableFile, ...]

    @property
    def layout(self) -> Layout | None:
        return layout if isinstance(layout := self.parts[0].format, Layout) else None

    @property
    def text(self) -> bool:
        return self.layout is not None

    @property
    def is_array(self) -> bool:
        return isinstance(self.parts[0].format, FlatFile)

    @property
    def has_header(self) -> bool:
        return self.layout.header is not None if self.layout else not self.is_array

    @property
    def has_names(self) -> bool:
        """False without a header, and with one that only numbers the columns."""
        stored = self.parts[0].names[: len(self.parts[0].names) - len(self.partitions)]
        return not counts_from_zero([name for name in stored if not names.is_index(name)])

    @property
    def partitions(self) -> tuple[str, ...]:
        """The columns that come from the files' paths."""
        first = self.parts[0]
        return first.names[len(first.names) - len(first.constants) :]

    @property
    def counting_row(self) -> str | None:
        """The first row, where it is read as data but is also what pandas writes above columns without names."""
        row = [str(self.head(name)[0]) for name in self.names[:4]] if self.text and not self.has_header else []
        return ", ".join(row) if len(row) > 1 and counts_from_zero(row) else None

    def skipped(self) -> list[str]:
        """Notes on the rows that were left out as no data, as far as the table has been read."""
        found = {what for part in self.parts if isinstance(part.format, Layout) for what in part.format.skipped}
        return [f"{Path(self.source).name}: skipped {what}" for what in sorted(found)]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Columns without a name are called by their place, from 1."""
        found = _unique(self.parts[0].names)
        stored = dict(zip(found, self.parts[0].names, strict=True))
        hidden = set()
        if self.index and any(names.matching(names.ID, [name]) or names.ends_in_id(name) for name in found):
            index = self._top(found.index(self.index))
            hidden = {self.index} if all(str(cell).isdecimal() for cell in cells.listed(index[:20])) else set()
        if self.text and not stored[found[-1]] and len(found) > 1:  # each row may end with a separator
            last = self._top(len(found) - 1)
            hidden |= {found[-1]} if last.null_count == len(last) else set()
        return tuple(name for name in found if name not in hidden)

    @property
    def index(self) -> str | None:
        """The column that pandas or R wrote for its row names."""
        stored = self.parts[0].names
        places = [at for at, name in enumerate(stored) if names.is_index(name) and (name or at == 0)]
        return _unique(stored)[places[0]] if places and self.has_header else None

    @cached_property
    def sample(self) -> pa.Table:
        """The first rows."""
        batches: list[pa.RecordBatch] = []
        for batch in self._first_batches():
            if batches and batch.schema != batches[0].schema:
                break
            batches.append(batch)
            if sum(map(len, batches)) >= _SAMPLE_ROWS or sum(b.nbytes for b in batches) > BATCH_BYTES:
                break
        if not batches:
            raise InputError(f"{self.source} holds no rows.")
        return pa.Table.from_batches(batches).slice(0, _SAMPLE_ROWS).combine_chunks()

    def head(self, name: str) -> pa.Array:
        return self.sample.column(name).chunk(0)

    def batches(
        self, columns: Sequence[str] | None = None, rows: int = 65536, scratch: Path | None = None
    ) -> Iterator[pa.RecordBatch]:
        """All rows in order, at most so many at a time. A wide file passes through the folder `scratch`."""
        wanted = list(self.names if columns is None else columns)
        for part in self.parts:
            found = part.batches(self.places(part, wanted), rows, scratch)
            yield from (pa.record_batch(arrays, wanted) for arrays in found)

    @staticmethod
    def places(part: TableFile, wanted: Sequence[str]) -> list[int]:
        """Where some columns are in one of the files."""
        found = _unique(part.names)
        places = {names.plain(name): at for at, name in enumerate(found)} | {name: at for at, name in enumerate(found)}
        return [places[name if name in places else names.plain(name)] for name in wanted]

    def estimate_rows(self) -> int:
        if not self.text:
            return sum(part.estimate_rows() for part in self.parts)
        sizes = [part.path.stat().st_size for part in self.parts]
        return self.parts[0].estimate_rows() * sum(sizes) // sizes[0]

    def place(self, row: int) -> str:
        """Where a row, counted from 0 over all files, is to be found."""
        for part in self.parts:
            if part is self.parts[-1] or row < (count := sum(len(found[0]) for found in part.batches([0], 2**20))):
                break
            row -= count
        return f"{part.path}, row {row} (counted from 0)" if self.is_array else f"{part.path}, data row {row + 1}"

    def column(self, wanted: str, flag: Flag | str) -> str:
        """The column that a user means: by its name in any case, by its place from 1 or -1, or `last`."""
        alike = [name for name in self.names if names.plain(name) == names.plain(wanted)]
        if wanted in self.names or (len(alike) == 1 and not wanted.startswith("-")):
            return wanted if wanted in self.names else alike[0]
        place = -1 if wanted == "last" else int(wanted) if wanted.removeprefix("-").isdecimal() else 0
        if 0 < abs(place) <= len(self.names):
            return self.names[place - (place > 0)]
        raise InputError(f"{self.source} has no column {wanted!r}. Give {flag} one of: {self.listing()}.")

    def flagged(self, value: str | None, flag: Flag) -> str | None:
        """The column that a flag names, if it names one."""
        return None if value is None or (value == names.NONE and value not in self.names) else self.column(value, flag)

    def require_header(self, flags: Collection[str | None], flag: Flag) -> None:
        """Reading a header as data invents a node, and the opposite loses one. A column's number says: no header."""
        if self.layout and self.layout.unsure and not any(value and value.isdecimal() for value in flags):
            row = [str(self.head(name)[0]) for name in self.names[:4]]
            raise InputError(
                f"{self.source}: is the first row ({', '.join(row)[:80]}) a header or data? "
                f"Give {flag} {row[0][:40]} if it is a header, or {flag} 1 if it is data."
            )

    def listing(self) -> str:
        return ", ".join(self.names) if len(self.names) <= 12 else f"{', '.join(self.names[:10])} ... {self.names[-1]}"

    def numbers(self, column: pa.Array) -> pa.Array | None:
        """A column as float64, with null where a number is missing; None if some cell is no number."""
        if pa.types.is_string(column.type):
            values = cells.numbers(column, self._point or ".")
            if values is not None and self._point is None and cells.has_grouped_commas(column):
                raise InputError(
                    f"{self.source}: in numbers like 1,234 the comma could mark decimals or thousands. "
                    "Write them as 1234 or 1.234."
                )
            return values
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
        if not any(kind(column.type) for kind in kinds):
            return None
        values = column.cast(pa.float64(), safe=False)
        return pc.if_else(pc.is_nan(values), None, values)

    def ids(self, batch: pa.RecordBatch, name: str, first_row: int) -> pa.Array:
        """A column as integers or strings, without gaps."""
        column = batch.column(name)
        if pa.types.is_integer(column.type) and not column.null_count:
            return column
        if (missing := column.is_null(nan_is_null=True)).true_count:
            place = self.place(first_row + pc.index(missing, True).as_py())
            raise InputError(f"{place}: the id in column {name} is empty. Fill it in, or remove the row.")
        try:
            column = _whole_decimals(column) if pa.types.is_decimal(column.type) else column
            if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
                column = column.cast(pa.string())
        except pa.ArrowException:
            raise InputError(
                f"{self.source}: column {name} holds values like {str(column[0])[:40]}, which are no ids. "
                "Ids are whole numbers or text; name another column."
            ) from None
        if self.text and cells.text_bytes(column).min() <= ord("+"):
            for pattern, complaint in _SPOILED_IDS.items():
                if (at := pc.index(pc.match_substring_regex(column, pattern), True).as_py()) >= 0:
                    raise InputError(f"{self.place(first_row + at)}: the id {str(column[at])[:40]!r} {complaint}")
        if self.text and (cells.text_bytes(column) == ord(".")).any() and cells.is_whole_as_floats(self.head(name)):
            column = pc.replace_substring_regex(column, r"^(-?\d+)\.0+$", r"\1")
            if (cells.text_bytes(column) == ord("e")).any() and (values := self.numbers(column)) is not None:
                column = values
        if pa.types.is_floating(column.type):
            return pa.array(cells.exact_ids(column.to_numpy(False), lambda at: self.place(first_row + at)))
        return column

    def id_batches(self, name: str) -> Iterator[pa.Array]:
        row = 0
        for batch in self.batches([name]):
            yield self.ids(batch, name, row)
            row += len(batch)

    def _top(self, column: int) -> pa.Array:
        return next(self.parts[0].batches([column], _SAMPLE_ROWS), [pa.nulls(0)])[0]

    def _first_batches(self) -> Iterator[pa.RecordBatch]:
        wanted = list(self.names)
        for part in self.parts:
            found = part.batches(self.places(part, wanted), _SAMPLE_ROWS, only_first=True)
            yield from (pa.record_batch(arrays, wanted) for arrays in found)

    @cached_property
    def _point(self) -> str | None:
        """The decimal mark. Where no cell proves it, a comma or a semicolon between the cells implies it."""
        texts = [column for name in self.names if pa.types.is_string((column := self.head(name)).type)]
        implied = {",": ".", ";": ","}.get(self.layout.separator or "") if self.layout else "."
        if not any((cells.text_bytes(column) == ord(",")).any() for column in texts):
            return "."
        return cells.decimal_mark(texts) or implied


def open_table(source: str, named: Collection[str | None] = (), header: bool | None = None) -> Table:
    """`named` are the columns that the user asked for; `header` says whether text has one, where that is known."""
    asked = [name for name in named if name and name not in (names.NONE, "last")]
    return Table(source, tuple(open_files(source, asked, header)))


def _whole_decimals(column: pa.Array) -> pa.Array:
    """A database's 7.000000000 is the id 7."""
    for kind in (pa.int64(), pa.decimal128(38, 0)):
        with suppress(pa.ArrowInvalid):
            return column.cast(kind)
    return column


def _unique(stored: Sequence[str]) -> list[str]:
    found: dict[str, None] = {}
    for place, name in enumerate(stored, 1):
        name = name or str(place)
        while name in found:
            name = f"{name} ({place})"
        found[name] = None
    return list(found)
