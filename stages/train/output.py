"""What training leaves for the embed stage: Eq. 2 for every node."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import to_float16, to_float32
from graphshoal.compute.kernels.lengths import unit
from graphshoal.compute.kernels.simd import padded
from graphshoal.compute.s3gc import fused_encoder
from graphshoal.compute.s3gc.weights import Weights
from graphshoal.errors import CollapseError
from graphshoal.stages.context import Context
from graphshoal.stages.train.budget import ENCODED_ROWS, block_bytes
from graphshoal.storage.artifacts.handles import LEARNED
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.checkpoints import Checkpoint

_LEAST_SPREAD = 1e-4
FIX = "Lower train.encoder_rate or train.identity_rate."


def encoded(
    weights: Weights, inputs: Sequence[Matrix], block: int, shape: tuple[int, int]
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """The encoder's output for a block, or zeros without `inputs`, in pieces that stay in the cache."""
    parts = [matrix.view(block) for matrix in inputs]
    for start in range(0, shape[0], ENCODED_ROWS):
        piece = slice(start, min(start + ENCODED_ROWS, shape[0]))
        if parts:
            yield piece, fused_encoder.encode(weights, parts[0][piece], parts[1][piece])
        else:
            yield piece, np.zeros((piece.stop - start, shape[1]), np.float32)


def discard(context: Context) -> None:
    """Further training outdates it."""
    context.out.remove(LEARNED.name)


def write(context: Context, checkpoint: Checkpoint, inputs: Sequence[Matrix]) -> None:
    settings = context.settings.train
    learned = LEARNED.create(context.out, context.blocks, settings.dimensions)
    if checkpoint.epoch_walks and not settings.joint:
        inputs = ()  # the stored rows include the encoder's output
    weights = checkpoint.state()[0] if inputs else {}
    identity = checkpoint.rows()[0] if checkpoint.epoch_walks else None
    needed = block_bytes(context.blocks.block_rows, learned.width, context.results.propagate.width)
    context.each(partial(_encode, weights, inputs, identity, learned), learned.missing(), "encode", needed)
    rows = to_float32(learned.read((len(learned.blocks) - 1) // 2))
    if rows.var(axis=0).sum() < _LEAST_SPREAD and len(rows) > 16:
        raise CollapseError(f"Training collapsed: all nodes have the same embedding. {FIX}")


def _encode(weights: Weights, inputs: Sequence[Matrix], identity: Matrix | None, learned: Matrix, block: int) -> None:
    start, stop = learned.blocks.span(block)
    stored, out = identity.read(block) if identity else None, np.empty((stop - start, learned.width), np.float16)
    for piece, rows in encoded(weights, inputs, block, (len(out), padded(learned.width))):
        if stored is not None:
            rows += to_float32(stored[piece])
        if not np.isfinite(np.einsum("ij,ij->", rows, rows)):
            raise CollapseError(f"The embedding is not finite. {FIX}")
        out[piece] = to_float16(unit(rows[:, : learned.width]))
    learned.write(block, out)
