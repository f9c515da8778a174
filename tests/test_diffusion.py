import numpy as np
import pytest
import zarr

from graphshoal.compute.halves import bits, to_half, to_single
from graphshoal.compute.spmm import neighbour_sums
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Settings
from graphshoal.stages.context import Context
from graphshoal.stages.diffusion import diffuse
from graphshoal.storage.store import Store
from stored_graphs import random_graph, store_graph, store_matrix


def diffused(folder, adjacency, rows, weights, weighted=False, memory=2**34, **propagate):
    store = Store(folder, durable=False)
    graph = store_graph(store, adjacency, 64, weighted)
    context = Context(Inputs(), Settings(propagate=propagate), Resources(memory, 2), store, {"ingest": store}, {})
    diffuse(context, store_matrix(store, "x.zarr", rows, graph.blocks), weights, "s.zarr")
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


def test_column_slabs_give_the_same_bits(tmp_path):
    adjacency, rows = random_graph(300, 1500, 0), np.random.default_rng(0).normal(size=(300, 53)).astype(np.float16)
    ample = diffused(tmp_path / "ample", adjacency, rows, [0.2, 0.3, 0.5])
    np.testing.assert_array_equal(diffused(tmp_path / "tight", adjacency, rows, [0.2, 0.3, 0.5], memory=1), ample)


def test_a_hub_is_not_rounded_away():
    entries, source, out = 2**24 + 2**22, np.ones((2, 16), np.float16), np.empty((1, 16), np.float16)
    neighbours, scales = np.ones(entries, np.int32), np.float32([1 / entries])
    none, no_terms = np.empty(0, np.float32), np.empty((0, 1, 16), np.uint16)
    neighbour_sums(
        np.array([0, entries]), neighbours, none, 1.0, bits(source), 0, 0.0, scales, no_terms, none, bits(out)
    )
    np.testing.assert_allclose(out, 1, rtol=1e-3)


def test_half_conversions_match_numpy():
    halves = np.arange(2**16 - 3, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(to_single(halves), halves.astype(np.float32))
    singles = np.random.default_rng(0).normal(size=(101, 7)).astype(np.float32) * np.float32(10.0) ** np.arange(
        -5, 2, dtype="f4"
    )
    np.testing.assert_array_equal(to_half(singles[:, ::2]), singles[:, ::2].astype(np.float16))
