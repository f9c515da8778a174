"""Strictly nested partitions, and the choice of those among them that are worth keeping."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.labels import Labels, singletons

LEAST_STEP = 0.65
"""Neighbouring levels differ by at least so many nats of entropy. Halving every community adds 0.69."""
MOST_LEVELS = 7
_LEAST_ENTROPY = 0.3
"""A level with less is one community and some fringes."""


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
    """At which its nodes moved."""
    evidence: float = 0.0
    """The nats by which it shortens the description of the data, given the level below it."""

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def cuts(self) -> NDArray[np.float64]:
        cuts = self.volumes - self.inside
        return np.where(cuts > 1e-6 * self.volumes, cuts, 0)

    @property
    def entropy(self) -> float:
        """Of the community at a random edge's end, or of a random node's where there is no graph."""
        weights = self.volumes if self.volumes.any() else self.sizes
        return float(entr(weights / weights.sum()).sum())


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
        found = singletons(len(self.levels[of]))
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


Evidence = Callable[[int, int | None], float]
"""For a level, given a finer level as the one below it, or None for the nodes themselves."""


def graph_evidence(hierarchy: Hierarchy, degrees: NDArray[np.float32], unit: float, upper_unit: float) -> Evidence:
    """`upper_unit` is the weight of one edge between communities, which is larger where those were sampled."""
    of_nodes = null_model.Ends.of(degrees, hierarchy.finest, unit)

    @cache
    def evidence(level: int, below: int | None) -> float:
        cuts = hierarchy.levels[level].cuts
        if below is None:
            return null_model.evidence(of_nodes.merged(hierarchy.ancestors(level)), cuts / unit, is_simple=True)
        ends = null_model.Ends.of(hierarchy.levels[below].cuts, hierarchy.ancestors(level, below), upper_unit)
        return null_model.evidence(ends, cuts / upper_unit, is_simple=False)

    return evidence


def shortest_chain(hierarchy: Hierarchy, evidence: Evidence, through: int | None = None) -> dict[int, float]:
    """The levels that together give the shortest description, from coarse to fine, each with its evidence.

    Each must shorten the description and differ clearly from the next, so there may be none. The level `through` is
    kept whatever its evidence.
    """
    entropies, step = [level.entropy for level in hierarchy.levels], LEAST_STEP
    while len(chain := _shortest_chain(entropies, evidence, through, step)) > MOST_LEVELS:
        step *= 1.1
    return chain


def _shortest_chain(entropies: list[float], evidence: Evidence, through: int | None, step: float) -> dict[int, float]:
    chains: dict[int | None, dict[int, float]] = {None: {}}  # the best one that has each level at its top
    for level in reversed(range(len(entropies))):
        options = []
        for below, chain in chains.items():
            if below is None or entropies[below] - entropies[level] >= step:
                gain = evidence(level, below)
                if level == through or (gain > 0 and entropies[level] >= _LEAST_ENTROPY):
                    options.append({level: gain} | chain)
        if level == through:
            chains.clear()
        if options:
            chains[level] = max(options, key=total)
    return max(chains.values(), key=total)


def total(chain: dict[int, float]) -> float:
    return sum(chain.values())


def with_chain(hierarchy: Hierarchy, chain: dict[int, float]) -> Hierarchy:
    kept = hierarchy.only(list(chain))
    levels = (replace(level, evidence=gain) for level, gain in zip(kept.levels, chain.values(), strict=True))
    return Hierarchy(kept.finest, tuple(levels))
