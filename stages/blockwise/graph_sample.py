"""The CSR rows of a sample of nodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import frozen
from graphshoal.compute.s3gc.homophily import spaced_entries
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
