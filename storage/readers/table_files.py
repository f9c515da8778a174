"""The files of a table, each in its own format, as columns that are read by their place."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.storage.export import embedding_batches
from graphshoal.storage.readers import columnar, names
from graphshoal.storage.readers.arrays import FlatFile
from graphshoal.storage.readers.layout import Layout, sniff
from graphshoal.storage.readers.likeness import Layouts
from graphshoal.storage.readers.sources import data_files, reading
from graphshoal.storage.readers.text import read_text
from graphshoal.storage.run.earlier_run import EarlierRun

Span = tuple[int, int | None]
"""Row groups of Parquet, or rows of an array. Of text, only the first byte counts."""

PACKINGS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_PROBE_BYTES = 2**20
_MANY_FILES = 100
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_FOREIGN = set(".json .jsonl .ndjson .xml .graphml .gexf .gml .dot .adjlist .pt .pkl .xls".split())  # noqa: SIM905


@dataclass(frozen=True)
class TableFile:
    path: Path
    format: Layout | EarlierRun | FlatFile | Literal["parquet", "arrow"]
    names: tuple[str, ...]
    """As stored: perhaps empty or repeated."""
    constants: tuple[str | None, ...] = ()
    """The values of the last columns, which a partitioned folder keeps in its paths: `country=fr/part-0.parquet`."""

    def batches(
        self,
        columns: list[int],
        rows: int,
        scratch: Path | None = None,
        only_first: bool = False,
        span: Span | None = None,
    ) -> Iterator[list[pa.Array]]:
        """Batches of at most so many rows, and of a bounded size. A wide file passes through `scratch`."""
        width = len(self.names) - len(self.constants)
        stored = list(dict.fromkeys(column for column in columns if column < width)) or [0]
        with reading(self.path):
            for whole in self._read(stored, rows, scratch, only_first, span):
                for batch in (whole[start : start + rows] for start in range(0, len(whole), rows)):
                    for piece in [batch] if isinstance(self.format, Layout) else columnar.bounded(batch):
                        found = dict(zip(stored, map(_decoded, piece.columns), strict=True))
                        for column, value in enumerate(self.constants, width):
                            found[column] = pa.repeat(pa.scalar(value, "string"), len(piece) * (column in columns))
                        yield [found[column] for column in columns]

    @cached_property
    def metadata(self) -> Any:
        """Of a Parquet file."""
        from pyarrow import parquet

        return parquet.read_metadata(self.path)

    def _read(
        self, columns: list[int], rows: int, scratch: Path | None, only_first: bool, span: Span | None = None
    ) -> Iterator[pa.RecordBatch]:
        form, wanted = self.format, [self.names[column] for column in columns]
        if isinstance(form, Layout):
            form = replace(form, start_byte=span[0]) if span else form
            return (pa.record_batch(arrays, wanted) for arrays in read_text(self.path, form, columns))
        if isinstance(form, EarlierRun):
            return (batch.select(columns) for batch in embedding_batches(form.embeddings, form.ids, as_list=True))
        if isinstance(form, FlatFile):
            first, stop, _ = slice(*span or (None,)).indices(form.shape[0])
            pieces = (form.read(start, min(start + rows, stop)) for start in range(first, stop, rows))
            return (pa.record_batch([_of_numpy(piece[:, column]) for column in columns], wanted) for piece in pieces)
        if form == "parquet":
            groups = (self.metadata, slice(*span)) if span else (None, slice(None))
            return columnar.parquet_batches(self.path, wanted, rows, scratch, only_first, *groups)
        return columnar.arrow_batches(self.path, columns, rows, scratch, only_first)

    def estimate_rows(self) -> int:
        with reading(self.path):
            if self.format == "parquet":
                from pyarrow import parquet

                return int(parquet.read_metadata(self.path).num_rows)
            if isinstance(self.format, FlatFile):
                return self.format.shape[0]
            if not isinstance(self.format, Layout):
                return sum(map(len, self._read([0], 1, None, False)))
            with pa.OSFile(str(self.path)) as raw:
                packing = PACKINGS.get(self.path.suffix)
                stream = pa.input_stream(raw, compression=packing)
                data = stream.read(8 * _PROBE_BYTES if packing else _PROBE_BYTES)[self.format.start_byte :]
                return int(max(data.count(b"\n"), data.count(b"\r"), 1) * raw.size() / max(raw.tell(), 1))


def open_files(source: str, named: Collection[str], header: bool | None) -> list[TableFile]:
    if run := EarlierRun.open(source):
        return [TableFile(Path(source), run, ("node_id", "embedding"))]
    stats = {path: path.stat() for path in data_files(source)}
    paths = tuple(path for path, stat in stats.items() if stat.st_size) or tuple(stats)
    if len(paths) < _MANY_FILES:
        return _open_all(paths, named, header)
    stamps = tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats.values())
    return _open_unless_known(paths, tuple(named), header, stamps)


@lru_cache(3)
def _open_unless_known(
    paths: tuple[Path, ...], named: tuple[str, ...], header: bool | None, _: object
) -> list[TableFile]:
    """The plan and each stage open a table again. Its files are examined again only if one of them was written to."""
    return _open_all(paths, named, header)


def _open_all(paths: tuple[Path, ...], named: Collection[str], header: bool | None) -> list[TableFile]:
    parts = [first := _open(paths[0], partial(sniff, named=named, header=header))]
    known = [name for name in first.names if name]
    layouts = Layouts(known, None if known else False)
    for path in paths[1:]:
        part = _open(path, layouts.of)
        if isinstance(part.format, Layout) != isinstance(first.format, Layout):
            raise InputError(f"{first.path} and {path} are of different formats. Use a glob, such as '*.parquet'.")
        if not any(part.names) and len(part.names) == len(first.names):  # only the first piece has the header
            part = replace(part, names=first.names)
        if part.names != first.names and sorted(map(names.plain, part.names)) != sorted(map(names.plain, first.names)):
            raise InputError(f"{first.path} and {path} have different columns. Use a glob that names one table.")
        parts.append(part)
    return _partitioned(parts)


def _partitioned(parts: list[TableFile]) -> list[TableFile]:
    """With a column for each `name=value` in the paths whose value differs between the files."""
    if not any("=" in str(part.path) for part in parts):
        return parts
    keys = [dict(unquote(step).split("=", 1) for step in part.path.parent.parts if "=" in step) for part in parts]
    added = [name for name in keys[0] if name not in parts[0].names and len({own.get(name) for own in keys}) > 1]
    values = [tuple(None if own.get(name) == _NO_PARTITION else own.get(name) for name in added) for own in keys]
    return [replace(part, names=(*part.names, *added), constants=own) for part, own in zip(parts, values, strict=True)]


def _open(path: Path, layout_of: Callable[[Path], Layout]) -> TableFile:
    with reading(path):
        with path.open("rb", buffering=0) as file:
            magic = file.read(6)
        if magic.startswith(b"PAR1"):
            from pyarrow import parquet

            return TableFile(path, "parquet", tuple(parquet.read_schema(path).names))
        if magic.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
            return TableFile(path, "arrow", tuple(columnar.open_arrow(path).schema.names))
        if magic == b"\x93NUMPY":
            return _edge_array(FlatFile.of_npy(path))
        if magic.startswith(b"PK\x03\x04"):
            raise InputError(f"{path} is a spreadsheet or an archive. Save it as CSV, or unpack it.")
        if _FOREIGN & {path.suffix.lower(), os.path.splitext(path.name.removesuffix(".gz"))[1]}:  # noqa: PTH122
            raise InputError(f"{path} is in a format that is not read. Save it as a table, in CSV or Parquet.")
        layout = layout_of(path)
        return TableFile(path, layout, layout.header or ("",) * layout.width)


def _edge_array(array: FlatFile) -> TableFile:
    rows, columns = array.shape
    if not {2, 3} & {rows, columns} or array.dtype.kind == "b":
        raise InputError(
            f"{array.path} is a {array.dtype} array of shape {array.shape}. Edges are 2 x E or E x 2, with a third "
            "row or column for weights, and features are one matrix in one file."
        )
    array = array if columns == 2 or (columns == 3 and rows != 2) else array.transposed()
    return TableFile(array.path, array, ("",) * array.shape[1])


def _of_numpy(values: np.ndarray) -> pa.Array:
    column = pa.array(np.ascontiguousarray(values))
    return column.cast(pa.string()) if values.dtype.kind == "S" else column


def _decoded(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type == pa.uuid():
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column
