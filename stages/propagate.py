"""Precompute ÂX and S_kX with Dask, and measure the homophily and triadic closure that decide how to train."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.randomness import generator, key, sample_rows
from graphshoal.compute.s3gc.homophily import Homophily
from graphshoal.compute.s3gc.schedule import hop_weights
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.diffusion import diffuse
from graphshoal.stages.blockwise.graph_sample import sampled_rows, sampled_wedges
from graphshoal.stages.blockwise.hops import hop_memory_bytes, hop_seconds, unit_gain
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.handles import DIFFUSED, FEATURES, ONE_HOP
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.results import PropagateResult

_BACKEND = "Numba SpMM, SciPy"
_SAMPLED_NODES = 2**14
_SAMPLED_ENTRIES = 2**19
_GATHERED_ROWS = 2**15


def run(context: Context) -> PropagateResult:
    if not context.results.features.width:
        return PropagateResult(backend="NumPy, Numba", width=0, closure=sampled_wedges(GRAPH.open(context)).closure)
    features = FEATURES.open(context)
    found = _measure(context, features)
    own, *others = hop_weights(context.settings, context.shape, found.significant)
    one_hop = diffuse(context, features, (0, 1), ONE_HOP.name)
    diffused = diffuse(context, one_hop, others or (0,), DIFFUSED.name, [(own, features)])
    verdict = "" if found.significant else ", no more than by chance"
    return PropagateResult(
        width=features.width,
        gains=(unit_gain(one_hop), unit_gain(diffused)),
        agreement=found.correlation,
        related=found.significant,
        close=found.strong,
        closure=sampled_wedges(GRAPH.open(context)).closure,
        hop_weights=[own, *others],
        notes=[f"feature homophily {found.correlation:.3f}{verdict}; S_k has {len(others)} hops"],
        backend=_BACKEND,
    )


def _measure(context: Context, features: Matrix) -> Homophily:
    """On a sample of nodes and of their edges, with one sweep over the CSR and two passes over the features."""
    graph = GRAPH.open(context)
    nodes = sample_rows(graph.blocks.rows, _SAMPLED_NODES, key(0, "agreement"))
    offsets, neighbours, weights = sampled_rows(graph, nodes, _SAMPLED_ENTRIES // len(nodes))
    owners = np.repeat(np.arange(len(nodes)), np.diff(offsets))
    weights = weights if graph.weighted else np.ones(len(neighbours), np.float32)
    if context.shape.sources and len(owners):
        nodes, owners, is_kept = _two_hops_apart(offsets, neighbours, owners)
        neighbours, weights = neighbours[is_kept], weights[is_kept]
    shares = (weights / np.bincount(owners, weights, len(nodes))[owners]).astype(np.float32)
    reached, places = np.unique(neighbours, return_inverse=True)
    picks = sparse.csc_array((shares, (owners, places)), (len(nodes), len(reached)))
    around, rows_of_nodes = (
        np.zeros((len(nodes), features.width), np.float32),
        to_float32(context.take(features, nodes)),
    )
    for start in range(0, len(reached), _GATHERED_ROWS):
        part = slice(start, start + _GATHERED_ROWS)
        around += picks[:, part] @ to_float32(context.take(features, reached[part]))
    usable = rows_of_nodes.any(axis=1) & around.any(axis=1)
    return Homophily.measure(rows_of_nodes[usable], around[usable])


def _two_hops_apart(offsets: NDArray[Any], neighbours: NDArray[Any], owners: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Only nodes of one kind can be alike, so one neighbour of each sampled node is compared with its others.

    Returns those neighbours, ascending; which of them each kept entry is compared with; and the entries that are kept.
    """
    lengths = np.diff(offsets)
    rows = np.flatnonzero(lengths)
    picked = offsets[rows] + generator(0, "two hops").integers(lengths[rows])
    nodes, places = np.unique(neighbours[picked], return_inverse=True)
    compared, is_kept = np.zeros(len(lengths), np.intp), np.ones(len(neighbours), np.bool_)
    compared[rows], is_kept[picked] = places, False
    return nodes, compared[owners[is_kept]], is_kept


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    width = min(shape.columns, settings.features.most_width(settings.method))
    if not width:
        return Need(0, 0, 0, 0, 0, "nothing: there are no features")
    hops, matrix_bytes = max(len(hop_weights(settings, shape)) - 1, 2), 2 * shape.nodes * width
    measuring = 64 * min(shape.entries, _SAMPLED_ENTRIES) + 36 * width * min(shape.nodes, _SAMPLED_NODES)
    least, ample = (max(needed, measuring) for needed in hop_memory_bytes(shape, settings, resources, width))
    seconds = hops * hop_seconds(shape, resources, width)
    return Need(least, ample, 2 * matrix_bytes, matrix_bytes * (hops > 2), seconds, _BACKEND)
