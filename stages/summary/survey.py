"""One pass over the blocks: every node's degree and confidence, and samples of the embedding and of the edges."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.features.pca import PCA
from graphshoal.compute.kernels.float16 import to_float16, to_float32
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import generator, key, sample_rows
from graphshoal.compute.report.ranking import Ranking
from graphshoal.hierarchy import Hierarchy, Labels
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH, Graph
from graphshoal.storage.artifacts.handles import CONFIDENCE, EMBEDDINGS

_SAMPLE_NODES, _SAMPLE_ENTRIES, _PCA_ROWS = 100_000, 2**21, 4096
_ENTRIES_A_CLUSTER = 16
_MANY_CLUSTERS = 100_000
_PIECE_ROWS = 4096


class Detail(NamedTuple):
    """How much is kept of each cluster."""

    members: int
    sampled: int
    """The fewest members, on average, that a cluster of the finest level has in the sample."""
    components: int

    @classmethod
    def of(cls, clusters: int) -> "Detail":
        return cls(5, 10, 32) if clusters <= _MANY_CLUSTERS else cls(3, 3, 8)


@dataclass(frozen=True)
class Survey:
    """By cluster of the finest level, unless it is of the sampled nodes."""

    leading: Ranking
    """By degree, or in a table by confidence."""
    sides: list[tuple[NDArray[np.int64], Ranking]]
    """Where there are two kinds of node, the number and the leading members of each."""
    confidence: NDArray[np.float64]
    """Summed."""
    links: sparse.csr_array
    """Sampled weights between clusters."""
    rates: NDArray[np.float32]
    """The chance that a member is sampled."""
    sums: NDArray[np.float32]
    """Of the sampled members' components, each over its rate."""
    nodes: NDArray[np.int32]
    """The sampled nodes, ascending."""
    degrees: NDArray[np.float32]
    components: NDArray[np.float16]


class _Block(NamedTuple):
    first: int
    degrees: NDArray[np.float32]
    confidence: NDArray[np.float32]
    sampled: NDArray[np.intp]
    components: NDArray[np.float16]
    clusters: Labels
    sums: NDArray[np.float32]
    links: tuple[NDArray[Any], ...]


def take_survey(context: Context, hierarchy: Hierarchy) -> Survey:
    sizes, embeddings, seed = hierarchy.levels[-1].sizes, EMBEDDINGS.open(context), context.settings.seed
    count, detail = len(sizes), Detail.of(len(sizes))
    rates = np.clip(detail.sampled / np.maximum(sizes, 1), min(_SAMPLE_NODES / context.shape.nodes, 1), 1).astype("f4")
    with library_threads(1):
        pca = PCA.fit(to_float32(embeddings.take(_pca_rows(context))), detail.components)
    step = -(-context.shape.entries // _sampled_entries(count))
    task = partial(_survey_block, context, hierarchy.finest, rates, pca, step, seed)
    leading, confidence = Ranking.empty(count, detail.members), np.zeros(count)
    sides = [(np.zeros(count, np.int64), Ranking.empty(count, detail.members)) for _ in context.shape.node_types]
    sums, sampled, links = np.zeros((count, pca.project(pca.mean[None]).shape[1]), np.float32), [], []
    for part in context.local().map(task, range(len(context.blocks)), "survey", task_bytes(context.blocks.block_rows)):
        nodes = np.arange(part.first, part.first + len(part.degrees), dtype=np.int32)
        clusters = hierarchy.finest[part.first : part.first + len(nodes)]
        leading.offer(clusters, nodes, part.degrees if step else part.confidence)
        border = max(context.shape.sources - part.first, 0)
        for (members, ranking), own in zip(sides, (slice(border), slice(border, None)), strict=False):
            np.add.at(members, clusters[own], 1)
            ranking.offer(clusters[own], nodes[own], part.degrees[own])
        np.add.at(confidence, clusters, part.confidence.astype(np.float64))
        sums[part.clusters] += part.sums
        sampled.append((nodes[part.sampled], part.degrees[part.sampled], part.components))
        links.append(part.links)
    weights, *ends = map(np.concatenate, zip(*links, strict=True))
    del links
    between = sparse.csr_array((weights, ends), (count, count))
    del weights, ends
    return Survey(leading, sides, confidence, between, rates, sums, *map(np.concatenate, zip(*sampled, strict=True)))


def task_bytes(block_rows: int) -> int:
    return 480 * block_rows + 16 * 2**20


def sample_bytes(nodes: int, entries: int, clusters: int) -> int:
    """With the copies that are made while the samples are joined and merged."""
    detail = Detail.of(clusters)
    rows = min(nodes, _SAMPLE_NODES + detail.sampled * clusters)
    return rows * (24 + 4 * detail.components) + 24 * min(entries, _sampled_entries(clusters))


def _sampled_entries(clusters: int) -> int:
    return max(_SAMPLE_ENTRIES, min(_ENTRIES_A_CLUSTER * clusters, 2 * _SAMPLE_ENTRIES))


def _pca_rows(context: Context) -> NDArray[np.int64]:
    """From a few blocks, so that little is read."""
    blocks, stream = context.blocks, key(context.settings.seed, "summary", "components")
    chosen = sample_rows(len(blocks), 16, stream).tolist()
    spans = map(blocks.span, chosen)
    return np.concatenate(
        [start + sample_rows(stop - start, _PCA_ROWS // len(chosen), stream) for start, stop in spans]
    )


def _survey_block(
    context: Context, finest: Labels, rates: NDArray[np.float32], pca: PCA, step: int, seed: int, block: int
) -> _Block:
    (first, stop), random = context.blocks.span(block), generator(seed, "summary", block)
    clusters, stored = finest[first:stop], EMBEDDINGS.open(context).view(block)
    sampled = np.flatnonzero(random.random(len(clusters), np.float32) < rates[clusters])
    with library_threads(1):
        pieces = np.split(sampled, range(_PIECE_ROWS, len(sampled), _PIECE_ROWS))
        components = np.concatenate([pca.project(to_float32(stored[piece])) for piece in pieces]).astype(np.float32)
    present, places = np.unique(clusters[sampled], return_inverse=True)
    shares = 1 / rates[clusters[sampled]], (places, np.arange(len(sampled)))
    sums = sparse.csr_array(shares, (len(present), len(sampled))) @ components
    degrees, links = np.zeros(len(clusters), np.float32), (np.empty(0, np.float32), clusters[:0], clusters[:0])
    if step:
        graph = GRAPH.open(context)
        degrees, links = graph.degrees(block), _cut_edges(graph, block, finest, step, random)
    confidence = CONFIDENCE.open(context).read(block).ravel()
    return _Block(first, degrees, confidence, sampled, to_float16(components), present, sums, links)


def _cut_edges(
    graph: Graph, block: int, finest: Labels, step: int, random: np.random.Generator
) -> tuple[NDArray[np.float32], Labels, Labels]:
    """Of one entry in every `step`, the weight and the two clusters, where those differ."""
    rows = graph.block(block)
    entries = np.arange(0, len(rows.neighbours), step)
    entries += random.integers(step, size=len(entries))
    entries = entries[entries < len(rows.neighbours)]
    own = np.repeat(finest[slice(*graph.blocks.span(block))], np.diff(entries.searchsorted(rows.offsets)))
    other = finest[rows.neighbours[entries]]
    cut = own != other
    weights = rows.weights[entries[cut]] / graph.mean_weight if graph.weighted else np.ones(cut.sum())
    return weights.astype(np.float32), own[cut], other[cut]
