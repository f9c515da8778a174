"""Each cluster's nearest others: by the edges between them, or in a table by their mean embeddings."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.report.ranking import Ranking
from graphshoal.hierarchy import Hierarchy

_WINDOW = 1024


def most_linked(hierarchy: Hierarchy, links: sparse.coo_array, count: int) -> list[Ranking]:
    """For each level, scored by their share of the weight that leaves the cluster. `links` are of the finest."""
    found = list[Ranking]()
    for level in reversed(hierarchy.levels):
        links = sparse.csr_array((links.data, links.coords), (len(level), len(level))).tocoo()  # sums the repeats
        found.insert(0, Ranking.empty(len(level), count).offer(links.row, links.col, links.data))
        found[0].scores[:] /= np.maximum(np.bincount(links.row, links.data, len(level)), 1e-30)[:, None]
        rows, columns = level.parents[links.row], level.parents[links.col]
        cut = rows != columns
        links = sparse.coo_array((links.data[cut], (rows[cut], columns[cut])), links.shape)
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
