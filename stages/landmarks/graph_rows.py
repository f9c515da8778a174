"""The rows from which SEG_SC takes its landmarks when there is a graph: nodes that are well linked get alike rows."""

from functools import partial

import numpy as np

from graphshoal.compute.kernels.float16 import to_float16, to_float32
from graphshoal.compute.kernels.randomness import generator, key, sample_rows
from graphshoal.compute.segsc import signals
from graphshoal.stages.blockwise.diffusion import diffuse
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH, Graph
from graphshoal.storage.artifacts.matrix import Matrix

SPREAD = "spread"
"""The folder of these temporaries."""
FEATURE_HOPS = 6
_SAMPLE_ROWS = 8192


def spread_features(context: Context, features: Matrix) -> tuple[Matrix, int]:
    """The mean of X, ÂX, Â²X and so on, and the number of hops."""
    hops = context.settings.landmarks.hops or FEATURE_HOPS
    return diffuse(context, features, [1 / (hops + 1)] * (hops + 1), f"{SPREAD}/features"), hops


def spread_signals(context: Context) -> tuple[Matrix, int]:
    """A random projection of each node's row of Â^hops, and the number of hops."""
    out, asked = context.out, context.settings.landmarks.hops
    chosen = sample_rows(context.shape.nodes, _SAMPLE_ROWS, key(context.settings.seed, "mixing"))
    finished = (
        hops for hops in range(signals.MOST_HOPS + 1) if out.has(_note(hops)) and not _signals(context, hops).missing()
    )
    hops = max(finished, default=0)
    rows = _signals(context, hops)
    if not hops:
        task = partial(_draw_block, GRAPH.open(context), rows, context.settings.seed)
        context.each(task, rows.missing(), "random signals", 8 * rows.blocks.block_rows * rows.width)
    mixing = signals.Mixing(*out.load_json(_note(hops))) if hops else signals.Mixing(signals.WIDTH, False)
    while hops < (asked or signals.MOST_HOPS) and (asked or not mixing.enough):
        spent, step = rows, min(signals.HOPS_A_LOOK, (asked or signals.MOST_HOPS) - hops)
        hops += step
        # A walk alternates between two sides, so only an odd and an even hop together give them the same signals.
        weights = [0] * (step - 1) + ([0.5, 0.5] if context.shape.sources else [0, 1])
        rows = diffuse(context, spent, weights, f"{SPREAD}/{hops}")
        mixing = mixing.after(to_float32(rows.take(chosen)))
        out.save_json(_note(hops), mixing)
        out.remove(spent.name)
    return rows, hops


def _signals(context: Context, hops: int) -> Matrix:
    return Matrix.create(context.out, f"{SPREAD}/{hops}", context.blocks, signals.WIDTH, np.float16)


def _note(hops: int) -> str:
    return f"{SPREAD}/{hops}.json"


def _draw_block(graph: Graph, rows: Matrix, seed: int, block: int) -> None:
    rows.write(block, to_float16(signals.draw(graph.degrees(block), generator(seed, "signals", block))))
