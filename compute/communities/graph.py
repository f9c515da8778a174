"""A graph that is read from its first row to its last, whether it lies in memory or on a disk."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import frozen
from graphshoal.compute.kernels.threads import Team

_LEAST_ENTRIES_A_THREAD = 2**16


class Window(NamedTuple):
    """The rows of consecutive nodes. Offsets start at 0, and an unweighted graph has no weights."""

    first: int
    offsets: NDArray[np.int64]
    neighbours: NDArray[np.int32]
    weights: NDArray[np.float32]

    @classmethod
    def of(
        cls, first: int, offsets: NDArray[np.integer], neighbours: NDArray[np.integer], weights: NDArray[np.floating]
    ) -> "Window":
        """With the one set of types that the kernels are compiled for."""
        arrays = (offsets, np.int64), (neighbours, np.int32), (weights, np.float32)
        return cls(first, *(frozen(np.ascontiguousarray(values, dtype)) for values, dtype in arrays))

    def threads(self, team: Team) -> int:
        """How many threads its entries can keep busy."""
        return max(min(team.size, len(self.neighbours) // _LEAST_ENTRIES_A_THREAD), 1)

    def shares(self, team: Team) -> list[tuple[int, int]]:
        """Ranges of rows with about equal numbers of entries: a few for each thread."""
        count = 4 * self.threads(team) - 3
        cuts = np.searchsorted(self.offsets, np.arange(count) * len(self.neighbours) // count).tolist()
        return list(zip(cuts, [*cuts[1:], len(self.offsets) - 1], strict=True))

    def degrees(self) -> NDArray[np.float32]:
        degrees = np.diff(self.offsets).astype(np.float32)
        if len(self.weights):
            linked = degrees > 0
            degrees[linked] = np.add.reduceat(self.weights, self.offsets[:-1][linked])
        return degrees


@dataclass(frozen=True)
class SweptGraph:
    """Symmetric and without loops."""

    windows: Callable[[], Iterable[Window]]
    """One sweep over all rows, in order."""
    degrees: NDArray[np.float32]
    """What the null model knows of each node. For a node that stands for a community, that community's volume."""
    volume: float
    """The null model's 2m."""
    entries: int
    unit: float
    """The weight that counts as one independent edge: the mean squared weight over the mean weight."""
    team: Team
    is_aggregate: bool = False
    """It is a graph of communities, so it is small enough as it is."""
    sizes: NDArray[np.int32] | None = None
    """How many nodes each one stands for, where communities must not grow past `most_size` of them."""
    most_size: int = 0
    tilts: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    """In a bipartite graph, 1 for a source and -1 for a target; for a community, their mean by degree. Else empty."""

    @property
    def nodes(self) -> int:
        return len(self.degrees)

    def cuts(self) -> NDArray[np.float32]:
        """The weight of each row. For a node that stands for a community, that leaves out the edges inside it."""
        return np.concatenate([window.degrees() for window in self.windows()])


def swept(windows: Callable[[], Iterable[Window]], team: Team) -> SweptGraph:
    """Take the degrees from one sweep."""
    parts, entries, squares = [], 0, 0.0
    for window in windows():
        parts.append(window.degrees())
        entries += len(window.neighbours)
        squares += float(np.einsum("i,i->", window.weights, window.weights, dtype=np.float64))
    degrees = np.concatenate(parts)
    volume = float(degrees.sum(dtype=np.float64))
    return SweptGraph(windows, degrees, volume, entries, squares / volume if squares else 1.0, team)


def in_memory(
    offsets: NDArray[np.integer], neighbours: NDArray[np.integer], weights: NDArray[np.floating], team: Team
) -> SweptGraph:
    """From a symmetric CSR without loops. `weights` may be empty."""
    window = Window.of(0, offsets, neighbours, weights)
    return swept(lambda: [window], team)
