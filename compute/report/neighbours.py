"""Each cluster's nearest others: by the edges between them, or in a table by their mean embeddings."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.report.ranking import Ranking
from graphshoal.hierarchy import Hierarchy

_WINDOW = 1024


def most_linked(hierarchy: Hierarchy, links: sparse.csr_array, count: int) -> list[Ranking]:
    """For each level, scored by their share of the weight that leaves the cluster. `links` are of the finest."""
    found, parents = list[Ranking](), np.empty(0, np.int32)
    for level in reversed(hierarchy.levels):
        if found:
            own = np.arange(len(parents) + 1, dtype=np.int32)
            merging = sparse.csr_array((np.ones(len(parents), np.float32), parents, own), (len(parents), len(level)))
            links = merging.T.tocsr() @ sparse.csr_array(
                (links.data, parents[links.indices], links.indptr), merging.shape
            )
            links.sort_indices()
        rows = np.repeat(np.arange(len(level), dtype=np.int32), np.diff(links.indptr))
        links.data[rows == links.indices] = 0
        ranking = Ranking.empty(len(level), count).offer(rows, links.indices, links.data)
        ranking.items[ranking.scores <= 0] = -1
        ranking.scores[:] /= np.maximum(links @ np.ones(len(level), np.float32), 1e-30)[:, None]
        found.insert(0, ranking)
        parents = level.parents
    return found


def tree_order(hierarchy: Hierarchy, level: int) -> NDArray[np.intp]:
    """A level's clusters, so that those under any one ancestor stand together."""
    return np.lexsort([hierarchy.ancestors(above, level) for above in range(level, -1, -1)])


def nearest_means(means: NDArray[np.float32], order: NDArray[np.intp], count: int) -> Ranking:
    """Among the clusters in `order`. If those are many, only among each one's close relatives."""
    ranking = Ranking.empty(len(means), count)
    for window in np.array_split(order, -(-len(order) // _WINDOW)):
        rows, own = means[window], np.arange(len(window))
        closeness = rows @ rows.T - np.einsum("ij,ij->i", rows, rows) / 2
        closeness[own, own] = -np.inf
        for _ in range(count):
            best = closeness.argmax(axis=1)
            ranking.offer(window, window[best], closeness[own, best])
            closeness[own, best] = -np.inf
    return ranking
