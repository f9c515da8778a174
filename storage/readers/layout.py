"""Find the table in a text file from its first lines: the separator, the titles above it, and its header."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.storage.readers import names
from graphshoal.storage.readers.cells import MISSING
from graphshoal.storage.readers.header import digit_pattern, is_header, is_number

LONGEST_LINE_BYTES = 2**22
MARKS = ("#", "%")
COMMENT = r"^[#%]($|[\s#%])"
"""A comment anywhere. Any other line that starts with a mark may hold an id, such as a hashtag."""
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)

HEAD_BYTES = 2**17
HEAD_LINES = 500
_TITLE_LINES = 20
_SNIFFED_BYTES = 2**14
_RULE = re.compile(r"[\s|+,;:]*[-=]{3}[-=\s|+,;:]*")  # what a database or Markdown draws below the header
_SPACED_NUMBERS = re.compile(r" *\d+( +-?\d+([.,]\d+)?)+\s*")
_FOREIGN = {
    r"\0": "is not a table in UTF-8 text, Parquet or Arrow. Save it as one of those",
    r"(?im)^\*vertices\s+\d": "is a Pajek file, which is read only as a single file",
    r"(?m)\A\s*(^[(\[{][^)\]},\n]*,.*\s*){2}": "has its rows in brackets. Save them as plain CSV",
}


@dataclass(frozen=True)
class Layout:
    separator: str | None
    """None for any run of blanks."""
    width: int
    start_byte: int
    header: tuple[str, ...] | None = None
    unsure: bool = False
    """Whether the first row, which is read as data, could as well be a header."""
    numbered: bool = True
    """Whether the first column holds numbers, so that every line that starts with a mark is a comment."""
    lone_id: str | None = None
    """The last title, where it could as well be a row that has only its id."""
    quoted: bool = False
    line_bytes: int = 0
    skipped: set[str] = field(default_factory=set, compare=False)
    """What was left out as no data. Reading the file adds to it."""


class _Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]


def head(path: Path) -> list[bytes]:
    """The first whole lines, with their ends."""
    with pa.input_stream(str(path)) as stream:
        data = b""
        while more := stream.read(max(len(data), HEAD_BYTES)):
            data += more
            lines: list[bytes] = data.splitlines(keepends=True)
            if max(map(len, lines)) > LONGEST_LINE_BYTES:
                raise InputError(f"{path}: a line is over {LONGEST_LINE_BYTES >> 20} MiB long. Use Parquet for it.")
            filled = sum(bool(line.strip()) and not line.startswith((b"#", b"%")) for line in lines)
            if len(data) >= HEAD_BYTES and (filled > _TITLE_LINES or len(data) > 2 * LONGEST_LINE_BYTES):
                return lines[:-1][: len(lines) - filled + HEAD_LINES]
    return data.splitlines(keepends=True)


def sniff(path: Path, named: Collection[str] = (), header: bool | None = None) -> Layout:
    """`named` are the columns that the user asked for; `header` overrules what the rows suggest."""
    raw = head(path)
    lines = _decoded(path, raw)
    rules = {number for number, line in enumerate(lines[:_TITLE_LINES]) if _RULE.fullmatch(line.strip())}
    lines = ["\n" if number in rules else line for number, line in enumerate(lines)]
    separator = _separator(lines)
    rows = _rows(lines, separator)
    unmarked = [row for row in rows if not row.cells[0].startswith(MARKS) or row.cells[0].lower() in MISSING]
    firsts = [row.cells[0] for row in unmarked[1:][-50:] or unmarked if not TOTAL.fullmatch(row.cells[0])]
    numbered = len(firsts) > 0 and all(is_number(cell) or cell.startswith(MARKS) for cell in firsts)
    if numbered or (separator is None and not any(cell.startswith(MARKS) for row in unmarked for cell in row.cells)):
        rows = unmarked
    if not rows:
        raise InputError(f"{path} holds no rows.")
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]  # in a tie, titles lose
    first = _first_row([row.cells for row in rows], width, named)
    titles, top, body = rows[:first], rows[first], [row.cells for row in rows[first + 1 :] if len(row.cells) == width]
    for row in titles:
        if 1 < len(row.cells) != width and _is_data(row.cells, [top.cells, *body]):
            raise ragged(path, row.line + 1, lines[row.line].strip(), separator, width)
    cells = top.cells
    if len(cells) == width - 1:  # R leaves out the name of its row names; others end each row with a separator
        cells = ["", *cells] if any(row[-1] for row in body) else [*cells, ""]
    if header is None:
        below = [row for row in body if row != cells and not (numbered and TOTAL.fullmatch(row[0]))]
        header = is_header(cells[:width], below, named)
    heading = cells[:width] if header else _commented_header(lines[: top.line], separator, width, named)
    start = top.next_line + (top.next_line in rules) if header else top.line
    skipped = {f"{first} lines above the table"} if first else set()
    if header and width > 1 and body and set(rows[first + 1].cells) <= {"", "-"}:  # a row for units
        start, skipped = rows[first + 1].next_line, skipped | {"a row of dashes below the header"}
    words = " ".join(titles[-1].cells).split() if titles and not heading else []
    return Layout(
        separator,
        width,
        sum(map(len, raw[:start])) or len(codecs.BOM_UTF8) * raw[0].startswith(codecs.BOM_UTF8),
        tuple(re.sub(r"^[#%]+\s*(?=\w)", "", cell) for cell in heading) if heading else None,
        unsure=header is None and not heading,
        numbered=numbered,
        lone_id=words[0] if len(words) == 1 and not numbered and words[0].islower() == cells[0].islower() else None,
        quoted=any('"' in line for line in lines[top.line :]),
        line_bytes=max(map(len, raw)),
        skipped=skipped,
    )


def ragged(path: Path, line: int, text: str, separator: str | None, width: int) -> InputError:
    return InputError(
        f"{path}, line {line}: {text[:80]!r} does not have the {width} cells of the other rows. Complete the row, "
        "quote cells that hold the separator, or start the line with # to skip it."
        + " If it is an adjacency list, as METIS writes, save it with one edge a row."
        * (separator is None)
    )


def _decoded(path: Path, raw: list[bytes]) -> list[str]:
    try:
        lines = [line.decode("utf-8-sig") for line in raw]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.") from None
    for pattern, complaint in _FOREIGN.items():
        if re.search(pattern, "".join(lines[:_TITLE_LINES])):
            raise InputError(f"{path} {complaint}.")
    return lines


def _rows(lines: list[str], separator: str | None) -> list[_Row]:
    """The rows that are neither empty nor sure to be comments."""
    lines = ["\n" if re.match(COMMENT, line.lstrip()) else line for line in lines]
    if separator is None:
        split = ([cell.strip('"') for cell in line.split()] for line in lines)
        return [_Row(number, number + 1, cells) for number, cells in enumerate(split) if cells]
    csv.field_size_limit(max(csv.field_size_limit(), 8 * LONGEST_LINE_BYTES))
    reader, rows, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(_Row(line, reader.line_num, cells))
        line = reader.line_num
    return rows


def _separator(lines: list[str]) -> str | None:
    """The one separator that gives all rows the same width. Where several or none do, CleverCSV chooses."""
    lines = [line for line in lines if line.strip() and not re.match(COMMENT, line)][:100]
    if any(map(_SPACED_NUMBERS.fullmatch, lines)):
        return None
    present = [mark for mark in "\t;|," if any(mark in line for line in lines)]
    even = [mark for mark in present if len(found := {len(row.cells) for row in _rows(lines, mark)}) == 1 not in found]
    if len(even) == 1:
        return even[0]
    if present:
        import clevercsv

        sample = "".join(lines[: max(_SNIFFED_BYTES // len(lines[-1]), 4)])
        dialect = clevercsv.Sniffer().sniff(sample, even or [*present, " "])
        if dialect and dialect.delimiter in present:
            return str(dialect.delimiter)
    counts = [len(line.split()) for line in lines[1:] or lines]
    is_phrases = not any(map(is_number, "".join(lines).split())) and (1 in counts or len(set(counts)) > 2)
    return "\t" if is_phrases or max(counts, key=counts.count, default=1) == 1 else None


def _first_row(rows: list[list[str]], width: int, named: Collection[str]) -> int:
    """The table starts at a row of usual column names near the top, or else at its first full row."""
    top = rows[:_TITLE_LINES]
    full = [at for at, cells in enumerate(top) if len(cells) == width and sum(map(bool, cells)) >= min(width, 2)]
    for at in full[:6]:
        known = [cell in named or names.is_usual(cell) for cell in top[at]]
        below = {cell for cells in rows[at + 1 :] if cells != top[at] for cell in cells[:4]} - {""}
        is_named = sum(known) >= min(2, width) and (known[0] or not top[at][0]) and below.isdisjoint(top[at])
        if is_named and all(below.isdisjoint(cells[:2]) and not is_number(cells[0]) for cells in top[:at]):
            return top.index(top[at])
    first = full[0] if full else 0
    if first and len(above := top[first - 1]) == width - 1 and not any(map(names.is_usual, top[first])):
        return first - (any(map(names.is_usual, above)) or not top[first][-1])  # a header that lacks one name
    while first and len(top[first - 1]) == width and _is_data(top[first - 1], rows[first:]):
        first -= 1
    return first


def _is_data(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a line above the table is a row with cells missing, and no title."""
    seen, filled = {cell for row in below for cell in row[:2]}, list(filter(None, cells))
    is_alike = "9" in digit_pattern(cells[0]) and digit_pattern(cells[0]) in map(digit_pattern, seen)
    return all(map(is_number, filled)) or (len(filled) < 4 and (is_alike or not seen.isdisjoint(filled[:2])))


def _commented_header(above: list[str], separator: str | None, width: int, named: Collection[str]) -> list[str] | None:
    """The names in a last comment such as `# source target`, which NumPy and SNAP write."""
    last = next((line.strip() for line in reversed(above) if line.strip()), "")
    rows = _rows([last.lstrip("#% ")], separator) if last.startswith(MARKS) else []
    cells = rows[0].cells if rows else []
    known = sum(cell in named or names.is_usual(cell) for cell in cells)
    is_plain = len(cells) == width and not any(cell.endswith(":") or is_number(cell) for cell in cells)
    return cells if is_plain and known >= (2 if separator is None else 1) else None
