"""What the cells of a column mean: whole numbers as they are typed, and numbers as people write them."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.errors import InputError

MISSING = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "?", "-", "\\n", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"}
)
"""Words for a number that is not there. An id is never missing in this way."""

_MANY_CELLS = 20
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({point}\d*)?$"


def text_buffers(column: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The offsets of a string column's cells, and the bytes that they point into."""
    _, offsets, data = column.buffers()
    return np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset), np.frombuffer(data or b"", np.uint8)


def text_bytes(column: pa.Array) -> NDArray[np.uint8]:
    offsets, data = text_buffers(column)
    return data[offsets[0] : offsets[-1]]


def integers(ids: pa.Array) -> NDArray[Any] | None:
    """Ids as integers, if each would be typed the same way again: not `0042`, `+1` or `0x1F`."""
    try:
        if pa.types.is_integer(ids.type):
            return np.asarray(ids.cast(pa.int64()) if ids.type == pa.uint64() else ids)
        ids.slice(0, 16).cast(pa.int64())  # a cast that fails is slow
        values = ids.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    offsets, data = text_buffers(ids)
    first = data.take(offsets[:-1])
    odd = np.flatnonzero(first <= ord("0"))
    same = not len(odd) or values.take(odd).cast(pa.string()).equals(ids.take(odd))
    return np.asarray(values) if same else None


def alike(*parts: pa.Array) -> list[pa.Array]:
    """Ids in one type. They are compared as text, which for whole numbers is the same as comparing those."""
    kind = pa.int64() if all(pa.types.is_signed_integer(part.type) for part in parts) else pa.large_string()
    return [part.cast(kind) for part in parts]


def listed(column: pa.Array) -> list[Any]:
    """The cells as Python's values. Times in nanoseconds come as text, since only pandas has a type for them."""
    values: list[Any] = (column.cast(pa.string()) if getattr(column.type, "unit", "") == "ns" else column).to_pylist()
    return values


def sample_ids(column: pa.Array) -> set[str]:
    return set(map(str, listed(column.drop_null())))


def counts_rows(column: pa.Array) -> bool:
    """Whether each cell is one more than the cell above it."""
    can_count = not column.null_count and (pa.types.is_integer(column.type) or pa.types.is_string(column.type))
    values = integers(column) if can_count else None
    return values is not None and bool((np.diff(values) == 1).all())


def exact_ids(values: NDArray[Any], place: Callable[[int], str]) -> NDArray[np.int64]:
    """Floats as integers. One with a fraction, or so large that it may have been rounded, is refused."""
    largest = min(2 ** (np.finfo(values.dtype).nmant + 1), 2**62)
    if len(bad := np.flatnonzero((values != np.floor(values)) | (np.abs(values) > largest))):
        raise InputError(
            f"{place(int(bad[0]))}: {values[bad[0]]} is no exact id in {values.dtype}. Save ids as integers or as text."
        )
    return values.astype(np.int64)


def is_whole_as_floats(sample: pa.Array) -> bool:
    """Whether text is whole numbers that may have passed through floats, as `7.0` or `7.000e+00`.

    Among a few cells, `7` and `7.0` could be meant as two ids.
    """
    zeros = r"(\.0+)?" if len(sample) >= _MANY_CELLS else r"\.0+"
    if not pc.all(pc.match_substring_regex(sample, rf"^-?((0|[1-9]\d*){zeros}|\d\.\d+e\+\d+)$")).as_py():
        return False
    return bool((np.asarray(sample.drop_null().cast(pa.float64())) % 1 == 0).all())


def decimal_mark(samples: list[pa.Array]) -> str | None:
    """The decimal mark that some cell proves. `1,234` and `1.234` prove nothing."""
    cells = pa.chunked_array(samples, pa.string())
    proof = r"^[-+]?(0{0}\d+|\d{{4,}}{0}\d+|\d+{0}(\d\d?|\d{{4,}})|\d+({1}\d{{3}})+{0}\d+|\d+({1}\d{{3}}){{2,}})%?$"
    point, comma = (
        pc.sum(pc.match_substring_regex(cells, proof.format(*marks))).as_py() or 0
        for marks in ((r"\.", ","), (",", r"\."))
    )
    return None if point == comma == 0 else "." if point >= comma else ","


def has_grouped_commas(column: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, _GROUPED.format(group=",", point=r"\."))).as_py())


def numbers(column: pa.Array, point: str) -> pa.Array | None:
    """A string column as float64, with null for the missing; None if some cell is no number."""
    if point == "." and (values := _floats(column)) is not None:
        return values
    column = pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(sorted(MISSING))), None, column)
    if not pc.all(pc.match_substring_regex(column.slice(0, 16), r"\p{Nd}|(?i)inf"), min_count=0).as_py():
        return None
    column = pc.utf8_normalize(column, "NFKC")  # full-width digits, and the blanks that group digits
    percent = pc.ends_with(column, "%")
    column = pc.replace_substring_regex(column, r"^[$€£]\s*|\s*[$€£%]$", "")
    column = pc.replace_substring(column, "−", "-")
    group = "[, '’]" if point == "." else "[. '’]"
    grouped = pc.match_substring_regex(column, _GROUPED.format(group=group, point=f"[{point}]"))
    column = pc.if_else(grouped, pc.replace_substring_regex(column, group, ""), column)
    values = _floats(pc.replace_substring(column, point, "."))
    return None if values is None else pc.if_else(percent, pc.divide(values, 100.0), values)


def first_refused(column: pa.Array, read: Callable[[pa.Array], pa.Array | None]) -> int:
    """The place of the first cell for which `read` gives None, in a column that has one."""
    return bisect_left(range(len(column)), True, key=lambda last: read(column[: last + 1]) is None)


def _floats(column: pa.Array) -> pa.Array | None:
    try:
        column.slice(0, 16).cast(pa.float64())
        values = column.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    unknown = pc.is_nan(values)
    return pc.if_else(unknown, None, values) if unknown.true_count else values
