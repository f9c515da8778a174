import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.s3gc.batches import ALONE, batches, link_visits, take_round, visit_table
from graphshoal.compute.s3gc.walk_steps import Rules
from graphshoal.compute.s3gc.walks import HeldGraph, SweptGraph
from graphshoal.settings.s3gc import FixedWalk
from graphshoal.storage.run.store import Store
from stored_graphs import random_graph, store_graph


def walked(folder, adjacency, count, block_rows=4, weighted=False, first=0, threads=2, **settings):
    """In sweeps; the held graph must give the same."""
    graph = store_graph(Store(folder, durable=False), adjacency, block_rows, weighted)
    rules = Rules.of(FixedWalk(**settings), 7)
    with Team(threads) as team:
        walks = SweptGraph(graph.blocks.rows, graph.blocks.block_rows, graph.around).walks(rules, first, count, team)
        held = HeldGraph(*graph.read_whole(team.each), team)
        np.testing.assert_array_equal(held.walks(rules, first, count, team), walks)
    return walks


def check_isolated_nodes(folder):
    adjacency = sparse.coo_array((np.ones(4), ([1, 2, 3, 3], [2, 3, 1, 5])), shape=(9, 9)).toarray()
    adjacency += adjacency.T
    allowed = adjacency + np.diag(adjacency.sum(axis=1) == 0)
    for weighted, p, q in [(False, 1, 1), (False, 2, 4), (True, 0.1, 0.5), (True, 100, 100)]:
        walks = walked(Path(folder, str(p)), adjacency, 900, weighted=weighted, steps=6, p=p, q=q)
        assert allowed[walks[:, :-1], walks[:, 1:]].all()
        assert (np.bincount(walks[:, 0]) == 100).all()


def test_every_step_follows_an_edge_with_bounds_checks_on(tmp_path):
    checks = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    code = "import sys; sys.path += ['.', '../support']; import test_walks; "
    code += f"test_walks.check_isolated_nodes({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, env=os.environ | checks, check=True)


def test_weights_1_and_4_take_20_and_80_percent(tmp_path):
    walks = walked(tmp_path, np.array([[0, 1, 4], [1, 0, 0], [4, 0, 0]]), 60_000, weighted=True, steps=1)
    assert (walks[walks[:, 0] == 0, 1] == 2).mean() == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("p", "q", "restart"), [(1, 1, 0), (2, 4, 0), (0.1, 2, 0), (4, 0.25, 0), (9, 1, 0), (20, 20, 0), (0.2, 0.5, 0.3)]
)
def test_two_steps_have_the_distribution_of_equations_4_and_5(tmp_path, p, q, restart, weighted):
    adjacency = random_graph(10, 60, 1, weighted).toarray()
    assert adjacency.any(axis=1).all()
    first = adjacency / adjacency.sum(axis=1, keepdims=True)
    bias = np.where(np.eye(10), 1 / p, np.where(adjacency, 1, 1 / q))
    second = adjacency[None] * bias[:, None, :]
    second = (1 - restart) * second / second.sum(axis=2, keepdims=True) + restart * first[:, None, :]
    expected = 20_000 * first[:, :, None] * second

    counts = np.zeros((10, 10, 10))
    np.add.at(counts, tuple(walked(tmp_path, adjacency, 200_000, 4, weighted, steps=2, p=p, q=q, restart=restart).T), 1)
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()


def test_a_walk_depends_only_on_its_number(tmp_path):
    adjacency, settings = random_graph(500, 3000, 2), {"steps": 5, "p": 0.5, "q": 2, "restart": 0.1}
    whole = walked(tmp_path / "a", adjacency, 10_000, 500, threads=1, **settings)
    np.testing.assert_array_equal(walked(tmp_path / "b", adjacency, 9000, 64, first=1000, **settings), whole[1000:])


def test_a_few_walkers_in_one_block_follow_the_weights_to_their_ends(tmp_path):
    adjacency = random_graph(500, 3000, 2, weighted=True)
    few = walked(tmp_path / "a", adjacency, 20, 500, weighted=True, steps=8)
    np.testing.assert_array_equal(few, walked(tmp_path / "b", adjacency, 1000, 64, weighted=True, steps=8)[:20])


@pytest.mark.parametrize("nodes", [5, 1000, 2**31 - 1])
def test_batches_list_each_row_once_with_all_its_visits(nodes):
    walks = np.random.default_rng(0).integers(nodes, size=(192, 3), dtype=np.int32)
    with Team(2) as team:
        found = list(batches(walks, 64, team))
    np.testing.assert_array_equal(np.vstack([batch.rows[batch.slots] for batch in found]), walks)
    assert all(len(set(batch.rows)) == len(batch.rows) for batch in found)

    visits = walks.ravel()
    links, repeats = np.empty_like(visits), np.empty_like(visits)
    count = link_visits(visits, visit_table(len(visits)), links, repeats)
    rows, counts = np.unique(visits, return_counts=True)
    assert sorted(visits[links == ALONE]) == list(rows[counts == 1])
    assert sorted(visits[repeats[:count]]) == list(rows[counts > 1])
    for visit in repeats[:count]:
        for expected in np.flatnonzero(visits == visits[visit])[::-1]:
            assert visit == expected
            visit = links[visit]
        assert visit == -1


def test_a_round_stays_within_its_rows():
    walks = np.random.default_rng(0).integers(5000, size=(640, 5), dtype=np.int32)
    local = walks.copy()
    taken, nodes = take_round(local, 64, 5000, 1500)
    assert 0 < taken < 640
    assert 1500 - 64 * 5 < len(nodes) <= 1500
    np.testing.assert_array_equal(nodes, np.unique(walks[:taken]))
    np.testing.assert_array_equal(nodes[local[:taken]], walks[:taken])
    np.testing.assert_array_equal(local[taken:], walks[taken:])
