"""The cheap methods that a default must not lose to. Each takes a problem and a seed, and returns clusters."""

import random

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize


def _prepared(problem, seed):
    """TF-IDF, centred and reduced to 64 columns."""
    return PCA(64, random_state=seed).fit_transform(TfidfTransformer().fit_transform(problem.features))


def _kmeans(rows, k, seed):
    return KMeans(k, n_init=10, random_state=seed).fit_predict(normalize(rows))


def kmeans(problem, seed):
    return _kmeans(_prepared(problem, seed), problem.k, seed)


def smoothing(problem, seed):
    """After SSGC: k-means on the mean of Â¹X to Â⁸X, plus 0.05 X."""
    looped = problem.graph + sparse.eye_array(problem.graph.shape[0], dtype=np.float32)
    scale = sparse.diags_array(looped.sum(axis=1) ** -0.5)
    adjacency, hop = (scale @ looped @ scale).tocsr(), _prepared(problem, seed)
    total = 0.05 * hop
    for _ in range(8):
        hop = adjacency @ hop
        total += hop / 8
    return _kmeans(total, problem.k, seed)


def leiden(problem, seed):
    """It maximises modularity, and so chooses its own number of clusters."""
    import igraph

    random.seed(seed)
    graph = igraph.Graph(problem.graph.shape[0], np.stack(sparse.triu(problem.graph).nonzero(), axis=1))
    return np.array(graph.community_leiden("modularity").membership)


def metis(problem, seed):
    import pymetis

    adjacency = pymetis.CSRAdjacency(problem.graph.indptr, problem.graph.indices)
    return np.array(pymetis.part_graph(problem.k, adjacency, options=pymetis.Options(seed=seed)).vertex_part)
