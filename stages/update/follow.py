"""Follow the earlier clusters and levels into the new data, give them their ids, and write changes.parquet."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.kmeans import KMeans
from graphshoal.compute.communities import around, resize, search, tables
from graphshoal.compute.communities.labels import singletons
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import key
from graphshoal.compute.update import lineage
from graphshoal.compute.update.differences import Mask
from graphshoal.compute.update.follower import Follower, earlier_labels
from graphshoal.compute.update.regroup import batch_entries
from graphshoal.hierarchy import Hierarchy
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages import cluster, levels
from graphshoal.stages.blockwise.swept_graph import swept_graph
from graphshoal.stages.blockwise.table_rows import table_of
from graphshoal.stages.context import Context
from graphshoal.stages.update import fit, moves
from graphshoal.storage.artifacts import carried
from graphshoal.storage.artifacts.clusters import MODEL
from graphshoal.storage.artifacts.handles import CHANGES_TABLE, FEATURES
from graphshoal.storage.artifacts.levels import save_hierarchy
from graphshoal.storage.export import write_parquet
from graphshoal.storage.run.results import FollowResult

_BACKEND = "numba, scipy"


def run(context: Context) -> FollowResult:
    out, before, earlier = context.out, context.results.carry, carried.EARLIER_LEVELS.open(context)
    drifts, altered = carried.load_drifts(context.store("carry")), carried.ROW_STATE.open(context).altered
    with library_threads(1):  # their number would change the rounding
        clusters, found, chosen = (_of_graph if context.shape.entries else _of_table)(context, earlier, drifts, altered)
    found, shift = levels.numbered(found, chosen), chosen + 1 - before.chosen_level
    named, next_ids, new_drifts, changes = [], [], [], {}
    for place, level in enumerate(found.levels):
        ids, next_id, drift = singletons(len(level)), len(level), np.zeros(len(level), np.float32)
        if 0 <= (old := place - shift) < len(earlier):
            ids, predecessors, next_id, changes[place] = lineage.trace(
                earlier.levels[old], earlier_labels(earlier, old), found.labels(place), before.next_ids[old]
            )
            drift = np.append(drifts[old], np.float32(0))[predecessors]
        named.append(replace(level, ids=ids))
        next_ids.append(next_id)
        new_drifts.append(drift)
    save_hierarchy(out, Hierarchy(found.finest, tuple(named)))
    carried.save_drifts(out, new_drifts)
    out.save_arrays(MODEL, clusters.model)
    out.save_arrays(carried.CONFIDENCES, {"confidence": clusters.confidence})
    with out.writing(CHANGES_TABLE.name) as path:
        write_parquet(path, (carried.change_batch(place + 1, own) for place, own in changes.items()))
    counts = lineage.totals(changes[chosen])
    advice = fit.advice(context, named[chosen], clusters.labels, altered, counts)
    return FollowResult.model_validate(
        counts
        | {"backend": _BACKEND, "notes": [advice] * bool(advice), "fits": not advice, "advice": advice}
        | {"chosen_level": chosen + 1, "next_ids": next_ids}
    )


def _of_graph(
    context: Context, earlier: Hierarchy, drifts: list[NDArray[np.float32]], altered: Mask
) -> tuple[moves.Clusters, Hierarchy, int]:
    settings, nodes, chosen = (
        context.settings,
        carried.CARRIED_NODES.open(context),
        context.results.carry.chosen_level - 1,
    )
    seed, most = key(settings.seed, "follow"), settings.levels.max_size
    with swept_graph(context) as graph:
        follower = Follower(
            graph,
            earlier,
            chosen,
            nodes.changed,
            drifts,
            settings.update.odds,
            seed,
            most,
            moves.feature_share(context),
        )
        clusters = moves.of_graph(context, follower, nodes, altered)
        if context.results.carry.has_levels:
            found = follower.levels(clusters.labels)
        else:
            found, chosen = around.around(graph, search.find_levels(graph, seed), clusters.labels, seed)
        return (
            clusters,
            _limited(context, resize.limit_size(graph, found, most or graph.nodes, seed), found, chosen),
            chosen,
        )


def _of_table(
    context: Context, earlier: Hierarchy, drifts: list[NDArray[np.float32]], altered: Mask
) -> tuple[moves.Clusters, Hierarchy, int]:
    chosen, seed = context.results.carry.chosen_level - 1, key(context.settings.seed, "follow")
    clusters, found = moves.of_table(context, earlier, chosen, carried.CARRIED_NODES.open(context), altered)
    table, kmeans = table_of(context, FEATURES), KMeans(seed, 1, context.resources.threads)
    if not context.results.carry.has_levels:
        found, chosen = tables.around(table, tables.find_levels(table, kmeans), clusters.labels, kmeans)
    limited = tables.limit_size(table, found, context.settings.levels.max_size or table.rows, seed)
    return clusters, _limited(context, limited, found, chosen), chosen


def _limited(context: Context, limited: Hierarchy, found: Hierarchy, chosen: int) -> Hierarchy:
    """The level that keeps to the size limit takes the finest one's place, so that levels keep their numbers."""
    if limited is found or chosen == len(found) - 1 or not context.results.carry.has_levels:
        return limited
    return limited.only([*range(len(found) - 1), len(found)])


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    n, of_levels, of_clusters = (
        shape.nodes,
        *(stage.estimate(shape, settings, resources) for stage in (levels, cluster)),
    )
    searching = 32 * min(shape.entries, batch_entries(n))
    least = max(of_levels.least_memory_bytes + searching, of_clusters.least_memory_bytes) + 48 * n
    ample = max(least + shape.graph_bytes, of_clusters.ample_memory_bytes)
    return Need(least, ample, 24 * n, 0, 0.2 + n / 1e6 + shape.entries / 2e7 / resources.threads, _BACKEND)
