"""Scores of a clustering, from tables that add up over blocks of nodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.hierarchy import entropy

_MOST_MATCHED = 2**12
"""Above so many contested clusters and as many classes, the rest of the matching is greedy."""


def contingency(classes: NDArray[Any], clusters: NDArray[Any], k: int) -> sparse.csr_array:
    """Nodes by cluster (rows) and class (columns). Those of class -1 are left out."""
    known = classes >= 0
    ones = np.ones(np.count_nonzero(known), np.int64)
    return sparse.csr_array((ones, (clusters[known], classes[known])), shape=(k, 2**31 - 1))


def merged(table: sparse.csr_array, parents: NDArray[Any], k: int) -> sparse.csr_array:
    """The table of a coarser level."""
    cells = table.tocoo()
    return sparse.csr_array((cells.data, (parents[cells.row], cells.col)), shape=(k, table.shape[1]))


def label_scores(table: sparse.csr_array) -> dict[str, float]:
    """`nmi` divides by the arithmetic mean of the entropies, `nmi_geometric` as Eq. 25 of SEG_SC does."""
    cells = table.tocoo()
    counts = cells.data.astype(np.float64)
    cluster, kind = (np.unique(axis, return_inverse=True)[1] for axis in cells.coords)
    cluster_sizes, class_sizes, n = np.bincount(cluster, counts), np.bincount(kind, counts), counts.sum()

    of_clusters, of_classes = entropy(cluster_sizes), entropy(class_sizes)
    shared = min(max(of_clusters + of_classes - entropy(counts), 0.0), of_clusters, of_classes)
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
    cells, classes, counts = table.tocoo(), np.zeros(table.shape[0], np.intp), np.zeros(table.shape[0])
    order = np.argsort(-cells.data, kind="stable")[::-1]  # the last one written stands
    classes[cells.row[order]], counts[cells.row[order]] = cells.col[order], cells.data[order]
    return classes, counts / np.maximum(np.bincount(cells.row, cells.data, len(counts)), 1)


def _pairs(sizes: Any) -> float:
    return float(np.sum(sizes * (sizes - 1) / 2))


def _matched(rows: NDArray[Any], columns: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.bool_]:
    """The cells of the one-to-one matching that covers most nodes (the Hungarian problem, kept sparse)."""
    hit, left = np.zeros(len(counts), np.bool_), np.argsort(-counts, kind="stable")
    while len(left):
        own_rows, own_columns = (np.unique(axis[left], return_inverse=True)[1] for axis in (rows, columns))
        (row_firsts, row_seconds), (column_firsts, column_seconds) = (
            _two_largest(axis, counts[left]) for axis in (own_rows, own_columns)
        )
        greedy = row_firsts[column_firsts[own_columns[row_firsts]] == row_firsts]
        # A cell that outweighs its rivals in its row and its column together is part of a best matching.
        taken = greedy[counts[left[greedy]] >= row_seconds[own_rows[greedy]] + column_seconds[own_columns[greedy]]]
        if 8 * len(taken) < (smaller_side := min(len(row_firsts), len(column_firsts))):
            if smaller_side <= _MOST_MATCHED:
                hit[left[_solved(own_rows, own_columns, counts[left])]] = True
                break
            taken = greedy
        hit[left[taken]] = True
        left = left[~(np.isin(own_rows, own_rows[taken]) | np.isin(own_columns, own_columns[taken]))]
    return hit


def _two_largest(groups: NDArray[Any], descending: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """For each group, the place of its largest value, and its second largest or 0."""
    firsts, seconds, others = np.empty(groups.max() + 1, np.intp), np.zeros(groups.max() + 1), descending.copy()
    firsts[groups[::-1]] = np.arange(len(groups))[::-1]
    others[firsts] = 0
    np.maximum.at(seconds, groups, others)
    return firsts, seconds


def _solved(rows: NDArray[Any], columns: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.bool_]:
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if rows.max() > columns.max():
        rows, columns = columns, rows
    # The solver matches every row and takes no zeros: each row gets a spare column, and each weight one more.
    weights = sparse.csr_array((counts + 1, (rows.astype(np.int32), columns.astype(np.int32))))
    with_spares = sparse.hstack([weights, sparse.eye_array(weights.shape[0], format="csr")], format="csr")
    partner = min_weight_full_bipartite_matching(with_spares, maximize=True)[1]
    hit: NDArray[np.bool_] = partner[rows] == columns
    return hit


def modularity(inside: NDArray[Any], volumes: NDArray[Any]) -> float:
    return float(inside.sum() / volumes.sum() - np.square(volumes / volumes.sum()).sum())


def bipartite_modularity(inside: NDArray[Any], volumes: NDArray[Any], source_volumes: NDArray[Any]) -> float:
    """Barber's (2007), whose null model joins only nodes of different sides."""
    return float(inside.sum() / volumes.sum() - source_volumes @ (volumes - source_volumes) / (volumes.sum() / 2) ** 2)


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
