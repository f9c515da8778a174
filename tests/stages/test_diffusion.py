from functools import partial

import numpy as np
import pytest
import zarr

from graphshoal.compute.graph.spmm import neighbour_sums
from graphshoal.compute.kernels.float16 import bits, to_float16, to_float32
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Settings
from graphshoal.stages.blockwise import hops
from graphshoal.stages.blockwise.diffusion import diffuse, diffuse_into
from graphshoal.stages.blockwise.hops import unit_gain
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.results import Results
from graphshoal.storage.run.store import Store
from stored_graphs import random_graph, store_graph, store_matrix


def prepared(folder, adjacency, rows, weighted=False, memory=2**34, block_rows=64, **propagate):
    store = Store(folder, durable=False)
    graph = store_graph(store, adjacency, block_rows, weighted)
    context = Context(
        Inputs(), Settings(propagate=propagate), Resources(memory, 2), store, {"ingest": store}, Results({})
    )
    return context, store_matrix(store, "x.zarr", rows, graph.blocks)


def diffused(folder, adjacency, rows, weights, weighted=False, **options):
    context, source = prepared(folder, adjacency, rows, weighted, **options)
    store = diffuse(context, source, weights, "s.zarr").store
    assert not [name for name in store.names() if "hop" in name]
    return zarr.open(store.path("s.zarr"))[:]


@pytest.mark.parametrize("seed", range(8))
def test_equals_the_float64_power_series(tmp_path, seed):
    random = np.random.default_rng(seed)
    weighted, symmetric, loops = (bool(seed >> bit & 1) for bit in range(3))
    adjacency = random_graph(300, 1500, seed, weighted)
    rows = random.normal(size=(300, random.integers(1, 70))).astype(np.float16)
    weights = random.dirichlet(np.ones(seed % 5 + 1))

    matrix = adjacency.toarray() / adjacency.data.mean() + loops * np.eye(300)
    degrees = np.maximum(matrix.sum(axis=1), 1e-30)
    matrix /= np.sqrt(np.outer(degrees, degrees)) if symmetric else degrees[:, None]
    expected = sum(weight * np.linalg.matrix_power(matrix, hop) for hop, weight in enumerate(weights)) @ rows

    normalise = "symmetric" if symmetric else "walk"
    found = diffused(tmp_path, adjacency, rows, weights, weighted, normalise=normalise, self_loops=loops)
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("normalise", ["walk", "symmetric"])
@pytest.mark.parametrize(("nodes", "width"), [(300, 53), (1100, 80)], ids=["few blocks", "many"])
def test_memory_files_and_column_slabs_give_the_same_bits(tmp_path, monkeypatch, nodes, width, normalise):
    rows = np.random.default_rng(0).normal(size=(nodes, width)).astype(np.float16)
    run = partial(diffused, adjacency=random_graph(nodes, 1500, 0), rows=rows, weights=[0.2, 0.3, 0.1, 0.4])
    run = partial(run, normalise=normalise)
    held = run(tmp_path / "held")
    np.testing.assert_array_equal(run(tmp_path / "slabs", memory=1), held)
    monkeypatch.setattr(hops, "SECONDS_AT_RISK", 0)
    np.testing.assert_array_equal(run(tmp_path / "stored"), held)


def test_a_block_that_threads_share_gives_the_same_bits(tmp_path):
    adjacency, rows = random_graph(4000, 400_000, 0), np.random.default_rng(0).normal(size=(4000, 20)).astype("f2")
    run = partial(diffused, adjacency=adjacency, rows=rows, weights=[0.2, 0.3, 0.5], block_rows=2500)
    np.testing.assert_array_equal(run(tmp_path / "pieces"), run(tmp_path / "whole", memory=1))


@pytest.mark.parametrize("memory", [1, 2**34])
@pytest.mark.parametrize("nodes", [300, 1100])
def test_a_join_gets_the_sum_and_its_gain_also_when_one_block_is_rebuilt(tmp_path, nodes, memory):
    rows = np.random.default_rng(0).normal(size=(nodes, 37)).astype(np.float16)
    context, source = prepared(tmp_path, random_graph(nodes, 1500, 0), rows, memory=memory)
    plain = diffuse(context, source, [0.2, 0.3, 0.5], "plain.zarr")
    target = Matrix.create(context.out, "joined.zarr", source.blocks, 38, np.float16)

    def join(gain, block, sums, out):
        assert gain == pytest.approx(unit_gain(plain), rel=1e-6)
        out[:, :-1], out[:, -1] = sums, block

    for _ in range(2):
        target.remove(3)
        diffuse_into(context, source, [0.2, 0.3, 0.5], target, join=join)
        np.testing.assert_array_equal(target.read_all(), np.c_[plain.read_all(), np.arange(nodes) // 64])
    if nodes == 300:  # then every block is in the sample
        assert unit_gain(plain) ** -2 == pytest.approx(np.square(plain.read_all(), dtype=float).sum() / nodes)


def test_a_stored_hop_outlives_a_crash(tmp_path, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(300, 16)).astype(np.float16)
    context, source = prepared(tmp_path, random_graph(300, 1500, 0), rows)
    expected = diffuse(context, source, [0, 0, 0, 1], "plain.zarr").read_all()
    target = Matrix.create(context.out, "s.zarr", source.blocks, 16, np.float16)
    monkeypatch.setattr(hops, "SECONDS_AT_RISK", 0)
    with pytest.raises(ZeroDivisionError):
        diffuse_into(context, source, [0, 0, 0, 1], target, join=lambda *_: 1 / 0)
    context.out.remove(source.name)  # so that only the second hop can lead to the third
    monkeypatch.undo()
    np.testing.assert_array_equal(diffuse(context, source, [0, 0, 0, 1], "s.zarr").read_all(), expected)


def test_a_hub_is_not_rounded_away():
    entries, source, out = 2**24 + 2**22, np.ones((2, 16), np.float16), np.empty((1, 16), np.float16)
    neighbours, scales = np.ones(entries, np.int32), np.float32([1 / entries])
    none, no_terms = np.empty(0, np.float32), (np.zeros(1, np.float32), (bits(out),), np.zeros(1, np.int64))
    neighbour_sums(np.array([0, entries]), neighbours, none, 1.0, bits(source), 0, 0.0, scales, *no_terms, bits(out))
    np.testing.assert_allclose(out, 1, rtol=1e-3)


def test_half_conversions_match_numpy():
    halves = np.arange(2**16 - 3, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(to_float32(halves), halves.astype(np.float32))
    singles = np.random.default_rng(0).normal(size=(101, 7)).astype(np.float32) * np.float32(10.0) ** np.arange(
        -5, 2, dtype="f4"
    )
    np.testing.assert_array_equal(to_float16(singles[:, ::2]), singles[:, ::2].astype(np.float16))
