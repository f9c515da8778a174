"""Find the nested levels that a graph supports.

1. Communities grow from single nodes, at the resolution that they themselves suggest.
2. They merge at half that resolution, then a quarter, and so on. This ladder of partitions is cheap, since it needs
   only the graph of communities.
3. The rungs that together give the shortest description of the graph are kept.
4. From the coarsest to the finest, nodes move again at each kept level, inside the level above it.
5. The finest level is split for as long as that shortens the description.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from graphshoal.compute.communities.aggregate import aggregate
from graphshoal.compute.communities.components import connected_parts
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import Labels, compact, count, intersect, parents_of, singletons, sums
from graphshoal.compute.communities.leiden import optimise, split
from graphshoal.compute.communities.moves import Mover, first_communities
from graphshoal.compute.communities.nested import (
    Hierarchy,
    Level,
    graph_evidence,
    shortest_chain,
    total,
    with_chain,
)
from graphshoal.compute.kernels.randomness import key

Checkpoint = Callable[[str, Callable[[], Hierarchy]], Hierarchy]
"""Returns what a named step gave an earlier process, or else takes the step and stores its result."""

_LEAST_SHRINKAGE = 0.95
_LOWEST_RESOLUTION = 2.0**-12
_MODULAR_SHARE = 0.95
"""The rung of plain modularity is kept if the levels then save this share of what the best ones would."""


def unsaved(_: str, step: Callable[[], Hierarchy]) -> Hierarchy:
    return step()


def find_levels(graph: SweptGraph, seed: int, checkpoint: Checkpoint = unsaved) -> Hierarchy:
    """Every community is connected. If no level is supported, the one returned has an evidence of 0 or less."""
    if not graph.entries:
        return beneath(None, graph, singletons(graph.nodes), 1.0)
    first = checkpoint("first", lambda: beneath(None, graph, *first_communities(graph, seed)))
    rungs = checkpoint("ladder", partial(_best_rungs, graph, first, seed))
    del first
    found = None
    for rung in range(len(rungs)):
        found = checkpoint(f"level-{rung}", partial(refit, graph, found, rungs, rung, key(seed, "level", rung)))
    assert found is not None
    return supported(graph, deepen(graph, found, seed))


def beneath(above: Hierarchy | None, graph: SweptGraph, labels: Labels, resolution: float) -> Hierarchy:
    """Add the connected parts of `labels`, which lie inside the levels above, as the finest level."""
    labels, inside = connected_parts(graph, labels)
    parents = np.zeros(count(labels), np.int32) if above is None else parents_of(labels, above.finest)
    level = Level(parents, sums(labels).astype(np.int64), sums(labels, graph.degrees), sums(labels, inside), resolution)
    return Hierarchy(labels, (*(() if above is None else above.levels), level))


def ladder(coarse: SweptGraph, bottom: Hierarchy, resolution: float, seed: int, ratio: float = 2.0) -> Hierarchy:
    """Put ever coarser levels on top of a single one. `coarse` is the graph of its communities."""
    levels = [bottom.levels[-1]]
    while coarse.entries and resolution >= _LOWEST_RESOLUTION:
        labels, linked = singletons(coarse.nodes), np.count_nonzero(levels[0].cuts)
        Mover(coarse, labels, key(seed, "rung", len(levels))).settle(resolution)
        labels = compact(labels)
        if coarse.nodes - count(labels) > (1 - _LEAST_SHRINKAGE) * linked or resolution == 1:
            coarse, sizes = aggregate(coarse, labels, seed), np.bincount(labels, levels[0].sizes).astype(np.int64)
            volumes = np.bincount(labels, levels[0].volumes)
            inside = (volumes - next(iter(coarse.windows())).degrees()).clip(0)
            levels[0] = replace(levels[0], parents=labels)
            levels.insert(0, Level(np.zeros(len(sizes), np.int32), sizes, volumes, inside, resolution))
        resolution /= ratio
    return Hierarchy(bottom.finest, tuple(levels))


def _best_rungs(graph: SweptGraph, first: Hierarchy, seed: int) -> Hierarchy:
    coarse = aggregate(graph, first.finest, seed)
    rungs = ladder(coarse, first, 2.0 ** math.floor(math.log2(first.levels[0].resolution)), seed)
    evidence = graph_evidence(rungs, graph.degrees, graph.unit, coarse.unit)
    modular = min(range(len(rungs)), key=lambda rung: abs(math.log(rungs.levels[rung].resolution)))
    chain = shortest_chain(rungs, evidence)
    forced = shortest_chain(rungs, evidence, modular)
    is_as_good = forced[modular] > 0 and total(forced) >= _MODULAR_SHARE * total(chain)
    return with_chain(rungs, forced if is_as_good or not chain else chain)


def refit(graph: SweptGraph, above: Hierarchy | None, start: Hierarchy, level: int, seed: int) -> Hierarchy:
    """Let nodes move at one level of `start`, inside the levels above, and add the result beneath those."""
    labels, resolution = start.labels(level), start.levels[level].resolution
    if above is None:
        return beneath(None, graph, optimise(graph, labels, resolution, seed), resolution)
    labels = optimise(graph, intersect(labels, above.finest), resolution, seed, above.finest)
    return beneath(above, graph, labels, resolution)


def deepen(graph: SweptGraph, found: Hierarchy, seed: int) -> Hierarchy:
    while True:
        parts = split(graph, found.finest, found.levels[-1].sizes > 3, 1.0, key(seed, "split", len(found)))
        deeper = beneath(found, graph, parts, 0.0)
        if len(found) not in shortest_chain(deeper, graph_evidence(deeper, graph.degrees, graph.unit, graph.unit)):
            return found
        found = deeper


def supported(graph: SweptGraph, found: Hierarchy) -> Hierarchy:
    evidence = graph_evidence(found, graph.degrees, graph.unit, graph.unit)
    return with_chain(found, shortest_chain(found, evidence) or {0: min(evidence(0, None), 0)})
