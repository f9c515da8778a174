"""Where the marks of a line chart go, in a box of 100 by 100 with y pointing down."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Chart(NamedTuple):
    points: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def line_chart(xs: Sequence[float], ys: Sequence[float], log_x: bool = False) -> Chart:
    if log_x:
        x_marks = [x for x in (2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000) if min(xs) <= x <= max(xs)]
        x_marks = x_marks if len(x_marks) > 2 else [int(min(xs)), int(max(xs))]
        across = _scaled(np.log([*xs, *x_marks]).tolist())
    else:
        x_marks = [0, 25, 50, 75, 100]
        across = _scaled([*xs, *x_marks])
    y_marks = _round_marks(min(ys), max(ys))
    down = [100 - y for y in _scaled([*ys, *y_marks])]
    return Chart(
        list(zip(across[: len(xs)], down[: len(ys)], strict=True)),
        [(place, f"{mark}{'' if log_x else '%'}") for place, mark in zip(across[len(xs) :], x_marks, strict=True)],
        [(place, f"{mark:.4g}") for place, mark in zip(down[len(ys) :], y_marks, strict=True)],
    )


def _scaled(values: list[float]) -> list[float]:
    low, span = min(values), max(values) - min(values)
    return [round(100 * (value - low) / span, 2) if span else 50.0 for value in values]


def _round_marks(low: float, high: float) -> list[float]:
    """About four round numbers that enclose the range."""
    if high <= low:
        return [low]
    unit = 10 ** np.floor(np.log10((high - low) / 4))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= (high - low) / 4)
    return [float(step * mark) for mark in range(int(np.floor(low / step)), int(np.ceil(high / step)) + 1)]
