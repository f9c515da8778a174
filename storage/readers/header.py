"""Whether the first row of a text table is its header, going by its words and by the rows below."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import takewhile

from graphshoal.storage.readers import counted, names
from graphshoal.storage.readers.cells import MISSING

_REPEATS_OF_A_CATEGORY = 5
_YEARS = range(1900, 2101)
_NUMBER = re.compile(r"[-+−]?[$€£]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_header(top: list[str], body: list[list[str]], named: Collection[str]) -> bool | None:
    """None where nothing decides. `named` are the columns that the user asked for."""
    if any(names.plain(cell) in {names.plain(name) for name in named} - {""} for cell in top if not cell.isdigit()):
        return True
    if _has_numbers_for_names(top, body):
        return True
    words = [cell for cell in top if not is_number(cell) and cell.casefold() not in MISSING]
    if counted.counts(top):
        return counted.is_header(top, body)
    if _counts_beside_names(top, body):
        return True
    if not words:
        return False
    if len(words) < sum(map(is_number, top)) and not any(map(names.is_usual, words)):
        return False
    columns = [[cell for cell in column if cell.casefold() not in MISSING] for column in zip(*body, strict=True)]
    numeric = [cell for cell, column in zip(top, columns, strict=False) if column and all(map(is_number, column))]
    if numeric and all(cell in words or not cell for cell in numeric) and (any(numeric) or not top[0]):
        return True
    if any(cell in column for cell in words for column in columns):
        return False
    ends = bool(names.matching(names.SOURCE, top) and names.matching(names.TARGET, top))
    stem = top[0][:-1]  # node1 above node3 is no name
    ends = ends or (len(stem) > 2 and stem.isalpha() and top[:2] == [f"{stem}1", f"{stem}2"])
    if any(map(names.is_usual, words)) or (
        ends and not (stem and any(cell.startswith(stem) for row in body for cell in row[:2]))
    ):
        return True
    forms = {form(cell) for column in columns for cell in column}
    coded = any("9" in form(cell) and (form(cell) in forms or not body) for cell in top)  # u17 above u5
    if numeric or coded or any(map(is_number, top)):
        return False
    verdicts = {_stands_out(cell, column) for cell, column in zip(top, columns, strict=False) if column}
    return False if False in verdicts else True if True in verdicts else None


def _counts_beside_names(top: list[str], body: list[list[str]]) -> bool:
    """pandas' 0, 1, 2, ... after its index, or beside columns that were given names."""
    numbers = [cell for cell in top if is_number(cell)]
    if not numbers or not counted.counts(numbers):
        return False
    if top == ["", *numbers] or len(numbers) < 2 or not body:
        return top == ["", *numbers]
    columns = dict(zip(top, zip(*body, strict=True), strict=True))
    given = [cell for cell in top if not is_number(cell) and cell.casefold() not in MISSING]
    if any(form(name) in map(form, columns[name]) for name in given):  # a class that recurs, or u1 above u2
        return False
    if any(all(map(is_number, columns[name])) for name in given):
        return True
    if top[0] in given and _stands_out(top[0], list(columns[top[0]])):
        return True
    return bool(given) and counted.is_unlike(numbers, [list(columns[cell]) for cell in numbers])


def _has_numbers_for_names(top: list[str], body: list[list[str]]) -> bool:
    """Rising whole numbers at the end of a row, such as years, where no row below has their like."""
    count = len(list(takewhile(re.compile(r"\d{1,9}").fullmatch, reversed(top))))
    numbers = [int(cell) for cell in top[len(top) - count :]]
    if count < 3 or len(body) < 5 or numbers != sorted(set(numbers)):
        return False
    years = all(number in _YEARS for number in numbers)

    def is_alike(cell: str) -> bool:
        return cell.removeprefix("-").isdecimal() and (not years or (len(cell) == 4 and int(cell) in _YEARS))

    # An edge whose weight is whole by chance has ids, like the rows below it.
    unlike = [not all(is_alike(row[-at]) for row in body) for at in range(1, count + 1)]
    return all(unlike) and not any(all(map(is_alike, row[-count:])) for row in body)


def _stands_out(cell: str, column: list[str]) -> bool | None:
    """Whether a word differs in kind from those below it, where they are of a kind: u17, a hash, a category."""
    forms = set(map(form, column))
    if "9" in form(cell):
        return False if set(map(len, column)) == {len(cell)} else None
    if all("9" in each for each in forms) or ("@" not in cell and all("@" in each for each in forms)):
        return True
    return True if min(Counter(column).values()) >= _REPEATS_OF_A_CATEGORY and len(set(column)) > 1 else None


def form(cell: str) -> str:
    return re.sub(r"\d+", "9", cell)
