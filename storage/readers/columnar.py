"""Parquet and Arrow files as batches of a bounded decoded size, however wide or well compressed they are."""

import io
import mmap
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BATCH_BYTES = 2**24
_OPEN_COLUMNS_BYTES = 2**25
_PAGES_BYTES = 3 * 2**20
"""What Parquet's reader holds for each open column: a page, and the dictionary as stored and as decoded."""
_BUFFER_BYTES = 2**16
_UNEVEN_ROWS = 1024
"""Rows decoded at once where cells differ in length, since a file does not say how long the next ones are."""
_UNEVEN_IDS = 4096
"""The same in a piece of an edge list, whose cells are ids."""
_OPEN_ARROW_COLUMNS = 64

Batches = Iterator[pa.RecordBatch]


def decoded_bytes(batch: pa.RecordBatch) -> int:
    """The size of a batch once each cell holds its own text."""
    total = 0
    for column in batch.columns:
        if pa.types.is_dictionary(column.type) and "string" in str(column.type.value_type):
            lengths = pc.binary_length(column.dictionary.cast(pa.large_string()))
            total += pc.sum(lengths.take(column.indices)).as_py() or 0
        elif column.type == pa.string_view():  # each cell has 16 bytes, which start with its length
            total += int(np.frombuffer(column.buffers()[1], np.int32, 4 * len(column), 16 * column.offset)[::4].sum())
        else:
            total += column.nbytes
    return total


def bounded(batch: pa.RecordBatch, most_bytes: int = BATCH_BYTES) -> Batches:
    """A batch in as many slices as it takes."""
    count = min(-(-decoded_bytes(batch) // most_bytes), len(batch))
    if count <= 1:
        yield batch
        return
    for start, stop in pairwise(len(batch) * part // count for part in range(count + 1)):
        yield from bounded(batch[start:stop], most_bytes)


def parquet_batches(
    path: Path, names: list[str], rows: int, scratch: Path | None, only_first: bool, metadata: Any, chosen: slice
) -> Batches:
    """The chosen row groups. With `only_first`, a wide file gives only the first rows of each, for a sample."""
    from pyarrow import parquet

    with parquet.ParquetFile(path, metadata=metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        groups = [group for group in range(file.num_row_groups)[chosen] if file.metadata.row_group(group).num_rows]
        if not groups:
            return
        largest = max(map(file.metadata.row_group, groups), key=lambda group: group.total_byte_size)
        sizes = dict.fromkeys(names, _BUFFER_BYTES)
        for chunk in map(largest.column, range(largest.num_columns)):
            if (name := chunk.path_in_schema.split(".list.")[0]) in sizes:
                sizes[name] += max(chunk.total_uncompressed_size, 8 * chunk.num_values)

        def read(groups: list[int], columns: Sequence[str]) -> Batches:
            stream = partial(file.iter_batches, row_groups=groups, columns=columns, use_threads=False)
            step = min(rows, BATCH_BYTES * largest.num_rows // sum(sizes[name] for name in columns))
            if any(_is_uneven(schema.field(name).type) for name in columns):
                probe = next(stream(16))
                most = _UNEVEN_ROWS if chosen.stop is None else _UNEVEN_IDS
                step = min(step, most, BATCH_BYTES * len(probe) // max(probe.nbytes, 1))
            return _gathered((batch.select(columns) for batch in stream(max(step, 1))), rows)

        schema = file.schema_arrow
        shares = np.cumsum([min(sizes[name], _PAGES_BYTES) for name in names]) // _OPEN_COLUMNS_BYTES
        if not shares[-1]:
            yield from read(groups, names)
            return
        sets = [names[start:stop] for start, stop in pairwise([0, *np.flatnonzero(np.diff(shares)) + 1, len(names)])]
        for group in groups:
            yield from _side_by_side((read([group], columns) for columns in sets), rows, scratch, only_first)


def arrow_batches(path: Path, columns: list[int], rows: int, scratch: Path | None, only_first: bool) -> Batches:
    """An Arrow file or stream. It is never mapped: a map of a file that shrinks kills the process."""
    wanted = sorted(columns)
    reader = open_arrow(path, wanted)
    order = np.searchsorted(wanted, columns).tolist()
    if not isinstance(reader, pa.ipc.RecordBatchFileReader):
        with _SpillingFile(path, scratch) as file:
            options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
            yield from (batch.select(order) for batch in pa.ipc.open_stream(file, options=options))
        return
    sets = [wanted[start : start + _OPEN_ARROW_COLUMNS] for start in range(0, len(wanted), _OPEN_ARROW_COLUMNS)]
    is_large = path.stat().st_size > BATCH_BYTES * reader.num_record_batches > 0
    if is_large and not _is_unpacked(open_arrow(path, [_narrowest(path)]).get_batch(0)):
        with _SpillingFile(path, scratch) as file:
            reader = pa.ipc.open_file(file)  # to choose columns, Arrow would copy them into memory
            yield from (reader.get_batch(number).select(columns) for number in range(reader.num_record_batches))
        return
    for number in range(reader.num_record_batches):
        parts = ([open_arrow(path, own).get_batch(number)] for own in sets)
        batches = _side_by_side(parts, rows, scratch, only_first) if sets[1:] else [reader.get_batch(number)]
        yield from (batch.select(order) for batch in batches)


def open_arrow(path: Path, columns: Sequence[int] = ()) -> Any:
    source, options = pa.OSFile(str(path)), pa.ipc.IpcReadOptions(included_fields=list(columns), use_threads=False)
    opener = pa.ipc.open_file if source.read(6) == b"ARROW1" else pa.ipc.open_stream
    source.seek(0)
    return opener(source, options=options)


class _SpillingFile(io.FileIO):
    """A large read gives a map of a temporary copy, which takes none of the memory budget."""

    def __init__(self, path: Path, scratch: Path | None) -> None:
        super().__init__(path)
        self._scratch = scratch

    def read(self, size: int | None = -1, /) -> Any:
        if size is None or size <= BATCH_BYTES:
            return super().read(size)
        with tempfile.TemporaryFile(dir=self._scratch) as copy:
            while piece := super().read(min(size - copy.tell(), _BUFFER_BYTES * 16)):
                copy.write(piece)
            copy.flush()
            return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""


def _narrowest(path: Path) -> int:
    """A column that is cheap to read whole."""
    return int(np.argmin([_is_uneven(field.type) for field in open_arrow(path).schema]))


def _is_unpacked(batch: pa.RecordBatch) -> bool:
    """A buffer that is a slice of the file is read-only, unlike one that was decompressed."""
    return any(buffer.is_mutable for buffer in batch.column(0).buffers() if buffer)


def _is_uneven(kind: pa.DataType) -> bool:
    return not (pa.types.is_primitive(kind) or pa.types.is_dictionary(kind) or pa.types.is_decimal(kind))


def _gathered(batches: Batches, rows: int) -> Batches:
    """Small batches joined, until they have so many rows or half the bytes of a full batch."""
    held: list[pa.RecordBatch] = []
    count = size = 0
    for batch in batches:
        held.append(batch)
        count, size = count + len(batch), size + batch.get_total_buffer_size()
        if count >= rows or 2 * size >= BATCH_BYTES:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, count, size = [], 0, 0
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


def _side_by_side(
    parts: Iterator[Iterable[pa.RecordBatch]], rows: int, scratch: Path | None, only_first: bool
) -> Batches:
    """The same rows, read a few columns at a time. Each part waits in a mapped file until all are there."""
    columns, names = list[pa.ChunkedArray](), list[str]()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for number, part in enumerate(parts):
            batches, path = iter(part), f"{folder}/{number}"
            first = next(batches)
            with pa.ipc.new_stream(path, first.schema) as file:
                file.write_batch(first[:rows] if only_first else first)
                for batch in () if only_first else batches:
                    file.write_batch(batch)
            del first, batches, part
            pa.default_memory_pool().release_unused()
            saved = pa.ipc.open_stream(pa.memory_map(path)).read_all()
            columns, names = columns + saved.columns, names + saved.column_names
    count = min(map(len, columns))
    yield from pa.table([column[:count] for column in columns], names).to_batches()
