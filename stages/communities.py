"""Find the nested communities that the graph supports, or the table where there is no graph. k plays no part."""

from graphshoal.compute.clustering.kmeans import KMeans
from graphshoal.compute.communities import search, tables
from graphshoal.compute.kernels.randomness import key
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.swept_graph import search_bytes, swept_graph
from graphshoal.stages.blockwise.table_rows import table_bytes, table_of, table_source
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.levels import Steps, save_hierarchy
from graphshoal.storage.run.results import CommunitiesResult


def run(context: Context) -> CommunitiesResult:
    seed, steps = key(context.settings.seed, "communities"), Steps(context.out)
    if context.shape.entries:
        with swept_graph(context) as graph:
            found = search.find_levels(graph, seed, steps)
    else:
        found = tables.find_levels(table_of(context, table_source(context)), KMeans(seed, 1, context.resources.threads))
    save_hierarchy(context.out, found)
    steps.clear()
    return CommunitiesResult(
        backend="numba, scipy" if context.shape.entries else "faiss, numba",
        counts=[len(level) for level in found.levels if level.evidence > 0],
    )


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    if shape.entries:
        least = search_bytes(shape) + 2**24
        seconds = 0.02 + (shape.entries / 1e7 + shape.nodes / 1e6) / resources.threads + shape.nodes / 2e6
        return Need(least, least + shape.graph_bytes, 12 * shape.nodes, 40 * shape.nodes, seconds, "numba, scipy")
    sample, task = table_bytes(shape, settings)
    least, seconds = 24 * shape.nodes + sample + task + 2**24, 0.1 + shape.nodes / 1e6 / resources.threads
    return Need(least, least + resources.threads * task, 4 * shape.nodes, 0, seconds, "faiss, numba")
