"""Partitions with a given number of clusters, by the same moves that find the levels."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.aggregate import aggregate
from graphshoal.compute.communities.components import connected_parts
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.hierarchy import beneath, ladder
from graphshoal.compute.communities.labels import Labels, count, singletons
from graphshoal.compute.communities.leiden import split
from graphshoal.compute.communities.moves import Mover
from graphshoal.compute.communities.nested import Hierarchy, Level
from graphshoal.compute.kernels.randomness import key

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
    rungs = ladder(coarse, bottom, _resolution(bottom.levels[0]), seed, _RUNG_RATIO)
    options = [(rungs.levels[rung], rungs.ancestors(rung)) for rung in range(len(rungs))]
    options.append((hierarchy.levels[level], hierarchy.ancestors(level, min(level + 1, len(hierarchy) - 1))))
    linked = [np.count_nonzero(rung.volumes) for rung, _ in options]
    options = [option for option, found in zip(options, linked, strict=True) if found >= min(k, max(linked))]
    rung, ancestors = max(options, key=lambda option: _gain(option[0], k))
    numbers, largest = np.full(len(rung), -1, np.int32), _largest(rung, k)
    numbers[largest] = singletons(len(largest))
    labels = numbers[ancestors]
    _spread(coarse, labels, _resolution(rung), seed)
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
    mover.state.inside[...] = connected_parts(graph, labels)[1] * (labels >= 0)
    for _ in range(_MOST_REFITS):
        sweeps = mover.sweeps
        mover.settle(mover.fitted_resolution())
        if mover.sweeps - sweeps == 1:
            break


def _spread(graph: SweptGraph, labels: Labels, resolution: float, seed: int) -> None:
    mover, left = Mover(graph, labels, seed, active=labels < 0, keep_all=True), graph.nodes + 1
    while graph.entries and left > (left := np.count_nonzero(labels < 0)):
        mover.state.active[...] = labels < 0
        mover.sweep(resolution)


def _at_least(graph: SweptGraph, hierarchy: Hierarchy, k: int, seed: int) -> Hierarchy:
    """Split the finest level's larger communities until there are k of some size."""
    resolution, most = 1.0, np.count_nonzero(graph.degrees)
    while True:
        finest = hierarchy.levels[-1]
        is_short = np.count_nonzero(finest.volumes > _STRAY_SHARE * graph.volume / k) < k
        if not is_short or np.count_nonzero(finest.volumes) == most or resolution > graph.nodes:
            return hierarchy
        chosen = finest.volumes >= min(graph.volume / k, finest.volumes[finest.sizes > 1].max())
        parts = split(graph, hierarchy.finest, chosen, resolution, key(seed, "split", len(hierarchy)))
        if count(parts) > len(finest):
            hierarchy = beneath(hierarchy, graph, parts, 0.0)
            if len(hierarchy.levels[-1]) >= 4 * k + len(finest):
                return hierarchy
        else:
            resolution *= 1.5


def _largest(level: Level, k: int) -> NDArray[np.intp]:
    return np.argsort(-level.volumes, kind="stable")[: min(k, np.count_nonzero(level.volumes))]


def _gain(level: Level, k: int) -> float:
    """The log-likelihood that the k largest communities gain over the null model, if each has a rate of its own."""
    largest, volume = _largest(level, k), level.volumes.sum()
    found, expected = level.inside[largest], np.square(level.volumes[largest]) / volume
    found, expected = (np.append(part, max(volume - part.sum(), 1e-9 * volume)) for part in (found, expected))
    return float(xlogy(found, found / expected).sum())


def _resolution(level: Level) -> float:
    volume = level.volumes.sum()
    return null_model.resolution(level.inside.sum(), null_model.expected_inside(level.volumes, volume), volume, volume)
