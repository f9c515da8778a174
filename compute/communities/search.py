"""Find the nested levels that a graph supports.

1. Communities grow from single nodes, at the resolution that they themselves suggest.
2. They merge at half that resolution, then a quarter, and so on. This ladder of partitions is cheap, since it needs
   only the graph of communities.
3. The rungs that together give the shortest description of the graph are kept.
4. From the coarsest to the finest, nodes move again at each kept level, inside the level above it.
5. The finest level is improved or split for as long as that shortens the description.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.aggregate import aggregate, is_sampled
from graphshoal.compute.communities.components import beneath
from graphshoal.compute.communities.exact import weighed
from graphshoal.compute.communities.finest import finish
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import Labels, compact, count, intersect, parents_of, singletons, sums
from graphshoal.compute.communities.leiden import optimise
from graphshoal.compute.communities.merges import merged_parts
from graphshoal.compute.communities.moves import Mover, first_communities
from graphshoal.compute.communities.selection import (
    best_chain,
    graph_evidence,
    with_chain,
)
from graphshoal.compute.kernels.randomness import key
from graphshoal.hierarchy import Hierarchy, Level

Checkpoint = Callable[[str, Callable[[], Hierarchy]], Hierarchy]
"""Returns what a named step gave an earlier process, or else takes the step and stores its result."""

_LEAST_SHRINKAGE = 0.95
_LOWEST_RESOLUTION = 2.0**-12


def unsaved(_: str, step: Callable[[], Hierarchy]) -> Hierarchy:
    return step()


def find_levels(
    graph: SweptGraph, seed: int, checkpoint: Checkpoint = unsaved,
    shortcut: Callable[[], Hierarchy | None] = lambda: None,
) -> Hierarchy:  # fmt: skip
    """Every community is connected. If no level is supported, the one returned has an evidence of 0 or less.

    What `shortcut` returns takes the place of steps 1 to 3.
    """
    if not graph.entries:
        return beneath(None, graph, singletons(graph.nodes), 1.0)
    rungs, found = checkpoint("ladder", lambda: shortcut() or first_rungs(graph, seed, checkpoint)), None
    for rung in range(len(rungs)):
        found = checkpoint(f"level-{rung}", partial(refit, graph, found, rungs, rung, key(seed, "level", rung)))
    assert found is not None
    return finish(graph, found, seed, partial(_supported, graph))


def _supported(graph: SweptGraph, found: Hierarchy) -> Hierarchy:
    evidence = graph_evidence(graph, found)
    return with_chain(found, best_chain(found, evidence) or {0: min(evidence(0, None), 0)})


def ladder(coarse: SweptGraph, bottom: Hierarchy, resolution: float, seed: int, ratio: float = 2.0) -> Hierarchy:
    """Put ever coarser levels on top of a single one. `coarse` is the graph of its communities."""
    levels = [bottom.levels[-1]]
    while coarse.entries and resolution >= _LOWEST_RESOLUTION:
        labels, linked = singletons(coarse.nodes), np.count_nonzero(levels[0].cuts)
        Mover(coarse, labels, key(seed, "rung", len(levels))).settle(resolution)
        labels = compact(labels)
        if coarse.nodes - count(labels) > (1 - _LEAST_SHRINKAGE) * linked or resolution == 1:
            coarse = aggregate(coarse, labels, seed)
            levels[:1] = merged(levels[0], labels, coarse.cuts(), resolution), replace(levels[0], parents=labels)
        resolution /= ratio
    return Hierarchy(bottom.finest, tuple(levels))


def merged(level: Level, parents: Labels, cuts: NDArray[Any], resolution: float) -> Level:
    """The level of these parents. If their cuts come from a sample, its inside weights are estimates."""
    sizes = np.bincount(parents, level.sizes).astype(np.int64)
    volumes = np.bincount(parents, level.volumes).astype(np.float64)
    return Level(np.zeros(len(sizes), np.int32), sizes, volumes, (volumes - cuts).clip(0), resolution)


def single_level(graph: SweptGraph, labels: Labels, coarse: SweptGraph, resolution: float = 0.0) -> Hierarchy:
    """The level of these labels, from their exact graph of communities."""
    sizes, volumes = sums(labels).astype(np.int64), sums(labels, graph.degrees)
    (window,) = coarse.windows()
    cuts = np.bincount(np.repeat(singletons(coarse.nodes), np.diff(window.offsets)), window.weights, coarse.nodes)
    level = Level(np.zeros(len(sizes), np.int32), sizes, volumes, (volumes - cuts).clip(0), resolution)
    return Hierarchy(labels, (level,))


def top_resolution(level: Level) -> float:
    """The power of two at which a ladder on this level starts, so that one of its rungs is plain modularity."""
    return 2.0 ** math.floor(math.log2(max(level.resolution or null_model.fitted_resolution(level), 1)))


def first_rungs(graph: SweptGraph, seed: int, checkpoint: Checkpoint = unsaved) -> Hierarchy:
    """Steps 1 to 3."""
    first = checkpoint("first", lambda: beneath(None, graph, *first_communities(graph, seed)))
    resolution = top_resolution(first.levels[0])
    if is_sampled(graph):  # the pieces of a community must be put together by exact weights, before the sample is taken
        labels, level = merged_parts(graph, first, first, seed), first.levels[0]
        level = merged(level, labels, np.bincount(labels, level.cuts), level.resolution)
        first = Hierarchy(labels[first.finest], (level,))
    coarse = aggregate(graph, first.finest, seed)
    if is_sampled(graph) and coarse.unit == graph.unit:
        first = single_level(graph, first.finest, coarse, first.levels[0].resolution)
    rungs = ladder(coarse, first, resolution, seed)
    rungs = rungs if coarse.unit == graph.unit else weighed(graph, rungs)
    chain = best_chain(rungs, graph_evidence(graph, rungs)) or {0: 0}
    if is_sampled(graph):  # in such a graph, `refit` moves only single nodes and whole communities
        return regrouped_chain(coarse, rungs, chain, seed)
    return with_chain(rungs, chain)


def regrouped_chain(coarse: SweptGraph, rungs: Hierarchy, chain: Collection[int], seed: int) -> Hierarchy:
    """`regroup`, with the bottom rung only if the chain has it."""
    return regroup(coarse, rungs, [rung for rung in chain if rung < len(rungs) - 1], seed).only(range(len(chain)))


def regroup(coarse: SweptGraph, rungs: Hierarchy, kept: Sequence[int], seed: int) -> Hierarchy:
    """The kept rungs over the bottom one, whose communities move again at each. `coarse` is their graph."""
    bottom, levels, above = rungs.levels[-1], [], np.zeros(coarse.nodes, np.int32)
    for rung in kept:
        resolution = rungs.levels[rung].resolution
        groups = optimise(coarse, intersect(rungs.ancestors(rung), above), resolution, key(seed, "group", rung), above)
        level = merged(bottom, groups, aggregate(coarse, groups, seed).cuts(), resolution)
        levels.append(replace(level, parents=parents_of(groups, above)))
        above = groups
    return Hierarchy(rungs.finest, (*levels, replace(bottom, parents=above)))


def refit(
    graph: SweptGraph, above: Hierarchy | None, start: Hierarchy, level: int, seed: int, only_cut: bool = False
) -> Hierarchy:
    """Let nodes move at one level of `start`, inside the levels above, and add the result beneath those.

    With `only_cut`, the moves start from the communities that the levels above cut through.
    """
    labels, resolution = start.labels(level), start.levels[level].resolution
    if above is None:
        return beneath(None, graph, optimise(graph, labels, resolution, seed), resolution)
    pieces = intersect(labels, above.finest)
    active = (np.bincount(parents_of(pieces, labels)) > 1)[labels] if only_cut else None
    del labels
    return beneath(above, graph, optimise(graph, pieces, resolution, seed, above.finest, active), resolution)
