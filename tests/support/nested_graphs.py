"""Generated graphs with nested communities, and what must hold of any levels."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from graphshoal.compute.graph.nested_synth import nested

THREE_LEVELS = ((20, 60), (6, 6), (5, 5)), (0.5, 0.2, 0.15)


def symmetric(edges, nodes, weights=None):
    weights = np.ones(len(edges)) if weights is None else weights
    half = sparse.csr_array((weights.astype(np.float32), tuple(np.asarray(edges).T)), (nodes, nodes))
    return (half + half.T).sorted_indices()


def planted(nodes, edges, sizes, shares, exponent=None, hub=0, seed=0):
    """The adjacency matrix, and a column for each level."""
    graph = nested(nodes, edges, sizes, shares, exponent, hub, seed)
    return symmetric(np.concatenate([graph.block(block)[1] for block in range(graph.blocks)]), nodes), graph.levels()


def random_graph(nodes, edges, exponent=None, seed=0):
    return planted(nodes, edges, [(20, 20)], [0], exponent, seed=seed)[0]


def within(adjacency, labels):
    entries = adjacency.tocoo()
    stays = labels[entries.row] == labels[entries.col]
    return sparse.csr_array((entries.data[stays], (entries.row[stays], entries.col[stays])), adjacency.shape)


def are_connected(adjacency, labels):
    return connected_components(within(adjacency, labels))[0] == len(np.unique(labels))


def are_nested(columns):
    counts = [len(np.unique(column)) for column in columns.T]
    return np.all(np.diff(counts) > 0) and all(
        len(np.unique(columns[:, : level + 1], axis=0)) == count for level, count in enumerate(counts)
    )
