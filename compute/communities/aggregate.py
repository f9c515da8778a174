"""The graph of communities, in memory that grows with the nodes and not with the edges.

Between small communities hardly any two edges fall together, so their graph is nearly as large as the graph itself.
Each community therefore keeps a sample of its edges, weighted up so that every sum is right on average. A community
of small volume keeps them all, and a few hundred communities get their exact weights.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.communities import dense
from graphshoal.compute.communities.graph import SweptGraph, Window, in_memory, swept
from graphshoal.compute.communities.labels import Labels, singletons, sums
from graphshoal.compute.communities.null_model import Tilts, Volumes, volumes_of
from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.randomness import draw, key, uniform
from graphshoal.compute.kernels.simd import prefetch
from graphshoal.compute.kernels.threads import Team

_LEAST_LIMIT = 2**22
_ENTRIES_A_NODE = 4
_MOST_A_COMMUNITY = 2**16
_ENTRIES_AHEAD = 48
_COMMUNITY = np.dtype([("parent", np.int32), ("step", np.float32)])


def entry_limit(nodes: int) -> int:
    """A graph with more entries is sampled, and is expected to keep no more than these."""
    return max(_LEAST_LIMIT, _ENTRIES_A_NODE * nodes)


def is_sampled(graph: SweptGraph) -> bool:
    return not graph.is_aggregate and graph.entries > entry_limit(graph.nodes)


def aggregate(graph: SweptGraph, labels: Labels, seed: int, parents: Labels | None = None) -> SweptGraph:
    """One node for each label. Edges inside a community, between two parents or to the label -1 are left out."""
    volumes = volumes_of(graph.degrees, labels)
    if is_sampled(graph) and len(volumes) <= dense.MOST_COMMUNITIES:
        pairs = dense.pair_weights(graph, labels)
        np.fill_diagonal(pairs, 0)
        joined, unit = sparse.csr_array(pairs if parents is None else pairs * (parents[:, None] == parents)), graph.unit
    else:
        joined, unit = _sparse_pairs(graph, labels, volumes, seed, parents)
    coarse = in_memory(joined.indptr, joined.indices, joined.data, graph.team)
    tilts = Tilts.of(graph.degrees, graph.tilts, labels).communities
    return replace(
        graph, tilts=(tilts / volumes[: len(tilts)].clip(1e-30)).astype(np.float32),
        windows=coarse.windows, degrees=volumes.astype(np.float32), entries=coarse.entries, unit=unit,
        is_aggregate=True, sizes=None if graph.sizes is None else sums(labels, graph.sizes).astype(np.int32),
    )  # fmt: skip


def subgraph(
    graph: SweptGraph, nodes: NDArray[np.intp], seed: int, parents: Labels | None = None
) -> tuple[SweptGraph, bool]:
    """The graph among some nodes, with degrees of its own, and whether it has all their edges and not a sample."""
    numbers = np.full(graph.nodes, -1, np.int32)
    numbers[nodes] = singletons(len(nodes))
    among = aggregate(graph, numbers, seed, parents)
    tilts = graph.tilts[nodes] if len(graph.tilts) else graph.tilts
    return replace(swept(among.windows, graph.team), tilts=tilts), among.unit == graph.unit


def _sparse_pairs(
    graph: SweptGraph, labels: Labels, volumes: Volumes, seed: int, parents: Labels | None
) -> tuple[sparse.csr_array, float]:
    """The weights between communities, and the weight that counts as one independent edge among them."""
    k, team, limit = len(volumes), graph.team, entry_limit(graph.nodes)
    communities = np.zeros(k + 1, _COMMUNITY)
    communities["parent"][:k], communities["parent"][k] = 0 if parents is None else parents, -1
    if is_sampled(graph) and graph.entries * volumes.sum() / graph.volume > limit:
        communities["step"][:k] = volumes / min(limit / 2 / np.count_nonzero(volumes), _MOST_A_COMMUNITY)
    lengths, kept = np.zeros(graph.nodes + 1, np.int32), []
    for window in graph.windows():
        keep = partial(_kept, window, labels, communities, key(seed, "sample"), lengths[1:])
        kept += team.each(keep, window.shares(team))
    targets, weights = (np.concatenate(column) for column in zip(*kept, strict=True))
    del kept
    total = float(weights.sum(dtype=np.float64))
    squares = float(np.einsum("i,i->", weights, weights, dtype=np.float64))
    joined = _by_community(sparse.csr_array((weights, targets, _offsets(lengths)), (graph.nodes, k)), labels, team)
    return joined, squares / total if total and communities["step"].any() else graph.unit


def _by_community(by_node: sparse.csr_array, labels: Labels, team: Team) -> sparse.csr_array:
    """Add up the rows of each community's members."""
    nodes, k = by_node.shape
    included = labels[labels >= 0]
    columns = np.ones(len(included), np.float32), included, _offsets(np.append(False, labels >= 0))
    members = sparse.csc_array(columns, (k, nodes)).tocsr()
    del included, columns
    if (shares := min(team.size, by_node.nnz // 2**16)) < 2:
        return members @ by_node
    cuts = np.searchsorted(members.indptr, np.arange(shares) * members.nnz // shares).tolist()
    return sparse.vstack(team.each(lambda rows: members[slice(*rows)] @ by_node, pairwise([*cuts, k])), "csr")


def _offsets(lengths: NDArray[np.integer]) -> NDArray[np.integer]:
    return np.cumsum(lengths, dtype=np.int32 if lengths.sum(dtype=np.int64) < 2**31 else np.int64)


def _kept(
    window: Window, labels: Labels, communities: NDArray[np.void], stream: int, lengths: Labels, rows: tuple[int, int]
) -> tuple[Labels, NDArray[np.float32]]:
    room = window.offsets[rows[1]] - window.offsets[rows[0]] + 1
    targets, weights = np.empty(room, np.int32), np.empty(room, np.float32)
    found = _keep(window, *rows, labels, communities, stream, lengths, targets, weights)
    return targets[:found].copy(), weights[:found].copy()


@kernel
def _keep(
    window: Window, start: int, stop: int, labels: Labels, communities: NDArray[np.void], stream: int,
    lengths: Labels, targets: Labels, kept_weights: NDArray[np.float32],
) -> int:  # fmt: skip
    """An edge lighter than the smaller step of its two communities is kept at random, and then weighs that step."""
    first, offsets, neighbours, weights = window
    last, found, flat = len(neighbours) - 1, 0, communities.view(np.int32)
    for row in range(start, stop):
        node, before = first + row, found
        own = labels[node]
        if own < 0:
            continue
        parent, own_step = communities[own]["parent"], communities[own]["step"]
        for entry in range(offsets[row], offsets[row + 1]):
            prefetch(labels, neighbours[np.uint64(min(entry + _ENTRIES_AHEAD, last))])
            prefetch(flat, 2 * labels[np.uint32(neighbours[np.uint64(min(entry + _ENTRIES_AHEAD // 3, last))])])
            neighbour = neighbours[np.uint64(entry)]
            other = labels[np.uint32(neighbour)]
            weight = weights[np.uint64(entry)] if len(weights) else np.float32(1)
            step = min(own_step, communities[other]["step"])
            chance = uniform(draw(stream, min(node, neighbour) << 32 | max(node, neighbour)))
            targets[np.uint64(found)], kept_weights[np.uint64(found)] = other, max(weight, step)
            found += (other != own) & (communities[other]["parent"] == parent) & (chance * step < weight)
        lengths[node] = found - before
    return found
