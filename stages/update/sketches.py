"""A few numbers for each node that change when its features do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Rows
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import generator
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.matrix import Matrix

WIDTH = 4
PIECE_ROWS = 4096
_TOLERANCE = 0.05


def sketches(context: Context, features: Matrix) -> Rows:
    axes = generator(0, "sketch").standard_normal((features.width, WIDTH), np.float32)

    def of_block(block: int) -> Rows:
        rows = features.view(block)
        return np.concatenate(
            [to_float32(part) @ axes for part in np.split(rows, range(PIECE_ROWS, len(rows), PIECE_ROWS))]
        )

    blocks = range(len(features.blocks))
    with library_threads(1):  # their number would change the rounding
        found = context.local().map(of_block, blocks, "features", 8 * PIECE_ROWS * features.width)
        return np.concatenate(list(found))


def differ(before: NDArray[Any], after: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows differ by more than a small share of their length."""
    gaps = before - after
    return np.asarray(np.einsum("ij,ij->i", gaps, gaps) > _TOLERANCE**2 * np.einsum("ij,ij->i", before, before))
