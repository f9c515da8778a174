"""A block model of edges and features together, fitted by EM to improve and to compare clusterings.

Given the clusters of its neighbours, node i belongs to cluster c with

    log p(c | i) = log size_c + log N(v_i; mean_c, Σ) + Σ_j lead_j log B[c, cluster_j] / (1 + (d_i - 1) ρ) + const.

v_i are its features, B[c] is the share of c's edges that go to each cluster, and d_i is its degree. In a true
block model a node's neighbours are independent draws from B[c]. In real graphs they resemble each other, by the
measured correlation ρ, so that even a hub's count for no more than 1/ρ draws.

A neighbour enters with its likeliest cluster, weighed by that cluster's lead in probability over the next. The two
share 16 bits, a belief, so that an edge costs one look-up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.projection import Lens
from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import LANES, if_less, load, lowest, padded, prefetch, splat, store

Rows = NDArray[np.float32]
Beliefs = NDArray[np.uint16]
Sums = NDArray[np.float64]
Kind = Literal["plain", "wary", "broad"]
"""What Σ is. Plain: the covariance within clusters, of the features' main components.

Wary: one that does not depend on the clusters. Features with few values would confirm themselves: the more the
clusters follow them, the smaller Σ gets and the more they count.

Broad: of all components, and half way to a sphere. Where edges are too weak to hold the clusters, the plain model
drifts to whichever few directions are the sharpest.
"""

MOST_CLUSTERS = 512

_LEAD_BITS = 7
_SURE = 2**_LEAD_BITS - 1
_PIECE_ROWS = 1024
_AHEAD = 32
_NEGLIGIBLE = 9.0  # a cluster this many nats behind the best gets no share of a node
_UNSEEN_EDGES = 0.1  # between any two clusters, so that no edge is impossible
_LEAST_VARIANCE = 1e-3  # within clusters, as a share of the mean variance
_PURE = 0.1  # of the variance in a direction
_WARY = 1.5  # times the features' whole covariance


def believed(clusters: NDArray[Any], leads: Any = 1.0) -> Beliefs:
    return np.asarray((clusters.astype(np.uint16) << _LEAD_BITS) | np.rint(leads * _SURE).astype(np.uint16))


def clusters_of(beliefs: Beliefs) -> NDArray[np.uint16]:
    return np.asarray(beliefs >> _LEAD_BITS, np.uint16)


def leads_of(beliefs: Beliefs) -> Rows:
    return np.asarray(beliefs & _SURE, np.float32) / np.float32(_SURE)


class Counts(NamedTuple):
    """What a sweep adds up for each cluster, with each node shared out by its posterior."""

    sizes: Sums
    sums: Sums
    links: Sums
    """[c, b]: edges from c to cluster b."""
    pairs: Sums
    """[c]: ordered pairs of a node's neighbours over its degree: those in one cluster, and all of them."""
    volumes: Sums
    """The degrees, times the leads, of the nodes whose likeliest cluster it is."""
    moments: Sums
    """VᵀV, over all nodes."""

    @classmethod
    def empty(cls, k: int, width: int) -> "Counts":
        return cls(*(np.zeros(shape) for shape in [(k,), (k, width), (k, k), (k, 2), (k,), (width, width)]))

    def add(self, other: "Counts") -> None:
        for whole, part in zip(self, other, strict=True):
            whole += part

    @property
    def shares(self) -> Sums:
        return (self.sizes + 1e-9) / float(self.sizes.sum())

    @property
    def means(self) -> Sums:
        return self.sums / (self.sizes[:, None] + 1e-9)

    @property
    def mixing(self) -> Sums:
        """B."""
        links = self.links + _UNSEEN_EDGES
        mixing: Sums = links / links.sum(axis=1, keepdims=True)
        return mixing

    @property
    def correlation(self) -> float:
        """ρ: how much more often two neighbours of a node share a cluster than independent draws would."""
        by_chance = np.square(self.mixing).sum(axis=1)
        alike, every = self.pairs.T
        return float(np.clip((alike.sum() - by_chance @ every) / max((1 - by_chance) @ every, 1e-9), 0, 1))

    def covariances(self) -> tuple[Sums, Sums]:
        """Of the features: in all, and Σ within clusters."""
        second, mean = self.moments / self.sizes.sum(), self.shares @ self.means
        total = second - np.outer(mean, mean)
        floor = (_LEAST_VARIANCE * np.trace(second) / len(second) + 1e-12) * np.eye(len(second))
        return total + floor, second - (self.means.T * self.shares) @ self.means + floor

    @property
    def label_nats(self) -> float:
        """What it costs to state a node's cluster."""
        return float(-self.shares @ np.log(self.shares))

    @property
    def feature_nats(self) -> float:
        """What knowing the clusters saves in stating a node's features."""
        total, within = self.covariances()
        return float(np.linalg.slogdet(total)[1] - np.linalg.slogdet(within)[1]) / 2

    @property
    def repeats_a_feature(self) -> bool:
        """Whether the clusters leave next to no variance in some direction, as they do if they follow a category."""
        total, within = self.covariances()
        return bool(np.linalg.eigvals(np.linalg.solve(total, within)).real.min() < _PURE)

    def edge_nats(self, correlation: float = 0) -> float:
        """What it saves in stating a node's half of its edges, if neighbours have this correlation."""
        joint = (self.links + 1e-9) / (self.links + 1e-9).sum()
        information = (joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))).sum()
        degree = self.links.sum() / self.sizes.sum()
        return float(information * degree / (1 + max(degree - 1, 0) * correlation) / 2)


@dataclass(frozen=True)
class Model:
    """The terms of log p(c | i). Σ is shared, so the features' term is linear."""

    slopes: Rows
    intercepts: Rows
    votes: Rows
    """[b, c]: log B[c, b], what a neighbour in b says for c."""
    correlation: float

    @classmethod
    def fit(cls, counts: Counts, kind: Kind = "plain") -> "Model":
        total, within = counts.covariances()
        sphere = np.eye(len(within)) * np.trace(within) / len(within)
        covariance = {"plain": within, "wary": _WARY * total, "broad": (within + sphere) / 2}[kind]
        slopes = np.linalg.solve(covariance, counts.means.T)
        intercepts = np.log(counts.shares) - (counts.means.T * slopes).sum(axis=0) / 2
        # The links lead to the clusters as they were before the sweep. Unless B follows their growth, the change
        # pushes every node of a dense graph the same way.
        mixing = counts.mixing * (counts.volumes + 1) / (counts.links.sum(axis=0) + 1)
        votes = np.ascontiguousarray(np.log(mixing / mixing.sum(axis=1, keepdims=True)).T, np.float32)
        return cls(slopes.astype(np.float32), intercepts.astype(np.float32), votes, counts.correlation)

    def renumbered(self, order: NDArray[np.intp]) -> "Model":
        """The same model, with `order[c]` as its cluster c."""
        votes = np.ascontiguousarray(self.votes[np.ix_(order, order)])
        return Model(self.slopes[:, order], self.intercepts[order], votes, self.correlation)


def pack(model: Model, lens: Lens) -> dict[str, NDArray[Any]]:
    values = vars(model) | vars(lens) | {"columns": [lens.columns.start, lens.columns.stop]}
    return {name: np.asarray(value) for name, value in values.items()}


def unpack(saved: dict[str, NDArray[Any]]) -> tuple[Model, Lens]:
    model = Model(saved["slopes"], saved["intercepts"], saved["votes"], float(saved["correlation"]))
    return model, Lens(slice(*saved["columns"]), saved["mean"], saved["axes"])


def sweep(model: Model, adjacency: Sequence[NDArray[Any]], features: Rows, beliefs: Beliefs) -> tuple[Beliefs, Counts]:
    """The E step for some nodes, from their CSR rows and features and the beliefs of all nodes."""
    (offsets, neighbours, weights), k = adjacency, len(model.intercepts)
    slopes, votes = (np.pad(terms, ((0, 0), (0, padded(k) - k))) for terms in (model.slopes, model.votes))
    intercepts = np.pad(model.intercepts, (0, padded(k) - k), constant_values=-np.inf)
    counts, chosen = Counts.empty(k, features.shape[1]), np.empty(len(features), np.uint16)
    for start in range(0, len(features), _PIECE_ROWS):
        rows = features[start : start + _PIECE_ROWS]
        _weigh(
            offsets[start:], neighbours, weights, beliefs, rows, rows @ slopes, intercepts, votes, model.correlation,
            chosen[start:], *counts[:5],
        )  # fmt: skip
        counts.moments[...] += rows.T @ rows
    return chosen, counts


def count(
    k: int, adjacency: Sequence[NDArray[Any]], features: Rows, clusters: NDArray[Any], beliefs: Beliefs
) -> Counts:
    """What `sweep` adds up, for nodes that stay in the given clusters."""
    offsets, neighbours, weights = adjacency
    counts, nothing = Counts.empty(k, features.shape[1]), np.zeros((k, padded(k)), np.float32)
    for start in range(0, len(features), _PIECE_ROWS):
        rows = features[start : start + _PIECE_ROWS]
        scores = np.zeros((len(rows), padded(k)), np.float32)
        scores[np.arange(len(rows)), clusters[start : start + _PIECE_ROWS]] = 2 * _NEGLIGIBLE
        _weigh(
            offsets[start:], neighbours, weights, beliefs, rows, scores, nothing[0], nothing, 0.0,
            np.empty(len(rows), np.uint16), *counts[:5],
        )  # fmt: skip
        counts.moments[...] += rows.T @ rows
    return counts


@kernel
def _weigh(
    offsets: NDArray[np.int64], neighbours: NDArray[np.int32], weights: Rows, beliefs: Beliefs, rows: Rows,
    scores: Rows, intercepts: Rows, votes: Rows, correlation: float, chosen: Beliefs,
    sizes: Sums, sums: Sums, links: Sums, pairs: Sums, volumes: Sums,
) -> None:  # fmt: skip
    k, stride = len(sizes), scores.shape[1]
    held, seen = np.zeros(k), np.empty(k + 1, np.uint32)
    strengths, close = np.empty(k, np.float32), np.empty(k + 1, np.uint32)
    for row in range(len(rows)):
        found, total, squares, selves = 0, 0.0, 0.0, 0.0
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            prefetch(beliefs, neighbours[min(entry + np.uint64(_AHEAD), np.uint64(len(neighbours) - 1))])
            belief = beliefs[np.uint32(neighbours[entry])]
            label, weight = np.uint32(belief >> _LEAD_BITS), np.float64(weights[entry]) if len(weights) else 1.0
            vote = weight * (belief & _SURE)
            seen[found] = label
            found += (held[label] == 0) & (vote > 0)  # a branch here would be mispredicted half of the time
            held[label] += vote
            total += weight
            squares += weight * weight
            selves += vote * vote
        # Unequal weights make for fewer draws: the counts are scaled to add up to Kish's effective number.
        scale = total / squares if squares > 0 else 0.0
        degree, heard, alike = total * scale, 0.0, 0.0
        trust = 1 / (1 + (degree - 1) * correlation) if degree > 0 else 1.0
        scale /= _SURE
        for index in range(found):
            label = seen[index]
            vote, held[label] = held[label] * scale, 0
            strengths[index] = vote
            heard += vote
            alike += vote * vote

        highest = splat(-np.inf)
        for column in range(0, stride, LANES):
            said = splat(0.0)
            for index in range(found):
                said = said + splat(strengths[index]) * load(votes, seen[index] * stride + column)
            said = said * splat(trust) + load(scores, row * stride + column) + load(intercepts, column)
            store(scores, row * stride + column, said)
            highest = if_less(highest, said, said, highest)
        top, rivals = -lowest(splat(0.0) - highest), 0
        for cluster in range(k):
            if scores[row, cluster] >= top - np.float32(_NEGLIGIBLE):
                close[rivals] = cluster
                rivals += 1
        best, odds, first, second = 0, 0.0, 0.0, 0.0
        for rival in range(rivals):
            cluster = close[rival]
            odd = scores[row, cluster] = np.exp(scores[row, cluster] - top)
            odds += odd
            if odd > first:
                best, first, second = int(np.int64(cluster)), odd, first
            else:
                second = max(second, odd)
        lead = (first - second) / odds if rivals else 0.0
        chosen[row] = (best << _LEAD_BITS) + int(lead * _SURE + 0.5)
        volumes[best] += degree * lead

        for rival in range(rivals):
            cluster = close[rival]
            share = scores[row, cluster] / odds
            sizes[cluster] += share
            for column in range(rows.shape[1]):
                sums[cluster, column] += share * rows[row, column]
            for index in range(found):
                links[cluster, seen[index]] += share * strengths[index]
            if degree > 0:
                pairs[cluster, 0] += share * (alike - selves * scale * scale) / degree
                pairs[cluster, 1] += share * (heard * heard - selves * scale * scale) / degree


@kernel
def cluster_sizes(beliefs: Beliefs, k: int) -> NDArray[np.int64]:
    sizes = np.zeros(k, np.int64)
    for belief in beliefs:
        sizes[belief >> _LEAD_BITS] += 1
    return sizes


def keep_alive(before: Beliefs, after: Beliefs, least: NDArray[np.int64]) -> None:
    """Give their members back to the clusters that a sweep would shrink below `least`, so that k stays k."""
    while (starved := cluster_sizes(after, len(least)) < least).any():
        for start in range(0, len(before), 2**20):
            part = slice(start, start + 2**20)
            clusters = clusters_of(before[part])
            recalled = starved[clusters] & (clusters_of(after[part]) != clusters)
            after[part][recalled] = believed(clusters[recalled], 0.0)
