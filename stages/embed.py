"""S3GC's embedding of every node: Eq. 2, smoothed over the graph, beside the smoothed features S_kX."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphshoal.compute.halves import to_half, to_single
from graphshoal.compute.s3gc.schedule import smoothing_hops
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import TASKS_A_THREAD, Context, Facts
from graphshoal.stages.diffusion import diffuse, hop_memory_bytes, hop_seconds, unit_gain
from graphshoal.stages.embedding_width import embedding_width
from graphshoal.storage.matrix import Matrix

_SMOOTHED, _GAIN = "smoothed.zarr", "gain.json"
_LEARNED_WEIGHT = 0.7
_TASK_BYTES_A_VALUE = 8
_BACKEND = "Numba SpMM under Dask"


def run(context: Context) -> Facts:
    out, features = context.out, context.facts["propagate"]["width"] * context.settings.embed.keep_features
    learned = smoothed = Matrix.open(context.stores["train"], "learned.zarr")
    width, hops = learned.width, smoothing_hops(context.settings, context.shape)
    task_bytes = _TASK_BYTES_A_VALUE * context.blocks.block_rows * (width + features)
    embeddings = Matrix.create(out, "embeddings.zarr", context.blocks, width + features, np.float16)
    if missing := embeddings.missing():
        if hops:
            smoothed = Matrix.create(out, _SMOOTHED, context.blocks, width, np.float16)
        if not out.has(_GAIN) or set(missing).intersection(smoothed.missing()):
            if hops:
                diffuse(context, learned, [1 / (hops + 1)] * (hops + 1), _SMOOTHED)
            out.save_json(_GAIN, unit_gain(smoothed) * (_LEARNED_WEIGHT if features else 1))
        parts = [(out.load_json(_GAIN), smoothed)]
        if features:
            far = Matrix.open(context.stores["propagate"], "far.zarr")
            parts.append((context.facts["propagate"]["gains"][1], far))
        for block in context.map(partial(_join, parts, embeddings), missing, "embed", task_bytes):
            if hops:  # the smoothed rows go as the embedding comes, so that the disk never holds both whole
                smoothed.remove(block)
    for spent in (_SMOOTHED, _GAIN):
        out.remove(spent)
    return {"learned_width": width, "backend": _BACKEND}


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    width = settings.train.dimensions
    features = embedding_width(shape, settings) - width
    hops = smoothing_hops(settings, shape)
    task_bytes = _TASK_BYTES_A_VALUE * min(settings.ingest.block_rows, shape.nodes) * (width + features)
    least, ample = hop_memory_bytes(shape, settings, resources, width) if hops else (0, 0)
    waiting = min(TASKS_A_THREAD * resources.threads * settings.ingest.block_rows, shape.nodes)  # to be removed
    return Need(
        max(least, task_bytes),
        max(ample, resources.threads * task_bytes),
        2 * shape.nodes * (width + features),
        2 * shape.nodes * max(width * (min(hops, 2) - 1) - features, 0) + 2 * width * waiting * bool(hops),
        hops * hop_seconds(shape, resources, width) + shape.nodes * (width + features) / (1e8 * resources.threads),
        _BACKEND,
    )


def _join(parts: Sequence[tuple[float, Matrix]], embeddings: Matrix, block: int) -> int:
    scaled = [to_half(to_single(matrix.read(block)) * np.float32(gain)) for gain, matrix in parts]
    embeddings.write(block, np.hstack(scaled))
    return block
