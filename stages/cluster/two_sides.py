"""The block model of a graph with two kinds of node: one model for each side, over the same clusters."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Labels
from graphshoal.compute.clustering.blockmodel import MOST_FULL_CLUSTERS
from graphshoal.compute.communities.labels import sums
from graphshoal.stages.cluster.refine import Refinement, State, keep_alive
from graphshoal.stages.cluster.sample import Mask, Sample
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import TARGET_SIDE

_FEATURE_POWER = 2 / 3  # at 0 modularity suffers, and at 1 the features hardly count
_NEVER = -1e4


def refinement_of(
    context: Context, sample: Sample, state: State, strays: Mask | None, feature_weight: float
) -> Refinement:
    if context.shape.sources:
        return TwoSides(context, sample, state, strays, feature_weight**_FEATURE_POWER)
    return Refinement(context, sample, state, strays, feature_weight > 0)


class TwoSides(Refinement):
    """The sides move in turn. Moving at once, users and their items could swap clusters for ever.

    Features count by their weight in the score. Most items have few edges, and would otherwise sort themselves by
    their features alone, away from their users.
    """

    def __init__(
        self, context: Context, sample: Sample, state: State, strays: Mask | None, feature_weight: float
    ) -> None:
        has_features = feature_weight > 0
        spans = range(context.shape.sources), range(context.shape.sources, context.shape.nodes)
        evidence = sample.evidence.sides
        if len(evidence) == 1:  # a side that is too small to be in the sample borrows the other's model of the edges
            is_sampled = [span.start <= sample.nodes[0] < span.stop for span in spans]
            evidence = [evidence[0] if own else evidence[0].without_features() for own in is_sampled]
        tempers = [row[~np.isnan(row)] for row in state.tempers] or [state.tempers] * 2
        first = replace(state, scores=state.scores[:0])  # as before a first sweep, so that a side visits all its nodes
        self._sides = [
            Refinement(context, sample, replace(first, tempers=own), strays, has_features, (span, side), feature_weight)
            for span, side, own in zip(spans, evidence, tempers, strict=True)
        ]
        state.tempers = np.array([side.state.tempers if side.has_features else [np.nan] * 2 for side in self._sides])
        super().__init__(context, sample, state, strays, has_features)

    def sweep(self) -> Labels:
        """A cluster that would lose all its nodes of one side keeps them."""
        state, before = self.state, self.state.labels.copy()
        for side in self._sides:
            side.sweep()
            own = slice(side._span.start, side._span.stop)
            least = sums(before[own], length=self.k).astype(bool) & ~self._dissolved
            keep_alive(before[own], replace(state, labels=state.labels[own], leads=state.leads[own], least=least))
        return before

    def confirm(self) -> None:
        state = self.state
        for side in self._sides:
            before = side.sweep()
            undone = (state.labels != before) & ~np.append(self._dissolved, False)[before]
            state.labels[undone], state.leads[undone] = before[undone], 0

    def arrays(self, order: NDArray[np.intp]) -> dict[str, Any]:
        sources, targets = (side.arrays(order) for side in self._sides)
        return sources | {TARGET_SIDE + name: values for name, values in targets.items()}

    def _fit(self) -> None:
        self._fit_partition()
        sizes = [sums(labels, length=self.k) for labels in np.split(self.state.labels, [self.context.shape.sources])]
        # A cluster of one side only has no edge inside it. Its nodes go elsewhere, unless k is given.
        is_one_sided = np.minimum(*sizes) == 0
        self._dissolved = is_one_sided & (self.context.settings.cluster.k == "auto" and not is_one_sided.all())
        for side in self._sides:
            side._fit()
            if (
                self.k <= MOST_FULL_CLUSTERS
            ):  # a prior by size would sweep rarely chosen items into the largest clusters
                side.model.log_shares[:] = -np.log(self.k)
            side.model.log_shares[self._dissolved] = _NEVER
