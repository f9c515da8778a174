"""Cluster a graph: choose a candidate, give it to all nodes, refine it, and write the result."""

import numpy as np

from graphshoal.compute.clustering.blockmodel import MOST_FULL_CLUSTERS
from graphshoal.compute.clustering.evidence import Gains
from graphshoal.compute.clustering.score import UNSUPPORTED_CONFIDENCE, Weights
from graphshoal.compute.communities.labels import compact, sums
from graphshoal.stages.cluster.candidates import Candidate, Pool, find_strays
from graphshoal.stages.cluster.choice import choose, judged
from graphshoal.stages.cluster.refine import Refinement, State, most_sweeps
from graphshoal.stages.cluster.sample import Mask, Sample
from graphshoal.stages.cluster.two_sides import refinement_of
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import MODEL, SIZES, answers
from graphshoal.storage.artifacts.levels import COMMUNITIES
from graphshoal.storage.run.results import ClusterResult

_FOLDER = "refining"
_CHOICE, _STATE = f"{_FOLDER}/choice.json", f"{_FOLDER}/state.npz"
_CHECKPOINT_ENTRIES = 2**24  # a smaller graph is clustered again sooner than its state is saved


def cluster_graph(context: Context) -> ClusterResult:
    out, settings = context.out, context.settings
    hierarchy = COMMUNITIES.open(context)
    strays = find_strays(hierarchy, settings.cluster.k_range[0])
    sample = Sample(context, strays)

    def checkpoint(state: State) -> None:
        if context.shape.entries > _CHECKPOINT_ENTRIES:
            out.save_arrays(_STATE, vars(state))

    if out.has(_CHOICE) and out.has(_STATE):
        saved, state = out.load_json(_CHOICE), State(**out.load_arrays(_STATE))
        result, weights, gains, moves = ClusterResult(**saved[0]), Weights(*saved[1]), Gains(*saved[2]), saved[3]
    else:
        candidate, weights, result = choose(Pool(context, sample, hierarchy, strays))
        gains, has_features = candidate.gains, weights.feature_share(candidate.gains) > 0
        # The graph's communities have settled under the edges already.
        moves = bool(candidate.view) or (has_features and candidate.k <= MOST_FULL_CLUSTERS)
        sample.release_rows()
        state = _first_state(context, candidate, None if has_features else strays)
        out.save_json(_CHOICE, [result.model_dump(), weights, gains, moves])
        checkpoint(state)
        del candidate
    del hierarchy
    refinement = None
    if settings.method == "s3gc" and len(state.least) > 1:
        refinement = refinement_of(
            context, sample, state, strays, weights.features * (weights.feature_share(gains) > 0)
        )
        if moves:
            refinement.run(weights, most_sweeps(context.shape, settings, refinement.k), checkpoint)
            gains = refinement.partition.gains() if refinement.has_features else gains
        else:
            refinement.confirm()
    result = judged(context, result, weights, gains)
    if not result.has_structure:
        state.leads *= UNSUPPORTED_CONFIDENCE
        if settings.cluster.k == "auto":
            state.labels[:], state.leads[:], refinement = 0, 0, None
    if unplaced := int(np.count_nonzero(state.labels < 0)):
        result.notes.append(f"{unplaced:,} nodes have no link to the clusters, and join the largest at confidence 0")
    _write(context, state, refinement)
    out.remove(_FOLDER)
    return result.model_copy(update={"sweeps": len(state.scores), "has_model": bool(refinement), "strays": unplaced})


def _first_state(context: Context, candidate: Candidate, strays: Mask | None) -> State:
    if candidate.communities:
        return State.first(candidate.communities())
    assert candidate.view and candidate.centres is not None
    view, points, matrix = candidate.view, candidate.centres, candidate.view.matrix.open(context)
    labels, margins = np.empty(context.shape.nodes, np.int32), np.empty(context.shape.nodes, np.float32)

    def place(block: int) -> None:
        own = slice(*context.blocks.span(block))
        labels[own], margins[own] = view.nearest(matrix.view(block), points)

    context.local().each(place, range(len(context.blocks)), "place", 2**24)
    if strays is not None and sums(labels[~strays], length=len(points)).all():
        labels[strays] = -1
    state = State.first(labels if sums(labels, length=len(points)).all() else compact(labels))
    if context.settings.method == "segsc":
        state.leads *= margins
    return state


def _write(context: Context, state: State, refinement: Refinement | None) -> None:
    """Clusters are numbered from the largest down, empty ones go, and nodes without one join the largest."""
    sizes = sums(state.labels).astype(np.int64)
    order = np.argsort(-sizes, kind="stable")
    numbers, order = np.append(np.argsort(order), 0).astype(np.int32), order[: np.count_nonzero(sizes)]
    sizes = sizes[order]
    sizes[0] += context.shape.nodes - sizes.sum()
    context.out.save_arrays(MODEL, refinement.arrays(order) if refinement else {})
    context.out.save_arrays(SIZES, {"sizes": sizes})
    clusters, confidence = answers(context.out, context.blocks)

    def write(block: int) -> None:
        own = slice(*context.blocks.span(block))
        clusters.write(block, numbers[state.labels[own], None])
        confidence.write(block, state.leads[own, None])

    context.local().each(write, sorted({*clusters.missing(), *confidence.missing()}), "write", 2**22)
