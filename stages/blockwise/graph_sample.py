"""The CSR rows of a sample of nodes, and the triangles at them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.graph import wedges
from graphshoal.compute.kernels.float16 import frozen
from graphshoal.compute.kernels.randomness import generator, key, sample_rows
from graphshoal.storage.artifacts.graph import Adjacency, Graph

_SAMPLED_WEDGES = 2**11


def sampled_rows(graph: Graph, ascending_nodes: NDArray[Any], most: int) -> Adjacency:
    """With at most `most` evenly spaced entries in each row."""
    cuts, parts = graph.blocks.cuts(ascending_nodes), []
    for block in np.flatnonzero(np.diff(cuts)).tolist():
        rows = graph.block(block, read_ahead=False)
        own = ascending_nodes[cuts[block] : cuts[block + 1]] - graph.blocks.span(block)[0]
        counts, entries = spaced_entries(rows.offsets, own, most)
        parts.append((counts, rows.neighbours[entries], rows.weights[entries if graph.weighted else slice(0)]))
    counts, neighbours, weights = map(np.concatenate, zip(*parts, strict=True))
    return Adjacency(frozen(np.concatenate([[0], np.cumsum(counts)])), frozen(neighbours), frozen(weights))


def spaced_entries(offsets: NDArray[np.int64], rows: NDArray[Any], most: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """At most `most` evenly spaced CSR entries of each row: how many each has, and the entries."""
    degrees = offsets[rows + 1] - offsets[rows]
    counts = np.minimum(degrees, most)
    owners = np.repeat(np.arange(len(rows)), counts)
    ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return counts, offsets[rows][owners] + (2 * ranks + 1) * degrees[owners] // (2 * counts[owners])


def sampled_wedges(graph: Graph) -> wedges.Wedges:
    blocks, random = graph.blocks, generator(0, "wedges")

    def by_block(nodes: NDArray[Any]) -> Iterator[tuple[Adjacency, NDArray[Any], slice]]:
        cuts = blocks.cuts(nodes)
        for block in np.flatnonzero(np.diff(cuts)).tolist():
            part = slice(cuts[block], cuts[block + 1])
            yield graph.block(block, read_ahead=False), nodes[part] - blocks.span(block)[0], part

    centres = sample_rows(blocks.rows, _SAMPLED_WEDGES, key(0, "wedges"))
    ends = np.hstack([wedges.draw(rows.offsets, rows.neighbours, own, random) for rows, own, _ in by_block(centres)])
    one, other = ends = ends[:, np.argsort(ends[0])]
    closed = [wedges.are_closed(*rows[:2], own, other[part]) for rows, own, part in by_block(one)]
    nodes, places = np.unique(ends.ravel(), return_inverse=True)
    degrees = np.concatenate([[], *(rows.offsets[own + 1] - rows.offsets[own] for rows, own, _ in by_block(nodes))])
    expected = degrees[places].reshape(2, -1).prod(axis=0) / max(graph.entries, 1)
    return wedges.Wedges(np.concatenate([np.empty(0, np.bool_), *closed]), expected)
