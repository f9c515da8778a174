"""Find the table in a text file from its first lines: the separator, what stands above it, and its header."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.storage.readers import names
from graphshoal.storage.readers.cells import MISSING
from graphshoal.storage.readers.header import form, is_header, is_number

LONGEST_LINE_BYTES = 2**22
MARKS = ("#", "%")
COMMENT = r"^[#%]($|[\s#%])"
"""A comment anywhere. Any other line that starts with a mark may hold an id, such as a hashtag."""

TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)

_HEAD_BYTES = 2**17
_HEAD_LINES = 500
_TITLE_LINES = 20
_OPEN_BRACKET = re.compile(r"[(\[{][^)\]}]*")
_RULE = re.compile(r"[\s|+,;:]*[-=]{3}[-=\s|+,;:]*")  # what a database or Markdown draws below the header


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
    titles: int = 0
    lone_id: str | None = None
    """The last title, where it could as well be a row that has only its id."""
    quoted: bool = False
    line_bytes: int = 0


class _Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]


def head(path: Path) -> list[bytes]:
    """The first whole lines, with their ends."""
    with pa.input_stream(str(path)) as stream:
        data = b""
        while more := stream.read(max(len(data), _HEAD_BYTES)):
            data += more
            lines: list[bytes] = data.splitlines(keepends=True)
            if max(map(len, lines)) > LONGEST_LINE_BYTES:
                raise InputError(f"{path}: a line is over {LONGEST_LINE_BYTES >> 20} MiB long. Use Parquet for it.")
            filled = sum(bool(line.strip()) and not line.startswith((b"#", b"%")) for line in lines)
            if len(data) >= _HEAD_BYTES and (filled > _TITLE_LINES or len(data) > 2 * LONGEST_LINE_BYTES):
                return lines[:-1][: len(lines) - filled + _HEAD_LINES]
    return data.splitlines(keepends=True)


def sniff(path: Path, named: Collection[str] = (), header: bool | None = None) -> Layout:
    """`named` are the columns that the user asked for; `header` overrules what the rows suggest."""
    raw = head(path)
    try:
        lines = [line.decode("utf-8-sig") for line in raw]
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as CSV in UTF-8, plain or as .gz, or as Parquet."
        ) from None
    if any("\0" in line for line in lines):
        raise InputError(f"{path} is not a table in UTF-8 text, Parquet or Arrow. Save it as one of those.")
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
    width = _width(rows)
    if width > 1 and all(_OPEN_BRACKET.fullmatch(row.cells[0]) for row in rows[-20:]):
        raise InputError(f"{path}, line {rows[-1].line + 1}: the rows stand in brackets. Save them as plain CSV.")
    first = _first(rows, width, named)
    for row in rows[:first]:
        if 1 < len(row.cells) != width and _is_data(row.cells, rows[first:]):
            raise InputError(
                f"{path}, line {row.line + 1}: {len(row.cells)} cells, where the rows below have {width}. "
                "Complete the row, or start it with # if it is no data."
            )
    top, body = rows[first], [row.cells for row in rows[first + 1 :] if len(row.cells) == width]
    body = body[:-1] if numbered and body and TOTAL.fullmatch(body[-1][0]) else body
    cells = top.cells
    if len(cells) == width - 1:  # R leaves out the name of its row names; others end each row with a separator
        cells = ["", *cells] if any(row[-1] for row in body) else [*cells, ""]
    found = is_header(cells[:width], [row for row in body if row != cells], named)
    has_header = bool(found) if header is None else header
    heading = cells[:width] if has_header and (found is not False or header) else None
    start = top.next_line + (top.next_line in rules) if heading else top.line
    if not found and header is not False and (above := _commented_header(lines[: top.line], separator, width, named)):
        heading, start = above, top.line
    is_lone = first and not heading and _is_lone_id(rows[first - 1].cells, rows[first:])
    return Layout(
        separator,
        width,
        sum(map(len, raw[:start])) or len(codecs.BOM_UTF8) * raw[0].startswith(codecs.BOM_UTF8),
        tuple(re.sub(r"^[#%]+\s*(?=\w)", "", cell) for cell in heading) if heading else None,
        unsure=found is None and header is None and not heading,
        numbered=numbered,
        titles=first,
        lone_id=rows[first - 1].cells[0] if is_lone else None,
        quoted=any('"' in line for line in lines[top.line :]),
        line_bytes=max(map(len, raw)),
    )


def _is_data(cells: list[str], below: list[_Row]) -> bool:
    """Whether a line above the table is a row with cells missing, and no title."""
    seen = {cell for row in below for cell in row.cells[:2]}
    alike = "9" in form(cells[0]) and form(cells[0]) in map(form, seen)
    return all(map(is_number, cells)) or (len(cells) < 4 and (alike or not seen.isdisjoint(filter(None, cells[:2]))))


def _is_lone_id(cells: list[str], below: list[_Row]) -> bool:
    """Whether a line holds one word, and that is written like the words that start the rows below."""
    if any(cells[1:]) or len(cells[0].split()) != 1 or is_number(cells[0]):
        return False
    return _spelling(cells[0]) in {_spelling(row.cells[0]) for row in below if row.cells[0]}


def _spelling(word: str) -> tuple[bool, ...]:
    return word.islower(), word.isupper(), "9" in form(word), "@" in word, word.endswith(":"), is_number(word)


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


def _width(rows: list[_Row]) -> int:
    """The usual number of cells. Later rows win a tie, since titles come first."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _separator(lines: list[str]) -> str | None:
    lines = [line for line in lines if not re.match(COMMENT, line)][:100]

    def fit(separator: str | None) -> float:
        rows = _rows(lines, separator) if separator is None or any(separator in line for line in lines) else []
        width = _width(rows) if rows else 0
        return sum(len(row.cells) == width for row in rows) / len(rows) if width > 1 else 0

    fits = {separator: fit(separator) for separator in ("\t", ";", "|", ",", None)}
    # Commas are common inside cells, so they have to fit clearly better than the rarer separators.
    best = max("\t;|,", key=lambda separator: fits[separator] - 0.3 * (separator == "," and fits[separator] < 1))
    best = best if fits[best] else ","
    words = lines[-1].split() if lines else []
    decimal_commas = best == "," and len(words) > 1 and all(re.fullmatch(r"[^,]+|-?\d+,\d+", w) for w in words)
    # Tabs and spaces may be mixed, but a title of as many words as there are columns is no sign of that.
    above = list(takewhile(lambda line: "\t" not in line, lines))
    title, below = " ".join(above).split(), lines[len(above) :]
    mixed = all(map(is_number, title)) or (title[0] in " ".join(below).split())
    mixed = mixed or any(line.strip() and "\t" not in line for line in below)
    blanks_fit = fits[None] > 0.5 and (fits[best] <= 0.5 or (fits[None] > fits[best] and best == "\t" and mixed))
    counts = [len(line.split()) for line in lines if line.strip()]
    is_ragged = 1 in counts[1:] or (counts[:1] == [1] and fits[None] <= 0.5 and len(counts) > 2)
    if not fits[best] and is_ragged and not any(map(is_number, " ".join(lines).split())):
        return "\t"  # one column of phrases
    if blanks_fit or (decimal_commas and fits[None] >= fits[best] and is_number(words[0]) and "," not in words[0]):
        return None
    if fits[best]:
        return best
    return None if fits[None] else "\t"


def _first(rows: list[_Row], width: int, named: Collection[str]) -> int:
    """The table's first row: one near the top that is plainly a header, or else the first that fits."""
    top = [row.cells for row in rows[:_TITLE_LINES]]
    fitting = [
        at
        for at, cells in enumerate(top)
        if len(cells) == width and (sum(map(bool, cells)) > 1 or width == 1 or at == len(top) - 1)
    ]
    for at in fitting[:6]:
        known = [cell in named or names.is_usual(cell) for cell in top[at]]
        below = {cell for row in rows[at + 1 :] if row.cells != top[at] for cell in row.cells[:4]} - {""}
        above = [cell for cells in top[:at] for cell in cells[:2]]
        plain = sum(known) >= min(2, width) and (known[0] or not top[at][0]) and below.isdisjoint(top[at])
        titled = below.isdisjoint(above) and not any(is_number(cells[0]) for cells in top[:at])
        if plain and titled and top[at] not in top[:at]:
            return at
    first = fitting[0] if fitting else 0
    if first:
        above = top[first - 1]
        is_coded = "9" in form(above[0]) and form(above[0]) == form(top[first][0])
        lone_id = len(above) == width and (first > 1 or is_coded or is_number(above[0]) or not above[0])
        if lone_id and not is_header(top[first], [cells for cells in top[first + 1 :] if len(cells) == width], named):
            return next(at for at, cells in enumerate(top) if len(cells) == width)  # rows with empty cells
        if len(above) == width - 1 and (any(map(names.is_usual, above)) or not top[first][-1]):
            return first - 1 if not any(map(names.is_usual, top[first])) else first
    return first


def _commented_header(above: list[str], separator: str | None, width: int, named: Collection[str]) -> list[str] | None:
    """The names in a last comment such as `# source target`, which NumPy and SNAP write."""
    last = next((line.strip() for line in reversed(above) if line.strip()), "")
    rows = _rows([last.lstrip("#% ")], separator) if last.startswith(MARKS) else []
    cells = rows[0].cells if rows else []
    known = sum(cell in named or names.is_usual(cell) for cell in cells)
    plain = len(cells) == width and not any(cell.endswith(":") or is_number(cell) for cell in cells)
    return cells if plain and known >= (2 if separator is None else 1) else None
