"""Exact weights between a few chosen communities, from one sweep. They put right what a sample only estimates."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.communities.aggregate import aggregate
from graphshoal.compute.communities.graph import SweptGraph, Window, in_memory
from graphshoal.compute.communities.labels import Labels, singletons
from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import prefetch
from graphshoal.hierarchy import Hierarchy

_PARTNERS = 6
_ENTRIES_AHEAD = 48


def strong_pairs(graph: SweptGraph, labels: Labels, seed: int, parents: Labels | None = None) -> SweptGraph:
    """The graph of communities, for deciding which of them merge.

    In a sample, a few edges that were drawn by chance would decide that. So it only names each community's heaviest
    partners, which get their exact weights. The other pairs are left out.
    """
    coarse = aggregate(graph, labels, seed, parents)
    if coarse.unit == graph.unit:
        return coarse
    (window,), partners = coarse.windows(), np.full((coarse.nodes, _PARTNERS), -1, np.int32)
    graph.team.each(partial(_heaviest, window, partners), window.shares(graph.team))
    coarse = replace(coarse, windows=list)
    del window
    weights = _weights_in_ranges(graph, labels, partners, np.ones_like(partners)).astype(np.float32)
    offsets = np.append(0, np.cumsum((named := partners >= 0).sum(axis=1)))
    pairs = sparse.csr_array((weights[named], partners[named], offsets), (coarse.nodes, coarse.nodes))
    pairs = pairs.maximum(pairs.T)
    exact = in_memory(pairs.indptr, pairs.indices, pairs.data, graph.team)
    return replace(coarse, windows=exact.windows, entries=exact.entries, unit=graph.unit)


def weighed(graph: SweptGraph, hierarchy: Hierarchy) -> Hierarchy:
    """With the exact inside weights of every level."""
    ranks = singletons(len(hierarchy.levels[0]))
    for level in hierarchy.levels[1:]:  # so that each community of each level is a range of finest ones
        order, ranks = np.argsort(ranks[level.parents], kind="stable"), np.empty(len(level), np.int32)
        ranks[order] = singletons(len(level))
    order, labels, levels = np.argsort(ranks), ranks[hierarchy.finest], list(hierarchy.levels)
    step = max(graph.nodes // len(ranks), _PARTNERS)  # levels to a sweep, in memory that follows the nodes
    for first in range(0, len(levels), step):
        places = range(len(levels))[first : first + step]
        starts, lengths = np.empty((2, len(ranks), len(places)), np.int32)
        for column, place in enumerate(places):
            above = hierarchy.ancestors(place)[order]
            starts[:, column] = np.maximum.accumulate(np.where(np.diff(above, prepend=-1), singletons(len(above)), 0))
            lengths[:, column] = np.bincount(above)[above]
        for place, weights in zip(places, _weights_in_ranges(graph, labels, starts, lengths).T, strict=True):
            inside = np.bincount(hierarchy.ancestors(place)[order], weights, len(levels[place]))
            levels[place] = replace(levels[place], inside=inside.astype(np.float64))
    return Hierarchy(hierarchy.finest, tuple(levels))


def _weights_in_ranges(graph: SweptGraph, labels: Labels, starts: Labels, lengths: Labels) -> NDArray[np.float64]:
    """For each community and each of its ranges of labels, the weight of its entries that end in the range."""
    totals = np.zeros(starts.shape)
    for window in graph.windows():
        of_rows = np.zeros((len(window.offsets) - 1, starts.shape[1]), np.float32)
        graph.team.each(partial(_weigh, window, labels, starts, lengths, of_rows), window.shares(graph.team))
        _add_rows(labels[window.first : window.first + len(of_rows)], of_rows, totals)
    return totals


@kernel
def _weigh(
    window: Window, labels: Labels, starts: Labels, lengths: Labels, out: NDArray[np.float32], rows: tuple[int, int]
) -> None:
    first, offsets, neighbours, weights = window
    last, width = len(neighbours) - 1, starts.shape[1]
    met, met_weights = np.empty(256, np.int32), np.ones(256, np.float32)
    for row in range(rows[0], rows[1]):
        own, ahead = labels[first + row], labels[min(first + row + 4, len(labels) - 1)]
        prefetch(starts, ahead * width)
        prefetch(lengths, ahead * width)
        for piece in range(offsets[row], offsets[row + 1], len(met)):
            found = min(len(met), offsets[row + 1] - piece)
            for at in range(found):
                prefetch(labels, neighbours[np.uint64(min(piece + at + _ENTRIES_AHEAD, last))])
                met[at] = labels[np.uint32(neighbours[np.uint64(piece + at)])]
                if len(weights):
                    met_weights[at] = weights[np.uint64(piece + at)]
            for column in range(width):
                start, length, total = starts[own, column], np.uint32(lengths[own, column]), np.float32(0)
                for at in range(found):
                    total += met_weights[at] * np.float32(np.uint32(met[at] - start) < length)
                out[row, column] += total


@kernel
def _add_rows(labels: Labels, rows: NDArray[np.float32], totals: NDArray[np.float64]) -> None:
    for row in range(len(rows)):
        prefetch(totals, labels[min(row + 8, len(rows) - 1)] * rows.shape[1])
        for column in range(rows.shape[1]):
            totals[labels[row], column] += rows[row, column]


@kernel
def _heaviest(window: Window, partners: Labels, rows: tuple[int, int]) -> None:
    best = np.empty(_PARTNERS, np.float32)
    for row in range(rows[0], rows[1]):
        best[:], lightest = 0, 0
        for entry in range(window.offsets[row], window.offsets[row + 1]):
            if window.weights[entry] > best[lightest]:
                best[lightest], partners[row, lightest] = window.weights[entry], window.neighbours[entry]
                for place in range(_PARTNERS):
                    if best[place] < best[lightest]:
                        lightest = place
