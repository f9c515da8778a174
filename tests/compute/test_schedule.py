import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import normalized_mutual_info_score as nmi

from embedded import blobs, planted_graph
from graphshoal import S3GC
from graphshoal.compute.graph import wedges
from graphshoal.compute.s3gc.homophily import Homophily
from graphshoal.compute.s3gc.schedule import gains_from_communities, hop_weights, schedule, smoothing_hops
from graphshoal.settings import Settings
from graphshoal.shape import Shape
from graphshoal.stages.blockwise.graph_sample import spaced_entries

SMALL, HUGE = Shape(3000, 12_000), Shape(40_000_000, 2_200_000_000)
STRONG, WEAK, UNRELATED = Homophily(0.3, True, True), Homophily(0.03, True, False), Homophily(0.0, False, False)


def measured(rows, graph):
    return Homophily.measure(rows, graph @ rows / np.maximum(graph.sum(axis=1), 1)[:, None])


def test_homophily_is_the_mean_cosine_over_edges_less_chance():
    rows, labels = blobs([100] * 30, width=32)
    graph = planted_graph(labels, inside=0.6)
    cosines = rows @ rows.T
    found = measured(rows, graph)
    assert found.correlation == pytest.approx((cosines[graph.nonzero()].mean() - cosines.mean()) / 0.97, abs=0.02)
    assert found.strong


def test_shuffled_or_constant_features_are_unrelated():
    rows, labels = blobs([300] * 10)
    graph = planted_graph(labels)
    assert not any(measured(np.roll(rows, shift, axis=0), graph).significant for shift in range(1, 11))
    assert measured(np.ones_like(rows), graph) == UNRELATED


def test_a_few_telling_columns_are_not_enough_to_leave_out_i():
    rows, labels = blobs([100] * 30, width=3)
    found = measured(rows, planted_graph(labels))
    assert found.correlation > 0.5
    assert found.significant
    assert not found.strong


def test_long_rows_are_sampled_evenly_and_short_ones_whole():
    counts, entries = spaced_entries(np.array([0, 2, 2, 42, 45]), np.array([0, 1, 2]), 4)
    assert counts.tolist() == [2, 0, 4]
    assert entries.tolist() == [0, 1, 7, 17, 27, 37]


def test_wedges_close_where_the_graph_has_the_edge():
    graph = planted_graph(np.arange(300) % 30, degree=5)
    ends = wedges.draw(graph.indptr, graph.indices, np.arange(300), np.random.default_rng(0))
    assert ends.shape == (2, (np.diff(graph.indptr) > 1).sum())
    assert (ends[0] != ends[1]).all()
    closed = wedges.are_closed(graph.indptr, graph.indices, *ends)
    assert np.array_equal(closed, graph.toarray()[*ends] > 0) and closed.sum() > 20


def test_walks_are_long_only_among_triangles():
    assert [schedule(Settings(), SMALL, None, False, closure).epochs.walk.steps for closure in (0.01, 0.3)] == [3, 16]


@pytest.mark.parametrize(
    ("homophily", "trains"),
    [(STRONG, (True, False)), (WEAK, (True, True)), (UNRELATED, (False, True)), (None, (False, True))],
)
def test_homophily_decides_what_is_trained(homophily, trains):
    plan = schedule(Settings(), SMALL, homophily, cuda=False)
    assert (plan.encoder.walks > 0, plan.epochs.walks > 0) == trains


def test_work_for_each_node_falls_on_a_huge_graph():
    small, huge = (schedule(Settings(), shape, WEAK, cuda=False) for shape in (SMALL, HUGE))
    assert huge.encoder == small.encoder
    assert huge.epochs.walks <= 8 * HUGE.nodes
    assert huge.epochs.walk.steps < small.epochs.walk.steps
    assert len(hop_weights(Settings(), HUGE)) - 1 + smoothing_hops(Settings(), HUGE) == 3


def test_settings_overrule_every_choice():
    settings = Settings(propagate={"hops": 3}, walk={"steps": 5}, train={"use_features": True, "epochs": 2})
    plan = schedule(settings, HUGE, UNRELATED, cuda=False)
    assert (plan.uses_encoder, plan.encoder.walk.steps, plan.epochs.walk.steps) == (True, 5, 5)
    assert round(plan.epochs.walks / HUGE.nodes) == 2
    assert hop_weights(settings, HUGE, significant=False) == (0.25,) * 4


def test_noise_for_features_gives_the_clusters_of_the_graph_alone():
    labels = np.arange(600) % 5
    graph = sparse.csr_array(planted_graph(labels, degree=8, inside=0.6))
    model = S3GC(5, settings={"train.epochs": 30}, threads=1)
    alone = model.fit_predict(None, graph=graph)
    assert nmi(labels, alone) > 0.5
    assert nmi(alone, model.fit_predict(np.random.default_rng(0).normal(size=(600, 32)), graph=graph)) > 0.95


def test_the_start_from_communities_does_not_depend_on_the_epochs_asked_for():
    for epochs in "auto", 2, 50:
        settings = Settings(train={"epochs": epochs})
        assert gains_from_communities(settings, HUGE, None, 0) and not gains_from_communities(settings, SMALL, None, 0)
    assert not gains_from_communities(Settings(), HUGE, WEAK, 0)
    assert not gains_from_communities(Settings(train={"loss": "paper"}), HUGE, None, 0)
