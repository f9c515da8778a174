"""Take each level of an earlier hierarchy into a changed graph."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.communities.aggregate import aggregate
from graphshoal.compute.communities.components import beneath, inside_weights, level_of
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import Labels, compact, count, intersect, parents_of, singletons, sums
from graphshoal.compute.communities.moves import Mover
from graphshoal.compute.kernels.randomness import key
from graphshoal.compute.update.differences import Mask, changed_shares, neighbours_of
from graphshoal.compute.update.lineage import largest, overlap
from graphshoal.compute.update.regroup import Rule, Stakes, regroup
from graphshoal.hierarchy import Hierarchy

_DUE_SHARE = 0.1
"""A community is searched once this share of its edges' weight has changed since the last time."""
_ABRUPT_SHARE = 0.03
"""So is one that has changed by this much more than twice the median share, in one update."""
_LOOSE_SHARE = 0.5
"""So is a single node, if this share of its own has changed in one update."""
_LEAST_SIZE = 0.25
"""A new cluster, or a new community above the clusters, has at least this share of the median size."""
_MOST_SWEEPS = 8
_SETTLED = 1e-4


def earlier_labels(earlier: Hierarchy, level: int) -> Labels:
    """-1 for new nodes, as in `earlier.finest`."""
    return np.asarray(np.append(earlier.ancestors(level), np.int32(-1))[earlier.finest])


def is_settled(moved: Mask) -> bool:
    return bool(np.count_nonzero(moved) <= _SETTLED * len(moved))


@dataclass
class Follower:
    graph: SweptGraph
    earlier: Hierarchy
    """Its `finest` has a label for each present node, or -1."""
    chosen: int
    changed: NDArray[np.float32]
    """For each node, the weight that its edges have gained or lost."""
    drifts: list[NDArray[np.float32]]
    """For each earlier community of each level, the share that has changed since its last search. It is updated."""
    odds: float
    seed: int
    most_size: int | None = None
    feature_share: float = 0
    """Of what the earlier clusters explained."""
    rules: list[Rule] = field(init=False)

    def __post_init__(self) -> None:
        graph, finest, levels = self.graph, self.earlier.finest, self.earlier.levels
        if not levels[0].volumes.any():  # the only level of a run of 0.2.0 or before
            levels = level_of(finest, graph, inside_weights(graph, finest)).levels
        # A node may go to any cluster. At the other levels it stays under its parent.
        parents = [None if place in (0, self.chosen) else levels[place - 1] for place in range(len(levels))]
        self.rules = [
            Rule.of(level, parent, graph.unit, self.odds) for level, parent in zip(levels, parents, strict=True)
        ]

    def clusters(self) -> tuple[Labels, Mask, Mask]:
        """The chosen level after births, splits and merges, and at a modular level after the moves of single nodes.

        Also returns the nodes that may move, and those that have come or moved with a group. New nodes that have no
        path to a cluster keep the label -1.
        """
        graph, rule, before = self.graph, self.rules[self.chosen], earlier_labels(self.earlier, self.chosen)
        labels, is_new, seed = before.copy(), before < 0, key(self.seed, "clusters")
        mover, left = Mover(graph, labels, seed), graph.nodes + 1
        while left > (left := int(np.count_nonzero((labels < 0) & (graph.degrees > 0)))) > 0:
            mover.state.active[...] = (labels < 0) & (graph.degrees > 0)
            mover.sweep(rule.resolution)
        is_stray = labels < 0
        labels[is_stray] = sums(labels).argmax()
        placed, (is_due, is_searched) = labels.copy(), self._due(self.chosen, before, self.changed, graph.degrees)
        stakes = Stakes(np.ones(graph.nodes, np.int8), is_new, self._least_size(self.chosen))
        regroup(graph, labels, top := np.zeros(graph.nodes, np.int32), is_searched | is_new, stakes, rule, seed)
        if not rule.is_modular and self.feature_share < 1:
            # The block model moves one node at a time, so a tight group would never leave the wrong cluster.
            wary = replace(rule, margin=rule.margin / (1 - self.feature_share))
            regroup(graph, labels, top, is_due, replace(stakes, least_size=math.inf), wary, seed)
        is_regrouped = labels != placed
        labels[is_stray & ~is_regrouped] = -1
        active = (self.changed > 0) | is_due | is_regrouped
        if rule.is_modular:
            _move(graph, labels, None, active & (labels >= 0), rule.resolution, rule.margin, seed)
        return compact(labels), active, is_regrouped

    def levels(self, clusters: Labels) -> Hierarchy:
        """Around the final clusters, which keep their numbers."""
        graph, found = self.graph, None
        for level, labels in enumerate([*(each[clusters] for each in self._above(clusters)), clusters]):
            own = level_of(labels, graph, inside_weights(graph, labels), self.earlier.levels[level].resolution)
            found = own if found is None else own.beneath(found, parents_of(labels, found.finest))
        assert found
        for level in range(self.chosen + 1, len(self.earlier)):
            if self.most_size and level == len(self.earlier) - 1:
                graph = replace(graph, sizes=np.ones(graph.nodes, np.int32), most_size=self.most_size)
            before, rule = earlier_labels(self.earlier, level), self.rules[level]
            labels, active = self._inside(
                graph, level, before, found.finest, self.changed, np.ones(graph.nodes, np.int8)
            )
            _move(
                graph,
                labels,
                found.finest,
                active,
                rule.resolution,
                rule.margin,
                key(self.seed, "moves", level),
                rule.is_modular,
            )
            found = beneath(found, graph, labels, self.earlier.levels[level].resolution)
        levels = (
            replace(new, evidence=old.evidence) for new, old in zip(found.levels, self.earlier.levels, strict=True)
        )
        return Hierarchy(found.finest, tuple(levels))

    def _above(self, clusters: Labels) -> list[Labels]:
        """For each coarser level, a label for each cluster."""
        if not self.chosen:
            return []
        coarse, found = aggregate(self.graph, clusters, self.seed), [np.zeros(count(clusters), np.int32)]
        sizes, changed = sums(clusters), sums(clusters, self.changed)
        for level in range(self.chosen):
            before, shared = largest(overlap(clusters, earlier_labels(self.earlier, level)))
            before[2 * shared < sizes] = -1
            found.append(compact(self._inside(coarse, level, before, found[-1], changed, sizes)[0]))
        return found[1:]

    def _inside(
        self, graph: SweptGraph, level: int, before: Labels, above: Labels, changed: NDArray[Any], sizes: NDArray[Any]
    ) -> tuple[Labels, Mask]:
        """One level inside the one above, and its nodes that may still move."""
        rule, seed, is_new = self.rules[level], key(self.seed, "level", level), before < 0
        rule = replace(rule, margin=rule.margin * graph.unit / self.graph.unit)
        whole = before.copy()
        whole[is_new] = count(before) + singletons(int(np.count_nonzero(is_new)))
        labels = intersect(whole, above)
        # Where the level above cuts a community, its smaller pieces have lost their id already.
        pieces, owners = sums(labels, sizes), parents_of(labels, whole)
        by_size = np.argsort(pieces, kind="stable").astype(np.int32)
        is_free = is_new | (parents_of(owners[by_size], by_size)[whole] != labels)
        _move(graph, labels, above, is_free, rule.resolution, 0, seed, spreads=False)
        is_due, is_searched = self._due(level, before, changed, graph.degrees)
        stakes = Stakes(sizes, is_free, self._least_size(level) if level < self.chosen else 0)
        regroup(graph, labels, above, is_searched | is_free, stakes, rule, seed)
        return labels, is_free | ((changed > 0) | is_due if rule.is_modular else is_searched)

    def _due(self, level: int, before: Labels, changed: NDArray[Any], degrees: NDArray[Any]) -> tuple[Mask, Mask]:
        """The nodes of the communities that have drifted far enough, and the nodes among which groups are sought."""
        drifts = self.drifts[level]
        shares = changed_shares(sums(before, changed, len(drifts)), sums(before, degrees, len(drifts)))
        drifts += shares
        is_due, is_searched = drifts >= _DUE_SHARE, shares >= _ABRUPT_SHARE + 2 * np.median(shares)
        drifts[is_due] = 0
        if self.rules[level].is_modular:
            is_searched |= is_due
        is_loose = changed_shares(changed, degrees) >= _LOOSE_SHARE
        return np.append(is_due, False)[before], np.append(is_searched, False)[before] | is_loose

    def _least_size(self, level: int) -> float:
        return max(_LEAST_SIZE * float(np.median(self.earlier.levels[level].sizes)), 2)


def _move(
    graph: SweptGraph, labels: Labels, above: Labels | None, active: Mask, resolution: float, margin: float, seed: int,
    spreads: bool = True,
) -> None:  # fmt: skip
    """Move single nodes, in place. With `spreads`, the neighbours of a node that moves are visited next."""
    if margin == math.inf or not (graph.entries and active.any()):
        return
    mover = Mover(graph, labels, seed, None if above is None else parents_of(labels, above), active)
    mover.state = mover.state._replace(margin=float(margin))
    for _ in range(_MOST_SWEEPS):
        before = labels.copy()
        mover.sweep(resolution)
        if is_settled(moved := labels != before):
            return
        if spreads:
            mover.state.active[...] |= neighbours_of(graph, moved)
