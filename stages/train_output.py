"""What training leaves for the embed stage: Eq. 2 for every node, as `learned.zarr`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from graphshoal.compute.halves import to_half, to_single
from graphshoal.compute.s3gc.rows import unit_rows
from graphshoal.errors import CollapseError
from graphshoal.stages.context import Context
from graphshoal.storage.checkpoints import Checkpoint
from graphshoal.storage.matrix import Matrix

_NAME = "learned.zarr"
_LEAST_SPREAD = 1e-4
_FIX = "Lower train.encoder_rate or train.identity_rate."


def task_bytes(block_rows: int, width: int, features: int) -> int:
    return block_rows * (12 * width + 4 * features)


def discard(context: Context) -> None:
    """Further training outdates it."""
    context.out.remove(_NAME)


def write(context: Context, checkpoint: Checkpoint, inputs: Sequence[Matrix], cuda: bool) -> None:
    settings = context.settings.train
    learned = Matrix.create(context.out, _NAME, context.blocks, settings.dimensions, np.float16)
    if checkpoint.epoch_walks and not settings.joint:
        inputs = ()  # the stored rows include the encoder's output
    with ExitStack() as stack:
        if inputs:
            from graphshoal.compute.s3gc.step import torch_threads

            stack.enter_context(torch_threads(1))
        task = partial(_encode, checkpoint, inputs, cuda and context.client is None, learned)
        needed = task_bytes(context.blocks.block_rows, learned.width, context.facts["propagate"]["width"])
        context.each(task, learned.missing(), "encode", needed)
    rows = to_single(learned.read((len(learned.blocks) - 1) // 2))
    if rows.var(axis=0).sum() < _LEAST_SPREAD and len(rows) > 16:
        raise CollapseError(f"Training collapsed: all nodes have the same embedding. {_FIX}")


def _encode(checkpoint: Checkpoint, inputs: Sequence[Matrix], cuda: bool, learned: Matrix, block: int) -> None:
    terms = [to_single(checkpoint.rows()[0].read(block))] if checkpoint.epoch_walks else []
    if inputs:
        from graphshoal.compute.s3gc.encoder import encode

        terms.append(encode(checkpoint.state()[0], inputs[0].read(block), inputs[1].read(block), cuda))
    rows = sum(terms[1:], terms[0])[:, : learned.width]
    if not np.isfinite(np.einsum("ij,ij->", rows, rows)):
        raise CollapseError(f"The embedding is not finite. {_FIX}")
    learned.write(block, to_half(unit_rows(rows)))
