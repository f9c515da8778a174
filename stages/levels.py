"""Make strictly nested levels of which the clusters are one, and write levels.parquet."""

import numpy as np

from graphshoal.compute.clustering.kmeans import KMeans
from graphshoal.compute.communities import around, resize, tables
from graphshoal.compute.communities.by_features import confirmed
from graphshoal.compute.communities.labels import singletons
from graphshoal.compute.communities.tables import Table
from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.hierarchy import Hierarchy
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.swept_graph import search_bytes, swept_graph, table_of, table_task_bytes
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.handles import ASSIGNMENTS, EMBEDDINGS, FEATURES, LEVELS_TABLE
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.artifacts.levels import COMMUNITIES, CommunityMeans, Steps, level_batches, save_hierarchy
from graphshoal.storage.export import write_parquet
from graphshoal.storage.run.results import LevelsResult

_SAMPLED_ROWS = 2**14


def run(context: Context) -> LevelsResult:
    out, seed = context.out, key(context.settings.seed, "levels")
    found, chosen = (_of_graph if context.shape.entries else _of_table)(context, seed)
    found = _numbered(found, chosen)
    save_hierarchy(out, found)
    _means(context, found, _SAMPLED_ROWS if chosen < len(found) - 1 else 0, seed).save(out)
    with out.writing(LEVELS_TABLE.name) as path:
        write_parquet(path, level_batches(found, NODE_IDS.open(context)))
    Steps(out).clear()
    counts = [int(np.count_nonzero(level.sizes)) for level in found.levels]
    return LevelsResult(backend="numba, scipy", counts=counts, chosen_level=chosen + 1)


def _of_graph(context: Context, seed: int) -> tuple[Hierarchy, int]:
    communities, clusters = COMMUNITIES.open(context), ASSIGNMENTS.open(context).read_all().ravel()
    matched, most = around.matching(communities, clusters), context.settings.levels.max_size or len(clusters)
    features = _features(context)
    if matched and communities.levels[-1].sizes.max() <= most and not (features and _lacks_finer(*matched)):
        return matched
    with swept_graph(context) as graph:
        found, chosen = matched or around.around(graph, communities, clusters, seed, Steps(context.out))
        del communities
        if features and _lacks_finer(found, chosen):
            kmeans = KMeans(seed, 1, context.resources.threads)
            for labels in tables.finer_levels(features, clusters, kmeans):
                found = confirmed(graph, found, labels, seed)
        del clusters
        return resize.limit_size(graph, found, most, seed), chosen


def _features(context: Context) -> Table | None:
    """None unless the run has features that tell something of its edges, and `clean` has not freed them."""
    if not (context.results.cluster.feature_share and context.store(FEATURES.stage).names(FEATURES.name)):
        return None
    return table_of(context, FEATURES.open(context))


def _lacks_finer(found: Hierarchy, chosen: int) -> bool:
    return chosen == len(found) - 1 and 2 * len(found.levels[chosen]) <= tables.MOST_CELLS


def _of_table(context: Context, seed: int) -> tuple[Hierarchy, int]:
    communities, clusters = COMMUNITIES.open(context), ASSIGNMENTS.open(context).read_all().ravel()
    table, kmeans = table_of(context, EMBEDDINGS.open(context)), KMeans(seed, 1, context.resources.threads)
    found, chosen = around.matching(communities, clusters) or tables.around(table, communities, clusters, kmeans)
    return tables.limit_size(table, found, context.settings.levels.max_size or len(clusters), seed), chosen


def _numbered(hierarchy: Hierarchy, chosen: int) -> Hierarchy:
    """The clusters keep their numbers. Every other level is numbered from its largest community down."""
    for place, level in enumerate(hierarchy.levels):
        if place != chosen:
            numbers = np.empty(len(level), np.int32)
            numbers[np.argsort(-level.sizes, kind="stable")] = singletons(len(level))
            hierarchy = hierarchy.renumbered(place, numbers)
    return hierarchy


def _means(context: Context, hierarchy: Hierarchy, count: int, seed: int) -> CommunityMeans:
    nodes = sample_rows(context.shape.nodes, count, seed)
    rows = to_float32(context.take(EMBEDDINGS.open(context), nodes))
    communities, places, sizes = np.unique(hierarchy.finest[nodes], return_inverse=True, return_counts=True)
    return CommunityMeans(communities, (tables.totals(places, rows) / sizes[:, None]).astype(np.float32))


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    width, n = embedding_width(shape, settings), shape.nodes
    sample = 16 * width * min(n, _SAMPLED_ROWS)
    if shape.entries:
        least, extra = search_bytes(shape) + 12 * n, shape.graph_bytes
        seconds = (shape.entries / 3e7 + n / 2e6) / resources.threads + n / 3e6
    else:
        task = table_task_bytes(min(settings.ingest.block_rows, n), width)
        pieces = n // (settings.levels.max_size or n)
        least, extra = (64 if pieces > 1 else 32) * n + 24 * width * pieces + task, resources.threads * task
        seconds = n * (width + 8) / 5e7 / resources.threads * (1 + 3 * (pieces - 1).bit_length())
    least = max(least, sample) + 2**24
    disk = (24 + shape.id_bytes) * n + sample // 4
    return Need(least, least + extra, disk, 24 * n * bool(shape.entries), 0.02 + seconds, "numba, scipy")
