"""S3GC's embedding of every node: Eq. 2, smoothed over the graph, beside the smoothed features S_kX."""

from functools import partial

import numpy as np

from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.graph.spmm import scale_rows
from graphshoal.compute.kernels.float16 import bits, frozen
from graphshoal.compute.s3gc.schedule import smoothing_hops
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.diffusion import diffuse_into
from graphshoal.stages.blockwise.hops import Float16Rows, Join, Term, hop_memory_bytes, hop_seconds, unit_gain
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.handles import DIFFUSED, EMBEDDINGS, LEARNED
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.results import EmbedResult

_LEARNED_WEIGHT = 0.7
_TASK_BYTES_A_VALUE = 4
_BACKEND = "Numba SpMM"


def run(context: Context) -> EmbedResult:
    features = context.results.propagate.width * context.settings.embed.keep_features
    learned, diffused = LEARNED.open(context), None
    embeddings = EMBEDDINGS.create(context.out, context.blocks, learned.width + features)
    if features:
        diffused = context.results.propagate.diffused_scale, DIFFUSED.open(context)
    join = partial(_join, diffused)
    if hops := smoothing_hops(context.settings, context.shape):
        diffuse_into(context, learned, [1 / (hops + 1)] * (hops + 1), embeddings, join=join)
    else:
        task = partial(_join_unsmoothed, join, unit_gain(learned), learned, embeddings)
        task_bytes = _TASK_BYTES_A_VALUE * context.blocks.block_rows * embeddings.width
        context.each(task, embeddings.missing(), "embed", task_bytes)
    return EmbedResult(backend=_BACKEND if hops else "Numba", learned_width=learned.width)


def _join(diffused: Term | None, gain: float, block: int, learned: Float16Rows, out: Float16Rows) -> None:
    """Each part is scaled to a mean squared length of 1, and the learned part is then multiplied by its weight."""
    _put(learned, gain * (_LEARNED_WEIGHT if diffused else 1), out, 0)
    if diffused:
        _put(diffused[1].view(block), diffused[0], out, learned.shape[1])


def _put(rows: Float16Rows, gain: float, out: Float16Rows, first_column: int) -> None:
    scale_rows(frozen(np.ascontiguousarray(rows)), np.full(len(rows), gain, np.float32), bits(out), first_column)


def _join_unsmoothed(join: Join, gain: float, learned: Matrix, embeddings: Matrix, block: int) -> None:
    rows = learned.view(block)
    join(gain, block, rows, out := np.empty((len(rows), embeddings.width), np.float16))
    embeddings.write(block, out)


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    width = settings.train.dimensions
    features = embedding_width(shape, settings) - width
    hops = smoothing_hops(settings, shape)
    task_bytes = _TASK_BYTES_A_VALUE * min(settings.ingest.block_rows, shape.nodes) * (width + features)
    least, ample = hop_memory_bytes(shape, settings, resources, width, features) if hops else (0, 0)
    return Need(
        max(least, task_bytes),
        max(ample, resources.threads * task_bytes),
        2 * shape.nodes * (width + features),
        2 * shape.nodes * width * (hops > 1),
        hops * hop_seconds(shape, resources, width) + shape.nodes * (width + features) / (3e8 * resources.threads),
        _BACKEND,
    )
