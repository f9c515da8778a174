"""Bring the earlier embedding up to date, in its own space. Rows that have no reason to change keep their bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.clustering.assignment import Rows
from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.graph.new_nodes import Links, Neighbourhood
from graphshoal.compute.kernels.float16 import to_float16, to_float32
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.segsc.model import MODEL, Model
from graphshoal.compute.update.differences import Mask, changed_shares, picked_rows
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.diffusion import diffuse
from graphshoal.stages.blockwise.hops import hop_memory_bytes, hop_seconds
from graphshoal.stages.blockwise.inferred_rows import Smoothing, inferred_rows
from graphshoal.stages.context import Context
from graphshoal.stages.landmarks import graph_rows
from graphshoal.stages.update.sketches import PIECE_ROWS, differ, sketches
from graphshoal.storage.artifacts.carried import CARRIED_NODES, EARLIER_LEVELS, RowState
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.handles import CARRIED_EMBEDDINGS, EMBEDDINGS, FEATURES
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.results import EmbedResult

_STALE_SHARE = 0.25
"""A row is refreshed once this share of its node's edges has changed."""
_EXACT_SHARE = 0.05
"""If more of the rows are refreshed, S_kX is computed anew for all."""
_BATCH_VALUES = 2**23
_BACKEND = "Numba, SciPy"


def run(context: Context) -> EmbedResult:
    carried, results = CARRIED_EMBEDDINGS.open(context), context.results
    out = EMBEDDINGS.create(context.out, context.blocks, carried.width)
    if context.settings.method == "segsc" and results.features.width:
        nothing = np.zeros(context.shape.nodes, np.float32)
        RowState(nothing, _encode(context, carried, out), nothing[:0]).save(context.out)
    else:
        _refresh(context, carried, out).save(context.out)
    context.out.remove(graph_rows.SPREAD)
    return EmbedResult(backend=_BACKEND, learned_width=results.embed.learned_width)


def _encode(context: Context, carried: Matrix, out: Matrix) -> Mask:
    """SEG_SC's encoder takes any row. Returns the nodes whose rows have changed."""
    model, source = Model.from_arrays(context.store("carry").load_arrays(MODEL)), FEATURES.open(context)
    if context.shape.entries:
        source = graph_rows.spread_features(context, source)[0]

    def of_block(block: int) -> Mask:
        before, after = carried.read(block), model.embed(source.view(block))
        altered = differ(to_float32(before), after)
        before[altered] = to_float16(after[altered])
        out.write(block, before)
        return altered

    with library_threads(1):
        found = context.local().map(
            of_block, range(len(out.blocks)), "encode", _task_bytes(out.blocks.block_rows, out.width)
        )
        return np.concatenate(list(found))


def _refresh(context: Context, carried: Matrix, out: Matrix) -> RowState:
    """New nodes get their rows as in `assign`. A stale row goes that way by the share of its edges that changed."""
    nodes, graph, blocks = CARRIED_NODES.open(context), GRAPH.open(context), context.blocks
    smoothing, is_new = Smoothing.of(context.settings, context.results), EARLIER_LEVELS.open(context).finest < 0
    degrees = np.concatenate([graph.degrees(block) for block in range(len(blocks))])
    stale = (nodes.stale + changed_shares(nodes.changed, degrees * (graph.mean_weight if graph.weighted else 1))).clip(
        0, 1
    )
    stale[is_new], altered, exact = 1, is_new.copy(), None
    sketched = sketches(context, FEATURES.open(context)) if context.results.features.width else nodes.sketches
    if len(nodes.sketches):
        altered |= differ(nodes.sketches, sketched)
        np.copyto(sketched, nodes.sketches, where=~altered[:, None])  # so that small changes add up
    is_due = (stale >= _STALE_SHARE) | altered
    if smoothing and (is_due.mean() > _EXACT_SHARE or not len(nodes.sketches)):
        spread = context.results.propagate
        weights = [spread.diffused_scale * weight for weight in spread.hop_weights]
        exact = diffuse(context, FEATURES.open(context), weights, f"{graph_rows.SPREAD}/diffused")
    batches = _inferred(context, carried, np.flatnonzero(is_due), is_new, smoothing, nodes.points)
    first, due, inferred = smoothing.first_column if smoothing else out.width, np.empty(0, np.intp), nodes.points[:0]
    for block in range(len(blocks)):
        (start, stop), rows = blocks.span(block), carried.read(block)
        left = np.count_nonzero(is_due[start:stop])
        while left:
            if not len(due):
                due, inferred = next(batches)
            own, new = due[:left], inferred[:left]
            before = to_float32(rows[own - start])
            # A node that has lost all its edges keeps what it had learned.
            shares = np.where(is_new[own] | (degrees[own] > 0), stale[own], 0)[:, None]
            after = before + shares * (new - before)
            after[altered[own], first:] = new[altered[own], first:]
            rows[own - start], due, inferred, left = (
                to_float16(after),
                due[len(own) :],
                inferred[len(own) :],
                left - len(own),
            )
        if exact:
            smoothed, before = exact.view(block), carried.view(block)[:, first:]
            for at in range(0, len(rows), PIECE_ROWS):
                piece = slice(at, at + PIECE_ROWS)
                differs = differ(to_float32(before[piece]), to_float32(smoothed[piece]))
                rows[piece, first:] = np.where(differs[:, None], smoothed[piece], before[piece])
                if not len(nodes.sketches):
                    altered[start:stop][piece] |= differs
        if not out.has(block):
            out.write(block, rows)
    return RowState(np.where(is_due, np.float32(0), stale), altered, sketched)


def _inferred(
    context: Context, carried: Matrix, due: NDArray[Any], is_new: Mask, smoothing: Smoothing | None, centres: Rows
) -> Iterator[tuple[NDArray[Any], Rows]]:
    """Batches of the nodes, in order, with the rows that their neighbours and features suggest."""
    graph, blocks, n = GRAPH.open(context), context.blocks, context.shape.nodes
    lengths = np.concatenate([np.diff(graph.offsets(block)).astype(np.int32) for block in range(len(blocks))])[due]
    for nodes in np.split(due, np.flatnonzero(np.diff(np.cumsum(lengths + 1) // (_BATCH_VALUES // carried.width))) + 1):
        cuts = blocks.cuts(nodes)
        parts = [
            picked_rows(graph.block(block), nodes[cuts[block] : cuts[block + 1]] - blocks.span(block)[0], n)
            for block in np.flatnonzero(np.diff(cuts)).tolist()
        ]
        entries = sparse.vstack(parts).tocoo()
        places = np.searchsorted(nodes, entries.col).clip(max=len(nodes) - 1)
        kept = ~is_new[entries.col] | (nodes[places] == entries.col)
        ends = np.where(is_new[entries.col], n + places, entries.col)
        around = Neighbourhood.of(
            Links(n + entries.row[kept].astype(np.int64), ends[kept], entries.data[kept]), n, len(nodes)
        )
        means = around.extend(to_float32(context.take(carried, around.known)))
        own = to_float32(context.take(FEATURES.open(context), nodes)) if smoothing else means
        yield nodes, inferred_rows(context.settings.method, smoothing, centres, means, around.reached(), own)


def _task_bytes(block_rows: int, width: int) -> int:
    return 16 * block_rows * width + 2**25


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    n, width = shape.nodes, embedding_width(shape, settings)
    columns = min(shape.columns, settings.features.most_width(settings.method)) * bool(shape.entries)
    least, ample = hop_memory_bytes(shape, settings, resources, columns) if columns else (0, 0)
    task = _task_bytes(min(settings.ingest.block_rows, n), width)
    refreshing = (
        min(12 * _BATCH_VALUES, 12 * width * (shape.entries + n)) + 4 * min(settings.ingest.block_rows, n) * width
    )
    least = 80 * n + max(least, task if settings.method == "segsc" else 0, refreshing)
    seconds = 0.05 + n * width / 2e8 + (2 * hop_seconds(shape, resources, columns) if columns else 0)
    return Need(
        least,
        max(least, 80 * n + max(ample, resources.threads * task)),
        2 * n * width + 21 * n,
        4 * n * columns,
        seconds,
        _BACKEND,
    )
