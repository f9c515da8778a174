"""Whether the first row of a text table is its header, going by its words and by the rows below."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from graphshoal.storage.readers import names
from graphshoal.storage.readers.cells import MISSING

_NUMBER = re.compile(r"[-+−]?[$€£]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?")
_WHOLE = re.compile(r"-?\d{1,29}")
_YEAR = re.compile(r"(19|20)\d\d")
_ENOUGH_ROWS = 10
_FAR_ID = 1000


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def digit_pattern(cell: str) -> str:
    """`u17` and `u5` both give `u9`."""
    return re.sub(r"\d+", "9", cell)


def counts_from_zero(cells: Sequence[str]) -> bool:
    """pandas calls columns without names 0, 1, 2, ..."""
    return list(cells) == [str(number) for number in range(len(cells))]


def is_header(top: list[str], body: list[list[str]], named: Collection[str]) -> bool | None:
    """None where nothing decides. `named` are the columns that the user asked for."""
    asked = set(map(names.plain, named)) - {""}
    if any(names.plain(cell) in asked for cell in top if not cell.isdigit()):
        return True
    columns = [[row[at] for row in body if row[at].casefold() not in MISSING] for at in range(len(top))]
    if counts_from_zero(top):
        return _is_pandas_header(top, body, columns)
    numbers = [cell for cell in top if is_number(cell)]
    if sum(map(bool, map(_YEAR.fullmatch, numbers))) == len(numbers) > 2 and numbers == sorted(set(numbers)):
        return not any(_YEAR.fullmatch(row[top.index(numbers[0])]) for row in body)
    words = {at: cell for at, cell in enumerate(top) if not is_number(cell) and cell.casefold() not in MISSING}
    numeric = {at for at, column in enumerate(columns) if column and all(map(is_number, column))}
    if numbers and counts_from_zero(numbers) and (top == ["", *numbers] or len(numbers) > 1):
        if any(digit_pattern(word) in map(digit_pattern, columns[at]) for at, word in words.items()):
            return False
        if not words or numeric & set(words) or _stands_out(top[0], columns[0]):
            return True
        return _lacks_whole_numbers([columns[top.index(number)] for number in numbers])
    has_usual_name = any(map(names.is_usual, words.values()))
    if not words or (len(words) < len(numbers) and not has_usual_name):
        return False
    if numeric and all(at in words or not top[at] for at in numeric) and (numeric & set(words) or not top[0]):
        return True
    below = {cell for column in columns for cell in column}
    if not below.isdisjoint(words.values()):
        return False
    stem = top[0][:-1]  # gene1,gene2 is a header, but not above gene3
    is_pair = (stem.isalpha() and len(stem) > 2 and top[:2] == [f"{stem}1", f"{stem}2"]) or names.has_ends(top)
    if has_usual_name or (is_pair and not (stem and any(cell.startswith(stem) for cell in below))):
        return True
    patterns = set(map(digit_pattern, below or top))
    if numeric or numbers or any("9" in pattern and pattern in patterns for pattern in map(digit_pattern, top)):
        return False
    votes = {_stands_out(cell, column) for cell, column in zip(top, columns, strict=True)}
    return False if False in votes else True if True in votes else None


def _stands_out(cell: str, column: list[str]) -> bool | None:
    """Whether a word differs from a column of codes such as u17, of e-mail addresses, or of a few categories."""
    if "9" in digit_pattern(cell) or not column:
        return False if set(map(len, column)) == {len(cell)} else None
    is_coded = "@" not in cell and all(re.search(r"[\d@]", each) for each in column)
    return is_coded or (min(Counter(column).values()) >= 5 and len(set(column)) > 1) or None


def _lacks_whole_numbers(columns: list[list[str]]) -> bool:
    """Whether 0, 1, 2, ... cannot be a row of these columns. A weight may be whole by chance, so it needs more rows."""
    return len(columns) > 3 or any(
        len(column) >= (1 if at < 2 <= len(columns) else _ENOUGH_ROWS) and not any(map(_WHOLE.fullmatch, column))
        for at, column in enumerate(columns)
    )


def _is_pandas_header(top: list[str], body: list[list[str]], columns: list[list[str]]) -> bool:
    """A first row of 0,1 or 0,1,2 is data unless the rows below speak against that."""
    if len(top) <= 3 and counts_from_zero([row[0] for row in (top, *body)]):  # the row of node 0
        return False
    if _lacks_whole_numbers(columns):
        return True
    if len(top) < 2 or len(body) < _ENOUGH_ROWS or not all(_WHOLE.fullmatch(cell) for row in body for cell in row[:2]):
        return False
    pairs = [(int(row[0]), int(row[1])) for row in body]
    known, least, most = set(pairs), min(map(min, pairs)), max(map(max, pairs))
    covered = [(b, a) for a, b in known if a != b and max(a, b) < pairs[-1][0]]
    is_mirrored = len(covered) >= _ENOUGH_ROWS and known.issuperset(covered) and (1, 0) not in known
    is_repeated = len(top) > 2 and pairs[0] == (0, 1) and len(known) == len(pairs)
    return is_repeated or is_mirrored or least >= max(most - least, _FAR_ID)
