"""Give every node a cluster: the score chooses among candidates on a sample, and a block model refines the best."""

import numpy as np

from graphshoal.compute.clustering.score import UNSUPPORTED_CONFIDENCE
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.errors import InputError
from graphshoal.stages.cluster import centres
from graphshoal.stages.cluster.candidates import Pool
from graphshoal.stages.cluster.choice import choose, judged
from graphshoal.stages.cluster.graph import cluster_graph
from graphshoal.stages.cluster.needs import estimate
from graphshoal.stages.cluster.sample import Sample, is_plain
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import MODEL, SIZES, Centres, answers, cluster_batches
from graphshoal.storage.artifacts.handles import CLUSTERS_TABLE, EMBEDDINGS
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.export import write_parquet
from graphshoal.storage.run.results import ClusterResult
from graphshoal.wording import Flag

__all__ = ["estimate", "run"]

_POINTS, _FOUND = "points.npz", "found.json"


def run(context: Context) -> ClusterResult:
    out, asked, nodes = context.out, context.settings.cluster, context.shape.nodes
    if (least := asked.k_range[0]) > nodes and asked.k != "auto":
        raise InputError(f"{Flag.K.given(asked.k)} needs at least {least:,} nodes, but there are {nodes:,}. Lower it.")
    is_written = not any(part.missing() for part in answers(out, context.blocks))
    plain = is_plain(context.shape, context.settings)
    if not (out.has(_FOUND) and (out.has(_POINTS) if plain else is_written and out.has(SIZES) and out.has(MODEL))):
        with library_threads(1):  # their number would change the rounding
            out.save_json(_FOUND, (_fit_points if plain else cluster_graph)(context).model_dump())
    result = ClusterResult(**out.load_json(_FOUND))
    if not (is_written and Centres.saved(out)):
        if plain:
            factor = 1 if result.has_structure else UNSUPPORTED_CONFIDENCE
            centres.of_points(context, out.load_arrays(_POINTS)["points"], factor).save(out)
        else:
            centres.of_clusters(context, out.load_arrays(SIZES)["sizes"]).save(out)
    if not out.has(CLUSTERS_TABLE.name):
        with out.writing(CLUSTERS_TABLE.name) as path:
            write_parquet(path, cluster_batches(out, NODE_IDS.open(context)))
    found = Centres.open(out)
    k, largest, smallest = int(np.count_nonzero(found.sizes)), int(found.sizes.max()), int(found.sizes.min())
    inertia = float(found.squares.sum())
    if not isinstance(asked.k, int):
        result.notes.insert(0, f"chose k={k}")
    return result.model_copy(update={"k": k, "largest": largest, "smallest": smallest, "inertia": inertia})


def _fit_points(context: Context) -> ClusterResult:
    """Plain k-means on the embedding."""
    sample = Sample(context, None)
    candidate, weights, result = choose(Pool(context, sample, None, None))
    result, points = judged(context, result, weights, candidate.gains), candidate.centres
    if points is None or (context.settings.cluster.k == "auto" and not result.has_structure):
        points = sample.rows(EMBEDDINGS).mean(axis=0, dtype=np.float64, keepdims=True).astype(np.float32)
    context.out.save_arrays(_POINTS, {"points": points})
    return result
