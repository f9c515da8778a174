"""Add up each cluster's rows of the embedding, exactly, and under plain k-means give every node its nearest centre."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering import kmeans
from graphshoal.compute.clustering.assignment import NOT_FINITE, Rows, Tally, assign
from graphshoal.errors import CollapseError
from graphshoal.settings import Settings
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import Centres, answers
from graphshoal.storage.artifacts.handles import EMBEDDINGS
from graphshoal.storage.artifacts.matrix import Matrix

_UNASKED_CENTRES = 8192


def most_centres(settings: Settings) -> int:
    """Of more clusters than this, only the largest get a centre."""
    return min(max(_UNASKED_CENTRES, settings.cluster.planned_k), kmeans.MOST_CENTRES)


def task_bytes(block_rows: int, k: int, width: int) -> int:
    return 128 * block_rows + 16 * k * width + 2**20


def of_points(context: Context, points: Rows, confidence_factor: float) -> Centres:
    """Writes the blocks of clusters and confidence that are missing."""
    whole = _add_up(context, points, confidence_factor)
    return Centres(points, whole.means, whole.sizes, whole.squares)


def of_clusters(context: Context, sizes: NDArray[np.int64]) -> Centres:
    """The nodes have their clusters already, and the means become the points."""
    kept = min(len(sizes), most_centres(context.settings))
    whole = _add_up(context, np.zeros((kept + 1, EMBEDDINGS.open(context).width), np.float32), 0)
    means, squares = whole.means[:kept], whole.squares[:kept]
    return Centres(
        means.astype(np.float32), means, sizes, (squares - sizes[:kept] * np.square(means).sum(axis=1)).clip(0)
    )


def _add_up(context: Context, points: Rows, confidence_factor: float) -> Tally:
    embeddings = EMBEDDINGS.open(context)
    blocks = embeddings.blocks
    clusters, confidence = answers(context.out, blocks)
    # A task takes enough blocks that its tally, k rows of float64, is small beside them.
    step, missing = -(-64 * len(points) // blocks.block_rows), {*clusters.missing(), *confidence.missing()}
    groups = [range(len(blocks))[start : start + step] for start in range(0, len(blocks), step)]
    work = [{block: block in missing for block in group} for group in groups]
    threads, whole = context.threads_each(len(work)), Tally.empty(*points.shape)
    task = partial(_add_blocks, embeddings, clusters, confidence, points, confidence_factor, threads)
    for tally in context.map(task, work, "assign", task_bytes(blocks.block_rows, *points.shape)):
        whole.merge(tally)
    return whole


def _add_blocks(
    embeddings: Matrix, clusters: Matrix, confidence: Matrix, points: Rows, confidence_factor: float, threads: int,
    is_missing: dict[int, bool],
) -> Tally:  # fmt: skip
    """Clusters beyond the last point are added to it."""
    tally = Tally.empty(*points.shape)
    for block in is_missing:
        rows = embeddings.view(block)
        if is_missing[block]:
            nearest, margins = assign(rows, points, threads)
            if nearest.min() < 0:
                raise CollapseError(NOT_FINITE)
            clusters.write(block, nearest[:, None])
            confidence.write(block, confidence_factor * margins[:, None])
        else:
            nearest = clusters.read(block).ravel().clip(max=len(points) - 1)
        tally.add(rows, nearest, points)
    if not np.isfinite(tally.squares).all():
        raise CollapseError(NOT_FINITE)
    return tally
