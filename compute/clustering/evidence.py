"""A sample of nodes with their edges and features, and what a partition explains of them.

A gain is the log-likelihood of the data given the clusters, less that without them, in nats a node. Each edge, word
and number is predicted from counts that leave it out, so a cluster earns nothing by remembering its own members.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import entr

from graphshoal.compute.clustering.assignment import Labels, Rows

Floats = NDArray[np.float64]

LEAST_VARIANCE = 0.1
"""The share of a number's variance that a cluster is taken to keep, lest few values gain without bound."""

# The weights of the priors are fitted too, by the same left-out likelihood.
_PRIOR_EDGES = (4, 32, 256, 2048, 1e9)
_PRIOR_WORDS_A_COLUMN = (0.1, 0.4, 1.6, 8, 100)
_PRIOR_NODES = 4


class Totals(NamedTuple):
    """Over the whole graph, for clusters that are too many for the sample to measure."""

    sizes: NDArray[Any]
    volumes: NDArray[Any]


class Gains(NamedTuple):
    edges: float
    features: float
    entropy: float
    """Of the clusters' sizes: what it costs to state a node's label."""
    edge_weight: float
    """What one edge counts for, given how alike a node's neighbours are."""


@dataclass(frozen=True)
class Evidence:
    """Labels are given for the nodes that it reaches: its own, and their neighbours."""

    own: NDArray[np.intp]
    """The places of its own nodes among those. The arrays below have a row for each."""
    edges: sparse.csr_array
    """Weights are scaled so that a row adds up to its effective number of edges."""
    kept_share: float
    """Of each node's edges, this share is in the sample."""
    numbers: Rows
    """The prepared features. It has no columns where there are none."""
    words: sparse.csr_array | None = None
    is_target: NDArray[np.bool_] | None = None
    """Where it has two kinds of node, those of the second."""
    is_one_side: bool = False
    """Its nodes are one side of a bipartite graph. Only edges that stay in a cluster then speak for it, so that a
    cluster holds users together with their items."""

    def only(self, chosen: NDArray[np.bool_]) -> "Evidence":
        if chosen.all():
            return self
        words = None if self.words is None else self.words[chosen]
        rows = self.own[chosen], self.edges[chosen], self.kept_share, self.numbers[chosen], words
        return Evidence(*rows, None if self.is_target is None else self.is_target[chosen], self.is_one_side)

    @cached_property
    def sides(self) -> list["Evidence"]:
        """Those that have nodes. A side's edges all end on the other, so its own null model is Barber's."""
        assert self.is_target is not None
        found = []
        for chosen in filter(np.any, (~self.is_target, self.is_target)):
            side = replace(self.only(chosen), is_target=None, is_one_side=True)
            side = side if side.words is None or side.words.nnz else replace(side, words=None)
            found.append(side if side.numbers.any() else side.without_features())
        return found

    def without_features(self) -> "Evidence":
        return replace(self, numbers=self.numbers[:, :0], words=None)

    @cached_property
    def degree(self) -> float:
        return float(self.edges.data.sum(dtype=np.float64)) / self.kept_share / len(self.own)

    @cached_property
    def mirrored_share(self) -> float:
        """Of the entries, those whose edge is in the sample from its other end too."""
        is_own = np.zeros(self.edges.shape[1], bool)
        is_own[self.own] = True
        return self.kept_share * np.count_nonzero(is_own[self.edges.indices]) / max(int(self.edges.nnz), 1)

    @cached_property
    def centred(self) -> Rows:
        return np.asarray(self.numbers - self.numbers.mean(axis=0, dtype=np.float64).astype(np.float32))

    @cached_property
    def covariance(self) -> Floats:
        return (self.centred.T @ self.centred).astype(np.float64) / len(self.own)

    @cached_property
    def word_shares(self) -> Floats:
        """Each word's share of all words, with one use left out. So it is 0 for a word that only one node has."""
        assert self.words is not None
        others = (np.bincount(self.words.indices, minlength=self.words.shape[1]) - 1).clip(0)
        return np.asarray(others / max(others.sum(), 1))

    @cached_property
    def word_lengths(self) -> Floats:
        """How many words each node shares with others."""
        assert self.words is not None
        return np.asarray(self.words @ (self.word_shares > 0).astype(np.float32), np.float64)


def effective(edges: sparse.csr_array) -> sparse.csr_array:
    """Unequal weights make for fewer draws: each row is scaled to add up to Kish's effective number."""
    weights, lengths = edges.data.astype(np.float64), np.diff(edges.indptr)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    scaled = weights * np.bincount(rows, weights)[rows] / np.bincount(rows, weights * weights)[rows]
    return sparse.csr_array((scaled.astype(np.float32), edges.indices, edges.indptr), edges.shape)


def members(clusters: Labels, k: int) -> sparse.csr_array:
    """Clusters x nodes, so that a product adds up each cluster's rows."""
    return sparse.csc_array(
        (np.ones(len(clusters), np.float32), clusters, np.arange(len(clusters) + 1)), (k, len(clusters))
    ).tocsr()


def null_shares(volumes: NDArray[Any]) -> Floats:
    """The null model of the edges: whatever its start, an edge ends in a cluster by its share of all ends."""
    return np.asarray((volumes + 1e-3) / (volumes + 1e-3).sum(), np.float64)


@dataclass(frozen=True)
class EdgeFit:
    """Where the edges of each cluster lead: its own counts, plus a prior that is a planted partition."""

    counts: sparse.coo_array
    shares: Floats
    staying: float
    """In the planted partition, this share of the edges stays in its cluster, and the rest follows the null model."""
    prior: float
    correlation: float
    """How much more often two neighbours of a node share a cluster than independent draws would."""
    gain: float

    @classmethod
    def of(cls, evidence: Evidence, labels: Labels, k: int, volumes: NDArray[Any] | None = None) -> "EdgeFit":
        edges, clusters = evidence.edges, labels[evidence.own]
        ends = labels[edges.indices]
        shares = null_shares(np.bincount(ends, edges.data, k) if volumes is None else volumes)
        # The real part adds up weights, and the imaginary part their squares.
        by_node = sparse.csr_array(
            (edges.data + 1j * np.square(edges.data), ends, edges.indptr.copy()), (len(clusters), k)
        )
        by_node.sum_duplicates()
        counts = (members(clusters, k) @ by_node).tocoo()
        (start, end), found = counts.coords, counts.data.real.astype(np.float64)
        leaving, total, is_inside = np.bincount(start, found, k), max(found.sum(), 1e-9), start == end
        by_chance = leaving @ shares / total
        staying = float(np.clip((found[is_inside].sum() / total - by_chance) / max(1 - by_chance, 1e-9), 0, 1 - 1e-6))
        planted = staying * is_inside + (1 - staying) * shares[end]
        left_out = counts.data.imag / found * (1 + evidence.mirrored_share * is_inside)
        others, all_others = (found - left_out).clip(0), (leaving[start] - left_out).clip(0)
        gain, prior = max(
            (found @ np.log((others + prior * planted) / (all_others + prior) / shares[end]), prior)
            for prior in _PRIOR_EDGES[-1 if evidence.is_one_side else 0 :]
        )
        alike_by_chance = np.bincount(start, np.square(found / leaving[start]), k)[clusters]
        correlation = _correlation(by_node, alike_by_chance)
        counts = sparse.coo_array((found, (start, end)), (k, k))
        return cls(counts, shares, staying, prior, correlation, float(gain / total * evidence.degree / 2))

    def barber_votes(self) -> Floats:
        """[b, c]: what an edge to b adds to the log-likelihood of c, under one rate inside clusters and one between.

        A cluster pays for the edges that its volume leads one to expect, so popular items draw no more than is due.
        """
        expected = float(np.clip(self.counts.sum(axis=1) @ self.shares / max(self.counts.sum(), 1e-9), 1e-9, 1))
        between = 1 - self.staying
        inside = between + self.staying / expected
        return np.asarray(np.log(inside / between) * np.eye(len(self.shares)) - (inside - between) * self.shares)

    def mixing(self) -> Floats:
        """[c, b]: the probability that an edge of c leads to b."""
        planted = self.staying * np.eye(len(self.shares)) + (1 - self.staying) * self.shares
        counts = self.counts.toarray() + self.prior * planted
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _correlation(by_node: sparse.csr_array, by_chance: NDArray[Any]) -> float:
    """Each node's pairs of neighbours are divided by its degree, so that hubs do not decide."""
    nodes, weights = np.repeat(np.arange(len(by_chance)), np.diff(by_node.indptr)), by_node.data.real
    degrees, selves, squares = (
        np.bincount(nodes, values, len(by_chance)) for values in (weights, by_node.data.imag, np.square(weights))
    )
    alike, pairs = ((values - selves) / np.maximum(degrees, 1) for values in (squares, np.square(degrees)))
    return float(np.clip((alike.sum() - by_chance @ pairs) / max((1 - by_chance) @ pairs, 1e-3), 0, 1))


@dataclass(frozen=True)
class WordFit:
    """Each cluster's words: its own counts, plus a prior in proportion to everyone's."""

    counts: sparse.coo_array
    prior: float
    gain: float

    @classmethod
    def of(cls, evidence: Evidence, clusters: Labels, k: int) -> "WordFit":
        counts, lengths = (members(clusters, k) @ evidence.words).tocoo(), evidence.word_lengths
        counts.data *= evidence.word_shares[counts.col] > 0
        counts.eliminate_zeros()
        others = (counts.data - 1) / evidence.word_shares[counts.col]
        all_others = np.bincount(clusters, lengths)[clusters] - lengths
        gain, prior = max(
            (counts.data @ np.log1p(others / prior) - lengths @ np.log1p(all_others / prior), prior)
            for prior in (np.count_nonzero(evidence.word_shares) + 1) * np.array(_PRIOR_WORDS_A_COLUMN)
        )
        return cls(counts, prior, max(float(gain), 0) / len(clusters))


def number_gain(evidence: Evidence, clusters: Labels) -> float:
    """Under a Gaussian for each column, around the mean of the cluster's other members."""
    rows, clusters = evidence.centred, np.unique(clusters, return_inverse=True)[1].astype(np.int32)
    sizes = np.bincount(clusters)[:, None]
    adder, others = members(clusters, len(sizes)), sizes - 1 + _PRIOR_NODES
    sums, squares = adder @ rows, adder @ np.square(rows)
    errors = (np.square(others + 1) * squares + (sizes - 2 * (others + 1)) * np.square(sums)) / np.square(others)
    unexplained = np.clip((errors.sum(axis=0) + 1e-6) / (squares.sum(axis=0) + 1e-6), 0, 1)
    return float(-np.log(LEAST_VARIANCE + (1 - LEAST_VARIANCE) * unexplained).sum() / 2)


@dataclass(frozen=True)
class Partition:
    """Labels, with what the evidence says about their clusters."""

    evidence: Evidence
    labels: Labels
    k: int
    totals: Totals | None = None

    @cached_property
    def clusters(self) -> Labels:
        return self.labels[self.evidence.own]

    @cached_property
    def shares(self) -> Floats:
        sizes = self.totals.sizes if self.totals else np.bincount(self.clusters, minlength=self.k)
        return np.asarray(sizes / sizes.sum())

    @cached_property
    def edges(self) -> EdgeFit:
        return EdgeFit.of(self.evidence, self.labels, self.k, self.totals.volumes if self.totals else None)

    @cached_property
    def words(self) -> WordFit | None:
        return None if self.evidence.words is None else WordFit.of(self.evidence, self.clusters, self.k)

    def gains(self) -> Gains:
        evidence = self.evidence
        parts = [self] if evidence.is_target is None else [replace(self, evidence=side) for side in evidence.sides]
        found = [(max(part.edges.gain, 0), part._feature_gain(), part.edges.correlation) for part in parts]
        edges, features, correlation = np.average(found, 0, [len(part.clusters) for part in parts]).tolist()
        edge_weight = 1 / (1 + max(evidence.degree - 1, 0) * correlation)
        return Gains(edges, features, float(entr(self.shares).sum()), edge_weight)

    def _feature_gain(self) -> float:
        if not self.evidence.numbers.size:
            return 0
        return self.words.gain if self.words else number_gain(self.evidence, self.clusters)
