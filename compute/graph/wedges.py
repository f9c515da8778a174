"""Paths of two edges, and how many of them close into triangles: a sign of small groups within the clusters."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SURE_WEDGES = 10


class Wedges(NamedTuple):
    """One at each node of a sample."""

    is_closed: NDArray[np.bool_]
    expected: NDArray[np.float64]
    """The edges that the degrees of its two ends would put between them: a hub closes many wedges by chance."""

    @property
    def closure(self) -> float:
        """The graph's mean clustering coefficient, less what the degrees explain."""
        return round(float(self.is_closed.sum() - self.expected.clip(max=1).sum()) / max(len(self.expected), 1), 4)

    def need_more_than(self, communities: int) -> bool:
        """Whether clearly more close than so many equal communities could explain. Those between hubs say little."""
        is_plain = self.expected <= np.median(self.expected) if len(self.expected) else self.is_closed
        return bool(self.is_closed[is_plain].sum() > communities * self.expected[is_plain].sum() + _SURE_WEDGES)


def draw(offsets: NDArray[Any], neighbours: NDArray[Any], rows: NDArray[Any], random: np.random.Generator) -> Any:
    """Two different neighbours of each of the rows that has two, as (2, wedges)."""
    rows = rows[offsets[rows + 1] - offsets[rows] > 1]
    degrees = offsets[rows + 1] - offsets[rows]
    first = random.integers(degrees)
    return neighbours[offsets[rows] + [first, (first + random.integers(1, degrees)) % degrees]]


def are_closed(offsets: NDArray[Any], neighbours: NDArray[Any], rows: NDArray[Any], ends: NDArray[Any]) -> Any:
    """Which of the rows have their end for a neighbour, by bisection of them all at once."""
    low, high = offsets[rows], offsets[rows + 1] - 1
    while (low < high).any():
        middle = (low + high) // 2
        is_below = (neighbours[middle] < ends) & (low < high)
        low, high = np.where(is_below, middle + 1, low), np.where(is_below, high, middle)
    return neighbours[low] == ends
