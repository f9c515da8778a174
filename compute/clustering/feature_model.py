"""What a node's features say about its cluster: a Gaussian on the prepared numbers, and a multinomial on the words.

Columns and words are correlated, so either model alone is far too sure of itself. Each has a temper, the factor on
its log-likelihood at which it best predicts the clusters of nodes that it has left out.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax

from graphshoal.compute.clustering.assignment import Labels, Rows
from graphshoal.compute.clustering.evidence import LEAST_VARIANCE, Partition, members
from graphshoal.compute.features.kernels import product
from graphshoal.compute.kernels.simd import padded

_SHRINKAGE = 0.2  # of the covariance, towards a sphere
_WORDS_BESIDE_NUMBERS = 0.6  # the numbers are made from the same words
_CALIBRATION_ROWS = 2048


class Tempers(NamedTuple):
    numbers: float
    words: float


@dataclass(frozen=True)
class FeatureModel:
    slopes: Rows
    intercepts: Rows
    word_scores: Rows
    """Words x clusters, padded with zeros for `product`. It has no rows where there are no words."""

    @classmethod
    def fit(cls, partition: Partition, tempers: Tempers) -> tuple["FeatureModel", Rows]:
        """Also returns, for each node of the sample, what leaving it out adds to the score of its own cluster."""
        slopes, intercepts, left_out = (tempers.numbers * part for part in _gaussian(partition))
        word_scores, without_words = (tempers.words * part for part in _multinomial(partition))
        return cls(slopes, intercepts, word_scores), left_out + without_words

    def scores(self, numbers: Rows, words: sparse.csr_array | None) -> Rows:
        scores: Rows = numbers @ self.slopes + self.intercepts
        if words is not None:
            scores += product(words, self.word_scores)[:, : len(self.intercepts)]
        return scores

    def renumbered(self, order: NDArray[np.intp]) -> "FeatureModel":
        return FeatureModel(self.slopes[:, order], self.intercepts[order], self.word_scores[:, order])


def fit_tempers(partition: Partition) -> Tempers:
    evidence = partition.evidence
    few = slice(None, None, -(-len(evidence.own) // _CALIBRATION_ROWS))
    clusters, words = partition.clusters[few], None if evidence.words is None else evidence.words[few]

    def temper(alone: Tempers) -> float:
        model, left_out = FeatureModel.fit(partition, alone)
        scores = model.scores(evidence.numbers[few], words)
        scores[np.arange(len(clusters)), clusters] += left_out[few]
        return _best_temper(scores, clusters, np.log(partition.shares + 1e-9).astype(np.float32))

    return Tempers(temper(Tempers(1, 0)), 0 if words is None else _WORDS_BESIDE_NUMBERS * temper(Tempers(0, 1)))


def _best_temper(scores: Rows, clusters: Labels, log_shares: Rows) -> float:
    """Between 0 and 1, by bisection: the log-likelihood of the clusters is concave in it."""
    low, high, own = 0.0, 1.0, scores[np.arange(len(clusters)), clusters].sum(dtype=np.float64)
    for _ in range(8):
        middle = (low + high) / 2
        expected = (softmax(middle * scores + log_shares, axis=1) * scores).sum(dtype=np.float64)
        low, high = (middle, high) if own > expected else (low, middle)
    return low


def _gaussian(partition: Partition) -> tuple[Rows, Rows, Rows]:
    """The covariance is shared, so the log-likelihood is linear."""
    evidence, clusters = partition.evidence, partition.clusters
    rows, sizes = evidence.centred, np.bincount(clusters, minlength=partition.k).clip(1)
    means = (members(clusters, partition.k) @ rows) / sizes[:, None]
    within = evidence.covariance - (1 - LEAST_VARIANCE) * (means.T * sizes) @ means / len(rows)
    sphere = np.eye(len(within)) * (np.trace(within) / len(within) + 1e-9)
    precision = np.linalg.inv((1 - _SHRINKAGE) * within + _SHRINKAGE * sphere)
    slopes = precision @ means.T
    intercepts = -((means / 2 + (evidence.numbers[0] - rows[0])).T * slopes).sum(axis=0)
    # Without a node, the mean of its cluster lies further from it, by size / (size - 1).
    gaps = rows - means.astype(np.float32)[clusters]
    squares = np.einsum("ij,ij->i", gaps @ precision.astype(np.float32), gaps)
    left_out = (1 - np.square(sizes / (sizes - 1).clip(1)))[clusters] * squares / 2
    return slopes.astype(np.float32), intercepts.astype(np.float32), left_out.astype(np.float32)


def _multinomial(partition: Partition) -> tuple[Rows, Rows]:
    evidence, clusters, k = partition.evidence, partition.clusters, partition.k
    if partition.words is None or evidence.words is None:
        return np.empty((0, padded(k)), np.float32), np.zeros(len(clusters), np.float32)
    counts, prior, lengths = partition.words.counts, partition.words.prior, evidence.word_lengths
    totals, prior_counts = np.bincount(clusters, lengths, k) + prior, prior * evidence.word_shares[counts.col]
    scores = np.zeros((counts.shape[1], padded(k)), np.float32)
    places = counts.col * scores.shape[1] + counts.row
    flat = scores.reshape(-1)
    flat[places] = np.log1p(-1 / (counts.data + prior_counts))
    entries = evidence.words.indices * scores.shape[1] + np.repeat(clusters, np.diff(evidence.words.indptr))
    changes = sparse.csr_array((flat[entries], evidence.words.indices, evidence.words.indptr), evidence.words.shape)
    left_out = changes.sum(axis=1) - lengths * np.log1p(-lengths / totals[clusters])
    flat[places] = np.log1p(counts.data / prior_counts)
    scores[evidence.word_shares > 0, :k] -= np.log(totals / prior).astype(np.float32)
    return scores, left_out.astype(np.float32)
