"""The one reader of tables: text, Parquet or Arrow, as a file, a folder or a glob."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from graphshoal.errors import InputError
from graphshoal.storage.export import embedding_batches
from graphshoal.storage.readers import cells, counted, names
from graphshoal.storage.readers.layout import Layout, sniff
from graphshoal.storage.readers.sources import files
from graphshoal.storage.readers.text import read_text
from graphshoal.storage.run.earlier_run import EarlierRun

_SAMPLE_ROWS = 2000
_SAMPLE_BYTES = 2**24
_BATCH_BYTES = 2**24
_PROBE_BYTES = 2**20
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_FOREIGN = {
    ".json",
    ".jsonl",
    ".ndjson",
    ".xml",
    ".graphml",
    ".gexf",
    ".gml",
    ".dot",
    ".adjlist",
    ".pt",
    ".pkl",
    ".xls",
}
_SPOILED_IDS = {
    r"[\r\n]": "runs over several lines. Close its quote.",
    r"^\d([.,]\d+)?E\+\d\d$": "was rounded by a spreadsheet, which merges ids. Export the column as text.",
    r"^#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?)$": "is a spreadsheet's error. Correct it, or remove the row.",
}


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn a library's complaint about a file into a message that names it."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        raise InputError(f"{path} cannot be read: {str(error)[:200]}. Check the file, or export it again.") from None


@dataclass(frozen=True)
class _Part:
    path: Path
    format: Layout | EarlierRun | Literal["parquet", "arrow", "stream"]
    names: tuple[str, ...]
    """As stored: perhaps empty or repeated."""
    constants: tuple[str | None, ...] = ()
    """The values of the last columns, which a partitioned folder keeps in its paths: `country=fr/part-0.parquet`."""

    def batches(self, columns: list[int], rows: int) -> Iterator[list[pa.Array]]:
        width = len(self.names) - len(self.constants)
        for arrays in self._read([column for column in columns if column < width] or [0], rows):
            stored, count = iter(arrays), len(arrays[0])
            yield [
                next(stored)
                if column < width
                else pa.repeat(pa.scalar(self.constants[column - width], "string"), count)
                for column in columns
            ]

    def _read(self, columns: list[int], rows: int) -> Iterator[list[pa.Array]]:
        with reading(self.path):
            if isinstance(self.format, Layout):
                yield from read_text(self.path, self.format, columns)
            elif self.format == "parquet":
                from pyarrow import parquet

                with parquet.ParquetFile(self.path, buffer_size=2**20, pre_buffer=False) as file:
                    wanted, meta = [self.names[column] for column in columns], file.metadata
                    values = _stored_values(meta, wanted)
                    rows = max(min(rows, _BATCH_BYTES * meta.num_rows // max(values, 1)), 1)
                    for batch in file.iter_batches(rows, columns=wanted, use_threads=False):
                        yield [_simple(batch.column(name)) for name in wanted]
            else:
                for batch in self.stored_batches():
                    for start in range(0, len(batch), rows):
                        yield [_simple(batch.column(column).slice(start, rows)) for column in columns]

    def stored_batches(self) -> Iterator[pa.RecordBatch]:
        if isinstance(self.format, EarlierRun):
            yield from embedding_batches(self.format.embeddings, self.format.ids, as_list=True)
        elif self.format == "stream":
            yield from pa.ipc.open_stream(pa.memory_map(str(self.path)))
        else:
            file = pa.ipc.open_file(pa.memory_map(str(self.path)))
            yield from map(file.get_batch, range(file.num_record_batches))

    def estimate_rows(self) -> int:
        with reading(self.path):
            if self.format == "parquet":
                from pyarrow import parquet

                return int(parquet.read_metadata(self.path).num_rows)
            if not isinstance(self.format, Layout):
                return sum(map(len, self.stored_batches()))
            with pa.OSFile(str(self.path)) as raw:
                packing = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}.get(self.path.suffix)
                stream = pa.input_stream(raw, compression=packing)
                data = stream.read(8 * _PROBE_BYTES if packing else _PROBE_BYTES)[self.format.start_byte :]
                return int(max(data.count(b"\n"), data.count(b"\r"), 1) * raw.size() / max(raw.tell(), 1))


@dataclass(frozen=True)
class Table:
    """Text gives trimmed strings, with null for an empty cell. Other formats keep their types."""

    source: str
    parts: tuple[_Part, ...]

    @property
    def layout(self) -> Layout | None:
        return layout if isinstance(layout := self.parts[0].format, Layout) else None

    @property
    def text(self) -> bool:
        return self.layout is not None

    @property
    def has_header(self) -> bool:
        return self.layout is None or self.layout.header is not None

    @property
    def has_names(self) -> bool:
        """False without a header, and with one that only numbers the columns."""
        return not counted.counts([name for name in self.parts[0].names if not names.is_index(name)])

    @property
    def counting_row(self) -> str | None:
        """The first row, where it is read as data but is also what pandas writes above columns without names."""
        row = [] if self.has_header else [str(self.head(name)[0]) for name in self.names[:4]]
        return ", ".join(row) if len(row) > 1 and counted.counts(row) else None

    @property
    def notes(self) -> tuple[str, ...]:
        skipped = self.layout.titles if self.layout else 0
        return (f"{self.parts[0].path.name}: {skipped} lines above the table were skipped",) if skipped else ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Columns without a name are called by their place, from 1."""
        found = _unique(self.parts[0].names)
        stored = dict(zip(found, self.parts[0].names, strict=True))
        hidden = set()
        if self.index and any(names.matching(names.ID, [name]) or names.ends_in_id(name) for name in found):
            index = self._top(found.index(self.index))
            hidden = {self.index} if all(str(cell).isdecimal() for cell in index[:20].to_pylist()) else set()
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
        for batch in self.batches(rows=_SAMPLE_ROWS):
            if batches and batch.schema != batches[0].schema:
                break
            batches.append(batch)
            if sum(map(len, batches)) >= _SAMPLE_ROWS or sum(b.nbytes for b in batches) > _SAMPLE_BYTES:
                break
        if not batches:
            raise InputError(f"{self.source} holds no rows.")
        return pa.Table.from_batches(batches).slice(0, _SAMPLE_ROWS).combine_chunks()

    def head(self, name: str) -> pa.Array:
        return self.sample.column(name).chunk(0)

    def batches(self, columns: Sequence[str] | None = None, rows: int = 65536) -> Iterator[pa.RecordBatch]:
        """All rows in order, at most so many at a time."""
        wanted = list(self.names if columns is None else columns)
        for part in self.parts:
            for arrays in part.batches(_places(part, wanted), rows):
                batch = pa.record_batch(arrays, names=wanted)
                yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))

    def estimate_rows(self) -> int:
        if not self.text:
            return sum(part.estimate_rows() for part in self.parts)
        sizes = [part.path.stat().st_size for part in self.parts]
        return self.parts[0].estimate_rows() * sum(sizes) // sizes[0]

    def place(self, row: int) -> str:
        """Where a row, counted from 0 over all files, is to be found."""
        for part in self.parts[:-1]:
            if row < (count := sum(len(arrays[0]) for arrays in part.batches([0], 2**20))):
                return f"{part.path}, data row {row + 1}"
            row -= count
        return f"{self.parts[-1].path}, data row {row + 1}"

    def column(self, wanted: str, flag: str) -> str:
        """The column that a user means: by its name in any case, by its place from 1 or -1, or `last`."""
        alike = [name for name in self.names if names.plain(name) == names.plain(wanted)]
        if wanted in self.names or (len(alike) == 1 and not wanted.startswith("-")):
            return wanted if wanted in self.names else alike[0]
        place = -1 if wanted == "last" else int(wanted) if wanted.removeprefix("-").isdecimal() else 0
        if 0 < abs(place) <= len(self.names):
            return self.names[place - (place > 0)]
        raise InputError(f"{self.source} has no column {wanted!r}. Give {flag} one of: {self.listing()}.")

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
        if (missing := column.is_null(nan_is_null=True)).true_count:
            place = self.place(first_row + pc.index(missing, True).as_py())
            raise InputError(f"{place}: the id in column {name} is empty. Fill it in, or remove the row.")
        try:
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
        if self._is_disguised(column, name):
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

    def _is_disguised(self, column: pa.Array, name: str) -> bool:
        has_points = self.text and bool((cells.text_bytes(column) == ord(".")).any())
        return has_points and cells.is_whole_in_disguise(self.head(name))

    @cached_property
    def _point(self) -> str | None:
        """The decimal mark. Where no cell proves it, a comma or a semicolon between the cells implies it."""
        texts = [column for name in self.names if pa.types.is_string((column := self.head(name)).type)]
        implied = {",": ".", ";": ","}.get(self.layout.separator or "") if self.layout else "."
        if not any((cells.text_bytes(column) == ord(",")).any() for column in texts):
            return "."
        return cells.decimal_mark(texts) or implied


def open_table(source: str, named: Collection[str] = (), header: bool | None = None) -> Table:
    """`named` are the columns that the user asked for; `header` says whether text has one, where that is known."""
    if run := EarlierRun.open(source):
        return Table(source, (_Part(Path(source), run, ("node_id", "embedding")),))
    paths = data_files(source)
    paths = [path for path in paths if path.stat().st_size] or paths
    parts = [_open(paths[0], named, header)]
    for path in paths[1:]:
        first = parts[0]
        known = [name for name in first.names if name]
        part = _open(path, known, None if known else False)
        if isinstance(part.format, Layout) != isinstance(first.format, Layout):
            raise InputError(f"{first.path} and {path} are of different formats. Use a glob, such as '*.parquet'.")
        if not any(part.names) and len(part.names) == len(first.names):  # only the first piece has the header
            part = _Part(path, part.format, first.names)
        if sorted(map(names.plain, part.names)) != sorted(map(names.plain, first.names)):
            raise InputError(f"{first.path} and {path} have different columns. Use a glob that names one table.")
        parts.append(part)
    return Table(source, tuple(_partitioned(parts)))


def _partitioned(parts: list[_Part]) -> list[_Part]:
    """With a column for each `name=value` in the paths whose value differs between the files."""
    keys = [dict(unquote(step).split("=", 1) for step in part.path.parent.parts if "=" in step) for part in parts]
    if isinstance(parts[0].format, Layout):
        return parts
    added = [name for name in keys[0] if name not in parts[0].names and len({own.get(name) for own in keys}) > 1]
    values = [tuple(None if own.get(name) == _NO_PARTITION else own.get(name) for name in added) for own in keys]
    return [replace(part, names=(*part.names, *added), constants=own) for part, own in zip(parts, values, strict=True)]


def data_files(source: str) -> list[Path]:
    """The files of a source, without the markers and logs that Spark and file managers leave in a folder."""
    paths, root = files(source), Path(source)
    below = [path.relative_to(root).parts if root.is_dir() else (path.name,) for path in paths]
    kept = [path for path, parts in zip(paths, below, strict=True) if not any(p[0] in "._" for p in parts)]
    return kept or paths


def _open(path: Path, named: Collection[str], header: bool | None) -> _Part:
    with reading(path):
        with path.open("rb") as file:
            magic = file.read(6)
        if magic.startswith(b"PAR1"):
            from pyarrow import parquet

            return _Part(path, "parquet", tuple(parquet.read_schema(path).names))
        if magic == b"ARROW1":
            return _Part(path, "arrow", tuple(pa.ipc.open_file(pa.memory_map(str(path))).schema.names))
        if magic.startswith(b"\xff\xff\xff\xff"):
            return _Part(path, "stream", tuple(pa.ipc.open_stream(pa.memory_map(str(path))).schema.names))
        if magic.startswith(b"PK\x03\x04"):
            raise InputError(f"{path} is a spreadsheet or an archive. Save it as CSV, or unpack it.")
        if _FOREIGN & {path.suffix.lower(), Path(path.name.removesuffix(".gz")).suffix}:
            raise InputError(f"{path} is in a format that is not read. Save it as a table, in CSV or Parquet.")
        layout = sniff(path, named, header)
        return _Part(path, layout, layout.header or ("",) * layout.width)


def _unique(stored: Sequence[str]) -> list[str]:
    found: dict[str, None] = {}
    for place, name in enumerate(stored, 1):
        name = name or str(place)
        while name in found:
            name = f"{name} ({place})"
        found[name] = None
    return list(found)


def _places(part: _Part, wanted: list[str]) -> list[int]:
    found = _unique(part.names)
    places = {names.plain(name): at for at, name in enumerate(found)} | {name: at for at, name in enumerate(found)}
    return [places[name if name in places else names.plain(name)] for name in wanted]


def _stored_values(meta: Any, wanted: list[str]) -> int:
    """About how many bytes these columns of a Parquet file take once read, judged by its first row group."""
    if not meta.num_row_groups or not (group := meta.row_group(0)).num_rows:
        return 0
    chosen = set(wanted)
    chunks = [group.column(at) for at in range(group.num_columns)]
    chunks = [chunk for chunk in chunks if chunk.path_in_schema.split(".list.")[0] in chosen]
    size = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
    return int(size * meta.num_rows // group.num_rows)


def _simple(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type == pa.uuid():
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column
