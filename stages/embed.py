"""S3GC's embedding of every node: Eq. 2, smoothed over the graph, beside the smoothed features S_kX."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from graphshoal.compute.halves import to_half, to_single
from graphshoal.compute.s3gc.rows import unit_rows
from graphshoal.compute.s3gc.schedule import smoothing_hops
from graphshoal.errors import CollapseError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context, Facts
from graphshoal.stages.diffusion import diffuse, hop_memory_bytes, hop_seconds, unit_gain
from graphshoal.storage.checkpoints import Checkpoint
from graphshoal.storage.matrix import Matrix

_LEARNED, _SMOOTHED, _GAIN = "learned.zarr", "smoothed.zarr", "gain.json"
_LEARNED_WEIGHT = 0.7
_LEAST_SPREAD = 1e-4
_TASK_BYTES_A_VALUE = 12


def run(context: Context) -> Facts:
    out, settings, features = context.out, context.settings, context.facts["propagate"]["width"]
    width, hops = settings.train.dimensions, smoothing_hops(settings, context.shape)
    cuda = context.facts["train"]["uses_encoder"] and context.client is None and context.resources.uses_cuda()
    task_bytes = _TASK_BYTES_A_VALUE * context.blocks.block_rows * (width + features)
    embeddings = Matrix.create(out, "embeddings.zarr", context.blocks, width + features, np.float16)
    name = _SMOOTHED if hops else _LEARNED
    if missing := embeddings.missing():
        learned = Matrix.create(out, name, context.blocks, width, np.float16)
        if not out.has(_GAIN) or set(missing).intersection(learned.missing()):
            encoded = _learned(context, cuda, task_bytes)
            if hops:
                diffuse(context, encoded, [1 / (hops + 1)] * (hops + 1), name)
            out.save_json(_GAIN, unit_gain(learned) * (_LEARNED_WEIGHT if features else 1))
        if hops:
            out.remove(_LEARNED)
        parts = [(out.load_json(_GAIN), learned)]
        if features:
            far = Matrix.open(context.stores["propagate"], "far.zarr")
            parts.append((context.facts["propagate"]["gains"][1], far))
        # The learned rows go as the embedding comes, so that the disk never holds both whole.
        for block in context.map(partial(_join, parts, embeddings), missing, "embed", task_bytes):
            learned.remove(block)
    for spent in (name, _GAIN):
        out.remove(spent)
    return {"learned_width": width, "backend": _backend(context.facts["train"]["uses_encoder"], cuda)}


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    features, width = min(shape.columns, settings.features.most_width(settings.method)), settings.train.dimensions
    hops = smoothing_hops(settings, shape)
    task_bytes = _TASK_BYTES_A_VALUE * min(settings.ingest.block_rows, shape.nodes) * (width + features)
    least, ample = hop_memory_bytes(shape, settings, resources, width) if hops else (0, 0)
    return Need(
        max(least, task_bytes),
        max(ample, resources.threads * task_bytes),
        2 * shape.nodes * (width + features),
        2 * shape.nodes * max(width * min(hops, 2) - features, 0),
        hops * hop_seconds(shape, resources, width) + shape.nodes * (width + features) / (1e8 * resources.threads),
        _backend(features > 0, resources.uses_cuda()),
    )


def _backend(uses_encoder: bool, cuda: bool) -> str:
    return f"torch on {'CUDA' if cuda else 'the CPU'}, Numba SpMM" if uses_encoder else "Numba SpMM"


def _learned(context: Context, cuda: bool, task_bytes: int) -> Matrix:
    checkpoint, settings = Checkpoint.final(context.stores["train"]), context.settings.train
    learned = Matrix.create(context.out, _LEARNED, context.blocks, settings.dimensions, np.float16)
    inputs = []
    with ExitStack() as stack:
        if context.facts["train"]["uses_encoder"] and (settings.joint or not checkpoint.epoch_walks):
            from graphshoal.compute.s3gc.step import torch_threads

            stack.enter_context(torch_threads(1))
            inputs = [Matrix.open(context.stores["propagate"], name) for name in ("near.zarr", "far.zarr")]
        context.each(partial(_encode, checkpoint, inputs, cuda, learned), learned.missing(), "encode", task_bytes)
    _refuse_collapse(learned)
    return learned


def _encode(checkpoint: Checkpoint, inputs: Sequence[Matrix], cuda: bool, learned: Matrix, block: int) -> None:
    terms = [to_single(checkpoint.rows()[0].read(block))] if checkpoint.epoch_walks else []
    if inputs:
        from graphshoal.compute.s3gc.encoder import encode

        terms.append(encode(checkpoint.state()[0], inputs[0].read(block), inputs[1].read(block), cuda))
    rows = sum(terms[1:], terms[0])[:, : learned.width]
    if not np.isfinite(np.einsum("ij,ij->", rows, rows)):
        raise CollapseError("The embedding is not finite. Lower train.encoder_rate or train.identity_rate.")
    learned.write(block, to_half(unit_rows(rows)))


def _refuse_collapse(learned: Matrix) -> None:
    rows = to_single(learned.read(len(learned.blocks) // 2 - (len(learned.blocks) > 1)))
    if rows.var(axis=0).sum() < _LEAST_SPREAD and len(rows) > 16:
        raise CollapseError(
            "Training collapsed: all nodes have the same embedding. Lower train.encoder_rate or train.identity_rate."
        )


def _join(parts: Sequence[tuple[float, Matrix]], embeddings: Matrix, block: int) -> int:
    scaled = [to_half(to_single(matrix.read(block)) * np.float32(gain)) for gain, matrix in parts]
    embeddings.write(block, np.hstack(scaled))
    return block
