from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from graphshoal.compute.communities import aggregate as aggregation
from graphshoal.compute.communities import dense, null_model
from graphshoal.compute.communities.aggregate import aggregate
from graphshoal.compute.communities.components import connected_parts, inside_weights, level_of
from graphshoal.compute.communities.exact import strong_pairs, weighed
from graphshoal.compute.communities.graph import in_memory
from graphshoal.compute.communities.labels import compact, intersect, singletons
from graphshoal.compute.communities.moves import Mover
from graphshoal.compute.kernels.threads import Team
from graphshoal.hierarchy import Hierarchy
from nested_graphs import THREE_LEVELS, planted, symmetric, within


@pytest.fixture(scope="module")
def team():
    with Team(3) as team:
        yield team


def swept(adjacency, team):
    weights = adjacency.data if (adjacency.data != 1).any() else adjacency.data[:0]
    return in_memory(adjacency.indptr, adjacency.indices, weights, team)


def small_graph(seed):
    """With isolated nodes, a hub whose row outgrows the hash table, and for odd seeds weights."""
    random, nodes = np.random.default_rng(seed), 900
    edges = np.concatenate([random.integers(800, size=(1500, 2)), [(0, node) for node in range(1, 700)]])
    edges = np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]]), axis=0)
    return symmetric(edges, nodes, random.uniform(0.1, 3, len(edges)) if seed % 2 else None), random


def members(labels):
    return sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)))


def matrix(graph):
    (window,) = graph.windows()
    return sparse.csr_array((window.weights, window.neighbours, window.offsets), (graph.nodes, graph.nodes)).toarray()


def between(adjacency, labels):
    weights = (members(labels).T @ adjacency @ members(labels)).toarray()
    return weights - np.diag(weights.diagonal())


def test_moves_in_a_bipartite_graph_end_at_a_peak_of_barbers_modularity(team):
    chosen = np.random.default_rng(0).random((30, 70)) < 0.1
    adjacency = symmetric(np.argwhere(chosen) + np.array([0, 30]), 100, None)
    graph = replace(swept(adjacency, team), tilts=np.repeat(np.float32([1, -1]), [30, 70]))
    surplus = (chosen - np.outer(chosen.sum(axis=1), chosen.sum(axis=0)) / chosen.sum()) / chosen.sum()
    labels = singletons(100)
    mover, moved = Mover(graph, labels, 0), -1
    while moved < (moved := mover.moved):
        mover.state.active[...] = graph.degrees > 0
        mover.sweep(1.0)
    labels = compact(labels)
    gains = sparse.block_array([[None, surplus], [surplus.T, None]]).toarray() @ members(labels)
    is_better = gains > gains[np.arange(100), labels, None] + 1e-7
    assert not (is_better & (adjacency @ members(labels)).toarray().astype(bool)).any()
    coarse = aggregate(graph, labels, 0)
    assert coarse.tilts * coarse.degrees == pytest.approx(np.bincount(labels, graph.tilts * graph.degrees), abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_moves_end_where_no_node_gains_by_joining_a_neighbour(team, seed):
    adjacency, random = small_graph(seed)
    graph, labels, resolution = swept(adjacency, team), singletons(900), random.uniform(0.5, 20)
    parents = random.integers(1 + seed // 2, size=900).astype(np.int32)
    mover, moved = Mover(graph, labels, seed, parents), -1
    while moved < (moved := mover.moved):
        mover.state.active[...] = True
        mover.sweep(resolution)
    weights, own = (adjacency @ members(labels)).toarray(), members(labels).toarray()
    degrees = graph.degrees.astype(float)[:, None]
    gains = weights - resolution * degrees * (degrees.T @ own - degrees * own) / graph.volume
    allowed = (weights > 0) & (parents[: own.shape[1]] == parents[:, None])
    assert np.all(np.where(allowed, gains, -np.inf).max(axis=1) <= gains[np.arange(900), labels] + 1e-4)
    assert np.array_equal(parents[labels], parents) and moved > 300


def test_only_active_nodes_move_and_unlabelled_ones_join_their_neighbours(team):
    adjacency, truth = planted(2000, 20_000, [(50, 50)], [0.8])
    labels = truth[:, 0].copy()
    labels[:100], labels[100:200] = -1, 0
    Mover(swept(adjacency, team), labels, 0, active=np.arange(2000) < 150).settle(5.0)
    assert np.array_equal(labels[:150], truth[:150, 0]) and not labels[150:200].any()


@pytest.mark.parametrize("seed", range(4))
def test_connected_parts_match_scipy(team, seed):
    adjacency, random = (
        small_graph(seed) if seed else (planted(40_000, 150_000, [(9, 9)], [0.2])[0], np.random.default_rng(0))
    )
    labels = random.integers(3 + seed, size=adjacency.shape[0]).astype(np.int32)
    parts, inside = connected_parts(swept(adjacency, team), labels)
    assert np.array_equal(parts, connected_components(within(adjacency, labels))[1])
    assert inside == pytest.approx(within(adjacency, labels).sum(axis=1), rel=1e-5)
    assert np.array_equal(inside_weights(swept(adjacency, team), labels), inside)


@pytest.mark.parametrize("seed", range(2))
def test_the_graph_of_communities_adds_up_the_edges_within_each_parent(team, seed):
    adjacency, random = small_graph(seed)
    labels, parents = compact(random.integers(40, size=900).astype(np.int32)), singletons(40) % 3
    coarse = aggregate(swept(adjacency, team), labels, 0, parents)
    assert matrix(coarse) == pytest.approx(between(adjacency, labels) * (parents == parents[:, None]), rel=1e-5)
    assert coarse.degrees == pytest.approx(np.bincount(labels, adjacency.sum(axis=1)), rel=1e-5)


@pytest.mark.parametrize("seed", range(2))
def test_the_table_of_few_communities_is_exact_on_any_threads(team, seed, monkeypatch):
    monkeypatch.setattr("graphshoal.compute.communities.graph._LEAST_ENTRIES_A_THREAD", 64)
    adjacency, random = small_graph(seed)
    labels = random.integers(-1, 40, size=900).astype(np.int32)
    found = dense.pair_weights(swept(adjacency, team), labels)
    assert found == pytest.approx((members(labels + 1).T @ adjacency @ members(labels + 1)).toarray()[1:, 1:], rel=1e-9)
    assert np.array_equal(found, dense.pair_weights(swept(adjacency, Team(1)), labels))


def test_a_sample_is_right_on_average_and_its_strong_pairs_and_levels_are_exact(team, monkeypatch):
    monkeypatch.setattr(aggregation, "_LEAST_LIMIT", 0)
    monkeypatch.setattr(dense, "MOST_COMMUNITIES", 0)
    adjacency, truth = planted(6000, 90_000, *THREE_LEVELS)
    graph, labels = swept(adjacency, team), truth[:, 2].copy()
    exact, coarse = between(adjacency, labels), aggregate(graph, labels, 0)
    assert coarse.entries < np.count_nonzero(exact) / 2 and np.array_equal(matrix(coarse), matrix(coarse).T)
    assert matrix(coarse).sum() == pytest.approx(exact.sum(), rel=0.05)
    strong = matrix(strong_pairs(graph, labels, 0))
    assert np.array_equal(strong[strong > 0], exact[strong > 0])
    assert np.mean(strong[np.arange(len(exact)), exact.argmax(axis=1)] > 0) > 0.9

    levels, above = [], np.zeros(6000, np.int32)
    for column in np.ascontiguousarray(truth.T):
        (level,) = level_of(column, graph, inside_weights(graph, column)).levels
        level.parents[column], above = above, column
        levels.append(level)
    found = weighed(graph, Hierarchy(labels, tuple(replace(level, inside=0 * level.inside) for level in levels)))
    assert all(np.array_equal(one.inside, other.inside) for one, other in zip(found.levels, levels, strict=True))


def test_an_intersection_has_one_label_for_each_pair():
    one, other = np.random.default_rng(0).integers(9, size=(2, 200)).astype(np.int32)
    both = intersect(one, other)
    assert both.max() + 1 == len({*zip(one, other, strict=True)}) == len({*zip(both, one, other, strict=True)})


def test_the_evidence_follows_the_exact_chance_of_the_inside_counts():
    """Three groups of four nodes of degree 1 have 2, 1 and 1 edges inside in 3 * 6 * 6 * 2 of 11!! pairings."""
    labels, cuts = singletons(12) // 4, np.array([0.0, 2, 2])
    costs = null_model.partition_length(np.full(3, 4.0)) + 3 * np.log(3)
    surprise = null_model.evidence(null_model.Ends.of(np.ones(12), labels, 1.0), cuts, is_simple=False) + costs
    assert surprise == pytest.approx(-np.log(216 / 10395), abs=0.5)


def test_so_does_the_evidence_of_two_sides():
    """Three groups have two sources and two targets of degree 1. Those have 2, 1 and 1 edges inside in 2 * 4 * 4 of
    6! pairings."""
    labels, cuts = singletons(12) // 4, np.array([0.0, 2, 2])
    costs = null_model.partition_length(np.full(3, 4.0)) + 3 * np.log(3)
    ends = null_model.SidedEnds.of(np.ones(12), np.tile([1.0, -1], 6), labels, 1.0)
    surprise = null_model.sided_evidence(ends, cuts, is_simple=False) + costs
    assert surprise == pytest.approx(-np.log(32 / 720), abs=0.75)
