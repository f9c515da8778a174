"""Which of some nested partitions are worth keeping: those that together give the shortest description."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

import numpy as np

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.hierarchy import Hierarchy

LEAST_STEP = 0.65
"""Neighbouring levels differ by at least so many nats of entropy. Halving every community adds 0.69."""
MOST_LEVELS = 7
_SLACK = 0.05
"""Descriptions count as equally short if they differ by less than this share of the evidence at stake."""
MODULARITY_SLACK = 0.008
"""A modularity that is lower by less counts as equal."""
_LEAST_ENTROPY = 0.3
"""A level with less is one community and some fringes."""
_EVEN_WEIGHTS = 1.1
"""Up to here, the mean squared weight over the squared mean is that of a graph without weights."""


Evidence = Callable[[int, int | None], float]
"""For a level, given a finer level as the one below it, or None for the nodes themselves."""


def graph_evidence(graph: SweptGraph, hierarchy: Hierarchy) -> Evidence:
    # A heavy edge counts as several, so with unequal weights a pair of nodes may hold more than one.
    unit, is_simple = graph.unit, graph.unit * graph.entries < _EVEN_WEIGHTS * graph.volume
    if len(graph.tilts):
        return _sided_evidence(graph, hierarchy, is_simple)
    of_nodes = null_model.Ends.of(graph.degrees, hierarchy.finest, unit)

    @cache
    def evidence(level: int, below: int | None) -> float:
        cuts = hierarchy.levels[level].cuts
        if below is None:
            return null_model.evidence(of_nodes.merged(hierarchy.ancestors(level)), cuts / unit, is_simple)
        ends = null_model.Ends.of(hierarchy.levels[below].cuts, hierarchy.ancestors(level, below), unit)
        return null_model.evidence(ends, cuts / unit, is_simple=False)

    return evidence


def _sided_evidence(graph: SweptGraph, hierarchy: Hierarchy, is_simple: bool) -> Evidence:
    of_nodes = null_model.SidedEnds.of(graph.degrees, graph.degrees * graph.tilts, hierarchy.finest, graph.unit)
    finest = (of_nodes.sources.totals - of_nodes.targets.totals) * graph.unit

    @cache
    def evidence(level: int, below: int | None) -> float:
        cuts = hierarchy.levels[level].cuts / graph.unit
        if below is None:
            return null_model.sided_evidence(of_nodes.merged(hierarchy.ancestors(level)), cuts, is_simple)
        surplus, parents = np.bincount(hierarchy.ancestors(below), finest), hierarchy.ancestors(level, below)
        ends = null_model.SidedEnds.of(hierarchy.levels[below].cuts, surplus, parents, graph.unit)
        return null_model.sided_evidence(ends, cuts, is_simple=False)

    return evidence


def best_chain(hierarchy: Hierarchy, evidence: Evidence, required: Collection[int] = ()) -> dict[int, float]:
    """The shortest chain, or one that is nearly as short and has the level of plain modularity.

    That level may cost more where no other comes near its modularity.
    """
    chain = shortest_chain(hierarchy, evidence, required)
    modular = next((place for place, level in enumerate(hierarchy.levels) if level.resolution == 1), None)
    if modular is None:
        return chain
    other = shortest_chain(hierarchy, evidence, [*required, modular])
    if not other.keys() >= {*required, modular}:
        return chain
    best = max((null_model.modularity(hierarchy.levels[level]) for level in chain), default=0)
    is_missed = other[modular] > 0 and null_model.modularity(hierarchy.levels[modular]) > best + MODULARITY_SLACK
    at_stake = total(chain) if is_missed else other[modular]
    return other if not chain or total(chain) - total(other) < _SLACK * at_stake else chain


def shortest_chain(hierarchy: Hierarchy, evidence: Evidence, required: Collection[int] = ()) -> dict[int, float]:
    """The levels that together give the shortest description, from coarse to fine, each with its evidence.

    Each must shorten the description and differ clearly from the next, so there may be none. The `required` levels
    are kept whatever their evidence. If two of those are too alike, the coarser one is not.
    """
    entropies, step = [level.entropy for level in hierarchy.levels], LEAST_STEP
    while len(chain := _shortest_chain(entropies, evidence, required, step)) > MOST_LEVELS:
        step *= 1.1
    # The model has one rate between a parent's communities, so a level can gain a little from that misfit alone.
    for level in list(chain)[-2:0:-1]:
        above, below = (list(chain)[list(chain).index(level) + side] for side in (-1, 1))
        if level not in required and evidence(above, below) > (1 - _SLACK / 2) * (chain[above] + chain[level]) > 0:
            del chain[level]
            chain[above] = evidence(above, below)
    return chain


def _shortest_chain(
    entropies: list[float], evidence: Evidence, required: Collection[int], step: float
) -> dict[int, float]:
    chains: dict[int | None, dict[int, float]] = {None: {}}  # the best one that has each level at its top
    for level in reversed(range(len(entropies))):
        options = []
        for below, chain in chains.items():
            if below is None or entropies[below] - entropies[level] >= step:
                gain = evidence(level, below)
                if level in required or (gain > 0 and entropies[level] >= _LEAST_ENTROPY):
                    options.append({level: gain} | chain)
        if options:
            if level in required:
                chains.clear()
            chains[level] = max(options, key=total)
    return max(chains.values(), key=total)


def total(chain: dict[int, float]) -> float:
    return sum(chain.values())


def with_chain(hierarchy: Hierarchy, chain: dict[int, float]) -> Hierarchy:
    kept = hierarchy.only(list(chain))
    levels = (replace(level, evidence=gain) for level, gain in zip(kept.levels, chain.values(), strict=True))
    return Hierarchy(kept.finest, tuple(levels))
