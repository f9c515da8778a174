"""Sums of powers of Â applied to a stored matrix, within the memory budget.

Â is never stored. A hop holds all rows of as many columns as fit, and sweeps the CSR once for each such slab.
Columns do not mix, so the result is the same under any budget.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.halves import bits, to_half, to_single
from graphshoal.compute.simd import LANES, aligned, padded
from graphshoal.compute.spmm import neighbour_sums
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Shape
from graphshoal.stages.context import Context
from graphshoal.storage.graph import Graph
from graphshoal.storage.matrix import Matrix
from graphshoal.storage.store import Store

Term = tuple[float, Matrix]

_TASK_BYTES_A_VALUE = 10
_SAMPLED_BLOCKS = 8
_ENTRIES_A_SECOND = 9e7  # on one thread, at 64 columns


@dataclass(frozen=True)
class Hop:
    """target = gain Â source + the sum of the terms."""

    graph: Graph
    symmetric: bool
    own_weight: float
    gain: float
    source: Matrix
    terms: tuple[Term, ...]
    target: Matrix

    def scales(self, block: int) -> NDArray[np.float32]:
        degrees = self.graph.degrees(block) + np.float32(self.own_weight)
        scales: NDArray[np.float32] = np.divide(1, degrees, out=np.zeros_like(degrees), where=degrees > 0)
        return np.sqrt(np.minimum(scales, 1e6)) if self.symmetric else scales


def diffuse(
    context: Context, source: Matrix, weights: Sequence[float], name: str, terms: Sequence[Term] = ()
) -> Matrix:
    """Write Σ_i weights[i] Â^i source + terms as `name`, by Horner's rule, with one sweep for each hop."""
    graph, settings = Graph.open(context.stores["ingest"]), context.settings.propagate
    hops = max(len(weights) - 1, 1)
    weights = [*weights, 0.0][: hops + 1]
    names = [*(f"{name}.hop{hop}" for hop in range(1, hops)), name]

    def matrix(hop: int) -> Matrix:
        return Matrix.create(context.out, names[hop], source.blocks, source.width, np.float16)

    whole = [hop for hop in range(hops) if context.out.names(names[hop]) and not matrix(hop).missing()]
    for hop in range(max(whole, default=-1) + 1, hops):
        added = [(weights[hops - 1 - hop], source), *(terms if hop == hops - 1 else ())]
        gain, before = (1.0, matrix(hop - 1)) if hop else (weights[hops], source)
        step = Hop(
            graph, settings.normalise == "symmetric", float(settings.self_loops), gain, before,
            tuple(term for term in added if term[0]), matrix(hop),
        )  # fmt: skip
        context.spread(partial(_sweep, step), step.target.missing())
        if hop:
            context.out.remove(names[hop - 1])
    for spent in names[:-1]:
        context.out.remove(spent)
    return matrix(hops - 1)


def unit_gain(matrix: Matrix) -> float:
    """The factor that makes the rows' mean squared length 1, judged from a few blocks."""
    blocks = np.unique(np.linspace(0, len(matrix.blocks) - 1, _SAMPLED_BLOCKS).round().astype(int)).tolist()
    squares = np.concatenate([np.einsum("ij,ij->i", *[to_single(matrix.read(block))] * 2) for block in blocks])
    return float(squares.mean(dtype=np.float64) ** -0.5) if squares.any() else 1.0


def hop_memory_bytes(shape: Shape, settings: Settings, resources: Resources, width: int) -> tuple[int, int]:
    """The least that a hop needs, and the most that it takes."""
    task = _task_bytes(min(settings.ingest.block_rows, shape.nodes), width)
    return 2 * LANES * shape.nodes + task, 2 * padded(width) * shape.nodes + resources.threads * task


def hop_seconds(shape: Shape, resources: Resources, width: int) -> float:
    entries = (shape.entries + 30 * shape.nodes) * max(width, 32) / 64
    return entries / (_ENTRIES_A_SECOND * math.pow(resources.threads, 0.8))


def _task_bytes(block_rows: int, width: int) -> int:
    return _TASK_BYTES_A_VALUE * block_rows * padded(width)


def _sweep(hop: Hop, context: Context, blocks: Sequence[int]) -> None:
    nodes, width = hop.source.blocks.rows, padded(hop.source.width)
    task_bytes = _task_bytes(hop.source.blocks.block_rows, width)
    room = context.resources.spare_bytes()
    room -= min(context.resources.threads * task_bytes, max(room // 4, task_bytes))
    slabs = -(-width // max(room // (2 * nodes) // LANES * LANES, LANES))
    slab_width = padded(-(-width // slabs))
    slab = aligned(nodes, slab_width, np.float16)
    for first in range(0, width, slab_width):
        load = partial(_load, hop, slab, first)
        slab.reshape(-1)[::2048] = 0  # touched, so that the budget sees it when the tasks are counted
        context.each(load, range(len(hop.source.blocks)), "load rows", task_bytes)
        context.each(partial(_multiply, hop, slab, first), blocks, f"Â into {hop.target.name}", task_bytes)


def _read_columns(matrix: Matrix, block: int, first: int, into: NDArray[np.float16]) -> None:
    if into.shape[1] == matrix.width:
        matrix.read(block, into)
        return
    rows = matrix.read(block)[:, first : first + into.shape[1]]
    into[:, : rows.shape[1]], into[:, rows.shape[1] :] = rows, 0


def _load(hop: Hop, slab: NDArray[np.float16], first: int, block: int) -> None:
    into = slab[slice(*hop.source.blocks.span(block))]
    _read_columns(hop.source, block, first, into)
    if hop.symmetric:
        into[:] = to_half(to_single(into) * hop.scales(block)[:, None])


def _multiply(hop: Hop, slab: NDArray[np.float16], first: int, block: int) -> None:
    start, stop = hop.source.blocks.span(block)
    columns = slice(first, min(first + slab.shape[1], hop.source.width))
    rows = np.empty((stop - start, slab.shape[1]), np.float16)
    terms = np.empty((len(hop.terms), *rows.shape), np.float16)
    term_weights = np.array([weight for weight, _ in hop.terms], np.float32)
    for (_, matrix), into in zip(hop.terms, terms, strict=True):
        _read_columns(matrix, block, first, into)
    neighbour_sums(
        *hop.graph.block(block), hop.graph.mean_weight, bits(slab), start, hop.own_weight,
        np.float32(hop.gain) * hop.scales(block), bits(terms), term_weights, bits(rows),
    )  # fmt: skip
    rows = rows[:, : columns.stop - first]

    # The columns of earlier slabs wait in scratch files until the last slab completes the block.
    waiting, name = Store(hop.target.store.scratch(), durable=False), f"{hop.target.name}/{slab.shape[1]}/{block}"
    if columns.stop < hop.source.width:
        waiting.put(f"{name}/{first}", rows)
        return
    if first:
        earlier = [waiting.mapped(f"{name}/{at}", np.float16) for at in range(0, first, slab.shape[1])]
        rows = np.hstack([*(part.reshape(len(rows), -1) for part in earlier), rows])
        waiting.remove(name)
    hop.target.write(block, rows)
