"""Dates as fractional years, such as 2021.5, from Arrow's types or from text as people write it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

ORDERS = ("ymd", "dmy", "mdy")

_MONTHS = pa.array(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
_DATE = (
    r"^(?P<a>\d{4}|\d\d?|[a-z]{3,9})[-/. ] ?(?P<b>\d\d?|[a-z]{3,9})(?:[-/. ]|, |\. )(?P<c>\d{4}|\d\d?)"
    r"(?:,?[ t](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?)?"
    r" ?(?:z|utc|(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?)?$"
)
_YEAR_SECONDS = 365.2425 * 86400
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def stored_years(column: pa.Array) -> NDArray[np.float64]:
    """From a date or timestamp column, with NaN for null."""
    column = column if pa.types.is_timestamp(column.type) else column.cast(pa.timestamp("s"))
    ticks = column.cast(pa.int64()).to_numpy(zero_copy_only=False)
    return np.asarray(1970 + ticks / _TICKS[column.type.unit] / _YEAR_SECONDS)


def written_years(cells: pa.Array, order: str) -> NDArray[np.float64]:
    """From lower-case text, with NaN for null and for what is no date with its fields in this order."""
    found = pc.extract_regex(cells, _DATE)
    text = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
    written = dict(zip(order, (text["a"], text["b"], text["c"]), strict=True))
    year, month, day = (_number(written[field]) for field in "ymd")
    named = pc.index_in(pc.utf8_slice_codeunits(written["m"], 0, 3), _MONTHS).to_numpy(zero_copy_only=False)
    month = np.where(np.isnan(month), named + 1, month)
    if order != "ymd":  # 1.2.10 is a version
        short = pc.match_substring_regex(cells, r"^\w+[-/]\w+[-/]\d\d\b").fill_null(False)
        year = np.where(np.asarray(short), year + np.where(year < 69, 2000, 1900), year)
    valid = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    hour, minute, second, zone, zone_minute = (
        np.nan_to_num(_number(text[name])) for name in ("hour", "minute", "second", "zone", "zone_minute")
    )
    half = pc.index_in(text["half"], pa.array(["am", "pm"])).to_numpy(zero_copy_only=False)
    hour = np.where(np.isnan(half), hour, hour % 12 + 12 * half) - zone
    minute -= np.copysign(zone_minute, zone)
    seconds = (months.astype("datetime64[D]").astype(np.int64) + day - 1) * 86400 + hour * 3600 + minute * 60 + second
    return np.where(valid, 1970 + seconds / _YEAR_SECONDS, np.nan)


def _number(text: pa.Array) -> NDArray[np.float64]:
    digits = pc.if_else(pc.match_substring_regex(text, r"\d"), text, None)
    return np.asarray(digits.cast(pa.float64()).to_numpy(zero_copy_only=False))
