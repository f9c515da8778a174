"""Each cluster's nearest others: by the edges between them, or in a table by their mean embeddings."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.report.ranking import Ranking
from graphshoal.hierarchy import Hierarchy, Labels

_WINDOW = 1024


def merged_links(links: sparse.coo_array, parents: Labels, count: int) -> sparse.coo_array:
    """The weights between different clusters, once each belongs to its parent."""
    rows, columns = parents[links.row], parents[links.col]
    cut = rows != columns
    return sparse.csr_array((links.data[cut], (rows[cut], columns[cut])), (count, count)).tocoo()


def most_linked(links: sparse.coo_array, count: int) -> Ranking:
    """Scored by their share of the weight that leaves the cluster."""
    ranking = Ranking.empty(links.shape[0], count)
    ranking.offer(links.row, links.col, links.data)
    ranking.scores[:] /= np.maximum(np.bincount(links.row, links.data, links.shape[0]), 1e-30)[:, None]
    return ranking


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
