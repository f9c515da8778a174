"""What clusters seem to explain in random data of the same shape: E / H, with a margin."""

from functools import partial
from math import isqrt

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.clustering.assignment import Labels, Rows
from graphshoal.compute.clustering.evidence import Evidence, Partition, effective
from graphshoal.compute.clustering.kmeans import KMeans
from graphshoal.compute.clustering.score import edge_ratio
from graphshoal.compute.communities.graph import in_memory
from graphshoal.compute.communities.labels import count, singletons
from graphshoal.compute.communities.leiden import optimise
from graphshoal.compute.kernels.faiss_calls import call_faiss
from graphshoal.compute.kernels.randomness import generator, key
from graphshoal.compute.kernels.threads import Team

_MOST_ENTRIES = 2**15
_IN_A_LARGE_GRAPH = 0.78  # the least that chance reaches there; a smaller copy would understate it
_MOST_DRAWS, _REDRAWS = 8, 16
_RESOLUTIONS = (0.5, 1.0, 2.0)
_GRAPH_MARGIN, _TABLE_MARGIN = 1.1, 1.15
_NEIGHBOURS = 10


def graph_chance(evidence: Evidence, weights: Rows, seed: int) -> float:
    """The best that Leiden's moves find in random graphs with the sample's degrees and these weights."""
    random, least, found = generator(seed, "chance"), 0.0, []
    degrees = random.permutation(np.rint(np.diff(evidence.edges.indptr) / evidence.kept_share).astype(np.int64))
    degrees = degrees[degrees > 0]
    if degrees.sum() > _MOST_ENTRIES:
        least, degrees = _IN_A_LARGE_GRAPH, degrees[: np.cumsum(degrees).searchsorted(_MOST_ENTRIES) + 1]
        degrees = degrees.clip(max=len(degrees))
    stubs, nodes = np.repeat(singletons(len(degrees)), degrees), len(degrees)
    for draw in range(np.clip(_MOST_ENTRIES // 4 // len(stubs), 1, _MOST_DRAWS)):
        ends = _paired(stubs, random)
        upper = sparse.csr_array((np.ones(ends.shape[1], np.float32), tuple(ends)), (nodes, nodes))
        upper = sparse.triu(upper, 1, "csr")
        upper.data = random.choice(weights, upper.nnz)
        graph = (upper + upper.T).tocsr()
        linked = np.flatnonzero(np.diff(graph.indptr))
        shuffled = Evidence(linked, effective(graph[linked].sqrt()), 1.0, np.empty((len(linked), 0), np.float32))
        with Team(1) as team:
            swept = in_memory(graph.indptr, graph.indices, graph.data, team)
            moved = partial(optimise, swept, singletons(nodes), seed=key(seed, "chance", draw))
            found.append(max(_ratio(shuffled, moved(each)) for each in _RESOLUTIONS) if graph.nnz else 1)
    mean, spread = float(np.mean(found)), float(np.std(found))
    return max(_GRAPH_MARGIN * max(mean, least), mean + 2 * spread)


def _paired(stubs: Labels, random: np.random.Generator) -> Labels:
    """Random edges. Loops and repeats are drawn again with some of the others, or hubs would lose many edges."""
    ends = np.sort(random.permutation(stubs)[: len(stubs) // 2 * 2].reshape(2, -1), axis=0)
    for _ in range(_REDRAWS):
        again = np.ones(ends.shape[1], bool)
        again[np.unique(ends[0].astype(np.int64) << 32 | ends[1], return_index=True)[1]] = False
        again |= ends[0] == ends[1]
        again |= random.random(len(again)) < again.mean()
        ends[:, again] = np.sort(random.permutation(ends[:, again].ravel()).reshape(2, -1), axis=0)
    return ends


def table_evidence(rows: Rows, own: NDArray[np.intp], reached: int) -> Evidence:
    """A table has no edges, so each row's nearest rows stand in for them."""
    import faiss

    width = min(max(isqrt(len(rows)) - 1, 1), _NEIGHBOURS, len(rows) - 1)
    nearest = call_faiss(lambda: faiss.knn(rows, rows, width + 1)[1])
    is_other = nearest != np.arange(len(rows))[:, None]
    is_other[is_other.all(axis=1), -1] = False  # among equal rows, a row need not find itself
    entries = np.ones(len(rows) * width, np.float32), own[nearest[is_other]], width * np.arange(len(rows) + 1)
    return Evidence(own, sparse.csr_array(entries, (len(rows), reached)), 1.0, rows)


def table_chance(evidence: Evidence, k: int, seed: int) -> float:
    """What k-means finds in one Gaussian with the table's covariance."""
    spreads = np.sqrt(np.linalg.eigvalsh(evidence.covariance).clip(0))
    cloud = (generator(seed, "chance").standard_normal(evidence.numbers.shape) * spreads).astype(np.float32)
    labels = KMeans(seed, restarts=1).fit(cloud, min(k, len(cloud))).labels
    return max(_TABLE_MARGIN * _ratio(table_evidence(cloud, np.arange(len(cloud)), len(cloud)), labels), 1)


def _ratio(evidence: Evidence, labels: Labels) -> float:
    return edge_ratio(Partition(evidence.without_features(), labels, count(labels)).gains())
