"""Partitions with a given number of clusters, by the same moves that find the levels."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.aggregate import aggregate
from graphshoal.compute.communities.components import beneath, inside_weights
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import Labels, singletons
from graphshoal.compute.communities.leiden import split
from graphshoal.compute.communities.moves import Mover
from graphshoal.compute.communities.search import ladder
from graphshoal.compute.kernels.randomness import key
from graphshoal.hierarchy import Hierarchy, Level

_RUNG_RATIO = 2**0.5
_MOST_REFITS = 3
_STRAY_SHARE = 0.05
"""A community with less than this share of a mean cluster's volume does not count as a cluster in its own right."""


def to_k(graph: SweptGraph, hierarchy: Hierarchy, k: int, seed: int) -> Labels:
    """Exactly k clusters, unless fewer nodes have edges. Components that are too small for one get the label -1.

    Communities are split or merged until the k largest explain the edges best, and the others then join those.
    """
    if not graph.entries:
        return np.full(graph.nodes, -1, np.int32)
    hierarchy = _at_least(graph, hierarchy, k, seed)
    enough = [level for level in range(len(hierarchy)) if np.count_nonzero(hierarchy.levels[level].volumes) >= k]
    level = max(enough or [len(hierarchy) - 1], key=lambda level: _gain(hierarchy.levels[level], k))
    bottom = hierarchy.only([min(level + 1, len(hierarchy) - 1)])
    coarse = aggregate(graph, bottom.finest, seed)
    rungs = ladder(coarse, bottom, null_model.fitted_resolution(bottom.levels[0]), seed, _RUNG_RATIO)
    options = [(rungs.levels[rung], rungs.ancestors(rung)) for rung in range(len(rungs))]
    options.append((hierarchy.levels[level], hierarchy.ancestors(level, min(level + 1, len(hierarchy) - 1))))
    linked = [int(np.count_nonzero(rung.volumes)) for rung, _ in options]
    options = [option for option, found in zip(options, linked, strict=True) if found >= min(k, max(linked))]
    rung, ancestors = max(options, key=lambda option: _gain(option[0], k))
    numbers, largest = np.full(len(rung), -1, np.int32), _largest(rung, k)
    numbers[largest] = singletons(len(largest))
    labels = numbers[ancestors]
    _spread(coarse, labels, null_model.fitted_resolution(rung), seed)
    labels = labels[bottom.finest]
    refine(graph, labels, seed)
    return labels


def refine(graph: SweptGraph, labels: Labels, seed: int, active: NDArray[np.bool_] | None = None) -> None:
    """Move nodes, in place, under the planted partition that fits the labels. No cluster is left without edges.

    A node labelled -1 joins a cluster if its component has one.
    """
    if not graph.entries:
        return
    mover = Mover(graph, labels, seed, active=active, keep_all=True)
    mover.state.inside[...] = inside_weights(graph, labels) * (labels >= 0)
    for _ in range(_MOST_REFITS):
        sweeps = mover.sweeps
        mover.settle(mover.fitted_resolution())
        if mover.sweeps - sweeps == 1:
            break


def _spread(graph: SweptGraph, labels: Labels, resolution: float, seed: int) -> None:
    mover, left = Mover(graph, labels, seed, active=labels < 0, keep_all=True), graph.nodes + 1
    while graph.entries and left > (left := int(np.count_nonzero(labels < 0))):
        mover.state.active[...] = labels < 0
        mover.sweep(resolution)


def _at_least(graph: SweptGraph, hierarchy: Hierarchy, k: int, seed: int) -> Hierarchy:
    """Split the finest level's larger communities until there are k of some size."""
    most = 2 * graph.nodes // k
    while most and np.count_nonzero(hierarchy.levels[-1].volumes > _STRAY_SHARE * graph.volume / k) < k:
        hierarchy, most = limit_size(graph, hierarchy, most, seed), most // 2
        if np.count_nonzero(hierarchy.levels[-1].volumes) >= 4 * k:
            break
    return hierarchy


def limit_size(graph: SweptGraph, hierarchy: Hierarchy, most_nodes: int, seed: int) -> Hierarchy:
    """If a community of the finest level has more than so many nodes, add a level at which none has."""
    if not (too_large := hierarchy.levels[-1].sizes > most_nodes).any():
        return hierarchy
    limited = replace(graph, sizes=np.ones(graph.nodes, np.int32), most_size=most_nodes)
    return beneath(hierarchy, graph, split(limited, hierarchy.finest, too_large, key(seed, "limit")), 0.0)


def _largest(level: Level, k: int) -> NDArray[np.intp]:
    return np.argsort(-level.volumes, kind="stable")[: min(k, np.count_nonzero(level.volumes))]


def _gain(level: Level, k: int) -> float:
    """The log-likelihood that the k largest communities gain over the null model, if each has a rate of its own."""
    largest, volume = _largest(level, k), level.volumes.sum()
    found, expected = level.inside[largest], np.square(level.volumes[largest]) / volume
    found, expected = (np.append(part, max(volume - part.sum(), 1e-9 * volume)) for part in (found, expected))
    return float(xlogy(found, found / expected).sum())
