import networkx as nx
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn import metrics as reference

from embedded import Embedded, blobs, planted_graph
from graphshoal.compute.clustering import metrics


def expected_scores(classes, clusters):
    table = reference.cluster.contingency_matrix(classes, clusters)
    return {
        "nmi": reference.normalized_mutual_info_score(classes, clusters),
        "nmi_geometric": reference.normalized_mutual_info_score(classes, clusters, average_method="geometric"),
        "accuracy": table[linear_sum_assignment(table, maximize=True)].sum() / len(classes),
        "completeness": reference.completeness_score(classes, clusters),
        "ari": reference.adjusted_rand_score(classes, clusters),
    }


def scores_of(classes, clusters):
    return metrics.label_scores(metrics.contingency(np.array(classes), np.array(clusters), max(clusters) + 1))


def assert_includes(scores, expected):
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("seed", range(30))
def test_label_scores_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    n, (kinds, k) = random.integers(1, 300), random.integers(1, 30, 2)
    classes = 3 * random.integers(kinds, size=n)
    clusters = np.where(random.random(n) < random.random(), classes % k, random.integers(k, size=n))
    assert_includes(scores_of(classes, clusters), expected_scores(classes, clusters))


@pytest.mark.parametrize("classes", [[0, 0, 0, 0], [0, 1, 2, 3], [0, 0, 1, 1]])
@pytest.mark.parametrize("clusters", [[0, 0, 0, 0], [3, 2, 1, 0], [0, 1, 0, 1]])
def test_degenerate_partitions_match_scikit_learn(classes, clusters):
    assert_includes(scores_of(classes, clusters), expected_scores(classes, clusters))


@pytest.mark.parametrize("k", [3, 5, 8])
def test_macro_f1_is_over_classes_after_matching(k):
    random = np.random.default_rng(k)
    classes = random.choice(5, 3000, p=[0.4, 0.25, 0.2, 0.1, 0.05])
    clusters = np.where(random.random(3000) < 0.7, (classes + 1) % k, random.integers(k, size=3000))
    matched, to = linear_sum_assignment(reference.cluster.contingency_matrix(clusters, classes), maximize=True)
    names = np.full(k, -1)
    names[matched] = to
    expected = reference.f1_score(classes, names[clusters], labels=range(5), average="macro", zero_division=0)
    assert scores_of(classes, clusters)["f1"] == pytest.approx(expected)


def test_scores_hold_at_billions_of_nodes():
    table = metrics.contingency(np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), 2)
    table.data[:] = np.array([9, 1, 1, 9]) * 10**9
    assert_includes(metrics.label_scores(table), {"accuracy": 0.9, "f1": 0.9, "ari": 0.64})


@pytest.mark.parametrize(("weighted", "k"), [(False, 4), (True, 4), (False, 300)])
def test_graph_scores_match_networkx(tmp_path, weighted, k):
    rows, labels = blobs([400, 150, 100, 50], noise=1)
    graph = planted_graph(labels, degree=4, weighted=weighted)
    run = Embedded(tmp_path, rows, graph, block_rows=64)
    scores = run.run("communities", "cluster", "levels", "evaluate", k=k, restarts=1, threads=2)["scores"]
    clusters, network = run.read("cluster", "assignments.zarr"), nx.from_scipy_sparse_array(graph.astype(float))
    parts = [set(np.flatnonzero(clusters == number)) for number in np.unique(clusters)]
    conductances = [nx.conductance(network, part, weight="weight") for part in parts if nx.volume(network, part)]
    assert_includes(
        scores, {"modularity": nx.community.modularity(network, parts), "conductance": np.mean(conductances)}
    )
    assert "nmi" not in scores


def test_one_cluster_has_finite_scores(tmp_path):
    rows, labels = blobs([30, 30])
    scores = Embedded(tmp_path, rows, planted_graph(labels), labels).run(
        "communities", "cluster", "levels", "evaluate", k=1
    )["scores"]
    assert_includes(scores, {"modularity": 0, "conductance": 0, "nmi": 0, "accuracy": 0.5})
    assert "labelled_only" not in scores


def test_both_protocols_when_some_nodes_are_labelled(tmp_path):
    rows, labels = blobs([500, 500, 60, 60], noise=0.05)
    rows[labels == 3] = rows[labels == 2] + 0.05
    classes = np.where(labels >= 2, labels - 2, -1)
    run = Embedded(tmp_path, rows, labels=classes, block_rows=100)
    scores = run.run("communities", "cluster", "levels", "evaluate", k=2, sample_rows=50)["scores"]
    known, clusters = classes >= 0, run.read("cluster", "assignments.zarr")
    assert_includes(scores, expected_scores(classes[known], clusters[known]))
    assert (scores["labelled_nodes"], scores["accuracy"], scores["labelled_only"]["accuracy"]) == (120, 0.5, 1)
    assert "modularity" not in scores


def test_scores_on_two_nodes_and_clusters_for_four(tmp_path):
    run = Embedded(tmp_path, np.eye(2)[[0, 0, 1, 1]], labels=np.array([0, -1, 1, -1]))
    scores = run.run("communities", "cluster", "levels", "evaluate", k=2)["scores"]
    assert (scores["labelled_nodes"], scores["nmi"]) == (2, 1)
    assert len(run.read("cluster", "assignments.zarr")) == 4


def test_many_clusters_are_matched_exactly_where_that_is_clear_and_else_greedily(monkeypatch):
    monkeypatch.setattr(metrics, "_MOST_MATCHED", 8)
    random = np.random.default_rng(0)
    classes = random.integers(300, size=9000)
    for share, least in (0.8, 1), (0.0, 0.85):
        clusters = np.where(random.random(9000) < share, classes, random.integers(300, size=9000))
        assert least <= scores_of(classes, clusters)["accuracy"] / expected_scores(classes, clusters)["accuracy"] <= 1
