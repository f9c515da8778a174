"""Levels where there is no graph, from each node's row of numbers.

Small k-means cells are merged by Ward's criterion. The cuts of that tree which give the shortest description are kept,
under a model of Gaussians whose covariances differ only in scale.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.clustering.assignment import Rows, assign
from graphshoal.compute.clustering.kmeans import KMeans
from graphshoal.compute.communities.gaussians import gaussian_evidence, round_evidence
from graphshoal.compute.communities.labels import Labels, compact, count, intersect, parents_of, singletons, sums
from graphshoal.compute.communities.selection import Evidence, shortest_chain, with_chain
from graphshoal.compute.kernels.randomness import generator, sample_rows
from graphshoal.hierarchy import Hierarchy, Level

Means = NDArray[np.float64]

SAMPLED_ROWS = 2**14
MOST_CELLS = 256
_ROWS_A_CELL = 8
_CUTS = 12


@dataclass(frozen=True)
class Table:
    rows: int
    width: int
    map: Callable[[Callable[[slice, Rows], Any]], Iterable[Any]]
    """Calls a function with each block's nodes and their rows, and yields the results in order."""
    take: Callable[[NDArray[np.int64]], Rows]
    """Gives the rows of ascending nodes."""

    def sums(self, labels: Labels, change: Callable[[slice, Rows], Rows] = lambda _, rows: rows) -> Means:
        """Of each label's rows, after `change`."""

        def of_block(nodes: slice, rows: Rows) -> tuple[Labels, Means]:
            present, places = np.unique(labels[nodes], return_inverse=True)
            return present, totals(places, change(nodes, rows))

        found = np.zeros((count(labels), self.width))
        for present, part in self.map(of_block):
            found[present] += part
        return found

    def means(self, labels: Labels) -> Means:
        return self.sums(labels) / np.maximum(sums(labels), 1)[:, None]


def find_levels(table: Table, kmeans: KMeans) -> Hierarchy:
    """If no level is supported, the one returned is a single cluster."""
    sample = table.take(sample_rows(table.rows, SAMPLED_ROWS, kmeans.seed))
    centres = kmeans.fit(sample, int(np.clip(len(sample) // _ROWS_A_CELL, 1, MOST_CELLS))).centres
    cells = compact(np.concatenate(list(table.map(lambda _, rows: assign(rows, centres)[0]))))
    means = table.means(cells)
    tree = _tree(_single(cells), means, np.zeros(len(means), np.int32))
    chain = shortest_chain(tree, _evidence(table, tree, means))
    return with_chain(tree, chain) if chain else _single(np.zeros(table.rows, np.int32))


def around(table: Table, communities: Hierarchy, clusters: Labels, kmeans: KMeans) -> tuple[Hierarchy, int]:
    """The levels, and the place of the clusters among them."""
    k, given = count(clusters), _single(clusters)
    if k > MOST_CELLS:
        means = table.means(clusters)
        groups = kmeans.fit(means.astype(np.float32), MOST_CELLS).labels
        cells = _single(groups[clusters])
        tree = given.beneath(_tree(cells, table.means(cells.finest), np.zeros(count(groups), np.int32)), groups)
        place = len(tree) - 1
    else:
        pieces = intersect(communities.finest, clusters)
        sizes, owners = sums(pieces), parents_of(pieces, clusters)
        by_size = np.argsort(sizes, kind="stable").astype(np.int32)
        # Slivers beyond what Ward's merges can afford join the largest piece of their cluster.
        joined, slivers = singletons(len(sizes)), by_size[: -2 * MOST_CELLS]
        joined[slivers] = parents_of(owners[by_size], by_size)[owners[slivers]]
        pieces = compact(joined)[pieces]
        means, owners = table.means(pieces), parents_of(pieces, clusters)
        tree = _tree(_single(pieces), means, owners)
        place = [len(level) for level in tree.levels].index(len(np.unique(owners)))
        tree = tree.renumbered(place, parents_of(tree.ancestors(place), owners))
    chain = shortest_chain(tree, _evidence(table, tree, means), [place])
    return with_chain(tree, chain), list(chain).index(place)


def finer_levels(table: Table, clusters: Labels, kmeans: KMeans) -> Iterator[Labels]:
    """Those that the rows support inside the clusters. A large table is read whole only if a sample has some."""
    if table.rows > 4 * SAMPLED_ROWS:
        nodes = sample_rows(table.rows, 2 * SAMPLED_ROWS, kmeans.seed)
        rows = table.take(nodes)
        sample = Table(
            len(rows), table.width, lambda function: [function(slice(None), rows)], lambda nodes: rows[nodes]
        )
        if next(finer_levels(sample, compact(clusters[nodes]), kmeans), None) is None:
            return
    found, place = around(table, find_levels(table, kmeans), clusters, kmeans)
    yield from map(found.labels, range(place + 1, len(found)))


def limit_size(table: Table, hierarchy: Hierarchy, most_nodes: int, seed: int) -> Hierarchy:
    """If a cluster of the finest level is too large, add a level at which none is.

    Such clusters are cut in two across their longest direction, again and again, into as few pieces as will do.
    """
    labels, random = hierarchy.finest, generator(seed, "directions")
    while (sizes := sums(labels).astype(np.int64)).max() > most_nodes:
        too_large = sizes > most_nodes
        nodes = np.flatnonzero(too_large[labels])
        along = _along_longest(table, np.where(too_large, np.cumsum(too_large), 0).astype(np.int32)[labels], random)
        nodes = nodes[np.lexsort((along[nodes], labels[nodes]))]
        pieces, starts = -(-sizes // most_nodes), np.cumsum(sizes * too_large) - sizes
        ends = starts + -(-sizes * (pieces // 2) // np.maximum(pieces, 1))
        beyond = nodes[np.arange(len(nodes)) >= ends[labels[nodes]]]
        labels = labels.copy()
        labels[beyond] += len(sizes)
        labels = compact(labels)
    if labels is hierarchy.finest:
        return hierarchy
    return _single(labels).beneath(hierarchy, parents_of(labels, hierarchy.finest))


def _along_longest(table: Table, labels: Labels, random: np.random.Generator) -> NDArray[np.float32]:
    """Each row's place along its cluster's first principal axis, after two power iterations."""
    means = table.means(labels).astype(np.float32)
    axes = random.standard_normal(means.shape, np.float32)

    def along(nodes: slice, rows: Rows) -> Rows:
        places: Rows = np.einsum("ij,ij->i", rows - means[labels[nodes]], axes[labels[nodes]])
        return places

    for _ in range(2):
        pulls = table.sums(labels, lambda nodes, rows: rows * along(nodes, rows)[:, None])
        axes[...] = pulls / np.maximum(np.linalg.norm(pulls, axis=1, keepdims=True), 1e-30)
    return np.concatenate(list(table.map(along)))


def _level(sizes: NDArray[Any]) -> Level:
    return Level(np.zeros(len(sizes), np.int32), sizes.astype(np.int64), np.zeros(len(sizes)), np.zeros(len(sizes)))


def _single(labels: Labels) -> Hierarchy:
    return Hierarchy(labels, (_level(sums(labels)),))


def _tree(cells: Hierarchy, means: Means, owners: Labels) -> Hierarchy:
    """The cells under the clearest cuts of Ward's tree. The cells of each owner merge first, and that is a cut too."""
    merges, costs = _ward(cells.levels[0].sizes.astype(np.float64), means.copy(), owners)
    jumps = np.diff(np.log(np.maximum(costs, 1e-9 * max(costs, default=0) + 1e-300)))
    cuts = {*(np.argsort(-jumps, kind="stable")[:_CUTS] + 1).tolist(), len(means) - len(np.unique(owners))}
    levels, roots = [cells.levels[0]], singletons(len(means))
    below = roots.copy()
    for done, (kept, gone) in enumerate(merges, 1):
        roots[roots == gone] = kept
        if done in cuts:
            parents, below = parents_of(below, compact(roots)), compact(roots)
            levels[:1] = _level(np.bincount(parents, levels[0].sizes)), replace(levels[0], parents=parents)
    return Hierarchy(cells.finest, tuple(levels))


def _ward(sizes: NDArray[np.float64], means: Means, owners: Labels) -> tuple[list[tuple[int, int]], list[float]]:
    """Each merge, as the cell that stands for both and the other, and the squared error that it adds."""

    def row(cell: int) -> NDArray[np.float64]:
        added = np.square(means - means[cell]).sum(axis=1) * sizes * sizes[cell] / (sizes + sizes[cell])
        return np.where((sizes > 0) & (owners == owners[cell]) & (np.arange(len(sizes)) != cell), added, np.inf)

    merges, costs, table = [], [], np.full((len(sizes), len(sizes)), np.inf)
    for _ in range(2):
        for cell in np.flatnonzero(sizes).tolist():
            table[cell] = row(cell)
        while np.isfinite(table.flat[cheapest := int(table.argmin())]):
            kept, gone = divmod(cheapest, len(sizes))
            merges.append((kept, gone))
            costs.append(table[kept, gone])
            means[kept] = np.average(means[[kept, gone]], 0, sizes[[kept, gone]])
            sizes[kept], sizes[gone] = sizes[kept] + sizes[gone], 0
            table[kept] = table[:, kept] = row(kept)
            table[gone] = table[:, gone] = np.inf
        owners = np.zeros_like(owners)
    return merges, costs


def _evidence(table: Table, tree: Hierarchy, means: Means) -> Evidence:
    """An upper level describes the means of the level below it, as the finest describes the rows."""
    sizes = tree.levels[-1].sizes
    centre = sizes @ means / table.rows
    scatter = reduce(np.add, table.map(lambda _, rows: (rows - centre).T @ (rows - centre)))
    squares = table.sums(tree.finest, lambda _, rows: np.square(rows - centre)).sum(axis=1)

    @cache
    def centred(level: int) -> Means:
        found = totals(tree.ancestors(level), (means - centre) * sizes[:, None])
        return found / np.maximum(tree.levels[level].sizes, 1)[:, None]

    @cache
    def evidence(level: int, below: int | None) -> float:
        if below is None:
            own = np.bincount(tree.ancestors(level), squares)
            return gaussian_evidence(scatter, tree.levels[level].sizes, centred(level), own)
        points, parents = centred(below) - centred(below).mean(axis=0), tree.ancestors(level, below)
        return round_evidence(points, parents, totals(parents, points) / np.bincount(parents).clip(1)[:, None])

    return evidence


def totals(labels: NDArray[np.integer], rows: NDArray[Any]) -> Means:
    """The sum of each label's rows."""
    if not len(labels):
        return np.zeros(rows.shape)
    return np.asarray(sparse.csc_array((np.ones(len(rows)), labels, np.arange(len(rows) + 1))) @ rows)
