"""The levels of new nodes, once they have their clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.clustering.assignment import Rows, assign
from graphshoal.compute.communities.labels import Labels, parents_of
from graphshoal.compute.graph.new_nodes import Links
from graphshoal.hierarchy import Hierarchy

_MOST_HOPS = 5


@dataclass(frozen=True)
class LevelPlacer:
    hierarchy: Hierarchy
    chosen: int
    """The place of the clusters among the levels."""
    communities: Labels
    """Some of the finest level's."""
    means: Rows
    of_features: bool
    """Whether those are the means of their prepared features, and not of their embeddings."""

    def place(self, clusters: Labels, embeddings: Rows, prepared: NDArray[Any] | None, links: Links) -> Labels:
        """One column for each level. `links` number the new nodes after the known ones.

        Inside its cluster, a node follows most of its edges' weight from one level down to the next. A node without
        edges into its cluster takes the community with the nearest mean.
        """
        hierarchy, known = self.hierarchy, len(self.hierarchy.finest)
        if self.chosen == len(hierarchy) - 1:
            return hierarchy.columns(clusters)
        finest = np.full(len(clusters), -1, np.int32)
        nodes, neighbours = (
            np.concatenate([links.sources, links.targets]),
            np.concatenate([links.targets, links.sources]),
        )
        weights = np.ones(len(nodes)) if links.weights is None else np.tile(links.weights, 2).astype(np.float64)
        is_new = (nodes >= known) & (weights > 0)
        nodes, neighbours, weights = nodes[is_new] - known, neighbours[is_new], weights[is_new]
        of_known, owners = hierarchy.finest[np.minimum(neighbours, known - 1)], hierarchy.ancestors(self.chosen)
        for _ in range(_MOST_HOPS):
            seen = np.where(neighbours < known, of_known, finest[np.maximum(neighbours - known, 0)])
            counts = (finest[nodes] < 0) & (seen >= 0) & (owners[seen] == clusters[nodes])
            if not counts.any():
                break
            self._vote(nodes[counts], seen[counts], weights[counts], finest)
        self._nearest(clusters, prepared if self.of_features and prepared is not None else embeddings, owners, finest)
        return hierarchy.columns(finest)

    def _vote(self, nodes: NDArray[np.integer], seen: Labels, weights: NDArray[np.float64], finest: Labels) -> None:
        for level in range(self.chosen + 1, len(self.hierarchy)):
            votes = self.hierarchy.ancestors(level)[seen]
            tally = sparse.csr_array((weights, (nodes, votes))).tocoo()
            order, winners = np.argsort(tally.data, kind="stable"), np.empty(len(finest), np.int32)
            winners[tally.row[order]] = tally.col[order]
            won = votes == winners[nodes]
            nodes, seen, weights = nodes[won], seen[won], weights[won]
        finest[nodes] = seen

    def _nearest(self, clusters: Labels, rows: NDArray[Any], owners: Labels, finest: Labels) -> None:
        left = np.flatnonzero(finest < 0)
        by_size = np.argsort(self.hierarchy.levels[-1].sizes, kind="stable").astype(np.int32)
        finest[left] = parents_of(owners[by_size], by_size)[clusters[left]]  # the cluster's largest, if it has no mean
        left, candidates = left[np.argsort(clusters[left], kind="stable")], owners[self.communities]
        present, starts = np.unique(clusters[left], return_index=True)
        for cluster, members in zip(present, np.split(left, starts[1:]), strict=False):
            if len(own := np.flatnonzero(candidates == cluster)):
                finest[members] = self.communities[own[assign(rows[members], self.means[own])[0]]]
