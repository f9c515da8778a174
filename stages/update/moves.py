"""The clusters and levels after an update, before they get their ids."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Rows, assign
from graphshoal.compute.clustering.score import UNSUPPORTED_CONFIDENCE
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import compact, count, parents_of, sums
from graphshoal.compute.communities.new_nodes import LevelPlacer
from graphshoal.compute.graph.new_nodes import NO_LINKS
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.update.differences import Mask, neighbours_of
from graphshoal.compute.update.follower import Follower, earlier_labels, is_settled
from graphshoal.hierarchy import Hierarchy, Labels, Level
from graphshoal.stages.cluster.refine import Refinement, State, most_sweeps
from graphshoal.stages.cluster.sample import Sample
from graphshoal.stages.cluster.two_sides import refinement_of
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.carried import CarriedNodes
from graphshoal.storage.artifacts.handles import EMBEDDINGS, FEATURES
from graphshoal.storage.artifacts.levels import CommunityMeans


class Clusters(NamedTuple):
    labels: Labels
    """Numbered from the largest cluster down."""
    confidence: Rows
    model: dict[str, NDArray[Any]]
    """The block model of a graph, or the centres of a table."""


def of_graph(context: Context, follower: Follower, nodes: CarriedNodes, altered: Mask) -> Clusters:
    graph, is_new = follower.graph, follower.earlier.finest < 0
    labels, active, is_regrouped = follower.clusters()
    state, refinement = State.first(labels), None
    state.leads = np.where(is_regrouped, np.float32(1), nodes.confidence / _confidence_factor(context))
    if count(labels) > 1:
        strays = (labels < 0) | (graph.degrees == 0)
        weight = feature_share(context)
        refinement = refinement_of(context, Sample(context, strays if strays.any() else None), state, strays, weight)
        active |= is_new | (altered & (weight > 0))
        if follower.rules[follower.chosen].is_modular:  # the moves are made, and only the confidence is left
            _move(refinement, graph, active, np.zeros_like(is_new), np.inf, 1)
        else:
            sweeps = most_sweeps(context.shape, context.settings, refinement.k)
            _move(refinement, graph, active, is_new, _least_lead(context), sweeps)
    state.leads[state.labels < 0] = 0
    labels, order = _by_size(np.where(state.labels < 0, np.int32(sums(state.labels).argmax()), state.labels))
    confidence = np.where(active, state.leads * _confidence_factor(context), nodes.confidence)
    return Clusters(labels, confidence.astype(np.float32), refinement.arrays(order) if refinement else {})


def feature_share(context: Context) -> float:
    """Runs of 0.2.0 and before did not measure what their clusters rest on."""
    found = context.results.cluster.feature_share
    return float(context.results.features.width > 0) if found is None else found


def _move(
    refinement: Refinement, graph: SweptGraph, active: Mask, is_new: Mask, least_lead: float, sweeps: int
) -> None:
    """Active nodes take the block model's choice if it has this lead. Their neighbours then become active."""
    state = refinement.state
    for sweep in range(sweeps if active.any() else 0):
        leads = state.leads.copy()
        before = refinement.sweep()
        differs = state.labels != before
        moved = differs & (is_new | (active & (state.leads >= least_lead)))
        state.labels[...] = np.where(moved, state.labels, before)
        state.leads[...] = np.where(active, state.leads * (moved | ~differs), leads)
        if sweep == sweeps - 1 or is_settled(moved):
            return
        active |= neighbours_of(graph, moved)
        refinement.refit()


def of_table(
    context: Context, earlier: Hierarchy, chosen: int, nodes: CarriedNodes, altered: Mask
) -> tuple[Clusters, Hierarchy]:
    """New rows are placed as in `assign`, and so are changed ones that are now clearly nearer to another centre."""
    embeddings, features, finest = EMBEDDINGS.open(context), FEATURES.open(context), earlier.finest.copy()
    clusters, confidence, placer = earlier_labels(earlier, chosen), nodes.confidence.copy(), None
    if chosen < len(earlier) - 1:
        unnamed = Hierarchy(finest, tuple(replace(level, ids=None) for level in earlier.levels))
        means = CommunityMeans.open(context.store("carry"))
        placer = LevelPlacer(unnamed, chosen, means.communities, means.means, bool(means.of_features))
    for block in range(len(context.blocks)):
        start, stop = context.blocks.span(block)
        if len(own := start + np.flatnonzero((altered | (clusters < 0))[start:stop])):
            rows = to_float32(embeddings.take(own))
            nearest, margins = assign(rows, nodes.points, context.resources.threads)
            moves = (clusters[own] < 0) | ((nearest != clusters[own]) & (margins >= _least_lead(context)))
            confidence[own] = _confidence_factor(context) * margins * (moves | (nearest == clusters[own]))
            own, nearest = own[moves], nearest[moves]
            clusters[own] = nearest
            finest[own] = placer.place(nearest, rows[moves], features.take(own), NO_LINKS)[:, -1] if placer else nearest
    (clusters, order), levels, above = _by_size(clusters), [], np.zeros(len(finest), np.int32)
    for place, level in enumerate(earlier.levels):
        labels = clusters if place == chosen else compact(earlier.ancestors(place)[finest])
        sizes, zeros = sums(labels).astype(np.int64), np.zeros(count(labels))
        levels.append(Level(parents_of(labels, above), sizes, zeros, zeros, evidence=level.evidence))
        above = labels
    return Clusters(clusters, confidence, {"points": nodes.points[order]}), Hierarchy(above, tuple(levels))


def _least_lead(context: Context) -> float:
    """With this lead in probability over the next, a cluster has at least the asked odds against any other."""
    odds = context.settings.update.odds
    return (odds - 1) / (odds + 1)


def _confidence_factor(context: Context) -> np.float32:
    return np.float32(1 if context.results.cluster.has_structure else UNSUPPORTED_CONFIDENCE)


def _by_size(labels: Labels) -> tuple[Labels, NDArray[np.intp]]:
    """Numbered from the largest down, and the former number of each."""
    sizes = sums(labels)
    order = np.argsort(-sizes, kind="stable")
    return np.argsort(order).astype(np.int32)[labels], order[: np.count_nonzero(sizes)]
