"""pandas calls columns without names 0, 1, 2, ... Such a header has to be told from an edge or a row of counts."""

from collections.abc import Sequence

from graphshoal.storage.readers.cells import MISSING

_SURE_COUNT = 4
_ENOUGH_ROWS = 10
_FAR_ID = 1000


def counts(cells: Sequence[str]) -> bool:
    return list(cells) == [str(number) for number in range(len(cells))]


def is_unlike(top: list[str], columns: list[list[str]]) -> bool:
    """Whether the row is too long to count by chance, or stands above a column that has no whole number.

    A weight may be whole by chance, so a third column has to show more rows than one of ids.
    """
    for place, column in enumerate(columns):
        filled = [cell for cell in column if cell.casefold() not in MISSING]
        if len(filled) >= (1 if place < 2 <= len(top) else _ENOUGH_ROWS) and not any(map(_is_whole, filled)):
            return True
    return len(top) >= _SURE_COUNT


def is_header(top: list[str], body: list[list[str]]) -> bool:
    """Whether a first row that `counts` is a header. It is data unless the rows below speak against that."""
    if len(top) < _SURE_COUNT and counts([row[0] for row in (top, *body)]):  # the row of node 0
        return False
    if is_unlike(top, [list(column) for column in zip(*body, strict=True)]):
        return True
    if len(top) < 2 or len(body) < _ENOUGH_ROWS or not all(_is_whole(cell) for row in body for cell in row[:2]):
        return False
    pairs = [(int(row[0]), int(row[1])) for row in body]
    if len(top) > 2 and pairs[0] == (0, 1) and len(set(pairs)) == len(pairs):
        return True
    least, most = min(map(min, pairs)), max(map(max, pairs))
    return least >= max(most - least, _FAR_ID) or _lacks_only_its_reverse(pairs)


def _is_whole(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal() and len(cell) < 30


def _lacks_only_its_reverse(pairs: list[tuple[int, int]]) -> bool:
    """Whether the list is sorted and has every edge in both directions, but not 1,0."""
    known, last = set(pairs), pairs[-1][0]
    covered = [(a, b) for a, b in known if a != b and max(a, b) < last]
    is_sorted = sorted(pairs, key=lambda pair: pair[0]) == pairs
    is_mirrored = len(covered) >= _ENOUGH_ROWS and all((b, a) in known for a, b in covered)
    return is_sorted and is_mirrored and (1, 0) not in known
