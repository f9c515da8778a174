"""Scores of a clustering, from tables that add up over blocks of nodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import prefetch

_ENTRIES_AHEAD = 48


def contingency(classes: NDArray[Any], clusters: NDArray[Any], k: int) -> sparse.csr_array:
    """Nodes by cluster (rows) and class (columns). Those of class -1 are left out."""
    known = classes >= 0
    ones = np.ones(np.count_nonzero(known), np.int64)
    return sparse.csr_array((ones, (clusters[known], classes[known])), shape=(k, 2**31 - 1))


def label_scores(table: sparse.csr_array) -> dict[str, float]:
    """`nmi` divides by the arithmetic mean of the entropies, `nmi_geometric` as Eq. 25 of SEG_SC does."""
    cells = table.tocoo()
    counts = cells.data.astype(np.float64)
    cluster, kind = (np.unique(axis, return_inverse=True)[1] for axis in cells.coords)
    cluster_sizes, class_sizes, n = np.bincount(cluster, counts), np.bincount(kind, counts), counts.sum()

    of_clusters, of_classes = _entropy(cluster_sizes), _entropy(class_sizes)
    shared = min(max(of_clusters + of_classes - _entropy(counts), 0.0), of_clusters, of_classes)
    both_whole = len(counts) == 1

    together, by_cluster, by_class = (_pairs(sizes) for sizes in (counts, cluster_sizes, class_sizes))
    by_chance = by_cluster * by_class / max(_pairs(n), 1)
    one_to_one = len(counts) == len(cluster_sizes) == len(class_sizes)

    hit = _matched(cluster, kind, counts)
    f1 = 2 * counts[hit] / (cluster_sizes[cluster[hit]] + class_sizes[kind[hit]])
    scores = {
        "nmi": 2 * shared / (of_clusters + of_classes) if shared else both_whole,
        "nmi_geometric": shared / np.sqrt(of_clusters * of_classes) if shared else both_whole,
        "accuracy": counts[hit].sum() / n,
        "completeness": shared / of_clusters if of_clusters else 1,
        "f1": f1.sum() / len(class_sizes),
        "ari": 1 if one_to_one else (together - by_chance) / ((by_cluster + by_class) / 2 - by_chance),
    }
    return {name: float(value) for name, value in scores.items()}


def commonest(table: sparse.csr_array) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Each cluster's commonest class, and its share of the cluster's labelled nodes."""
    return table.argmax(axis=1), table.max(axis=1).toarray() / np.maximum(table.sum(axis=1), 1)


def _entropy(sizes: NDArray[Any]) -> float:
    shares = sizes / sizes.sum()
    return float(-(shares * np.log(shares)).sum())


def _pairs(sizes: Any) -> float:
    return float(np.sum(sizes * (sizes - 1) / 2))


def _matched(rows: NDArray[Any], columns: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.bool_]:
    """The cells of the one-to-one matching that covers most nodes (the Hungarian problem, kept sparse)."""
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if rows.max() > columns.max():
        rows, columns = columns, rows
    # The solver matches every row and takes no zeros: each row gets a spare column, and each weight one more.
    weights = sparse.csr_array((counts + 1, (rows.astype(np.int32), columns.astype(np.int32))))
    with_spares = sparse.hstack([weights, sparse.eye_array(weights.shape[0], format="csr")], format="csr")
    partner = min_weight_full_bipartite_matching(with_spares, maximize=True)[1]
    hit: NDArray[np.bool_] = partner[rows] == columns
    return hit


@kernel
def add_edge_weights(
    offsets: NDArray[np.int64],
    neighbours: NDArray[np.int32],
    weights: NDArray[np.float32],
    first_node: int,
    clusters: NDArray[Any],
    inside: NDArray[np.float64],
    volumes: NDArray[np.float64],
) -> None:
    """Add each row's weight to its cluster's volume, and to `inside` the part that stays in the cluster."""
    last = len(neighbours) - 1  # unsigned places spare Numba's test for a negative one
    for row in range(len(offsets) - 1):
        own, start, stop = clusters[first_node + row], offsets[row], offsets[row + 1]
        if len(weights):
            for entry in range(start, stop):
                prefetch(clusters, neighbours[np.uint64(min(entry + _ENTRIES_AHEAD, last))])
                inside[own] += weights[entry] * (clusters[np.uint32(neighbours[np.uint64(entry)])] == own)
                volumes[own] += weights[entry]
        else:
            staying = 0
            for entry in range(start, stop):
                prefetch(clusters, neighbours[np.uint64(min(entry + _ENTRIES_AHEAD, last))])
                staying += clusters[np.uint32(neighbours[np.uint64(entry)])] == own
            inside[own] += staying
            volumes[own] += stop - start


def modularity(inside: NDArray[Any], volumes: NDArray[Any]) -> float:
    return float(inside.sum() / volumes.sum() - np.square(volumes / volumes.sum()).sum())


def graph_scores(inside: NDArray[Any], volumes: NDArray[Any]) -> dict[str, float]:
    """Conductance is the mean of cut / min(volume, the rest's volume) over the clusters that have edges."""
    total, linked = volumes.sum(), volumes > 0
    smaller_side = np.minimum(volumes, total - volumes)
    cuts = np.maximum(volumes - inside, 0)
    conductances = np.divide(cuts, smaller_side, out=np.zeros(len(cuts)), where=smaller_side > 0)
    return {
        "modularity": modularity(inside, volumes),
        "conductance": float(conductances[linked].clip(max=1).mean()),
        "coverage": float(inside.sum() / total),
    }
