"""Numbers and texts as the page prints them."""

import math
from typing import Any


def share(value: float) -> str:
    return f"{abs(value):.{1 if 0.0005 <= value < 0.0995 else 0}%}"


def clip(text: object, length: int = 80) -> str:
    whole = str(text)
    return whole if len(whole) <= length else whole[: length - 1] + "…"


def term_values(details: dict[str, Any]) -> list[str]:
    """A term's value inside and outside. Numbers get enough decimals to show two digits of their difference."""
    values = details["inside"], details["outside"]
    if details["is_share"]:
        return list(map(share, values))
    if max(map(abs, values)) >= 1e15 or values[0] == values[1]:
        return [f"{value:.4g}" for value in values]
    decimals = min(max(1 - math.floor(math.log10(abs(values[0] - values[1]))), 0), 12)
    return [f"{value:z{',' if abs(value) >= 1e4 else ''}.{decimals}f}" for value in values]
