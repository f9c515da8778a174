"""Make strictly nested levels of which the clusters are one, and write levels.parquet."""

import numpy as np

from graphshoal.compute.clustering.kmeans import KMeans
from graphshoal.compute.communities import around, resize, tables
from graphshoal.compute.communities.by_features import confirmed
from graphshoal.compute.communities.labels import singletons
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.hierarchy import Hierarchy
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.swept_graph import search_bytes, swept_graph
from graphshoal.stages.blockwise.table_rows import has_features, table_bytes, table_of, table_source
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.handles import ASSIGNMENTS, EMBEDDINGS, FEATURES, LEVELS_TABLE
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.artifacts.levels import COMMUNITIES, CommunityMeans, Steps, level_batches, save_hierarchy
from graphshoal.storage.export import write_parquet
from graphshoal.storage.run.results import LevelsResult

_SAMPLED_VALUES = 2**21


def run(context: Context) -> LevelsResult:
    seed = key(context.settings.seed, "levels")
    found, chosen = (_of_graph if context.shape.entries else _of_table)(context, seed)
    return write(context, numbered(found, chosen), chosen)


def write(context: Context, found: Hierarchy, chosen: int) -> LevelsResult:
    out, seed = context.out, key(context.settings.seed, "levels")
    save_hierarchy(out, found)
    _means(context, found, tables.SAMPLED_ROWS if chosen < len(found) - 1 else 0, seed).save(out)
    with out.writing(LEVELS_TABLE.name) as path:
        write_parquet(path, level_batches(found, NODE_IDS.open(context)))
    Steps(out).clear()
    counts = [int(np.count_nonzero(level.sizes)) for level in found.levels]
    return LevelsResult(backend="numba, scipy", counts=counts, chosen_level=chosen + 1)


def _of_graph(context: Context, seed: int) -> tuple[Hierarchy, int]:
    communities, clusters = COMMUNITIES.open(context), ASSIGNMENTS.open(context).read_all().ravel()
    matched, most = around.matching(communities, clusters), context.settings.levels.max_size or len(clusters)
    features = bool(context.results.cluster.feature_share) and has_features(context)
    if matched and communities.levels[-1].sizes.max() <= most and not (features and _lacks_finer(*matched)):
        return matched
    with swept_graph(context) as graph:
        found, chosen = matched or around.around(graph, communities, clusters, seed, Steps(context.out))
        del communities
        if features and _lacks_finer(found, chosen):
            kmeans = KMeans(seed, 1, context.resources.threads)
            for labels in tables.finer_levels(table_of(context, FEATURES), clusters, kmeans):
                found = confirmed(graph, found, labels, seed)
        del clusters
        return resize.limit_size(graph, found, most, seed), chosen


def _lacks_finer(found: Hierarchy, chosen: int) -> bool:
    return chosen == len(found) - 1 and 2 * len(found.levels[chosen]) <= tables.MOST_CELLS


def _of_table(context: Context, seed: int) -> tuple[Hierarchy, int]:
    communities, clusters = COMMUNITIES.open(context), ASSIGNMENTS.open(context).read_all().ravel()
    table, kmeans = table_of(context, table_source(context)), KMeans(seed, 1, context.resources.threads)
    found, chosen = around.matching(communities, clusters) or tables.around(table, communities, clusters, kmeans)
    return tables.limit_size(table, found, context.settings.levels.max_size or len(clusters), seed), chosen


def numbered(hierarchy: Hierarchy, chosen: int) -> Hierarchy:
    """The clusters keep their numbers. Every other level is numbered from its largest community down."""
    for place, level in enumerate(hierarchy.levels):
        if place != chosen:
            numbers = np.empty(len(level), np.int32)
            numbers[np.argsort(-level.sizes, kind="stable")] = singletons(len(level))
            hierarchy = hierarchy.renumbered(place, numbers)
    return hierarchy


def _means(context: Context, hierarchy: Hierarchy, count: int, seed: int) -> CommunityMeans:
    source = EMBEDDINGS if context.shape.entries else table_source(context)
    matrix = source.open(context)
    nodes = sample_rows(context.shape.nodes, min(count, _SAMPLED_VALUES // matrix.width), seed)
    rows = to_float32(context.take(matrix, nodes))
    communities, places, sizes = np.unique(hierarchy.finest[nodes], return_inverse=True, return_counts=True)
    means = (tables.totals(places, rows) / sizes[:, None]).astype(np.float32)
    return CommunityMeans(communities, means, np.array(source is FEATURES))


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    (sample, task), n = table_bytes(shape, settings), shape.nodes
    if shape.entries:
        least, extra = search_bytes(shape) + 12 * n, shape.graph_bytes
        seconds = (shape.entries / 3e7 + n / 2e6) / resources.threads + n / 3e6
    else:
        pieces = n // (settings.levels.max_size or n)
        least, extra = (64 if pieces > 1 else 32) * n + 800 * pieces + task, resources.threads * task
        seconds = n / 1e6 / resources.threads * (1 + 3 * (pieces - 1).bit_length())
    least = max(least, 2 * sample + task * (shape.columns > 0)) + 2**24
    disk = (24 + shape.id_bytes) * n + sample // 2
    return Need(least, least + extra, disk, 24 * n * bool(shape.entries), 0.02 + seconds, "numba, scipy")
