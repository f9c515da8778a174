"""Paths of two edges, and how many of them close into triangles: a sign of small groups within the clusters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def draw(offsets: NDArray[Any], neighbours: NDArray[Any], rows: NDArray[Any], random: np.random.Generator) -> Any:
    """Two different neighbours of each of the rows that has two, as (2, wedges)."""
    rows = rows[offsets[rows + 1] - offsets[rows] > 1]
    degrees = offsets[rows + 1] - offsets[rows]
    first = random.integers(degrees)
    return neighbours[offsets[rows] + [first, (first + random.integers(1, degrees)) % degrees]]


def count_closed(offsets: NDArray[Any], neighbours: NDArray[Any], rows: NDArray[Any], ends: NDArray[Any]) -> int:
    """How many of the rows have their end for a neighbour, by bisection of them all at once."""
    low, high = offsets[rows], offsets[rows + 1] - 1
    while (low < high).any():
        middle = (low + high) // 2
        is_below = (neighbours[middle] < ends) & (low < high)
        low, high = np.where(is_below, middle + 1, low), np.where(is_below, high, middle)
    return int(np.count_nonzero(neighbours[low] == ends))
