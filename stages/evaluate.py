"""Score the clusters against the graph and against any labels. This is the only stage that reads labels."""

import operator
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.clustering import kmeans, metrics
from graphshoal.compute.clustering.assignment import Rows, assign
from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import CENTRES, Profiles
from graphshoal.storage.artifacts.graph import GRAPH, Graph
from graphshoal.storage.artifacts.handles import ASSIGNMENTS, EMBEDDINGS, LABELS
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.results import EvaluateResult


def run(context: Context) -> EvaluateResult:
    shape, sizes = context.shape, CENTRES.open(context).sizes
    clusters, k = ASSIGNMENTS.open(context), len(sizes)
    scores: dict[str, Any] = {}
    table, (inside, volumes) = sparse.csr_array((k, 1)), np.zeros((2, k))
    if shape.labelled:
        labels = LABELS.open(context)
        table = _whole_table(context, partial(_table, labels, clusters, k))
        scores |= metrics.label_scores(table) | {"labelled_nodes": shape.labelled}
        if shape.labelled < shape.nodes:
            scores["labelled_only"] = _among_labelled(context, labels, min(k, shape.labelled))
    if shape.entries:
        inside, volumes = _edge_weights(context, clusters, k)
        scores |= metrics.graph_scores(inside, volumes)
    Profiles(inside, volumes, *metrics.commonest(table)).save(context.out)
    scores["clusters"] = int(np.count_nonzero(sizes))
    scores["sizes"] = {"largest": int(sizes.max()), "median": float(np.median(sizes)), "smallest": int(sizes.min())}
    return EvaluateResult(backend="numba, scipy", scores=scores)


def _whole_table(context: Context, table_of_block: partial[sparse.csr_array], extra_bytes: int = 0) -> sparse.csr_array:
    blocks = context.blocks
    tables = context.map(table_of_block, range(len(blocks)), "labels", 64 * blocks.block_rows + extra_bytes)
    return reduce(operator.add, tables)


def _table(labels: Matrix, clusters: Matrix, k: int, block: int) -> sparse.csr_array:
    return metrics.contingency(labels.read(block).ravel(), clusters.read(block).ravel(), k)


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
    block_bytes = 8 * embeddings.width * embeddings.blocks.block_rows
    task = partial(_table_among_labelled, labels, embeddings, points)
    return metrics.label_scores(_whole_table(context, task, block_bytes))


def _table_among_labelled(labels: Matrix, embeddings: Matrix, points: Rows, block: int) -> sparse.csr_array:
    classes = labels.read(block).ravel()
    known = np.flatnonzero(classes >= 0)
    rows = embeddings.take(known + labels.blocks.span(block)[0])
    return metrics.contingency(classes[known], assign(rows, points)[0], len(points))


def _edge_weights(context: Context, clusters: Matrix, k: int) -> NDArray[np.float64]:
    """Each cluster's weight inside, and its volume, from one pass over the CSR."""
    # Every entry looks up a cluster at random, so the list is as narrow as k allows, and shared by all workers.
    path, dtype = context.out.scratch() / "clusters", np.min_scalar_type(k - 1)
    blocks = range(len(clusters.blocks))
    with path.open("wb") as file:
        for block in blocks:
            file.write(clusters.read(block).astype(dtype).data)
    task = partial(_weigh_blocks, GRAPH.open(context), path, dtype, k)
    step = int(np.clip(len(blocks) // 32, 1, 16))  # a task pays for the page faults of its own map
    groups = [blocks[start : start + step] for start in blocks[::step]]
    return sum(context.map(task, groups, "edges", 2**20 + 256 * k), np.zeros((2, k)))


def _weigh_blocks(graph: Graph, path: Path, dtype: np.dtype[Any], k: int, group: range) -> NDArray[np.float64]:
    clusters, weights = np.asarray(np.memmap(path, dtype, mode="r")), np.zeros((2, k))
    for block in group:
        metrics.add_edge_weights(*graph.block(block), graph.blocks.span(block)[0], clusters, weights[0], weights[1])
    return weights


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    k, width = min(settings.cluster.k_range[1], shape.nodes), embedding_width(shape, settings)
    partly = 0 < shape.labelled < shape.nodes
    sample = kmeans.sample_size(shape.labelled, k, width, settings.cluster.sample_rows) if partly else 0
    task = min(settings.ingest.block_rows, shape.nodes) * (64 + 8 * width * partly) + 24 * 2**20
    least = max(sample * (6 * width + 64) + 96 * k * width + 32 * 2**20, task)
    refit = (shape.labelled + 8 * sample) * width * (k + 100) / 3e10 + shape.nodes / 4e6 if partly else 0
    return Need(
        least_memory_bytes=least,
        ample_memory_bytes=least + resources.threads * task,
        disk_bytes=16 * k,
        scratch_bytes=shape.nodes * np.min_scalar_type(k - 1).itemsize,
        seconds=0.05 + (shape.entries / 6e8 + shape.nodes / 5e7 + refit) / resources.threads,
        backend="numba, scipy",
    )
