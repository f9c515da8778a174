"""Find the nested communities that the graph supports, or the table where there is no graph. k plays no part."""

from functools import partial

import numpy as np

from graphshoal.compute.clustering.kmeans import KMeans
from graphshoal.compute.clustering.nearest import nearest
from graphshoal.compute.communities import from_cells, search, tables
from graphshoal.compute.communities.aggregate import is_sampled
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import compact
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.hierarchy import Hierarchy
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.graph_sample import sampled_wedges
from graphshoal.stages.blockwise.swept_graph import search_bytes, swept_graph
from graphshoal.stages.blockwise.table_rows import table_bytes, table_of, table_source
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.handles import EMBEDDINGS
from graphshoal.storage.artifacts.levels import OUTLINE, Steps, save_hierarchy
from graphshoal.storage.run.results import CommunitiesResult

_LEAST_NODES = 2**17
_ROWS_A_CELL = 64


def run(context: Context) -> CommunitiesResult:
    seed, steps = key(context.settings.seed, "communities"), Steps(context.out)
    if context.shape.entries:
        with swept_graph(context) as graph:
            found = search.find_levels(graph, seed, steps, partial(_shortcut, context, graph, seed))
    else:
        found = tables.find_levels(table_of(context, table_source(context)), KMeans(seed, 1, context.resources.threads))
    save_hierarchy(context.out, found)
    steps.clear()
    return CommunitiesResult(
        backend="numba, scipy" if context.shape.entries else "faiss, numba",
        counts=[len(level) for level in found.levels if level.evidence > 0],
    )


def _shortcut(context: Context, graph: SweptGraph, seed: int) -> Hierarchy | None:
    """What S3GC has found of a large graph's levels. Its embedding is of no use where triangles show small ones."""
    if context.settings.method != "s3gc":
        return None
    if (found := OUTLINE.open(context)) or graph.nodes < _LEAST_NODES or not is_sampled(graph):
        return found
    if sampled_wedges(GRAPH.open(context)).need_more_than(from_cells.CELLS):
        return None
    matrix, columns = EMBEDDINGS.open(context), slice(context.results.embed.learned_width or None)
    rows = to_float32(context.take(matrix, sample_rows(graph.nodes, _ROWS_A_CELL * from_cells.CELLS, seed))[:, columns])
    with library_threads(1):
        centres = KMeans(seed, 1, context.resources.threads).fit(rows, from_cells.CELLS).centres
    cells = np.empty(graph.nodes, np.int32)

    def place(block: int) -> None:
        cells[slice(*matrix.blocks.span(block))] = nearest(matrix.view(block)[:, columns], centres).labels

    context.local().each(place, range(len(matrix.blocks)), "cells", matrix.blocks.block_rows * (2 * matrix.width + 16))
    return from_cells.best_rungs(graph, compact(cells), seed)


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    if shape.entries:
        least = search_bytes(shape) + 2**24
        seconds = 0.02 + (shape.entries / 1e7 + shape.nodes / 1e6) / resources.threads + shape.nodes / 2e6
        return Need(least, least + shape.graph_bytes, 12 * shape.nodes, 40 * shape.nodes, seconds, "numba, scipy")
    sample, task = table_bytes(shape, settings)
    least, seconds = 24 * shape.nodes + sample + task + 2**24, 0.1 + shape.nodes / 1e6 / resources.threads
    return Need(least, least + resources.threads * task, 4 * shape.nodes, 0, seconds, "faiss, numba")
