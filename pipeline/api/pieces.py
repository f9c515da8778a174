"""New nodes in pieces that each fit in memory, together with the new nodes that they depend on."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal import progress
from graphshoal.compute.graph.new_nodes import Links
from graphshoal.errors import InputError
from graphshoal.settings.inputs import Repeats

_EDGE_BYTES = 200
_NEW_VALUE_BYTES = 28
_KNOWN_VALUE_BYTES = 8
"""What placing takes for an edge, and for each value in the embedding of a new node and of a known one."""
_PICKING_BYTES = 40
_LONGEST_PATH = 30


class Piece(NamedTuple):
    held: NDArray[np.intp]
    """The new nodes that are placed together, ascending and counted from 0."""
    own: slice
    """Those of `held` whose result counts. The others lack some of their edges."""
    links: Links
    """With the held nodes numbered in their order, after the known ones."""


def combined(links: Links, repeats: Repeats | None) -> Links:
    """Edges of which the heaviest for each pair has the weight that a run would give it."""
    if repeats == "once" and links.weights is not None:
        return links._replace(weights=links.weights > 0)
    if repeats not in ("auto", "sum"):
        return links
    ends = links[:2] if repeats == "auto" else (np.minimum(*links[:2]), np.maximum(*links[:2]))
    pairs, places = np.unique(ends[0].astype(np.int64) << 32 | ends[1], return_inverse=True)
    return Links(pairs >> 32, pairs & (2**32 - 1), np.bincount(places, links.weights).astype(np.float32))


class Pieces:
    """`count` new nodes, which `links` number from `known`. Their embeddings have `width` columns."""

    def __init__(self, links: Links, known: int, count: int, width: int) -> None:
        self.links, self.known, self.count, self.width = links, known, count, width
        edges = [np.flatnonzero(ends >= known).astype(np.int32) for ends in links[:2]]
        nodes = np.concatenate([ends[own] - known for ends, own in zip(links[:2], edges, strict=True)])
        self._edges_of = sparse.csr_array(
            (np.ones(len(nodes), np.bool_), (nodes, np.concatenate(edges))), (count, max(len(links.sources), 1))
        )
        self._degrees = np.diff(self._edges_of.indptr)

    def within(self, room_bytes: int) -> Iterator[Piece]:
        """Consecutive nodes, each piece with their new neighbours and with a path from each to a known node."""
        start, size = 0, self.count
        while start < self.count:
            size = min(size, self.count - start)
            piece, needed = self._piece(start, start + size, room_bytes)
            if piece:
                yield piece
                start += size
            elif size == 1:
                raise InputError(
                    f"Placing one new node with {self._degrees[start]:,} edges takes {progress.size(needed)}, and "
                    f"only {progress.size(room_bytes)} of the budget is left. Raise --memory."
                )
            size = max(int(size * min(0.9 * room_bytes / needed, 2)), 1)

    def _piece(self, start: int, stop: int, room_bytes: int) -> tuple[Piece | None, int]:
        """None as soon as the piece is seen not to fit; and the memory that it takes, as far as that is known."""
        held = np.arange(start, stop)
        if (needed := self._bytes(held, int(self._degrees[held].sum()) // 2)) > room_bytes:
            return None, needed
        if len(held) < self.count:
            is_held = np.zeros(self.count, np.bool_)
            ends = np.concatenate(self._links_of(held)[:2])
            added = np.concatenate([held, ends[ends >= self.known] - self.known])
            while len(added := added[~is_held[added]]):
                is_held[added] = True
                added = self._parents[added]
            held = np.flatnonzero(is_held)
        if (needed := self._bytes(held, 0)) > room_bytes:
            return None, needed
        links = self._among(held)
        needed = self._bytes(held, len(links.sources))
        piece = Piece(held, slice(*np.searchsorted(held, [start, stop])), links)
        return piece if needed <= room_bytes else None, needed

    def _bytes(self, held: NDArray[np.intp], edges: int) -> int:
        """For placing these nodes by so many edges, or for picking those out of all of theirs."""
        values = _NEW_VALUE_BYTES * len(held) + _KNOWN_VALUE_BYTES * min(edges, self.known)
        return max(_EDGE_BYTES * edges + self.width * values, _PICKING_BYTES * int(self._degrees[held].sum()))

    def _links_of(self, held: NDArray[np.intp]) -> Links:
        is_chosen = np.zeros(len(self.links.sources), np.bool_)
        is_chosen[self._edges_of[held].indices] = True
        (sources, targets, weights), chosen = self.links, np.flatnonzero(is_chosen)
        return Links(sources[chosen], targets[chosen], None if weights is None else weights[chosen])

    def _among(self, held: NDArray[np.intp]) -> Links:
        """The edges of these nodes that end at one of them or at a known node."""
        numbers = np.full(self.count, -1, np.int32)
        numbers[held] = self.known + np.arange(len(held))
        sources, targets, weights = self._links_of(held)
        for ends in (sources, targets):
            ends[ends >= self.known] = numbers[ends[ends >= self.known] - self.known]
        kept = (sources >= 0) & (targets >= 0)
        return Links(sources[kept], targets[kept], None if weights is None else weights[kept])

    @cached_property
    def _parents(self) -> NDArray[Any]:
        """For each new node, the next new one on a shortest path to a known node; itself if there is none."""
        parents, is_reached = np.arange(self.count, dtype=np.int32), np.zeros(self.count, np.bool_)
        sources, targets, weights = self.links
        counts = True if weights is None else weights > 0
        for ends, others in ((sources, targets), (targets, sources)):
            is_reached[ends[(ends >= self.known) & (others < self.known) & counts] - self.known] = True
        inner = (sources >= self.known) & (targets >= self.known) & counts
        sources, targets = sources[inner] - self.known, targets[inner] - self.known
        for _ in range(_LONGEST_PATH):
            if not len(crossing := np.flatnonzero(is_reached[sources] != is_reached[targets])):
                break
            pairs = np.stack([sources[crossing], targets[crossing]])
            near, far = np.where(is_reached[pairs[0]], pairs, pairs[::-1])
            parents[far], is_reached[far] = near, True
        return parents
