"""Random graphs with planted clusters, drawn block by block without repeats and without holding any edges.

Nodes are ranked by weight, and rank r is in cluster r % k. Ranks are cut into bands of one weight each. A cell is
all pairs between two bands, either within or across clusters, and takes its edges from the front of a random
permutation of those pairs. So edges are distinct by construction, and any share of a cell can be drawn alone.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.randomness import draw, generator, key, shuffled, uniform

_WITHIN, _ACROSS, _STAR = 0, 1, 2
_CELL = np.dtype([(field, np.int64) for field in ("kind", "start", "size", "other_start", "pairs", "edges")])
_BAND_GROWTH = 1.25
_BLOCK_EDGES = 2**20


@dataclass(frozen=True)
class PlantedGraph:
    cells: NDArray[Any]
    k: int
    seed: int
    ids: NDArray[np.int32]
    """The node that has each rank."""

    @property
    def edges(self) -> int:
        return int(self.cells["edges"].sum())

    @property
    def blocks(self) -> int:
        return -(-self.edges // _BLOCK_EDGES)

    def labels(self) -> NDArray[np.int32]:
        labels = np.empty_like(self.ids)
        for cluster in range(self.k):
            labels[self.ids[cluster :: self.k]] = cluster
        return labels

    def block(self, block: int) -> tuple[int, NDArray[np.int32]]:
        """The position of a block in the edge list, and its edges: an even share of every cell, shuffled."""
        phases = np.arange(len(self.cells)) % self.blocks  # so that small cells do not all fall into one block
        starts, stops = ((self.cells["edges"] * at + phases) // self.blocks for at in (block, block + 1))
        out = np.empty((int((stops - starts).sum()), 2), np.int32)
        _draw_cells(self.cells, starts, stops, self.k, key(self.seed, "pairs"), out)
        _disguise(self.ids, key(self.seed, "order", block), out)
        return int(starts.sum()), out


def block_model(nodes: int, k: int, p: float, q: float, seed: int) -> PlantedGraph:
    """Section 3.5 of S3GC: a pair is an edge with probability p within a cluster, and q across clusters."""
    cells, _ = _cells(nodes, k, [0, nodes // k], 0.0)
    cells["edges"] = generator(seed, "counts").binomial(cells["pairs"], np.where(cells["kind"] == _WITHIN, p, q))
    return PlantedGraph(cells, k, seed, _ids(nodes, seed))


def power_law(nodes: int, edges: int, k: int, within: float, exponent: float, hub: int, seed: int) -> PlantedGraph:
    """Exactly so many edges, with P(degree = d) ~ d^-exponent. `hub` of them join one node to random others."""
    ranked = nodes - bool(hub)
    cuts = [0]
    while cuts[-1] < ranked // k:
        cuts.append(min(int(cuts[-1] * _BAND_GROWTH) + 1, ranked // k))
    cells, weights = _cells(ranked, k, cuts, 1 / (exponent - 1))
    inside = cells["kind"] == _WITHIN
    room_inside, room_across = (int(cells["pairs"][kind].sum()) for kind in (inside, ~inside))
    edges_inside = min(max(int(within * (edges - hub)), edges - hub - room_across), room_inside)
    for kind, count in ((inside, edges_inside), (~inside, edges - hub - edges_inside)):
        cells["edges"][kind] = _share(count, cells["pairs"][kind], weights[kind])
    star = np.array([(_STAR, ranked, 1, 0, ranked, hub)], _CELL)
    return PlantedGraph(np.concatenate([cells, star]), k, seed, _ids(nodes, seed))


def gaussian_rows(
    labels: NDArray[np.int32], centres: NDArray[np.float32], sigma: float, random: np.random.Generator
) -> NDArray[np.float32]:
    rows = random.standard_normal((len(labels), centres.shape[1]), np.float32)
    rows *= sigma
    rows += centres[labels]
    return rows


def _ids(nodes: int, seed: int) -> NDArray[np.int32]:
    ids = np.arange(nodes, dtype=np.int32)
    generator(seed, "ids").shuffle(ids)
    return ids


def _cells(nodes: int, k: int, cuts: list[int], decay: float) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Every pair of nodes in one cell, and each cell's weight. Cuts count rows of k ranks; the rest is a band too."""
    bands = [(low * k, (high - low) * k, ((low + high) / 2) ** -decay) for low, high in itertools.pairwise(cuts)]
    if nodes % k:
        bands.append((nodes - nodes % k, nodes % k, (cuts[-1] + 0.5) ** -decay))
    cells, weights = [], []
    for (other, other_size, other_weight), (start, size, weight) in itertools.combinations_with_replacement(bands, 2):
        pairs = math.comb(size, 2) if start == other else size * other_size
        inside = k * math.comb(size // k, 2) if start == other else pairs // k
        cells += [(_WITHIN, start, size, other, inside, 0), (_ACROSS, start, size, other, pairs - inside, 0)]
        weights += 2 * [weight * other_weight]
    return np.array(cells, _CELL), np.array(weights)


def _share(total: int, pairs: NDArray[np.int64], weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """Whole numbers that sum to `total`, in proportion to pairs x weights, and none above its pairs."""
    low, high = 0.0, 1 / weights.min()
    for _ in range(200):
        scale = (low + high) / 2
        low, high = (scale, high) if (pairs * np.minimum(scale * weights, 1)).sum() <= total else (low, scale)
    exact = pairs * np.minimum(low * weights, 1)
    counts: NDArray[np.int64] = exact.astype(np.int64)
    by_remainder = np.argsort(counts - exact, kind="stable")
    counts[by_remainder[(counts < pairs)[by_remainder]][: total - counts.sum()]] += 1
    return counts


@inline
def _unordered_pair(number: int) -> tuple[int, int]:
    """Pair `number` of (1, 0), (2, 0), (2, 1), (3, 0), ..."""
    high = int((1 + math.sqrt(1 + 8.0 * number)) / 2)
    high += (high * (high + 1) // 2 <= number) - (high * (high - 1) // 2 > number)  # the root is rounded
    return high, number - high * (high - 1) // 2


@inline
def _ranks(cell: Any, k: int, pair: int) -> tuple[int, int]:
    """The two ends of a cell's pair number `pair`."""
    if cell.kind == _STAR:
        return cell.start, pair
    if cell.start != cell.other_start:
        other, own = divmod(pair, cell.size)
        row, step = (other, -1) if cell.kind == _WITHIN else divmod(other, k - 1)
        return cell.start + own, cell.other_start + row * k + (own + step + 1) % k
    if cell.kind == _WITHIN:
        row, other_row = _unordered_pair(pair // k)
        return cell.start + row * k + pair % k, cell.start + other_row * k + pair % k
    rows = max(cell.size // k, 1)
    clusters, both_rows = divmod(pair, rows * rows)
    cluster, other_cluster = _unordered_pair(clusters)
    return cell.start + both_rows // rows * k + cluster, cell.start + both_rows % rows * k + other_cluster


@kernel
def _draw_cells(
    cells: NDArray[Any], starts: NDArray[Any], stops: NDArray[Any], k: int, stream: int, out: NDArray[np.int32]
) -> None:
    row = 0
    for number in range(len(cells)):
        cell, order = cells[number], draw(stream, number)
        for edge in range(starts[number], stops[number]):
            out[row, 0], out[row, 1] = _ranks(cell, k, shuffled(order, edge, cell.pairs))
            row += 1


@kernel
def _disguise(ids: NDArray[np.int32], stream: int, edges: NDArray[np.int32]) -> None:
    """Turn ranks into ids, then shuffle the edges and their directions."""
    for row in range(len(edges)):
        edges[row, 0], edges[row, 1] = ids[edges[row, 0]], ids[edges[row, 1]]
    for row in range(len(edges)):
        bits = draw(stream, row)
        other, side = int(uniform(bits) * (row + 1)), int(np.int64(bits) & 1)
        source, target = edges[row, side], edges[row, 1 - side]
        edges[row, 0], edges[row, 1] = edges[other, 0], edges[other, 1]
        edges[other, 0], edges[other, 1] = source, target
