"""Raise modularity by moving nodes, then groups of nodes, as the Leiden algorithm does (Traag et al. 2019)."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.communities.components import inside_weights
from graphshoal.compute.communities.exact import strong_pairs
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import Labels, compact, count, parents_of, singletons, sums
from graphshoal.compute.communities.moves import Mover
from graphshoal.compute.kernels.randomness import key

_LEAST_SHRINKAGE = 0.9
_SETTLED_SHARE = 0.01
_THOROUGH_ENTRIES = 2**22


def optimise(
    graph: SweptGraph, labels: Labels, resolution: float, seed: int,
    within: Labels | None = None, active: NDArray[np.bool_] | None = None,
) -> Labels:  # fmt: skip
    """Better labels, numbered from 0. If `labels` lie inside the partition `within`, so does the result."""
    labels, parents = labels.copy(), None if within is None else parents_of(labels, within)
    mover = Mover(graph, labels, seed, parents, active)
    mover.settle(resolution)
    if graph.entries <= _THOROUGH_ENTRIES:
        groups = _subcommunities(graph, labels, resolution, seed)
    elif mover.moved > _SETTLED_SHARE * graph.nodes or active is not None:
        groups = compact(labels)  # sweeps of a large graph are dear, so its communities move only as wholes
    else:
        return compact(labels)
    del mover
    linked = np.count_nonzero(graph.degrees)
    if count(groups) - (graph.nodes - linked) >= _LEAST_SHRINKAGE * linked:
        groups = compact(labels)
        if count(groups) == graph.nodes:
            return groups
    coarse = strong_pairs(graph, groups, seed, None if within is None else parents_of(groups, within))
    start = compact(parents_of(groups, labels))
    labels = optimise(coarse, start, resolution, key(seed, "up"))[groups] if coarse.entries else start[groups]
    if graph.entries > _THOROUGH_ENTRIES and count(labels) == coarse.nodes:  # none has merged
        return groups
    del coarse, groups
    parents = None if within is None else parents_of(labels, within)
    Mover(graph, labels, key(seed, "down"), parents, active).settle(resolution)
    return compact(labels)


def _subcommunities(graph: SweptGraph, labels: Labels, resolution: float, seed: int) -> Labels:
    """Small groups inside the communities, which can then leave them together."""
    groups = singletons(graph.nodes)
    Mover(graph, groups, key(seed, "refine"), labels).settle(resolution, 2)
    return compact(groups)


def split(graph: SweptGraph, labels: Labels, chosen: NDArray[np.bool_], seed: int) -> Labels:
    """Split each chosen community by the modularity of its own subgraph. The parts are not yet made connected."""
    inside = inside_weights(graph, labels) * chosen[labels]
    # Degrees that are divided by the root of their community's 2m give each community a null model of its own.
    inside *= np.sqrt(graph.volume / np.maximum(sums(labels, inside), 1e-30 * graph.volume)).astype(np.float32)[labels]
    start = np.where(chosen[labels], singletons(graph.nodes), parents_of(labels, singletons(graph.nodes))[labels])
    return optimise(replace(graph, degrees=inside), compact(start), 1.0, seed, labels)
