"""The gains and the block model, against their formulas written out node by node."""

import numpy as np
import pytest
from scipy import sparse, special

from embedded import planted_graph
from graphshoal.compute.clustering import blockmodel
from graphshoal.compute.clustering.blockmodel import BlockModel, believed
from graphshoal.compute.clustering.evidence import Evidence, Gains, Partition, effective, number_gain
from graphshoal.compute.clustering.feature_model import FeatureModel, Tempers, fit_tempers
from graphshoal.compute.clustering.score import Weights

LABELS = (np.arange(120) % 4).astype(np.int32)


def evidence_of(graph, labels=LABELS, signal=1.0):
    random = np.random.default_rng(0)
    numbers = signal * random.normal(size=(4, 6))[labels % 4] + random.normal(size=(len(labels), 6))
    odds = 0.1 + signal * 0.3 * (random.random((4, 40)) < 0.3)
    words = sparse.csr_array((random.random((len(labels), 40)) < odds[labels % 4]).astype("f4"))
    return Evidence(np.arange(len(labels)), effective(graph), 1.0, numbers.astype("f4"), words)


def test_the_edges_gain_leaves_each_edge_out():
    graph = planted_graph(LABELS)
    fit = Partition(evidence_of(graph), LABELS, 4).edges
    starts, ends = (LABELS[nodes] for nodes in graph.nonzero())
    counts = sparse.coo_array((np.ones(graph.nnz), (starts, ends))).toarray()
    total = 0
    for start, end in zip(starts, ends, strict=True):
        others = counts[start] - (1 + (start == end)) * np.eye(4)[end]
        prior = fit.prior * (fit.staying * np.eye(4)[start] + (1 - fit.staying) * fit.shares)
        total += np.log((others + prior)[end] / (others + prior).sum() / np.mean(ends == end))
    assert fit.gain == pytest.approx(total / 2 / len(LABELS), rel=1e-4)
    assert fit.staying == pytest.approx(0.8, abs=0.07)


def test_the_features_gains_leave_each_node_out():
    evidence = evidence_of(planted_graph(LABELS))
    fit, words, rows = Partition(evidence, LABELS, 4).words, evidence.words.toarray(), evidence.centred
    total, errors = 0, 0
    for node, label in enumerate(LABELS):
        mates = (label == LABELS) & (np.arange(len(LABELS)) != node)
        counts = words[mates].sum(axis=0) + fit.prior * evidence.word_shares
        total += words[node] @ np.log(counts / counts.sum() / evidence.word_shares)
        errors += np.square(rows[node] - rows[mates].sum(axis=0) / (mates.sum() + 4))
    assert fit.gain == pytest.approx(total / len(LABELS), rel=1e-4)
    unexplained = (errors / np.square(rows).sum(axis=0)).clip(max=1)
    assert number_gain(evidence, LABELS) == pytest.approx(-np.log(0.1 + 0.9 * unexplained).sum() / 2, rel=1e-4)


def test_a_nodes_own_words_do_not_speak_for_its_cluster():
    evidence = evidence_of(planted_graph(LABELS))
    partition, words = Partition(evidence, LABELS, 4), evidence.words.toarray()
    model, left_out = FeatureModel.fit(partition, Tempers(0, 1))
    counts = words[4::4].sum(axis=0) + partition.words.prior * evidence.word_shares
    expected = words[0] @ np.log(counts / counts.sum() / evidence.word_shares)
    assert model.scores(evidence.numbers, evidence.words)[0, 0] + left_out[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("k", [2, 10, 100])
def test_random_labels_gain_nothing_and_noise_gets_no_temper(k):
    labels = np.random.default_rng(1).integers(k, size=2000).astype(np.int32)
    partition = Partition(evidence_of(planted_graph(labels, inside=0), labels, signal=0), labels, k)
    assert max(*partition.gains()[:2], number_gain(partition.evidence, labels)) < 0.01
    assert max(fit_tempers(partition)) < 0.3


def test_neighbours_are_correlated_only_where_clusters_hide_structure():
    labels = (np.arange(4000) % 8).astype(np.int32)
    evidence = evidence_of(planted_graph(labels, 20), labels)
    assert Partition(evidence, labels, 8).edges.correlation < 0.01
    halves = np.where(np.arange(4000) % 24 < 8, labels // 4, labels % 2).astype(np.int32)
    assert Partition(evidence, halves, 2).edges.correlation > 0.05


@pytest.mark.parametrize("is_planted", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_decision_is_the_formula(monkeypatch, weighted, is_planted):
    monkeypatch.setattr(blockmodel, "MOST_FULL_CLUSTERS", 0 if is_planted else 512)
    random, graph = np.random.default_rng(0), planted_graph(LABELS, inside=0.4, weighted=weighted)
    fitted = BlockModel.fit(Partition(evidence_of(graph), LABELS, 4), np.ones(120, "f4"))
    model, leads = BlockModel(fitted.log_shares, fitted.votes, 0.2), random.integers(1, 256, 120) / 255
    features = None if is_planted else random.normal(size=(120, 4)).astype("f4")
    rows = graph.indptr.astype("i8"), graph.indices.astype("i4"), graph.data[: graph.nnz * weighted]
    clusters, found = model.decider().decide(rows, believed(LABELS, leads), features)

    weights = effective(graph).toarray()
    heard = weights @ (np.eye(4)[LABELS] * leads[:, None]) / (1 + 0.2 * (weights.sum(axis=1, keepdims=True) - 1))
    if is_planted:
        odds = np.where(heard > 0, np.exp(model.log_shares + heard * model.votes), 0)
        posterior = odds / (1 + odds.sum(axis=1, keepdims=True))
    else:
        posterior = special.softmax(model.log_shares + features + heard @ model.votes, axis=1)
    assert (clusters == posterior.argmax(axis=1)).all()
    assert found == pytest.approx(np.diff(np.sort(posterior)[:, -2:]).ravel(), abs=1e-4)


def test_features_count_as_far_as_they_bear_on_a_graph_that_has_clusters():
    of_features = Gains(0, 8, 2, 1)
    for of_graph, weight, best in [(Gains(3, 0, 2, 1), 0, 0), (Gains(3, 2, 2, 1), 0.5, 0), (Gains(1, 0, 2, 1), 1, 1)]:
        weights = Weights.fit([of_graph, of_features], lambda: 0.8)
        assert (weights.features, weights.best([of_graph, of_features])) == (pytest.approx(weight), best)
