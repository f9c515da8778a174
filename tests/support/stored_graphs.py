"""SciPy graphs and arrays as stored artifacts."""

import numpy as np
from scipy import sparse

from graphshoal.storage.artifacts.graph import Adjacency, Graph, write_block
from graphshoal.storage.artifacts.matrix import Blocks, Matrix


def random_graph(nodes, edges, seed, weighted=False):
    random = np.random.default_rng(seed)
    ends = (nodes * random.random((2, edges)) ** 2).astype(int)  # a few hubs, and some isolated nodes
    upper = sparse.triu(sparse.coo_array((random.uniform(0.1, 50, edges), tuple(ends)), shape=(nodes, nodes)), 1)
    graph = (upper + upper.T).tocsr()
    return graph if weighted else graph.sign()


def store_graph(store, adjacency, block_rows, weighted=False):
    adjacency = sparse.csr_array(adjacency).sorted_indices()
    blocks = Blocks(adjacency.shape[0], min(block_rows, adjacency.shape[0]))
    for block in range(len(blocks)):
        rows = adjacency[slice(*blocks.span(block))]
        weights = rows.data if weighted else rows.data[:0]
        write_block(store, block, Adjacency(rows.indptr.astype("i8"), rows.indices.astype("i4"), weights.astype("f4")))
    graph = Graph(store, blocks, adjacency.nnz, weighted, float(adjacency.data.mean()))
    graph.save_header()
    return graph


def store_matrix(store, name, rows, blocks):
    matrix = Matrix.create(store, name, blocks, rows.shape[1], rows.dtype)
    for block in range(len(blocks)):
        matrix.write(block, rows[slice(*blocks.span(block))])
    return matrix
