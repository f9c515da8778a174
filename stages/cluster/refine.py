"""Sweeps of the block model over all nodes, which improve the chosen clusters and give each node its confidence.

The model is fitted on the sample before each sweep. All nodes decide against the same snapshot, so neither threads
nor blocks change the result.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.clustering.assignment import Labels, Rows
from graphshoal.compute.clustering.blockmodel import MOST_FULL_CLUSTERS, Beliefs, BlockModel, believed
from graphshoal.compute.clustering.evidence import Evidence, Partition, Totals
from graphshoal.compute.clustering.feature_model import FeatureModel, Tempers, fit_tempers
from graphshoal.compute.clustering.score import Weights
from graphshoal.compute.communities.labels import sums
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.threads import Team
from graphshoal.settings import Settings
from graphshoal.shape import Shape
from graphshoal.stages.blockwise.graph_sample import spaced_entries
from graphshoal.stages.cluster.sample import Mask, Sample
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.handles import FEATURES

_SWEEPS = 2, 50
_WORK = 1e10  # operations; a graph that needs more gets fewer sweeps
_SETTLED = 5e-4
_SURE_LEAD = 0.99  # where sweeps are dear, a node with this lead is not visited again
_LEAST_SHARE = 0.1  # of its first size, that a cluster keeps
_MOST_COPIED_ENTRIES = 2**17  # of a task's other nodes; with more, it visits all
_PIECE_ROWS = 1024
_TASK_ROWS = 16384


def sweep_work(shape: Shape, k: int) -> float:
    full = k if k <= MOST_FULL_CLUSTERS else 0
    return shape.entries * (20 + full / 8) + shape.nodes * (300 + full * (4 + min(shape.columns, 64) / 4))


def most_sweeps(shape: Shape, settings: Settings, k: int) -> int:
    return settings.cluster.sweeps or int(np.clip(_WORK / sweep_work(shape, k), *_SWEEPS))


def task_bytes(k: int) -> int:
    return 16 * k + 16 * _PIECE_ROWS * min(k + 128, 1024) + 2**23


@dataclass
class State:
    labels: Labels
    """-1 for a node that has no cluster."""
    leads: Rows
    least: NDArray[Any]
    """The size below which each cluster may not shrink."""
    tempers: NDArray[Any]
    scores: NDArray[Any]
    """The score and the edges' gain before each sweep so far."""

    @classmethod
    def first(cls, labels: Labels) -> "State":
        least = np.ceil(_LEAST_SHARE * sums(labels))
        return cls(labels, (labels >= 0).astype(np.float32), least, np.empty(0), np.empty((0, 2)))


class Refinement:
    def __init__(
        self, context: Context, sample: Sample, state: State, strays: Mask | None, has_features: bool,
        side: tuple[range, Evidence] | None = None, feature_weight: float = 1,
    ) -> None:  # fmt: skip
        """Features that do not count are left out. Nothing then places the strays, which keep the label -1.

        With a `side`, only those nodes move, under a model that is fitted to that evidence.
        """
        self._feature_weight = feature_weight
        self._span, evidence = side or (range(context.shape.nodes), sample.evidence)
        self.context, self.sample, self.state, self.strays, self.k = context, sample, state, strays, len(state.least)
        self.has_features = has_features and self.k <= MOST_FULL_CLUSTERS and bool(evidence.numbers.size)
        self._evidence = evidence if self.has_features else evidence.without_features()
        self._graph, self._fitted = GRAPH.open(context), np.empty(0, np.int64)
        if self.has_features:
            self._numbers = FEATURES.open(context)
        if self.k > MOST_FULL_CLUSTERS:
            self._degrees = np.concatenate([self._graph.degrees(block) for block in range(len(context.blocks))])
        self._fit()

    def run(self, weights: Weights, sweeps: int, checkpoint: Callable[[State], None]) -> None:
        """Until neither the score nor the edges' gain has risen for two sweeps. In one, neighbours may merely swap
        their clusters, and the score dips while clusters leave the features' noise for the edges."""
        state = self.state
        with progress.bar("refine", sweeps, "sweeps", len(state.scores)) as advance:
            while len(state.scores) < sweeps:
                gains = self.partition.gains()
                scores = np.vstack([state.scores, [weights.score(gains), gains.edges]])
                earlier = scores[:-2].max(axis=0, initial=-np.inf)
                if (scores[-2:] <= earlier + _SETTLED * np.abs(scores[-1])).all():
                    return
                before = self.sweep()
                if self.context.settings.cluster.k != "auto":
                    keep_alive(before, state)
                state.scores = scores
                checkpoint(state)
                self._fit()
                advance(1)

    def confirm(self) -> None:
        """Find the leads of the clusters as they are."""
        before = self.sweep()
        self.state.leads[self.state.labels != before] = 0
        self.state.labels = before

    def sweep(self) -> Labels:
        """Returns the labels as they were."""
        state, blocks = self.state, self.context.blocks
        before, beliefs = state.labels.copy(), believed(state.labels.clip(0), state.leads)
        spans = np.clip(
            [blocks.span(block) for block in range(len(blocks))], self._span.start, self._span.stop
        ).tolist()
        tasks = [
            (start, min(start + _TASK_ROWS, stop)) for first, stop in spans for start in range(first, stop, _TASK_ROWS)
        ]
        with Team(self.context.workers(task_bytes(self.k))) as team:
            team.each(partial(self._visit, beliefs), tasks)
        return before

    def arrays(self, order: NDArray[np.intp]) -> dict[str, Any]:
        """The model, with `order[c]` as its cluster c."""
        return asdict(self.model.renumbered(order)) | (asdict(self.features.renumbered(order)) if self.features else {})

    def refit(self) -> None:
        """After the labels have been changed from outside."""
        self._fit()

    def _fit(self) -> None:
        self._fit_partition()
        state = self.state
        self.model, self.features = BlockModel.fit(self.partition, state.leads[self.sample.reached]), None
        if self.has_features:
            if not len(state.tempers):
                state.tempers = self._feature_weight * np.array(fit_tempers(self.partition))
            self.features, self._left_out = FeatureModel.fit(self.partition, Tempers(*state.tempers.tolist()))

    def _fit_partition(self) -> None:
        state, sample, totals = self.state, self.sample, None
        if self.k > MOST_FULL_CLUSTERS:
            totals = Totals(sums(state.labels, length=self.k), sums(state.labels, self._degrees, self.k))
        nodes = sample.reached[self._evidence.own]
        has_label = state.labels[nodes] >= 0
        has_label |= not has_label.any()
        if np.count_nonzero(has_label) > len(self._fitted):
            self._fitted, self._labelled = nodes[has_label], self._evidence.only(has_label)
        self.partition = Partition(self._labelled, state.labels[sample.reached].clip(0), self.k, totals)

    def _visit(self, beliefs: Beliefs, nodes: tuple[int, int]) -> None:
        context, state, decider = self.context, self.state, self.model.decider()
        block, first = divmod(nodes[0], context.blocks.block_rows)
        offsets, *entries = self._graph.block(block)
        if self.features:
            numbers = self._numbers.view(block)
            words = self.sample.words.block(block) if self.sample.words and self._evidence.words is not None else None
        step, visited = _PIECE_ROWS if self.model.votes.ndim == 2 else _TASK_ROWS, np.arange(*nodes)
        if len(state.scores) and _SWEEPS[0] * sweep_work(context.shape, self.k) > _WORK:
            is_unsure, degrees = state.leads[slice(*nodes)] < _SURE_LEAD, np.diff(offsets[first:][: len(visited) + 1])
            visited = visited[is_unsure] if degrees[is_unsure].sum() <= _MOST_COPIED_ENTRIES else visited
        for start in range(0, len(visited), step):
            own, scores = visited[start : start + step], None
            rows = own - nodes[0] + first
            is_placed = np.ones(len(own), bool) if self.strays is None else ~self.strays[own]
            adjacency: tuple[NDArray[Any], ...]
            if is_whole := rows[-1] - rows[0] + 1 == len(rows):
                adjacency = offsets[rows[0] : rows[-1] + 2], *entries
            else:
                counts, kept = spaced_entries(offsets, rows, offsets[-1])
                adjacency = np.append(0, counts.cumsum()), *(part[kept] if len(part) else part for part in entries)
            if self.features:
                values = to_float32(numbers[slice(rows[0], rows[-1] + 1) if is_whole else rows])
                scores = self.features.scores(values, words.take(rows) if words else None)
                fitted = np.arange(*self._fitted.searchsorted([own[0], own[-1] + 1]))
                places = own.searchsorted(self._fitted[fitted])
                is_visited = own[places] == self._fitted[fitted]
                fitted, places = fitted[is_visited], places[is_visited]
                scores[places, self.partition.clusters[fitted]] += self._left_out[fitted]
                is_placed[~is_placed] = values[~is_placed].any(axis=1)
            clusters, leads = decider.decide(adjacency, beliefs, scores)
            is_placed &= clusters >= 0
            state.labels[own], state.leads[own] = np.where(is_placed, clusters, state.labels[own]), leads * is_placed


def keep_alive(before: Labels, state: State) -> None:
    """Give their members back to the clusters that a sweep would all but empty, so that k stays k."""
    while (starved := sums(state.labels, length=len(state.least)) < state.least).any():
        recalled = np.append(starved, False)[before] & (state.labels != before)
        state.labels[recalled], state.leads[recalled] = before[recalled], 0
