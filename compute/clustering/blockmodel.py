"""The block model that refines clusters, gives their confidence, and places new nodes:

    log p(c | i) = log share_c + features_i(c) + Σ_j lead_j log B[c, cluster_j] / (1 + (d_i - 1) ρ) + const.

B[c] says where the edges of cluster c lead, and d_i is the node's degree. In a true block model a node's neighbours
are independent draws from B[c]. In real graphs they resemble each other, by the measured correlation ρ, so that even
a hub's count for no more than 1 / ρ draws. A neighbour counts by the lead in probability of its cluster over its next.

With many clusters, B is a planted partition, a node chooses among its neighbours' clusters, and features are left
out. Time and memory are then linear in the edges.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Labels, Rows
from graphshoal.compute.clustering.evidence import Partition
from graphshoal.compute.kernels.float16 import frozen
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import LANES, if_less, load, lowest, padded, prefetch, splat, store

Beliefs = NDArray[np.uint32]
"""A cluster and its lead in one word, so that an edge costs one look-up."""

MOST_FULL_CLUSTERS = 512
"""Up to here the model has a full B, and features."""

_LEAD_BITS = 8
_SURE = 2**_LEAD_BITS - 1
_ENTRIES_AHEAD = 32
_LEAST_LEAD, _MANY = 0.3, 50
_NEGLIGIBLE = 16.0  # a cluster this many nats behind the best gets no probability


def believed(clusters: NDArray[Any], leads: Any = 1.0) -> Beliefs:
    beliefs: Beliefs = clusters.astype(np.uint32)
    beliefs <<= _LEAD_BITS
    beliefs |= np.asarray(leads * _SURE + 0.5).astype(np.uint8)
    return beliefs


@dataclass(frozen=True)
class BlockModel:
    log_shares: Rows
    votes: Rows
    """[b, c]: log B[c, b], what a neighbour in b says for c. For a planted partition, [c]: what one in c says."""
    correlation: float

    @classmethod
    def fit(cls, partition: Partition, leads: Rows) -> "BlockModel":
        """`leads` are those of the nodes that the evidence reaches. An edge counts by the leads at its ends, as a vote
        does. Otherwise the surest cluster of a dense graph would draw every node."""
        evidence, leads = partition.evidence, leads.clip(0.01)
        sure = evidence.edges.copy()
        sure.data *= leads[sure.indices] * np.repeat(leads[evidence.own], np.diff(sure.indptr))
        edges = replace(partition, evidence=replace(evidence, edges=sure)).edges
        if partition.k <= MOST_FULL_CLUSTERS:
            votes = edges.barber_votes() if evidence.is_one_side else np.log(edges.mixing()).T
        else:
            votes = np.log1p(edges.staying / (1 - edges.staying) / edges.shares)
        # Unsure labels blur B, and then count for less again as votes. That is undone where a node has so many
        # neighbours that they do not echo its own label.
        votes /= max(float(leads[evidence.own].mean()), _LEAST_LEAD) ** (evidence.degree / (evidence.degree + _MANY))
        log_shares = np.log(partition.shares + 1e-9).astype(np.float32)
        return cls(log_shares, np.ascontiguousarray(votes, np.float32), partition.edges.correlation)

    def renumbered(self, order: NDArray[np.intp]) -> "BlockModel":
        """The same model, with `order[c]` as its cluster c."""
        return BlockModel(self.log_shares[order], self.votes[np.ix_(*[order] * self.votes.ndim)], self.correlation)

    def decider(self) -> "Decider":
        return Decider(self)


class Decider:
    """The model with working space, for one thread."""

    def __init__(self, model: BlockModel) -> None:
        self._k, self._correlation = len(model.log_shares), float(model.correlation)
        self._log_shares, self._votes = model.log_shares, model.votes
        self._weights, self._seen = np.zeros(self._k + 1, np.float32), np.empty(self._k + 2, np.uint32)
        if model.votes.ndim == 2:
            padding = 0, padded(self._k) - self._k
            self._log_shares = np.pad(model.log_shares, padding, constant_values=-np.inf)
            self._votes = np.pad(model.votes, ((0, 0), padding))

    def decide(
        self, adjacency: Sequence[NDArray[Any]], beliefs: Beliefs, features: Rows | None = None
    ) -> tuple[Labels, Rows]:
        """The likeliest cluster of each row of a CSR, and its lead. A planted partition answers -1 if no neighbour
        has a belief. `features` has each row's log-likelihood under each cluster."""
        count = len(adjacency[0]) - 1
        clusters, leads = np.empty(count, np.int32), np.empty(count, np.float32)
        common = tuple(map(frozen, adjacency)), beliefs, self._weights, self._seen, self._correlation, self._votes
        if self._votes.ndim == 1:
            _decide_planted(*common, self._log_shares, clusters, leads)
            return clusters, leads
        scores = np.tile(self._log_shares, (count, 1))
        if features is not None:
            scores[:, : self._k] += features
        _decide_full(*common, scores, clusters, leads)
        return clusters, leads


@inline
def _listen(
    adjacency: Any, row: int, beliefs: Beliefs, weights_of: Rows, seen: NDArray[np.uint32], correlation: float
) -> tuple[int, np.float32]:
    """Add up a node's neighbours by cluster. Returns how many clusters were seen, and the factor for their weights."""
    offsets, neighbours, weights = adjacency
    found, total, squares = 0, 0.0, 0.0
    for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        prefetch(beliefs, neighbours[min(entry + np.uint64(_ENTRIES_AHEAD), np.uint64(len(neighbours) - 1))])
        belief = beliefs[np.uint32(neighbours[entry])]
        label, weight = np.uint32(belief >> _LEAD_BITS), weights[entry] if len(weights) else np.float32(1)
        vote = weight * np.float32(belief & _SURE)
        seen[found] = label
        found += (weights_of[label] == 0) & (vote > 0)  # a branch here would be mispredicted half of the time
        weights_of[label] += vote
        total += float(weight)
        squares += np.float64(weight) * weight
    scale = total / squares if squares > 0 else 0.0  # to Kish's effective number of edges
    return found, np.float32(scale / _SURE / (1 + max(total * scale - 1, 0) * correlation))


@kernel
def _decide_full(
    adjacency: Any, beliefs: Beliefs, weights_of: Rows, seen: NDArray[np.uint32], correlation: float, votes: Rows,
    scores: Rows, clusters: Labels, leads: Rows,
) -> None:  # fmt: skip
    stride, strengths = scores.shape[1], np.empty(len(seen), np.float32)
    for row in range(len(clusters)):
        found, factor = _listen(adjacency, row, beliefs, weights_of, seen, correlation)
        for index in range(found):
            strengths[index], weights_of[seen[index]] = factor * weights_of[seen[index]], 0
        highest = splat(-np.inf)
        for column in range(0, stride, LANES):
            said = load(scores, row * stride + column)
            for index in range(found):
                said = said + splat(strengths[index]) * load(votes, seen[index] * stride + column)
            store(scores, row * stride + column, said)
            highest = if_less(highest, said, said, highest)
        top, best, odds, first, second = -lowest(splat(0.0) - highest), 0, 0.0, 0.0, 0.0
        for cluster in range(len(votes)):
            if scores[row, cluster] >= top - np.float32(_NEGLIGIBLE):
                odd = np.float64(np.exp(scores[row, cluster] - top))
                odds += odd
                if odd > first:
                    best, first, second = cluster, odd, first
                else:
                    second = max(second, odd)
        clusters[row], leads[row] = best, (first - second) / max(odds, 1.0)


@kernel
def _decide_planted(
    adjacency: Any, beliefs: Beliefs, weights_of: Rows, seen: NDArray[np.uint32], correlation: float, votes: Rows,
    log_shares: Rows, clusters: Labels, leads: Rows,
) -> None:  # fmt: skip
    scores = np.empty(len(seen), np.float32)
    for row in range(len(clusters)):
        found, factor = _listen(adjacency, row, beliefs, weights_of, seen, correlation)
        best, first, second = -1, np.float32(-80), np.float32(-80)
        for index in range(found):
            cluster = seen[index]
            score = scores[index] = log_shares[cluster] + factor * weights_of[cluster] * votes[cluster]
            weights_of[cluster] = 0
            if score > first:
                best, first, second = int(np.int64(cluster)), score, first
            else:
                second = max(second, score)
        odds = np.exp(-first)  # of the clusters that no neighbour is in, which hold nearly all nodes
        for index in range(found):
            if scores[index] >= first - np.float32(_NEGLIGIBLE):
                odds += np.exp(scores[index] - first)
        clusters[row], leads[row] = best, (1 - np.exp(second - first)) / odds
