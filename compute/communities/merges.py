"""Merge parts of communities under a model in which each community has a rate of its own.

One resolution cannot suit communities of very different sizes: it joins small ones while it still cuts large ones.
This model has none. Two parts merge if their edges and their labels then take fewer nats.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.aggregate import aggregate
from graphshoal.compute.communities.components import beneath
from graphshoal.compute.communities.exact import strong_pairs
from graphshoal.compute.communities.graph import SweptGraph, Window
from graphshoal.compute.communities.labels import Labels, compact, count, parents_of, singletons
from graphshoal.compute.communities.moves import Mover
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.hierarchy import Hierarchy, Level

_MOST_ROUNDS = 30
_POOLED_SHARE = 0.1
SIZE, VOLUME, INSIDE = range(3)


def merged_parts(graph: SweptGraph, found: Hierarchy, parts: Hierarchy, seed: int) -> Labels:
    """A label for each of the finest `parts`, which lie inside the finest level of `found` and stay in its parents."""
    parents = found.levels[-1].parents[parents_of(parts.finest, found.finest)]
    return _merge(strong_pairs(graph, parts.finest, seed, parents), parts.levels[-1], _rates(found)[1][parents], seed)


def regrouped(graph: SweptGraph, found: Hierarchy, parts: Hierarchy, seed: int) -> Hierarchy:
    """`found` with another finest level: the parts merge, and then nodes move."""
    level, above = found.levels[-1], found.only(range(len(found) - 1)) if len(found) > 1 else None
    labels = merged_parts(graph, found, parts, seed)[parts.finest]
    parents = np.zeros(count(labels), np.int32) if above is None else parents_of(labels, above.finest)
    # Degrees that are multiplied by the root of their parent's resolution give each parent a resolution of its own.
    resolutions = null_model.logarithmic_mean(*_rates(found)) * graph.volume
    degrees = graph.degrees * np.sqrt(resolutions).astype(np.float32)[parents][labels]
    Mover(replace(graph, degrees=degrees), labels, seed, parents).settle(1.0)
    return beneath(above, graph, labels, level.resolution)


def _rates(found: Hierarchy) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each parent, the weight over the product of degrees inside its communities, and between them."""
    level = found.levels[-1]
    volumes, inside, squares = (
        np.bincount(level.parents, values).astype(np.float64)
        for values in (level.volumes, level.inside, np.square(level.volumes))
    )
    between = ((found.levels[-2].inside if len(found) > 1 else volumes) - inside).clip(0)
    pairs, volumes = np.square(volumes) - squares, volumes + 1e-30
    # A parent with one community has no rate between them, so each leans a little on the others' share.
    share = (between.sum() + 1e-6 * volumes.sum()) / max((pairs / volumes).sum(), 1e-6 * volumes.sum())
    outside = (between + _POOLED_SHARE * min(share, 1) * volumes) / (pairs + _POOLED_SHARE * np.square(volumes))
    return inside / (squares + 1e-60), outside


def _merge(coarse: SweptGraph, parts: Level, outside: NDArray[np.float64], seed: int) -> Labels:
    """In each round, a part joins the neighbour with which it gains most, if that one is larger and stays."""
    groups, totals = singletons(coarse.nodes), np.column_stack([parts.sizes, parts.volumes, parts.inside])
    for _ in range(_MOST_ROUNDS):
        (window,), own = coarse.windows(), singletons(coarse.nodes)
        partners = own.copy()
        coarse.team.each(partial(_partners, window, totals, outside, coarse.unit, partners), window.shares(coarse.team))
        volumes = totals[:, VOLUME]
        joins = (volumes[partners] > volumes) | ((volumes[partners] == volumes) & (partners < own))
        if not joins.any():
            break
        labels, cuts = compact(np.where(joins & ~joins[partners], partners, own)), window.degrees()
        coarse, groups = aggregate(coarse, labels, seed), labels[groups]
        totals[:, INSIDE] += cuts
        totals = np.column_stack([np.bincount(labels, column) for column in totals.T])
        totals[:, INSIDE] -= coarse.cuts()
        outside = outside[parents_of(labels, own)]
    return groups


@kernel
def _partners(
    window: Window, totals: NDArray[np.float64], outside: NDArray[np.float64], unit: float,
    partners: Labels, rows: tuple[int, int],
) -> None:  # fmt: skip
    _, offsets, neighbours, weights = window
    for row in range(rows[0], rows[1]):
        size, volume, inside = totals[row, SIZE], totals[row, VOLUME], totals[row, INSIDE]
        rate = outside[row]
        best = _score(size, volume, inside, rate, unit)
        for entry in range(offsets[row], offsets[row + 1]):
            other = neighbours[entry]
            other_size, other_volume, other_inside = totals[other, SIZE], totals[other, VOLUME], totals[other, INSIDE]
            if weights[entry] > rate * volume * other_volume:
                both_inside = inside + other_inside + 2 * weights[entry]
                score = _score(size + other_size, volume + other_volume, both_inside, rate, unit)
                score -= _score(other_size, other_volume, other_inside, rate, unit)
                if score > best:
                    best, partners[row] = score, other


@inline
def _score(size: float, volume: float, inside: float, outside: float, unit: float) -> float:
    """What a rate of its own adds to the log-likelihood of a community's edges, and the same for its labels."""
    expected = outside * volume * volume
    inside = max(inside, expected)
    return (inside * math.log(inside / expected) - inside + expected) / (2 * unit) + size * math.log(size)
