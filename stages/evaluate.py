"""Score every level against the graph and against any labels. This is the only stage that reads labels."""

import operator
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.clustering import kmeans, metrics
from graphshoal.compute.clustering.assignment import Rows, assign
from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.hierarchy import Hierarchy
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import save_commonest_labels
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.handles import EMBEDDINGS, LABELS
from graphshoal.storage.artifacts.levels import LEVELS
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.results import EvaluateResult, StageResult

_MOST_REFITTED = 100_000


def run(context: Context) -> EvaluateResult:
    shape, hierarchy, chosen = context.shape, LEVELS.open(context), context.results.levels.chosen_level
    table = _finest_table(context, hierarchy) if shape.labelled else sparse.csr_array((len(hierarchy.levels[-1]), 1))
    levels, commonest = list[dict[str, Any]](), list[Any]()
    of_sources = _source_volumes(context, hierarchy) if shape.sources and shape.entries else None
    for number, level in reversed(list(enumerate(hierarchy.levels, 1))):
        sizes = level.sizes[level.sizes > 0]
        scores: dict[str, Any] = metrics.label_scores(table) if shape.labelled else {}
        scores |= metrics.graph_scores(level.inside, level.volumes) if shape.entries else {}
        if of_sources is not None:
            scores["modularity"] = metrics.bipartite_modularity(level.inside, level.volumes, of_sources)
            of_sources = np.bincount(level.parents, of_sources, len(hierarchy.levels[number - 2]) * (number > 1))
        scores["clusters"] = len(sizes)
        scores["sizes"] = {"largest": int(sizes.max()), "median": float(np.median(sizes)), "smallest": int(sizes.min())}
        levels.insert(0, {"level": number, **scores})
        commonest.insert(0, metrics.commonest(table))
        if number > 1:
            table = metrics.merged(table, level.parents, len(hierarchy.levels[number - 2]))
    scores = {name: value for name, value in levels[chosen - 1].items() if name != "level"}
    if shape.labelled:
        save_commonest_labels(context.out, commonest)
        scores["labelled_nodes"] = shape.labelled
    if 0 < shape.labelled < shape.nodes and scores["clusters"] <= _MOST_REFITTED:
        scores["labelled_only"] = _among_labelled(
            context, LABELS.open(context), min(scores["clusters"], shape.labelled)
        )
    if "follow" in context.results:
        left_out = {*StageResult.model_fields, "chosen_level", "next_ids"}
        scores["update"] = context.results.follow.model_dump(exclude=left_out)
    return EvaluateResult(backend="scipy", scores=scores | {"chosen_level": chosen, "levels": levels})


def _source_volumes(context: Context, hierarchy: Hierarchy) -> NDArray[Any]:
    """The part of each finest cluster's volume that is on the source side."""
    graph, sources = GRAPH.open(context), context.shape.sources
    degrees = np.concatenate([graph.degrees(block) for block in range(-(-sources // graph.blocks.block_rows))])
    return graph.mean_weight * np.bincount(hierarchy.finest[:sources], degrees[:sources], len(hierarchy.levels[-1]))


def _finest_table(context: Context, hierarchy: Hierarchy) -> sparse.csr_array:
    """A task takes enough blocks that its table, with a row for each cluster, is small beside them."""
    labels, k = LABELS.open(context), len(hierarchy.levels[-1])
    blocks, step = range(len(labels.blocks)), -(-4 * k // labels.blocks.block_rows)

    def table(group: range) -> sparse.csr_array:
        classes, first = (
            np.concatenate([labels.read(block).ravel() for block in group]),
            labels.blocks.span(group[0])[0],
        )
        return metrics.contingency(classes, hierarchy.finest[first : first + len(classes)], k)

    groups = [blocks[start : start + step] for start in blocks[::step]]
    return _added(context.local().map(table, groups, "labels", 64 * step * labels.blocks.block_rows))


def _added(tables: Iterable[sparse.csr_array]) -> sparse.csr_array:
    """Tables of like size are added first, so that the work does not grow with their number squared."""
    waiting: list[sparse.csr_array] = []
    for table in tables:
        waiting.append(table)
        while len(waiting) > 1 and waiting[-2].nnz <= 2 * waiting[-1].nnz:
            waiting.append(waiting.pop() + waiting.pop())
    return reduce(operator.add, waiting)


def _among_labelled(context: Context, labels: Matrix, k: int) -> dict[str, float]:
    """The protocol of published results on partly labelled graphs: k-means sees only the labelled nodes."""
    settings, resources = context.settings, context.resources
    embeddings = EMBEDDINGS.open(context)
    count = kmeans.sample_size(context.shape.labelled, k, embeddings.width, settings.cluster.sample_rows)
    ranks = sample_rows(context.shape.labelled, count, key(settings.seed, "labelled"))
    chosen, passed = [], 0
    for block in range(len(labels.blocks)):
        known = np.flatnonzero(labels.read(block) >= 0) + labels.blocks.span(block)[0]
        first, last = np.searchsorted(ranks, [passed, passed + len(known)])
        chosen.append(known[ranks[first:last] - passed])
        passed += len(known)
    gpu = kmeans.uses_gpu(resources.device)
    method = kmeans.KMeans(settings.seed, settings.cluster.restarts, resources.threads, gpu)
    points = method.fit(to_float32(embeddings.take(np.concatenate(chosen))), k).centres
    block_bytes = (8 * embeddings.width + 64) * embeddings.blocks.block_rows
    task = partial(_table_among_labelled, labels, embeddings, points)
    return metrics.label_scores(_added(context.map(task, range(len(labels.blocks)), "labels", block_bytes)))


def _table_among_labelled(labels: Matrix, embeddings: Matrix, points: Rows, block: int) -> sparse.csr_array:
    classes = labels.read(block).ravel()
    known = np.flatnonzero(classes >= 0)
    rows = embeddings.take(known + labels.blocks.span(block)[0])
    return metrics.contingency(classes[known], assign(rows, points)[0], len(points))


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    k, width = min(settings.cluster.planned_k, shape.nodes, _MOST_REFITTED), embedding_width(shape, settings)
    partly = 0 < shape.labelled < shape.nodes
    sample = kmeans.sample_size(shape.labelled, k, width, settings.cluster.sample_rows) if partly else 0
    task = min(settings.ingest.block_rows, shape.nodes) * (64 + 8 * width * partly) + 24 * 2**20
    least = max(sample * (6 * width + 64) + 96 * k * width + 32 * 2**20, task) + 12 * shape.nodes + 32 * shape.labelled
    refit = (shape.labelled + 8 * sample) * width * (k + 100) / 3e10 + shape.nodes / 4e6 if partly else 0
    return Need(
        least_memory_bytes=least,
        ample_memory_bytes=least + resources.threads * task,
        disk_bytes=16 * k,
        scratch_bytes=0,
        seconds=0.05 + shape.labelled / 1e7 + refit / resources.threads,
        backend="scipy",
    )
