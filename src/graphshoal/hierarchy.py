"""Strictly nested partitions of the nodes, as they are computed and as they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int32]

_ARRAYS = ("parents", "sizes", "volumes", "inside")


def entropy(weights: NDArray[Any]) -> float:
    shares = weights[weights > 0] / weights.sum()
    return float(-(shares * np.log(shares)).sum())


@dataclass(frozen=True)
class Level:
    """One row for each community."""

    parents: Labels
    """In the level above; zeros at the top."""
    sizes: NDArray[np.int64]
    volumes: NDArray[np.float64]
    inside: NDArray[np.float64]
    """The weight of the entries that stay in the community. Like `volumes`, zeros where there is no graph."""
    resolution: float = 0.0
    """At which its nodes moved, or 0 if it was made in another way."""
    evidence: float = 0.0
    """The nats by which it shortens the description of the data, given the level below it."""
    ids: Labels | None = None
    """After an update, what users call each community. Retired ids leave gaps, which the rows here do not have."""

    def __len__(self) -> int:
        return len(self.sizes)

    def names(self, communities: NDArray[Any]) -> NDArray[Any]:
        return communities if self.ids is None else self.ids[communities]

    @property
    def cuts(self) -> NDArray[np.float64]:
        cuts = self.volumes - self.inside
        return np.where(cuts > 1e-6 * self.volumes, cuts, 0)

    @cached_property
    def entropy(self) -> float:
        """Of the community at a random edge's end, or of a random node's where there is no graph."""
        return entropy(self.volumes if self.volumes.any() else self.sizes)


@dataclass(frozen=True)
class Hierarchy:
    """Levels from the coarsest, number 0, to the finest."""

    finest: Labels
    levels: tuple[Level, ...]

    def __len__(self) -> int:
        return len(self.levels)

    def ancestors(self, level: int, of: int = -1) -> Labels:
        """For each community of the level `of`, the one that holds it at this coarser level."""
        of %= len(self)
        found = np.arange(len(self.levels[of]), dtype=np.int32)
        for finer in range(of, level % len(self), -1):
            found = self.levels[finer].parents[found]
        return found

    def labels(self, level: int) -> Labels:
        return self.finest if level in (-1, len(self) - 1) else self.ancestors(level)[self.finest]

    def only(self, kept: Sequence[int]) -> "Hierarchy":
        """These levels, given from coarse to fine."""
        levels = []
        for above, level in zip([None, *kept], kept, strict=False):
            parents = np.zeros(len(self.levels[level]), np.int32) if above is None else self.ancestors(above, level)
            levels.append(replace(self.levels[level], parents=parents))
        return Hierarchy(self.labels(kept[-1]), tuple(levels))

    def beneath(self, above: "Hierarchy", parents: Labels) -> "Hierarchy":
        """These levels under those of `above`, whose finest communities are the `parents` of the coarsest here."""
        return Hierarchy(self.finest, (*above.levels, replace(self.levels[0], parents=parents), *self.levels[1:]))

    def renumbered(self, level: int, numbers: Labels) -> "Hierarchy":
        """With community c of one level called `numbers[c]`. Numbers that are not given out are empty communities."""
        levels, old = list(self.levels), self.levels[level]
        arrays = {name: np.zeros(numbers.max() + 1, getattr(old, name).dtype) for name in _ARRAYS}
        for name, values in arrays.items():
            values[numbers] = getattr(old, name)
        levels[level] = Level(**arrays, resolution=old.resolution, evidence=old.evidence)
        if level == len(self) - 1:
            return Hierarchy(numbers[self.finest], tuple(levels))
        levels[level + 1] = replace(levels[level + 1], parents=numbers[levels[level + 1].parents])
        return Hierarchy(self.finest, tuple(levels))

    def columns(self, finest: Labels) -> Labels:
        """For some communities of the finest level, a row with their ids at every level, the coarsest first."""
        columns = np.empty((len(self), len(finest)), np.int32)
        for level in reversed(range(len(self))):
            columns[level], finest = self.levels[level].names(finest), self.levels[level].parents[finest]
        return columns.T
