"""Stream the rows of a text table as trimmed strings. Types are never inferred: that would merge ids."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from graphshoal.errors import InputError
from graphshoal.storage.readers.cells import MISSING, text_buffers, text_bytes
from graphshoal.storage.readers.header import is_number
from graphshoal.storage.readers.layout import COMMENT, MARKS, TOTAL, Layout, ragged

_BLOCK_BYTES = 2**20
_NO_SEPARATOR = "\x1f"


def read_text(path: Path, layout: Layout, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
    """Some columns of each batch, without comments, empty rows, repeats of the header or a last row of totals."""
    totals: list[pa.Array] = []
    for cells in _delimited(path, layout, layout.separator) if layout.separator else _spaced(path, layout):
        first = _trimmed(cells[0], layout)
        chosen = [_trimmed(cells[column], layout) if column else first for column in columns]
        last = len(first) - 1
        if (dropped := _dropped(first, cells, layout)) is not None:
            if first.filter(dropped).drop_null():
                layout.skipped.add("rows that start with # or %, or repeat the header")
            kept = pc.indices_nonzero(pc.invert(dropped))
            chosen, last = [column.take(kept) for column in chosen], kept[-1].as_py() if len(kept) else -1
        if last < 0:
            continue
        if totals:  # more rows follow, so it was data
            yield totals
        totals = [column[-1:] for column in chosen] if _sums_up(first, cells, last, layout) else []
        yield [column[:-1] for column in chosen] if totals else chosen
    if totals:
        layout.skipped.add("a last row of totals")


def plain_rows(text: NDArray[np.uint8], lines: int, layout: Layout, columns: Sequence[int]) -> list[pa.Array] | None:
    """Some columns of so many whole lines, if each line is one row of data."""
    read, parse, convert = _options(layout, len(text) + 1)
    try:
        table = arrow_csv.read_csv(pa.BufferReader(pa.py_buffer(text)), read, parse, convert).combine_chunks()
    except pa.ArrowInvalid:
        return None
    if len(table) != lines:
        return None
    cells = [column.chunk(0) for column in table.columns]
    if not layout.separator:
        _, words, fits = _words(cells[0], layout)
        if fits.false_count or len(words) != lines or str(cells[0][-1]).count('"') % 2:
            return None
        cells = [pc.list_element(words, column) for column in range(layout.width)]
    first = _trimmed(cells[0], layout)
    is_in_quotes = (cells[-1][-1].as_py() or "").endswith("\n")
    if is_in_quotes or ((dropped := _dropped(first, cells, layout)) is not None and dropped.true_count):
        return None
    return [_trimmed(cells[column], layout) if column else first for column in columns]


def _options(
    layout: Layout, block_bytes: int
) -> tuple[arrow_csv.ReadOptions, arrow_csv.ParseOptions, arrow_csv.ConvertOptions]:
    """Where blanks separate the cells, each line is read as one."""
    names = [str(column) for column in range(layout.width if layout.separator else 1)]
    return (
        arrow_csv.ReadOptions(column_names=names, block_size=block_bytes, use_threads=False),
        arrow_csv.ParseOptions(delimiter=layout.separator, newlines_in_values=layout.quoted or layout.width > 3)
        if layout.separator
        else arrow_csv.ParseOptions(delimiter=_NO_SEPARATOR, quote_char=False),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), strings_can_be_null=True, null_values=[""]
        ),
    )


def _blocks(
    path: Path, layout: Layout, judge: Callable[[arrow_csv.InvalidRow], str] | None = None
) -> Iterator[list[pa.Array]]:
    read, options, convert = _options(layout, max(_BLOCK_BYTES, 4 * layout.line_bytes))
    if judge:
        options.invalid_row_handler = judge
    stream = pa.input_stream(str(path))  # Arrow reads ahead, and closes the stream when it has stopped
    if stream.seekable():
        stream.seek(layout.start_byte)
    else:
        stream.read(layout.start_byte)
    try:
        for batch in arrow_csv.open_csv(stream, read, options, convert):
            yield batch.columns
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise InputError(f"{path} is not UTF-8 text throughout. Save it in UTF-8.") from None
        if "Empty CSV file" not in str(error):
            raise


def _delimited(path: Path, layout: Layout, separator: str) -> Iterator[list[pa.Array]]:
    """Rows of the wrong width are rare, and a Python callback is only given to Arrow once one is met."""
    done = 0
    try:
        for cells in _blocks(path, layout):
            done += len(cells[0])
            yield cells
        return
    except pa.ArrowInvalid as error:
        if "columns, got" not in str(error):
            raise
    uneven: list[str] = []

    def judge(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(f'{separator} \t"\x1a') and not row.text.lstrip().startswith(MARKS) and not uneven:
            uneven.append(row.text)
        return "skip"

    for cells in _blocks(path, layout, judge):
        if uneven:
            break
        yield [column.slice(min(done, len(column))) for column in cells]
        done = max(done - len(cells[0]), 0)
    if uneven:
        raise _ragged(path, layout, uneven[0])


def _words(lines: pa.Array, layout: Layout) -> tuple[pa.Array, pa.Array, pa.Array]:
    """The trimmed lines, the words of each, and whether those are as many as the columns."""
    lines = pc.ascii_trim_whitespace(lines)
    words = pc.ascii_split_whitespace(lines)
    if layout.quoted:
        rows = csv.reader((line.replace("\t", " ") for line in lines.to_pylist()), delimiter=" ", skipinitialspace=True)
        words = pa.array(rows, words.type)
    return lines, words, pc.equal(pc.list_value_length(words), layout.width)


def _spaced(path: Path, layout: Layout) -> Iterator[list[pa.Array]]:
    for (block,) in _blocks(path, layout):
        lines, words, fits = _words(block, layout)
        if fits.false_count:
            for line in lines.filter(pc.invert(fits)).to_pylist():
                if line and not line.startswith(MARKS):
                    raise _ragged(path, layout, line)
            words = words.filter(fits)
        yield [pc.list_element(words, column) for column in range(layout.width)]


def _trimmed(column: pa.Array, layout: Layout) -> pa.Array:
    data = text_bytes(column)
    if not len(data) or (data.min() > ord(" ") and data.max() < 128):
        return column
    if layout.quoted:  # Arrow takes quotes after a blank for text
        column = pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1")
    column = pc.utf8_trim(column, " \t\r\n\xa0\u202f\u3000\u200b\ufeff")
    empty = pc.equal(column, "")
    return pc.if_else(empty, None, column) if empty.true_count else column


def _dropped(first: pa.Array, cells: list[pa.Array], layout: Layout) -> pa.Array | None:
    """Which rows are no data. The first column shows cheaply that most batches have none."""
    masks = []
    offsets, data = text_buffers(first)
    initials = data.take(offsets[:-1], mode="clip") if len(data) else data
    if any((initials == ord(mark)).any() for mark in MARKS):
        masks.append(pc.match_substring_regex(first, "^[#%]" if layout.numbered else COMMENT))
        if layout.numbered:  # what a spreadsheet writes for a missing number
            masks[0] = pc.and_not(masks[0], pc.is_in(pc.utf8_lower(first), pa.array(sorted(MISSING))))
    if layout.width == 1:  # a lone "" is an empty cell, as pandas writes it, and no empty row
        masks += [pc.and_(first.is_null(), cells[0].is_valid())] if first.null_count else []
    elif first.null_count:
        masks.append(reduce(pc.and_, (_trimmed(column, layout).is_null() for column in cells)))
    header = layout.header or ("",)
    may_be_data = len(header) < 2 or header in (("0", "1"), ("0", "1", "2"))
    if not may_be_data and (name := header[0]) and (initials == name.encode()[0]).any():
        same = pc.equal(first, name)
        if same.true_count:
            rest = zip(cells[1:], header[1:], strict=True)
            masks.append(reduce(pc.and_, (pc.equal(_trimmed(c, layout).fill_null(""), n) for c, n in rest), same))
    return reduce(pc.or_, (mask.fill_null(False) for mask in masks)) if masks else None


def _sums_up(first: pa.Array, cells: list[pa.Array], row: int, layout: Layout) -> bool:
    """Among ids that are words, `total` is a node like any other if words stand beside it, or only an edge's cells."""
    if not TOTAL.fullmatch(first[row].as_py() or ""):
        return False
    rest = [text for column in cells[1:] if (text := (column[row].as_py() or "").strip())]
    is_no_edge = layout.width > 3 or len(rest) < layout.width - 1 or str(first[max(row - 1, 0)])[:4].isdecimal()
    return layout.numbered or (is_no_edge and all(map(is_number, rest)))


def _ragged(path: Path, layout: Layout, text: str) -> InputError:
    wanted = re.split(r"[\r\n]", text)[0].strip()
    with io.TextIOWrapper(pa.input_stream(str(path)), "utf-8-sig", "replace") as lines:
        number = next((number for number, line in enumerate(lines, 1) if line.strip() == wanted), 0)
    return ragged(path, number, text, layout.separator, layout.width)
