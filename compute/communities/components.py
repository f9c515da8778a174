"""Split communities into their connected parts, and weigh the edges inside them, in one sweep."""

from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from graphshoal.compute.communities.graph import SweptGraph, Window
from graphshoal.compute.communities.labels import Labels, compact, parents_of, singletons, sums
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import address, prefetch
from graphshoal.hierarchy import Hierarchy, Level

_ENTRIES_AHEAD = 48


def components(graph: SweptGraph) -> Labels:
    return connected_parts(graph, np.zeros(graph.nodes, np.int32))[0]


def inside_weights(graph: SweptGraph, labels: Labels) -> NDArray[np.float32]:
    """Each node's weight to its own community."""
    # In this forest all nodes are joined already, so that only the weights are left to do.
    return _sweep(graph, np.column_stack([labels, np.zeros(graph.nodes, np.int32)]).ravel())


def connected_parts(graph: SweptGraph, labels: Labels) -> tuple[Labels, NDArray[np.float32]]:
    """The parts, numbered in the order of their first nodes, and each node's weight to its own part."""
    # A node's label and its link in the union-find forest share a cache line. A link always leads to a lower node,
    # so a part's root is its first node, whichever threads joined it up.
    forest = np.column_stack([labels, singletons(graph.nodes)]).ravel()
    inside = _sweep(graph, forest)
    return compact(_roots(forest)), inside


def level_of(labels: Labels, graph: SweptGraph, inside: NDArray[np.float32], resolution: float = 0.0) -> Hierarchy:
    """A hierarchy of one level. `inside` is each node's weight to its own community."""
    sizes, volumes = sums(labels).astype(np.int64), sums(labels, graph.degrees)
    return Hierarchy(labels, (Level(np.zeros(len(sizes), np.int32), sizes, volumes, sums(labels, inside), resolution),))


def beneath(above: Hierarchy | None, graph: SweptGraph, labels: Labels, resolution: float) -> Hierarchy:
    """Add the connected parts of `labels`, which lie inside the levels above, as the finest level."""
    labels, inside = connected_parts(graph, labels)
    found = level_of(labels, graph, inside, resolution)
    return found if above is None else found.beneath(above, parents_of(labels, above.finest))


def _sweep(graph: SweptGraph, forest: Labels) -> NDArray[np.float32]:
    inside = np.empty(graph.nodes, np.float32)
    for window in graph.windows():
        graph.team.each(partial(_join, window, forest, inside), window.shares(graph.team))
    return inside


def _replace(_: Any, array: Any, position: Any, expected: Any, value: Any) -> Any:
    """Atomically store the value if the element is still as expected, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, signature, args)
        return builder.extract_value(builder.cmpxchg(pointer, args[2], args[3], "acq_rel", "acquire"), 1)

    return types.boolean(array, types.intp, array.dtype, array.dtype), emit


_replace_if: Any = intrinsic(_replace)


@inline
def _root(forest: Labels, node: int) -> int:
    while forest[np.uint64(2 * node + 1)] != node:
        above = forest[np.uint64(2 * node + 1)]
        top = forest[np.uint64(2 * above + 1)]
        if top != above:
            forest[np.uint64(2 * node + 1)] = top
        node = top
    return node


@kernel
def _join(window: Window, forest: Labels, inside: NDArray[np.float32], rows: tuple[int, int]) -> None:
    first, offsets, neighbours, weights = window
    last, met = len(neighbours) - 1, np.empty(256, np.int64)
    for row in range(rows[0], rows[1]):
        node = first + row
        own, weight, root = forest[2 * node], 0.0, _root(forest, node)
        for piece in range(offsets[row], offsets[row + 1], len(met)):
            found = 0
            for entry in range(piece, min(piece + len(met), offsets[row + 1])):
                prefetch(forest, 2 * neighbours[np.uint64(min(entry + _ENTRIES_AHEAD, last))])
                neighbour = neighbours[np.uint64(entry)]
                is_inside = forest[np.uint64(2 * neighbour)] == own
                weight += is_inside * (weights[np.uint64(entry)] if len(weights) else np.float32(1))
                met[np.uint64(found)] = link = forest[np.uint64(2 * neighbour + 1)]
                found += is_inside & (neighbour < node) & (link != root)
            for at in range(found):
                other = _root(forest, met[at])
                while other != root:
                    low, high = min(other, root), max(other, root)
                    if _replace_if(forest, 2 * high + 1, high, low):
                        other = root = low
                    else:
                        other, root = _root(forest, other), _root(forest, root)
        inside[node] = weight


@kernel
def _roots(forest: Labels) -> Labels:
    roots = np.empty(len(forest) // 2, np.int32)
    for node in range(len(roots)):
        roots[node] = node if forest[2 * node + 1] == node else roots[forest[2 * node + 1]]
    return roots
