"""Finer levels that the features reveal, where the edges are too weak to pay for them alone.

The features propose a level and the edges, which had no part in that, must confirm it. So groups that differ only in
their features do not become communities, and neither does noise.
"""

import math

import numpy as np

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.components import beneath, inside_weights
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import Labels, intersect, parents_of
from graphshoal.compute.communities.moves import Mover
from graphshoal.compute.communities.selection import LEAST_STEP
from graphshoal.hierarchy import Hierarchy

_SURE_DEVIATIONS = 6
_MOST_CUT_OFF = 0.2
"""The share of nodes that may lie outside the largest connected part of their proposed community."""


def confirmed(graph: SweptGraph, found: Hierarchy, proposed: Labels, seed: int) -> Hierarchy:
    """`found`, with the proposed communities beneath it if they hold together and have more edges than by chance."""
    proposed = intersect(proposed, found.finest)
    parts = beneath(found, graph, proposed, 0.0)
    level, owners = parts.levels[-1], parents_of(parts.finest, proposed)
    by_size = np.argsort(level.sizes, kind="stable").astype(np.int32)
    is_cut_off = (parents_of(owners[by_size], by_size)[owners] != np.arange(len(level)))[parts.finest]
    expected = null_model.expected_in_parents(
        inside_weights(graph, found.finest), proposed, parents_of(proposed, found.finest)
    )
    if is_cut_off.mean() > _MOST_CUT_OFF or level.inside.sum() - expected < _SURE_DEVIATIONS * math.sqrt(
        2 * graph.unit * expected
    ):
        return found
    Mover(graph, parts.finest, seed, level.parents, is_cut_off).settle(1.0)
    parts = beneath(found, graph, parts.finest, 0.0)
    return parts if parts.levels[-1].entropy - found.levels[-1].entropy >= LEAST_STEP else found
