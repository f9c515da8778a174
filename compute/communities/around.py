"""Levels of which some given clusters are one: finer ones inside them, and coarser ones above."""

from functools import partial

import numpy as np

from graphshoal.compute.communities.aggregate import aggregate, is_sampled
from graphshoal.compute.communities.components import inside_weights, level_of
from graphshoal.compute.communities.exact import weighed
from graphshoal.compute.communities.finest import finish
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import Labels, count, intersect, is_inside, parents_of, sums
from graphshoal.compute.communities.search import (
    Checkpoint,
    ladder,
    refit,
    regroup,
    single_level,
    top_resolution,
    unsaved,
)
from graphshoal.compute.communities.selection import LEAST_STEP, best_chain, graph_evidence, with_chain
from graphshoal.compute.kernels.randomness import key
from graphshoal.hierarchy import Hierarchy, entropy


def matching(communities: Hierarchy, clusters: Labels) -> tuple[Hierarchy, int] | None:
    """If the clusters are one of the levels, all levels with that one numbered as they are, and its place."""
    for place, level in enumerate(communities.levels):
        if len(level) == count(clusters) and is_inside(labels := communities.labels(place), clusters):
            numbers = parents_of(labels, clusters)
            if len(np.unique(numbers)) == len(numbers):
                return communities.renumbered(place, numbers), place
    return None


def around(
    graph: SweptGraph, communities: Hierarchy, clusters: Labels, seed: int, checkpoint: Checkpoint = unsaved
) -> tuple[Hierarchy, int]:
    """The levels, and the place of the clusters among them. `communities` is what the graph supports by itself."""
    found = checkpoint("above", partial(_above, graph, clusters, seed))
    place, is_changed = len(found) - 1, False
    for finer, level in enumerate(communities.levels):
        if level.evidence <= 0 or level.entropy < found.levels[place].entropy:
            continue
        if not level.resolution:  # it came from splitting the level above, which `finish` does again
            is_changed = True
            break
        labels = communities.labels(finer)
        if is_inside(labels, found.finest):
            found = communities.only([finer]).beneath(found, parents_of(labels, found.finest))
        elif entropy(sums(intersect(labels, found.finest), graph.degrees)) > found.levels[-1].entropy + LEAST_STEP / 2:
            step = partial(refit, graph, found, communities, finer, key(seed, "inside", finer), only_cut=True)
            found, is_changed = checkpoint(f"level-{finer}", step), True
    places = []

    def select(found: Hierarchy) -> Hierarchy:
        chain = best_chain(found, graph_evidence(graph, found), [place])
        places.append(list(chain).index(place))
        return with_chain(found, chain)

    found = finish(graph, found, seed, select, len(found) - 1 > place) if is_changed else select(found)
    return found, places[0]


def _above(graph: SweptGraph, clusters: Labels, seed: int) -> Hierarchy:
    """The clusters, under the levels that the graph of clusters supports."""
    coarse = aggregate(graph, clusters, seed)
    is_sample = coarse.unit != graph.unit
    if is_sample or not is_sampled(graph):
        bottom = level_of(clusters, graph, inside_weights(graph, clusters))
    else:  # a large graph is spared a sweep
        bottom = single_level(graph, clusters, coarse)
    if np.count_nonzero(bottom.levels[0].cuts) < 3:
        return bottom
    rungs = ladder(coarse, bottom, 2 * top_resolution(bottom.levels[0]), seed)
    rungs = weighed(graph, rungs) if is_sample and len(rungs) > 1 else rungs
    chain = best_chain(rungs, graph_evidence(graph, rungs), [len(rungs) - 1])
    found = regroup(coarse, rungs, list(chain)[:-1], seed)
    return weighed(graph, found) if is_sample and len(found) > 1 else found
