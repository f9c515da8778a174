"""A random graph with nested communities, drawn block by block without repeats and without holding any edges.

Nodes are ranked so that every community of every level is a range of ranks. Each node draws edges in proportion to
its weight, each inside one of its communities or anywhere, to targets chosen by weight. A hash gives every pair to one
of its two nodes, and only that node may draw it, so edges are distinct as soon as each node's own are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.randomness import draw, generator, key, uniform
from graphshoal.hierarchy import Labels

_BLOCK_EDGES = 2**20
_TRIES = 24
"""After so many repeats a community counts as full, and the edge is drawn one level up."""


@dataclass(frozen=True)
class NestedGraph:
    ids: Labels
    """The node that has each rank."""
    communities: Labels
    """The finest one of each rank."""
    ancestors: Labels
    """For each finest community, its own at every level from the finest up, and 0 for the whole graph."""
    slots: Labels
    """The nodes in the order of their ranks, each as often as its weight."""
    scopes: NDArray[np.int64]
    """The range of slots of each of `ancestors`."""
    shares: NDArray[np.float64]
    """Cumulative, for each of those levels."""
    order: Labels
    """The ranks in the order in which they draw."""
    firsts: NDArray[np.int64]
    """Where each one's edges start in the edge list."""
    hub_edges: int
    """The first node to draw takes so many, from anywhere."""
    seed: int

    @property
    def edges(self) -> int:
        return int(self.firsts[-1])

    @property
    def blocks(self) -> int:
        return -(-self.edges // _BLOCK_EDGES)

    def levels(self) -> Labels:
        """A row for each node, with the coarsest level first."""
        levels = np.empty((len(self.ids), self.ancestors.shape[1] - 1), np.int32)
        levels[self.ids] = self.ancestors[:, -2::-1][self.communities]
        return levels

    def block(self, block: int) -> tuple[int, Labels]:
        """The position of a block in the edge list, and its edges, shuffled."""
        start, stop = np.searchsorted(self.firsts[:-1], [block * _BLOCK_EDGES, (block + 1) * _BLOCK_EDGES])
        ranks, firsts = self.order[start:stop], self.firsts[start : stop + 1]
        out = np.empty((firsts[-1] - firsts[0], 2), np.int32)
        scopes, stream = self.scopes[self.communities[ranks]], key(self.seed, "pairs")
        if start == 0 < self.hub_edges:
            scopes[0] = scopes[0, -1]
        _draw_rows(self.ids[ranks], np.diff(firsts), scopes, self.slots, self.shares, stream, out)
        generator(self.seed, "order", block).shuffle(out.view(np.int64).ravel())
        return int(firsts[0]), out


def nested(
    nodes: int, edges: int, sizes: Sequence[tuple[int, int]], shares: Sequence[float],
    exponent: float | None, hub: int, seed: int,
) -> NestedGraph:  # fmt: skip
    """`sizes` gives, from the finest level up, the least and the most nodes or communities that one community has.

    `shares` of the edges are drawn inside those levels. Degrees follow a power law, or without an exponent are alike.
    """
    random, labels, count = generator(seed, "nested"), [], nodes
    for least, most in sizes:
        drawn = np.exp(random.uniform(np.log(least), np.log(most + 1), count // least + 1)).astype(np.int64)
        drawn = drawn[: np.searchsorted(np.cumsum(drawn), count) + 1].clip(least, most)
        labels.append(np.repeat(np.arange(len(drawn), dtype=np.int32), drawn)[:count])
        count = int(labels[-1][-1]) + 1
    ancestors = [np.arange(labels[0][-1] + 1, dtype=np.int32)]
    for parents in [*labels[1:], np.zeros(count, np.int32)]:
        ancestors.append(parents[ancestors[-1]])
    weights = np.ones(nodes, np.int64)
    if exponent:  # no node may need more than the pairs that it owns
        weights = np.minimum(1 + random.pareto(exponent - 1, nodes), min(nodes**2 / edges / 4, nodes**0.5)).astype("i8")
    bounds = np.append(0, np.cumsum(np.bincount(labels[0], weights))).astype(np.int64)
    sides = [[bounds[np.searchsorted(level, level, side)] for side in ("left", "right")] for level in ancestors]
    ids, order = (random.permutation(nodes).astype(np.int32) for _ in range(2))
    firsts = np.append(0, np.cumsum(weights[order] * (np.arange(nodes) >= bool(hub))))
    firsts = np.rint(firsts / firsts[-1] * (edges - hub)).astype(np.int64)
    firsts[1:] += hub
    return NestedGraph(
        ids, labels[0], np.column_stack(ancestors), np.repeat(ids, weights), np.array(sides).transpose(2, 0, 1).copy(),
        np.append(np.cumsum(shares), 2.0), order, firsts, hub, seed,
    )  # fmt: skip


@kernel
def _draw_rows(
    nodes: Labels, counts: NDArray[np.int64], scopes: NDArray[np.int64], slots: Labels,
    shares: NDArray[np.float64], stream: int, out: Labels,
) -> None:  # fmt: skip
    size, edge = 64, 0
    while len(counts) and size < 4 * counts.max():
        size *= 2
    drawn_by, drawn = np.full(size, -1, np.int32), np.empty(size, np.int32)  # a hash set of each node's targets
    for row in range(len(nodes)):
        node, own, turn = np.int64(nodes[row]), draw(stream, -1 - int(nodes[row])), 0
        for _ in range(counts[row]):
            level, chance, tries = 0, uniform(draw(own, turn)), 0
            while chance >= shares[level]:
                level += 1
            while True:
                turn, tries = turn + 1, tries + 1
                if tries % _TRIES == 0 and level + 1 < len(shares):
                    level += 1
                low, high = scopes[row, level, 0], scopes[row, level, 1]
                target = slots[low + int(uniform(draw(own, turn)) * (high - low))]
                bits = np.int64(draw(stream, int(min(node, target) << 32 | max(node, target))) >> np.uint64(1))
                if target != node and (bits & 1) == (node < target):
                    place = (bits >> 2) & (size - 1)
                    while drawn_by[place] == node and drawn[place] != target:
                        place = (place + 1) & (size - 1)
                    if drawn_by[place] != node:
                        break
            drawn_by[place], drawn[place], side = node, target, bits >> 1 & 1
            out[edge, side], out[edge, 1 - side] = node, target
            edge, turn = edge + 1, turn + 1
