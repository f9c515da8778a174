"""The CSR rows of a sample of nodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import frozen
from graphshoal.storage.artifacts.graph import Adjacency, Graph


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
