"""Give every node a cluster: the score chooses among candidates on a sample, and a block model refines the best."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from graphshoal.compute.clustering import kmeans
from graphshoal.compute.clustering.evidence import Gains
from graphshoal.compute.clustering.score import UNSUPPORTED_CONFIDENCE, Weights, explanation
from graphshoal.compute.communities.labels import compact, sums
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.errors import InputError
from graphshoal.stages.cluster import centres
from graphshoal.stages.cluster.candidates import Candidate, Pool, find_strays
from graphshoal.stages.cluster.choice import Choice, choose
from graphshoal.stages.cluster.needs import estimate
from graphshoal.stages.cluster.refine import Refinement, State, most_sweeps
from graphshoal.stages.cluster.sample import Mask, Sample, is_plain
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import MODEL, Centres, answers, cluster_batches
from graphshoal.storage.artifacts.handles import CLUSTERS_TABLE, EMBEDDINGS
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.artifacts.levels import COMMUNITIES
from graphshoal.storage.export import write_parquet
from graphshoal.storage.run.results import ClusterResult
from graphshoal.wording import Flag

__all__ = ["estimate", "run"]

_CHOICE, _STATE, _FACTS = "refining/choice.json", "refining/state.npz", "found.json"
_POINTS, _SIZES = "points.npz", "sizes.npz"
_CHECKPOINT_ENTRIES = 2**24  # a smaller graph is clustered again sooner than its state is saved


def run(context: Context) -> ClusterResult:
    out, asked, nodes = context.out, context.settings.cluster, context.shape.nodes
    if (least := asked.k_range[0]) > nodes and asked.k != "auto":
        raise InputError(f"{Flag.K.given(asked.k)} needs at least {least:,} nodes, but there are {nodes:,}. Lower it.")
    is_written = not any(part.missing() for part in answers(out, context.blocks))
    if is_plain(context.shape, context.settings):
        if not (out.has(_POINTS) and out.has(_FACTS)):
            with library_threads(1):
                out.save_json(_FACTS, _fit_points(context))
        factor = 1 if out.load_json(_FACTS).get("has_structure", True) else UNSUPPORTED_CONFIDENCE
        add_up = partial(centres.of_points, context, out.load_arrays(_POINTS)["points"], factor)
    else:
        if not (is_written and all(map(out.has, (_SIZES, MODEL, _FACTS)))):
            with library_threads(1):
                out.save_json(_FACTS, _cluster_graph(context))
        out.remove("refining")
        add_up = partial(centres.of_clusters, context, out.load_arrays(_SIZES)["sizes"])
    if not (is_written and Centres.saved(out)):
        add_up().save(out)
    if not out.has(CLUSTERS_TABLE.name):
        with out.writing(CLUSTERS_TABLE.name) as path:
            write_parquet(path, cluster_batches(out, NODE_IDS.open(context)))
    found = Centres.open(out)
    sizes = {"k": np.count_nonzero(found.sizes), "largest": found.sizes.max(), "smallest": found.sizes.min()}
    return ClusterResult(
        **out.load_json(_FACTS), **{name: int(size) for name, size in sizes.items()}, inertia=float(found.squares.sum())
    )


def _fit_points(context: Context) -> dict[str, Any]:
    """Plain k-means on the embedding."""
    sample = Sample(context, None)
    choice, facts = _choose(Pool(context, sample, None, None))
    facts = _judged(context, facts, choice.weights, choice.candidate.gains)
    points = choice.candidate.centres
    assert points is not None
    if context.settings.cluster.k == "auto" and not facts["has_structure"]:
        points = sample.rows(EMBEDDINGS).mean(axis=0, dtype=np.float64, keepdims=True).astype(np.float32)
    context.out.save_arrays(_POINTS, {"points": points})
    return facts


def _cluster_graph(context: Context) -> dict[str, Any]:
    out, settings = context.out, context.settings
    hierarchy = COMMUNITIES.open(context)
    strays = find_strays(hierarchy, settings.cluster.k_range[0])
    sample = Sample(context, strays)

    def checkpoint(state: State) -> None:
        if context.shape.entries > _CHECKPOINT_ENTRIES:
            out.save_arrays(_STATE, vars(state))

    if out.has(_CHOICE) and out.has(_STATE):
        chosen, state = out.load_json(_CHOICE), State(**out.load_arrays(_STATE))
    else:
        choice, facts = _choose(Pool(context, sample, hierarchy, strays))
        candidate, weights = choice.candidate, choice.weights
        has_features = weights.feature_share(candidate.gains) > 0
        # The graph's communities have settled under the edges already.
        moves = bool(candidate.view or has_features)
        chosen = {"facts": facts, "weights": weights, "gains": candidate.gains, "moves": moves}
        sample.release_rows()
        state = _first_state(context, candidate, None if has_features else strays)
        out.save_json(_CHOICE, chosen)
        checkpoint(state)
        del choice, candidate
    del hierarchy
    facts, weights, gains = chosen["facts"], Weights(*chosen["weights"]), Gains(*chosen["gains"])
    refinement = None
    if settings.method == "s3gc" and len(state.least) > 1:
        refinement = Refinement(context, sample, state, strays, weights.feature_share(gains) > 0)
        if chosen["moves"]:
            refinement.run(weights, most_sweeps(context.shape, settings, refinement.k), checkpoint)
            gains = refinement.partition.gains() if refinement.has_features else gains
        else:
            refinement.confirm()
    facts = _judged(context, facts | {"sweeps": len(state.scores)}, weights, gains)
    if not facts["has_structure"]:
        state.leads *= UNSUPPORTED_CONFIDENCE
        if settings.cluster.k == "auto":
            state.labels[:], state.leads[:], refinement = 0, 0, None
    if unplaced := int(np.count_nonzero(state.labels < 0)):
        facts["notes"].append(f"{unplaced:,} nodes have no link to the clusters, and join the largest at confidence 0")
    _write(context, state, refinement)
    return facts | {"has_model": refinement is not None, "strays": unplaced}


def _choose(pool: Pool) -> tuple[Choice, dict[str, Any]]:
    context, sample = pool.context, pool.sample
    (least, most), nodes = context.settings.cluster.k_range, context.shape.nodes
    # The graph's own communities need no embedding, so there it may well be one point, as that of a clique is.
    sample.refuse_collapse(least if len(pool.views) == 1 else 1)
    choice, notes = choose(pool), []
    if (k := choice.candidate.k) < least:
        notes.append(f"{least} clusters were asked for, but nodes lie at only {k} distinct points")
    elif least < k == most:
        notes.append(f"k={k} is the end of the range, so try a wider one")
    if len(sample.nodes) < nodes:
        notes.append(f"fitted on {len(sample.nodes):,} of {nodes:,} nodes; every node is assigned")
    facts = {"start": choice.candidate.name, "scores": choice.scores, "curve": choice.curve, "notes": notes}
    return choice, facts | {"backend": kmeans.backend(pool.gpu) + ", numba", "sample_rows": len(sample.nodes)}


def _judged(context: Context, facts: dict[str, Any], weights: Weights, gains: Gains) -> dict[str, Any]:
    """One cluster that was asked for is not judged."""
    if context.settings.cluster.k == 1:
        return facts | {"has_structure": True}
    is_table = not context.shape.entries
    has_structure = weights.edges_have_structure if is_table else weights.has_structure(gains)
    share = 1.0 if is_table else round(weights.feature_share(gains), 3)
    said = explanation(share, has_structure)
    return facts | {
        "has_structure": has_structure,
        "feature_share": share,
        "explanation": said,
        "notes": [said, *facts["notes"]],
    }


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
    arrays = asdict(refinement.model.renumbered(order)) if refinement else {}
    if refinement and refinement.features:
        arrays |= asdict(refinement.features.renumbered(order))
    context.out.save_arrays(MODEL, arrays)
    context.out.save_arrays(_SIZES, {"sizes": sizes})
    clusters, confidence = answers(context.out, context.blocks)

    def write(block: int) -> None:
        own = slice(*context.blocks.span(block))
        clusters.write(block, numbers[state.labels[own], None])
        confidence.write(block, state.leads[own, None])

    context.local().each(write, sorted({*clusters.missing(), *confidence.missing()}), "write", 2**22)
