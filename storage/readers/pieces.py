"""Read a table on many threads, in pieces that do not depend on one another.

A piece is only a short cut. Where one holds anything unusual, such as a comment, a cell of several lines or a mistake,
the rest of its file is streamed, and that reader alone decides what such rows mean.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.arrays import FlatFile
from graphshoal.storage.readers.layout import TOTAL, Layout
from graphshoal.storage.readers.sources import reading
from graphshoal.storage.readers.table_files import PACKINGS, TableFile
from graphshoal.storage.readers.tables import Table
from graphshoal.storage.readers.text import plain_rows

R = TypeVar("R")

TEXT_BYTES = 2**21
_LINE_BYTES = 2**16
_CACHED_ROWS = 2**16
"""Parquet is decoded in small steps, which are joined while they are still in the cache."""
_SPARE_BYTES = 16
"""A parser may look so far past the end of the text."""
_WORTH_COMPILING_BYTES = 2**23


@dataclass(frozen=True)
class Readers:
    """The threads that read, and what they may use."""

    stream: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
    """Like `map`, with a few items under way at a time."""
    piece_bytes: int
    """The most that a piece of Parquet may take once it is decoded."""
    whole_numbers: Callable[[NDArray[np.uint8], int, int, int], NDArray[np.int64] | None]
    """Parses text of so many rows and columns with this separator, if it holds nothing else."""


class _Span(NamedTuple):
    part: TableFile
    start: int
    """A byte of text, a row group of Parquet or a row of an array."""
    stop: int | None
    """None where the rest of the file can only be streamed."""


def converted(
    table: Table, columns: Sequence[str], rows: int, convert: Callable[[pa.RecordBatch, int], R], readers: Readers
) -> Iterator[R]:
    """`convert(batch, its first row)` for all batches, in order. The row may serve only for messages.

    Text that is all whole numbers may come as integers.
    """
    row, streamed = 0, set[int]()
    is_large = sum(part.path.stat().st_size for part in table.parts) >= _WORTH_COMPILING_BYTES

    def attempt(piece: list[_Span]) -> tuple[list[_Span], list[tuple[int, R]] | None]:
        try:
            found = _read(piece, table.places(piece[0].part, columns), rows, readers, is_large)
            if found is None:
                return piece, None
            return piece, [(len(each[0]), convert(pa.record_batch(each, columns), 0)) for each in found]
        except InputError:
            return piece, None

    def placed(piece: list[_Span]) -> Iterator[tuple[pa.RecordBatch, int]]:
        nonlocal row
        for part, start, _ in piece:
            if id(part) not in streamed:
                streamed.add(id(part))
                for arrays in part.batches(table.places(part, columns), rows, span=(start, None)):
                    yield pa.record_batch(arrays, columns), row
                    row += len(arrays[0])

    spans = (span for part in table.parts for span in _spans(part, rows, readers) if id(part) not in streamed)
    for piece, found in readers.stream(attempt, _joined(spans)):
        if found is None or id(piece[0].part) in streamed:
            yield from readers.stream(lambda each: convert(*each), placed(piece))
            continue
        for count, result in found:
            yield result
            row += count


def _spans(part: TableFile, rows: int, readers: Readers) -> Iterator[_Span]:
    form = part.format
    with reading(part.path):
        if isinstance(form, Layout) and part.path.suffix not in PACKINGS:
            yield from _text_spans(part, form.start_byte)
        elif isinstance(form, FlatFile):
            yield from (_Span(part, *ends) for ends in pairwise([*range(0, form.shape[0], rows), form.shape[0]]))
        elif form == "parquet":
            start = count = 0
            for number in range(groups := part.metadata.num_row_groups):
                if (count := count + part.metadata.row_group(number).num_rows) >= rows or number == groups - 1:
                    yield _Span(part, start, number + 1 if 8 * count <= readers.piece_bytes else None)
                    start, count = number + 1, 0
        else:
            yield _Span(part, form.start_byte if isinstance(form, Layout) else 0, None)


def _text_spans(part: TableFile, start: int) -> Iterator[_Span]:
    size = part.path.stat().st_size
    while start + TEXT_BYTES + _LINE_BYTES < size:
        with part.path.open("rb") as file:
            file.seek(start + TEXT_BYTES)
            if not file.readline(_LINE_BYTES).endswith(b"\n"):
                yield _Span(part, start, None)
                return
            stop = file.tell()
        yield _Span(part, start, start := stop)
    yield _Span(part, start, size)


def _joined(spans: Iterator[_Span]) -> Iterator[list[_Span]]:
    """Small text files that are laid out alike make one piece."""
    piece, size, kind = list[_Span](), 0, None
    for span in spans:
        form = span.part.format
        own = None
        if isinstance(form, Layout) and span.stop is not None:
            own = span.part.names, form.separator, form.header, form.numbered, form.quoted
        length = (span.stop or 0) - span.start
        if piece and (own is None or own != kind or size + length > TEXT_BYTES):
            yield piece
            piece, size = [], 0
        piece.append(span)
        size, kind = size + length, own
    if piece:
        yield piece


def _read(
    piece: list[_Span], places: list[int], rows: int, readers: Readers, is_large: bool
) -> list[list[pa.Array]] | None:
    part, start, stop = piece[0]
    if stop is None:
        return None
    if isinstance(layout := part.format, Layout):
        if max(places) >= layout.width or (text := _text(piece)) is None:  # the paths hold some columns
            return None
        if len(text) == _SPARE_BYTES:
            return []
        count = int(np.count_nonzero(text == ord("\n")))
        if is_large and not (layout.header and layout.header[0].isdecimal()):  # such a header may be repeated
            numbers = readers.whole_numbers(text, count, layout.width, ord(layout.separator or " "))
            if numbers is not None:
                return [[pa.array(numbers[place]) for place in places]]
        cells = plain_rows(text[:-_SPARE_BYTES], count, layout, places)
        return cells and [cells]
    batches, size = [], 0
    for arrays in part.batches(
        places, min(rows, _CACHED_ROWS) if part.format == "parquet" else rows, span=(start, stop)
    ):
        if (size := size + sum(array.nbytes for array in arrays)) > readers.piece_bytes:
            return None
        batches.append(arrays)
    return batches


def _text(piece: list[_Span]) -> NDArray[np.uint8] | None:
    """Whole lines and then some zeros. None if a span may end with a row of totals."""
    text, at = np.empty(sum((stop or 0) - start + 1 for _, start, stop in piece) + _SPARE_BYTES, np.uint8), 0
    for part, start, stop in piece:
        own = text[at : at + (stop or 0) - start]
        with reading(part.path), part.path.open("rb") as file:
            file.seek(start)
            if file.readinto(own.data) != len(own):
                return None
        tail = own[-_LINE_BYTES:].tobytes()
        kept = tail.rstrip(b"\r\n")
        if len(own) > len(tail) and b"\n" not in kept:
            return None
        if any(map(TOTAL.fullmatch, re.findall(r"[a-zA-Z]+", kept[kept.rfind(b"\n") + 1 :].decode("latin1")))):
            return None
        at += len(own) - len(tail) + len(kept)
        text[at] = ord("\n")
        at += bool(kept)
    text[at : at + _SPARE_BYTES] = 0
    return text[: at + _SPARE_BYTES]
