"""The nodes that clusters are fitted to and judged on: all of them on a small graph."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.clustering import kmeans
from graphshoal.compute.clustering.assignment import NOT_FINITE
from graphshoal.compute.clustering.chance import table_evidence
from graphshoal.compute.clustering.evidence import Evidence, effective
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.randomness import generator, key, sample_rows
from graphshoal.errors import CollapseError
from graphshoal.settings import Settings
from graphshoal.shape import Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH, Graph
from graphshoal.storage.artifacts.handles import EMBEDDINGS, FEATURES, WORDS, NodeMatrix
from graphshoal.storage.artifacts.words import Words

MOST_WORDS = 2**22
_NODES, _MOST_ENTRIES = 2**16, 2**18
_LEAST_LINKED = 256
_LEAST_TABLE_ROWS, _MOST_TABLE_ROWS = 4096, 16384
_LEAST_SPREAD = 1e-4  # variance, as a share of the mean squared length

Mask = NDArray[np.bool_]


def is_plain(shape: Shape, settings: Settings) -> bool:
    """Whether the clusters are those of k-means on the embedding, whatever the graph says."""
    return settings.cluster.sweeps == 0 or not shape.entries


def node_count(shape: Shape, settings: Settings, width: int) -> int:
    k, asked = settings.cluster.planned_k, settings.cluster.sample_rows
    if asked or is_plain(shape, settings) or settings.method == "segsc":
        return kmeans.sample_size(shape.nodes, k, width, asked)
    enough = _NODES if shape.nodes <= _NODES or not shape.columns else min(max(_NODES // 2, 128 * k), _NODES)
    return min(shape.nodes, max(enough, 8 * min(k, kmeans.MOST_CENTRES)))


def entry_count(shape: Shape, nodes: int) -> int:
    """In a large graph nearly every entry reaches a new node, whose rows must then be held."""
    return min(shape.entries, _MOST_ENTRIES if shape.nodes <= 2 * _NODES else min(4 * nodes, _MOST_ENTRIES))


def table_rows(settings: Settings) -> int:
    return int(np.clip(16 * settings.cluster.planned_k, _LEAST_TABLE_ROWS, _MOST_TABLE_ROWS))


class Sample:
    def __init__(self, context: Context, strays: Mask | None) -> None:
        settings, self._context, self._taken = context.settings, context, dict[str, NDArray[Any]]()
        self.has_features = context.results.features.width > 0
        self.words = Words.open(context.store(WORDS.stage)) if context.results.features.counted else None
        count = node_count(context.shape, settings, EMBEDDINGS.open(context).width)
        if self.words and not (settings.cluster.sample_rows or is_plain(context.shape, settings)):
            count = min(count, max(int(MOST_WORDS / max(self.words.mean_length, 1)), 4 * settings.cluster.planned_k))
        self.nodes, self.is_linked = _drawn(context, count, strays, self.has_features)
        self.reached = self.nodes
        self.own: NDArray[Any] = np.arange(len(self.nodes))
        """The nodes and their sampled neighbours, ascending, and the places of the nodes among them."""
        self.weights = np.empty(0, np.float32)
        if context.shape.entries:
            offsets, neighbours, self.weights, self._kept_share = _thinned_rows(
                context, GRAPH.open(context), self.nodes
            )
            self.reached, places = np.unique(np.concatenate([self.nodes, neighbours]), return_inverse=True)
            self.own, ends = np.split(places.astype(np.int32), [len(self.nodes)])
            self._edges = sparse.csr_array((self.weights, ends, offsets), (len(self.nodes), len(self.reached)))

    def rows(self, matrix: NodeMatrix) -> NDArray[Any]:
        """Of the reached nodes, as stored."""
        if matrix.name not in self._taken:
            self._taken[matrix.name] = self._context.take(matrix.open(self._context), self.reached)
        return self._taken[matrix.name]

    def release_rows(self) -> None:
        self._taken.clear()

    @cached_property
    def evidence(self) -> Evidence:
        if not self._context.shape.entries:
            random = generator(self._context.settings.seed, "table")
            own = kmeans.thinned(self.own, table_rows(self._context.settings), random)
            rows = self.rows(FEATURES if self.has_features else EMBEDDINGS)[own]
            return table_evidence(to_float32(rows), own, len(self.reached))
        numbers = np.empty((len(self.nodes), 0), np.float32)
        if self.has_features:
            numbers = to_float32(self.rows(FEATURES)[self.own])
        words = self.words.take(self.nodes) if self.words else None
        is_target = self.nodes >= sources if (sources := self._context.shape.sources) else None
        return Evidence(self.own, effective(self._edges), self._kept_share, numbers, words, is_target)

    @cached_property
    def judged(self) -> Evidence:
        """The evidence without strays, whose edges any partition explains. Weights count by their square roots,
        since a light edge is evidence too."""
        if not self._context.shape.entries:
            return self.evidence
        return replace(self.evidence, edges=effective(self._edges.sqrt())).only(self.is_linked)

    def refuse_collapse(self, k: int) -> None:
        stored, sums, squares = self.rows(EMBEDDINGS), 0.0, 0.0
        for start in range(0, len(stored), 8192):
            rows = to_float32(stored[start : start + 8192]).astype(np.float64)
            sums, squares = sums + rows.sum(axis=0), squares + float(np.einsum("ij,ij->", rows, rows))
        if not np.isfinite(squares):
            raise CollapseError(NOT_FINITE)
        if k > 1 and squares - np.square(sums).sum() / len(stored) <= _LEAST_SPREAD * squares:
            raise CollapseError(
                "The embedding puts all nodes at one point, so there are no clusters to find. Either nothing in "
                "the input tells nodes apart, or training collapsed: lower the learning rate and run again."
            )


def _drawn(context: Context, count: int, strays: Mask | None, has_features: bool) -> tuple[NDArray[Any], Mask]:
    """The nodes, and which of them are no strays. Only their features make strays worth drawing, and never as the
    greater part, unless the graph is so small beside them that the features are the data."""
    nodes, stream = context.shape.nodes, key(context.settings.seed, "cluster")
    linked = nodes - (0 if strays is None else int(np.count_nonzero(strays)))
    if strays is None or (has_features and linked < min(_LEAST_LINKED, nodes // 2)):
        return (drawn := sample_rows(nodes, count, stream)), np.ones(len(drawn), bool)
    others = has_features * min(count * (nodes - linked) // nodes, count // 2, linked)
    parts = [(np.flatnonzero(strays), others), (np.flatnonzero(~strays), count - others)]
    drawn = np.sort(np.concatenate([own[sample_rows(len(own), wanted, stream)] for own, wanted in parts]))
    return drawn, ~strays[drawn]


def _thinned_rows(
    context: Context, graph: Graph, nodes: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], float]:
    """The nodes' CSR rows with a random share of their entries, and that share."""
    cuts = graph.blocks.cuts(nodes)
    blocks = np.flatnonzero(np.diff(cuts)).tolist()
    own = {block: nodes[cuts[block] : cuts[block + 1]] - graph.blocks.span(block)[0] for block in blocks}
    starts, stops = (np.concatenate([graph.offsets(block)[own[block] + end] for block in blocks]) for end in (0, 1))
    bounds = np.append(0, np.cumsum(stops - starts))
    chosen = sample_rows(int(bounds[-1]), entry_count(context.shape, len(nodes)), key(context.settings.seed, "entries"))
    offsets = chosen.searchsorted(bounds).astype(np.int32)
    entries = chosen + np.repeat(starts - bounds[:-1], np.diff(offsets))
    neighbours, weights = np.empty(len(entries), np.int64), np.ones(len(entries), np.float32)
    for block in blocks:
        part = slice(offsets[cuts[block]], offsets[cuts[block + 1]])
        rows = graph.around(block, own[block] if 64 * len(own[block]) < graph.blocks.block_rows else None)
        neighbours[part] = rows.neighbours[entries[part]]
        if graph.weighted:
            weights[part] = rows.weights[entries[part]]
    return offsets, neighbours, weights, len(entries) / int(bounds[-1]) if len(entries) else 1.0
