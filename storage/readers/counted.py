"""pandas calls columns without names 0, 1, 2, ... Such a header has to be told from an edge or a row of counts."""

from collections.abc import Sequence

_SURE_COUNT = 4
_ENOUGH_ROWS = 10
_SMALL_ID = 10


def counts(cells: Sequence[str]) -> bool:
    return list(cells) == [str(number) for number in range(len(cells))]


def is_unlike(top: list[str], columns: list[list[str]]) -> bool:
    """Whether the row is too long to count by chance, or stands above a column that has no whole number.

    A weight may be whole by chance, so a third column has to show more rows than one of ids.
    """
    for place, column in enumerate(columns):
        filled = [cell for cell in column if cell]
        if len(filled) >= (1 if place < 2 <= len(top) else _ENOUGH_ROWS) and not any(map(_is_whole, filled)):
            return True
    return len(top) >= _SURE_COUNT


def is_header(top: list[str], body: list[list[str]]) -> bool | None:
    """Whether a first row that `counts` is a header, or None where the rows below fit either reading."""
    if is_unlike(top, [list(column) for column in zip(*body, strict=True)]):
        return True
    if len(top) < 2 or not body or not all(_is_whole(cell) for row in body for cell in row[:2]):
        return False
    pairs = [(int(row[0]), int(row[1])) for row in body]
    if len(pairs) >= _ENOUGH_ROWS:
        least, most = min(map(min, pairs)), max(map(max, pairs))
        if least > max(most - least, 1) or _lacks_only_its_reverse(pairs):
            return True
        if len(top) > 2 and pairs[0] == (0, 1) and len(set(pairs)) == len(pairs):
            return True
    return False if _goes_on(pairs) else None


def _is_whole(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal() and len(cell) < 30


def _goes_on(pairs: list[tuple[int, int]]) -> bool:
    """A list starts with 0,1 for a reason: it is sorted, it numbers nodes as it meets them, or it has few of them."""
    is_sorted = pairs[0][0] <= _SMALL_ID and sorted(pairs, key=lambda pair: pair[0]) == pairs
    is_small = max(map(max, pairs)) <= 2 * _SMALL_ID
    return is_sorted or is_small or min(pairs[0]) <= 1 or max(pairs[0]) <= _SMALL_ID


def _lacks_only_its_reverse(pairs: list[tuple[int, int]]) -> bool:
    """Whether the list is sorted and has every edge in both directions, but not 1,0."""
    known, last = set(pairs), pairs[-1][0]
    covered = [(a, b) for a, b in known if a != b and max(a, b) < last]
    is_sorted = sorted(pairs, key=lambda pair: pair[0]) == pairs
    is_mirrored = len(covered) >= _ENOUGH_ROWS and all((b, a) in known for a, b in covered)
    return is_sorted and is_mirrored and (1, 0) not in known
