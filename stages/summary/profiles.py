"""The numbers that describe the clusters of each level, merged from the survey of the finest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.report.neighbours import nearest_means, tree_order
from graphshoal.compute.report.ranking import Ranking
from graphshoal.hierarchy import Hierarchy, Labels
from graphshoal.stages.summary.survey import Survey

_PIECE_ROWS = 4096


@dataclass(frozen=True)
class Profile:
    """One row for each cluster of a level."""

    leading: NDArray[np.int32]
    sides: list[tuple[NDArray[np.int64], NDArray[np.int32]]]
    typical: NDArray[np.int32]
    nearest: Ranking | None
    """By their means, where there are no edges."""
    confidence: NDArray[np.float32]
    radius: NDArray[np.float32]


def level_profiles(hierarchy: Hierarchy, survey: Survey, has_edges: bool) -> list[Profile]:
    clusters, count = hierarchy.finest[survey.nodes], survey.leading.items.shape[1]
    weights = 1 / survey.rates[clusters]
    leading, confidence, sums, sides = survey.leading, survey.confidence, survey.sums, survey.sides
    parents, found = np.arange(len(confidence), dtype=np.int32), list[Profile]()
    for number, level in reversed(list(enumerate(hierarchy.levels))):
        if found:
            members = np.ones(len(parents), np.float32), (parents, np.arange(len(parents)))
            merging = sparse.csr_array(members, (len(level), len(parents)))
            leading, clusters = leading.merged(parents, len(level)), parents[clusters]
            sides = [
                (np.bincount(parents, sizes, len(level)).astype(np.int64), ranking.merged(parents, len(level)))
                for sizes, ranking in sides
            ]
            confidence, sums = merging @ confidence, merging @ sums
        sampled = np.maximum(np.bincount(clusters, weights, len(level)), 1).astype(np.float32)
        squares = _squares(survey.components, clusters, means := sums / sampled[:, None])
        typical = Ranking.empty(len(level), count).offer(clusters, survey.nodes, -squares).items
        typical[typical[:, 0] < 0] = leading.items[typical[:, 0] < 0]  # a small cluster that the sample has missed
        nearest = None
        if not has_edges:
            order = tree_order(hierarchy, number)
            nearest = nearest_means(means, order[level.sizes[order] > 0], min(count, 3))
        radius = np.sqrt(np.bincount(clusters, weights * squares, len(level)) / sampled).astype(np.float32)
        mean_confidence = (confidence / np.maximum(level.sizes, 1)).astype(np.float32)
        of_sides = [(sizes, ranking.items) for sizes, ranking in sides]
        found.insert(0, Profile(leading.items, of_sides, typical, nearest, mean_confidence, radius))
        parents = level.parents
    return found


def _squares(rows: NDArray[np.float16], clusters: Labels, means: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each row's squared distance to its cluster's mean."""
    squares = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _PIECE_ROWS):
        piece = slice(start, start + _PIECE_ROWS)
        gaps = to_float32(rows[piece])
        gaps -= means.take(clusters[piece], axis=0)
        np.einsum("ij,ij->i", gaps, gaps, out=squares[piece])
    return squares
