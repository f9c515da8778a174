"""Births, splits and merges: the Leiden algorithm proposes them where the graph changed, and each must pay its way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.graph import SweptGraph, in_memory
from graphshoal.compute.communities.labels import Labels, compact, count, intersect, parents_of, singletons, sums
from graphshoal.compute.communities.leiden import optimise
from graphshoal.compute.kernels.randomness import key
from graphshoal.compute.update.differences import Mask, rows_of
from graphshoal.compute.update.lineage import mutual, overlap
from graphshoal.hierarchy import Level

_LEAST_BATCH_ENTRIES = 2**21
_LEAST_CONTRAST = 1.05


@dataclass(frozen=True)
class Rule:
    """What counts as clear evidence at one level, under the planted partition that fits it."""

    resolution: float = 1.0
    parting_resolution: float = 1.0
    """A change that divides communities must gain at this lower resolution too."""
    margin: float = math.inf
    """The weight that each moving node must gain. Infinite where the level's edges do not tend to stay inside."""
    is_modular: bool = False
    """Whether the level was found by modularity. If not, much of what modularity would change is no change in the
    data, so only clusters that changed abruptly are searched, and they part only along a clearer cut."""

    @classmethod
    def of(cls, level: Level, parent: Level | None, unit: float, odds: float) -> "Rule":
        """With a `parent`, a node's choice is among siblings, which are harder to tell apart."""
        volume, inside = float(level.volumes.sum()), float(level.inside.sum())
        if np.count_nonzero(level.volumes) < 2:
            return cls()
        high, low = null_model.rates(inside, expected := null_model.expected_inside(level.volumes, volume), volume)
        if high < _LEAST_CONTRAST * low:
            return cls()
        rival, fitted = low, null_model.fitted_resolution(level)
        if parent and (between := null_model.expected_inside(parent.volumes, volume) - expected) > 0:
            rival = float(np.clip((parent.inside.sum() - inside) / between, low, high / _LEAST_CONTRAST))
        margin = unit * math.log(odds) / math.log(high / rival)
        if level.resolution:
            return cls(level.resolution, level.resolution / 2, margin, True)
        return cls(fitted, math.sqrt(fitted * low), margin)


@dataclass(frozen=True)
class Stakes:
    """For each node of the graph, which may stand for a cluster."""

    sizes: NDArray[Any]
    is_free: Mask
    """It has no id at this level to lose."""
    least_size: float = 0
    """Of a new community. If it is infinite, groups only move between those that there are."""


def batch_entries(nodes: int) -> int:
    """No more are searched at once, so a larger community is never split."""
    return max(_LEAST_BATCH_ENTRIES, nodes)


def regroup(
    graph: SweptGraph, labels: Labels, above: Labels, region: Mask, stakes: Stakes, rule: Rule, seed: int
) -> None:
    """Change the labels of some groups in the region, in place and inside the partition `above`."""
    if rule.margin == math.inf:
        return
    for batch, nodes in enumerate(_batches(graph, labels, above, region)):
        small, communities, own = _subgraph(graph, labels, above, nodes)
        held = replace(stakes, sizes=stakes.sizes[nodes], is_free=stakes.is_free[nodes])
        if stakes.least_size < math.inf:
            afresh = optimise(small, singletons(small.nodes), rule.resolution, key(seed, batch, True))
            own = _accepted(small, own, afresh, held, rule)
            # A group that has too little reason to join another community may have enough to leave its own.
            own = _accepted(small, own, intersect(own, afresh), held, rule)
        own = _accepted(small, own, optimise(small, compact(own), rule.resolution, key(seed, batch, False)), held, rule)
        added = count(labels) + singletons(max(count(own) - len(communities), 0))
        labels[nodes] = np.append(communities, added)[own[: len(nodes)]]


def _batches(graph: SweptGraph, labels: Labels, above: Labels, region: Mask) -> Iterator[NDArray[np.intp]]:
    """Siblings are searched together where they fit."""
    nodes, limit = np.flatnonzero(region & (graph.degrees > 0)), batch_entries(graph.nodes)
    own = labels[nodes]
    entries = sums(own, graph.degrees[nodes]) * (graph.entries / graph.volume)
    order, batches = np.argsort(parents_of(own, above[nodes]), kind="stable"), np.full(len(entries), -1)
    order = order[(entries[order] > 0) & (entries[order] <= limit)]
    ends, start = np.cumsum(entries[order]), 0
    while start < len(order):
        stop = max(int(np.searchsorted(ends, ends[start] - entries[order[start]] + limit, "right")), start + 1)
        batches[order[start:stop]] = start
        yield nodes[batches[own] == start]
        start = stop


def _subgraph(
    graph: SweptGraph, labels: Labels, above: Labels, nodes: NDArray[Any]
) -> tuple[SweptGraph, Labels, Labels]:
    """These nodes, and then one for the rest of each community that they reach.

    Also returns those communities, and each node's place among them.
    """
    rows, places = rows_of(graph, nodes), np.full(graph.nodes, -1, np.int32)
    places[nodes] = singletons(len(nodes))
    starts = np.repeat(singletons(len(nodes)), np.diff(rows.indptr))
    kept = above[nodes][starts] == above[rows.indices]
    starts, ends, weights = starts[kept], rows.indices[kept], rows.data[kept]
    is_reached = np.zeros(count(labels), np.bool_)
    is_reached[labels[nodes]] = is_reached[labels[ends]] = True
    communities, numbers = np.flatnonzero(is_reached).astype(np.int32), np.cumsum(is_reached, dtype=np.int32) - 1
    is_outside, size = places[ends] < 0, len(nodes) + len(communities)
    ends = np.where(is_outside, len(nodes) + numbers[labels[ends]], places[ends])
    pairs = np.append(starts, ends[is_outside]), np.append(ends, starts[is_outside])
    joined = sparse.csr_array((np.append(weights, weights[is_outside]), pairs), (size, size))
    rest = np.where(places < 0, labels, np.int32(-1))

    def with_rest(values: NDArray[Any]) -> NDArray[Any]:
        return np.append(values[nodes], sums(rest, values, len(is_reached))[communities]).astype(values.dtype)

    degrees, tilts = with_rest(graph.degrees), graph.tilts
    if len(tilts):
        tilts = with_rest(graph.degrees * tilts) / degrees.clip(1e-30)
    held = in_memory(joined.indptr, joined.indices, joined.data, graph.team)
    small = replace(
        graph, windows=held.windows, degrees=degrees, tilts=tilts, entries=held.entries, is_aggregate=True,
        sizes=None if graph.sizes is None else with_rest(graph.sizes),
    )  # fmt: skip
    return small, communities, np.append(numbers[labels[nodes]], singletons(len(communities))).astype(np.int32)


def _accepted(small: SweptGraph, own: Labels, proposal: Labels, stakes: Stakes, rule: Rule) -> Labels:
    """A group is the nodes that would go from one community to another, or from anywhere to a new one."""
    heirs, degrees = mutual(overlap(own, proposal, small.degrees)), small.degrees
    targets = np.where(heirs < 0, count(own) + np.cumsum(heirs < 0) - 1, heirs)[proposal]
    moving = np.flatnonzero((targets != own)[: len(stakes.sizes)])
    if not len(moving):
        return own
    is_born = targets[moving] >= count(own)
    keys, members = np.unique(targets[moving] << 32 | np.where(is_born, 0, own[moving]), return_inverse=True)
    groups = np.full(small.nodes, -1, np.int32)
    groups[moving] = members

    entries = rows_of(small, moving).tocoo()
    starts, ends = moving[entries.row], entries.col
    was_inside = own[starts] == own[ends]
    joined = np.where(
        groups[starts] == groups[ends], ~was_inside / 2, 1.0 * (own[ends] == targets[starts]) - was_inside
    )
    found = np.bincount(groups[starts], entries.data * joined, len(keys))

    expected = _growth(degrees, own, groups, keys >> 32)
    if len(small.tilts):
        expected -= _growth(degrees * small.tilts, own, groups, keys >> 32)
    gains = found - rule.resolution * expected / small.volume
    gains[(expected < 0) & (found < rule.parting_resolution * expected / small.volume)] = 0

    sizes = stakes.sizes[moving]
    movers, is_joining = np.bincount(members, sizes * ~stakes.is_free[moving]).clip(1), keys >> 32 < count(own)
    # A split gains only by the edges that are absent, which is about a nat a node however clean it is. So it has to
    # beat only what chance would give, which grows with the root.
    is_clear = gains > rule.margin * np.where(is_joining, movers, np.sqrt(movers))
    is_clear &= is_joining | (np.bincount(members, sizes) >= stakes.least_size)
    return np.where(np.append(is_clear, False)[groups], targets, own).astype(np.int32)


def _growth(degrees: NDArray[np.float32], own: Labels, groups: Labels, targets: NDArray[Any]) -> NDArray[np.float64]:
    """What each group's move alone adds to half the sum of the communities' squared volumes."""
    volumes, parts = sums(own, degrees, count(own) + int(targets.max()) + 1), overlap(groups, own, degrees.astype("f8"))
    moved = np.bincount(parts.row, parts.data, len(targets))
    left = np.bincount(parts.row, parts.data * (parts.data / 2 - volumes[parts.col]), len(targets))
    return np.asarray(moved * (volumes[targets] + moved / 2) + left)
