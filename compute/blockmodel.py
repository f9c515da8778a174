"""A block model of edges and features together, fitted by EM to improve and to compare clusterings.

Given the clusters of its neighbours, node i belongs to cluster c with

    log p(c | i) = log size_c + log N(v_i; mean_c, Σ) + Σ_j log B[c, cluster_j] / (1 + (d_i - 1) ρ) + const.

v_i are its features, B[c] is the share of c's edges that go to each cluster, and d_i is its degree. In a true
block model a node's neighbours are independent draws from B[c]. In real graphs they resemble each other, by the
measured correlation ρ, so that even a hub's count for no more than 1/ρ draws.

Neighbours enter with their likeliest cluster, so a sweep keeps one small integer for each node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.halves import to_single
from graphshoal.compute.jit import kernel
from graphshoal.compute.simd import prefetch

Rows = NDArray[np.float32]
Labels = NDArray[np.int16]
Sums = NDArray[np.float64]

_PIECE_ROWS = 2048
_AHEAD = 16
_SMOOTHED_WEIGHT = np.float32(0.5)  # of the embedding's columns, beside a node's own features
_NEGLIGIBLE = 9.0  # a cluster this many nats behind the best gets no share of a node
_UNSEEN_EDGES = 0.1  # between any two clusters, so that no edge is impossible
_LEAST_VARIANCE = 1e-3  # within clusters, as a share of the mean variance
_PURE = 0.1  # of the variance in a direction


class Counts(NamedTuple):
    """What a sweep adds up for each cluster, with each node shared out by its posterior."""

    sizes: Sums
    sums: Sums
    links: Sums
    """[c, b]: edges from c to cluster b."""
    pairs: Sums
    """[c]: ordered pairs of a node's neighbours over its degree: those in one cluster, and all of them."""
    volumes: Sums
    """The degrees of the nodes whose likeliest cluster it is."""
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


def savings(rivals: Sequence[Counts]) -> list[float]:
    """The nats that each clustering saves on a node, net of its labels.

    All are judged at one ρ; at its own, a clustering would gain by hiding how alike neighbours are.
    """
    correlation = float(np.mean([counts.correlation for counts in rivals]))
    return [counts.feature_nats + counts.edge_nats(correlation) - counts.label_nats for counts in rivals]


def edges_overrule(by_graph: Counts, by_features: Counts) -> bool:
    """Whether the graph's own clusters pay for their labels, and say twice as much about its edges."""
    return by_graph.edge_nats() > max(by_graph.label_nats, 2 * by_features.edge_nats())


@dataclass(frozen=True)
class Model:
    """The terms of log p(c | i). Σ is shared, so the features' term is linear."""

    slopes: Rows
    intercepts: Rows
    votes: Rows
    """[b, c]: log B[c, b], what a neighbour in b says for c."""
    correlation: float

    @classmethod
    def fit(cls, counts: Counts) -> "Model":
        slopes = np.linalg.solve(counts.covariances()[1], counts.means.T)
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


@dataclass(frozen=True)
class Lens:
    """Makes v: the main components of the direction of some columns of the embedding, plus the node's own features.

    With all of the components, the model would have the freedom to confirm whatever it started from.
    """

    columns: slice
    mean: Rows
    axes: Rows

    @classmethod
    def fit(cls, columns: slice, k: int, embedded: NDArray[Any], own: NDArray[Any] | None = None) -> "Lens":
        rows = _direction(embedded[:, columns], own)
        mean = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        rows -= mean
        axes = np.linalg.eigh((rows.T @ rows).astype(np.float64))[1][:, ::-1]
        return cls(columns, mean, np.ascontiguousarray(axes[:, : max(16, 2 * k)], np.float32))

    def project(self, embedded: NDArray[Any], own: NDArray[Any] | None = None) -> Rows:
        rows = _direction(embedded[:, self.columns], own)
        rows -= self.mean
        return rows @ self.axes


def _direction(embedded: NDArray[Any], own: NDArray[Any] | None) -> Rows:
    rows = to_single(embedded) * _SMOOTHED_WEIGHT
    if own is not None:
        rows += to_single(own)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + np.float32(1e-9)
    return rows


def pack(model: Model, lens: Lens) -> dict[str, NDArray[Any]]:
    values = vars(model) | vars(lens) | {"columns": [lens.columns.start, lens.columns.stop]}
    return {name: np.asarray(value) for name, value in values.items()}


def unpack(saved: dict[str, NDArray[Any]]) -> tuple[Model, Lens]:
    model = Model(saved["slopes"], saved["intercepts"], saved["votes"], float(saved["correlation"]))
    return model, Lens(slice(*saved["columns"]), saved["mean"], saved["axes"])


def sweep(
    model: Model | None, k: int, adjacency: Sequence[NDArray[Any]], features: Rows, labels: Labels, first: int
) -> tuple[Labels, Rows, Counts]:
    """The E step for the nodes from `first` on, whose CSR rows and features are given.

    Returns each one's likeliest cluster, its lead in probability over the second, and the counts. Without a
    model, the nodes are counted where `labels` has them.
    """
    offsets, neighbours, weights = adjacency
    counts = Counts.empty(k, features.shape[1])
    chosen, leads = np.empty(len(features), np.int16), np.empty(len(features), np.float32)
    for start in range(0, len(features), _PIECE_ROWS):
        piece = slice(start, start + _PIECE_ROWS)
        rows = features[piece]
        if model is None:
            scores, votes, correlation = np.zeros((len(rows), k), np.float32), np.empty((0, k), np.float32), 0.0
            scores[np.arange(len(rows)), labels[first + start :][: len(rows)]] = 2 * _NEGLIGIBLE
        else:
            scores, votes, correlation = rows @ model.slopes + model.intercepts, model.votes, model.correlation
        _weigh(
            offsets[start:], neighbours, weights, labels, rows, scores, votes, correlation,
            chosen[piece], leads[piece], *counts[:5],
        )  # fmt: skip
        counts.moments[...] += rows.T @ rows
    return chosen, leads, counts


@kernel
def _weigh(
    offsets: NDArray[np.int64], neighbours: NDArray[np.int32], weights: Rows, labels: Labels, rows: Rows,
    scores: Rows, votes: Rows, correlation: float, chosen: Labels, leads: Rows,
    sizes: Sums, sums: Sums, links: Sums, pairs: Sums, volumes: Sums,
) -> None:  # fmt: skip
    k = scores.shape[1]
    held, seen, close = np.zeros(k), np.empty(k, np.int64), np.empty(k, np.int64)
    is_seen = np.zeros(k, np.bool_)
    for row in range(len(rows)):
        found, total, squares = 0, 0.0, 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            prefetch(labels, neighbours[min(entry + _AHEAD, len(neighbours) - 1)])
            label = labels[neighbours[entry]]
            weight = np.float64(weights[entry]) if len(weights) else 1.0
            if not is_seen[label]:
                is_seen[label], seen[found], held[label] = True, label, 0.0
                found += 1
            held[label] += weight
            total += weight
            squares += weight * weight
        # Unequal weights make for fewer draws: the counts are scaled to add up to Kish's effective number.
        scale = total / squares if squares > 0 else 0.0
        degree, alike = total * scale, 0.0
        trust = 1 / (1 + (degree - 1) * correlation) if degree > 0 else 0.0
        for index in range(found):
            label = seen[index]
            is_seen[label] = False
            held[label] *= scale
            alike += held[label] * held[label]
            if len(votes):
                strength = np.float32(held[label] * trust)
                for cluster in range(k):
                    scores[row, cluster] += strength * votes[label, cluster]

        best, top = 0, scores[row, 0]
        for cluster in range(1, k):
            if scores[row, cluster] > top:
                best, top = cluster, scores[row, cluster]
        rivals, odds, second = 0, 0.0, 0.0
        for cluster in range(k):
            if scores[row, cluster] >= top - _NEGLIGIBLE:
                scores[row, cluster] = np.exp(scores[row, cluster] - top)
                odds += scores[row, cluster]
                close[rivals] = cluster
                rivals += 1
                if cluster != best:
                    second = max(second, scores[row, cluster])
        chosen[row], leads[row] = best, (1 - second) / odds
        volumes[best] += degree

        for rival in range(rivals):
            cluster = close[rival]
            share = scores[row, cluster] / odds
            sizes[cluster] += share
            for column in range(rows.shape[1]):
                sums[cluster, column] += share * rows[row, column]
            for index in range(found):
                links[cluster, seen[index]] += share * held[seen[index]]
            if degree > 0:
                pairs[cluster, 0] += share * (alike / degree - 1)
                pairs[cluster, 1] += share * (degree - 1)


def cluster_sizes(labels: Labels, k: int) -> NDArray[np.int64]:
    sizes = np.zeros(k, np.int64)
    for start in range(0, len(labels), 2**20):  # bincount would widen all of the labels at once
        sizes += np.bincount(labels[start : start + 2**20], minlength=k)
    return sizes


def keep_alive(before: Labels, after: Labels, leads: NDArray[np.float16], least: NDArray[np.int64]) -> None:
    """Give their members back to the clusters that a sweep would shrink below `least`, so that k stays k."""
    while (starved := cluster_sizes(after, len(least)) < least).any():
        for start in range(0, len(before), 2**20):
            part = slice(start, start + 2**20)
            recalled = starved[before[part]] & (after[part] != before[part])
            after[part][recalled], leads[part][recalled] = before[part][recalled], 0
