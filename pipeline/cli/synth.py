"""`graphshoal synth`: an attributed graph with planted clusters, as edges.npy, features.npy and labels.npy."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.graph import synth
from graphshoal.compute.graph.nested_synth import NestedGraph, nested
from graphshoal.compute.kernels.float16 import to_float16
from graphshoal.compute.kernels.randomness import generator
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage.datasets.generated import GeneratedFolder
from graphshoal.storage.readers.labels import MOST_CLASSES

_MOST_NODES = 2**31 - 1
_MOST_EDGES = 10**11
_MOST_CENTRE_VALUES = 2**28
_BLOCK_VALUES = 2**20


def synthesize(
    out: Path, nodes: int, edges: int | None, features: int, k: int, *, seed: int = 0, threads: int | None = None,
    within: float = 0.55, exponent: float = 2.5, hub: int = 0, p: float | None = None, q: float | None = None,
    sigma_c: float = 0.4, sigma: float = 1.5, half: bool = False,
) -> Inputs:  # fmt: skip
    """Write a graph of k equal clusters, with ids and edges shuffled. The files depend on the seed, not on threads.

    With `edges`, it has exactly so many distinct edges and power-law degrees. The share `within` of them stay in a
    cluster, as far as the clusters have room, and `hub` of them meet in one node. With `p` and `q` instead, it is
    the block model of the S3GC paper. Features are N(centre, sigma²) about centres drawn from N(0, sigma_c²).
    """
    recipe = {name: value for name, value in locals().items() if name not in ("out", "threads")}
    _within_range("--nodes", nodes, 2, _MOST_NODES)
    _within_range("--hub", hub, 0, min(nodes - 1, edges or 0))
    _within_range("-k", k, 1, nodes - bool(hub))
    _check_features(features, k, seed, sigma, sigma_c)
    threads = Resources.resolve(threads=threads).threads
    if edges is not None and p is None and q is None:
        _within_range("--edges", edges, 1, min(math.comb(nodes - bool(hub), 2) + hub, _MOST_EDGES))
        _within_range("--within", within, 0, 1)
        _within_range("--exponent", exponent, 2, 100)
        graph = synth.power_law(nodes, edges, k, within, exponent, hub, seed)
    elif edges is None and p is not None and q is not None:
        _within_range("--p", p, 0, 1)
        _within_range("--q", q, 0, 1)
        graph = synth.block_model(nodes, k, p, q, seed)
    else:
        raise InputError("Give either --edges, for power-law degrees, or both --p and --q, for the block model.")
    folder, labels = GeneratedFolder.claim(Path(out).absolute(), recipe), graph.labels()
    centres = sigma_c * generator(seed, "centres").standard_normal((k, features), np.float32)
    return _write(folder, graph, labels, centres, sigma, half, threads)


def synthesize_nested(
    out: Path, nodes: int, edges: int | None, features: int, *, seed: int = 0, threads: int | None = None,
    sizes: str = "20..200,30,30", shares: str = "0.45,0.2,0.2", exponent: float | None = None, hub: int = 0,
    sigma_c: float = 0.4, sigma: float = 1.5, half: bool = False,
) -> Inputs:  # fmt: skip
    """Write a graph of nested communities. levels.npy has every level, the coarsest first.

    From the finest level up, `sizes` says how many nodes or communities a community has, and `shares` which part of
    the edges is drawn inside it. The others go anywhere. A community's feature centre adds to its parent's.
    """
    recipe = {name: value for name, value in locals().items() if name not in ("out", "threads")}
    try:
        ranges = [(int(part.split("..")[0]), int(part.split("..")[-1])) for part in sizes.split(",")]
        parts = [float(part) for part in shares.split(",")]
    except ValueError:
        raise InputError("Write --sizes like 20..200,30,30 and --shares like 0.45,0.2,0.2.") from None
    if edges is None or len(ranges) != len(parts):
        raise InputError("A nested graph needs --edges, and one of --shares for each of --sizes.")
    _within_range("--nodes", nodes, 1000, _MOST_NODES)
    _within_range("--edges", edges, 1, min(nodes**2 // 16, _MOST_EDGES))
    _within_range("--hub", hub, 0, min(nodes // 4, edges))
    for (least, most), share in zip(ranges, parts, strict=True):
        _within_range("Each of --sizes", least, 2, most)
        _within_range("Each of --sizes", most, least, nodes)
        _within_range("Each of --shares", share, 0, 1)
    _within_range("The sum of --shares", round(sum(parts), 9), 0, 1)
    _within_range("--exponent", 2 if exponent is None else exponent, 2, 100)
    _check_features(features, nodes // ranges[0][0] + 1, seed, sigma, sigma_c)
    threads = Resources.resolve(threads=threads).threads
    folder = GeneratedFolder.claim(Path(out).absolute(), recipe)
    graph = nested(nodes, edges, ranges, parts, exponent, hub, seed)
    levels, random = graph.levels(), generator(seed, "centres")
    _fill(folder, "levels", levels.shape, np.int32, 1, lambda _: (0, levels), 1)
    centres = np.zeros((len(graph.ancestors), features), np.float32)
    for level in graph.ancestors.T[:-1]:
        centres += sigma_c * random.standard_normal((level[-1] + 1, features), np.float32)[level]
    scored = next((column.copy() for column in levels.T[::-1] if column.max() < MOST_CLASSES), None)
    return _write(folder, graph, levels[:, -1].copy(), centres, sigma, half, threads, scored)


def _write(
    folder: GeneratedFolder, graph: synth.PlantedGraph | NestedGraph, labels: NDArray[np.int32],
    centres: NDArray[np.float32], sigma: float, half: bool, threads: int,
    scored: NDArray[np.int32] | None = None,
) -> Inputs:  # fmt: skip
    """The features follow `labels`. Those are written too, unless `scored` takes their place."""
    nodes, features = len(labels), centres.shape[1]
    block_rows = max(_BLOCK_VALUES // max(features, 1), 1)

    def feature_block(block: int) -> tuple[int, np.ndarray]:
        start, random = block * block_rows, generator(graph.seed, "rows", block)
        rows = synth.gaussian_rows(labels[start : start + block_rows], centres, sigma, random)
        return start, to_float16(rows) if half else rows

    fill, dtype = partial(_fill, folder, threads=threads), np.float16 if half else np.float32
    blocks = -(-nodes // block_rows)
    return Inputs(
        edges=fill("edges", (graph.edges, 2), np.int32, graph.blocks, graph.block),
        features=fill("features", (nodes, features), dtype, blocks, feature_block) if features else None,
        labels=fill("labels", (nodes,), np.int32, 1, lambda _: (0, labels if scored is None else scored)),
    )


def _fill(
    folder: GeneratedFolder, name: str, shape: tuple[int, ...], dtype: type,
    blocks: int, make: Callable[[int], tuple[int, np.ndarray]], threads: int,
) -> str:  # fmt: skip
    if not folder.path(name).exists():
        with folder.writing(name, shape, dtype) as write, Team(threads) as team:  # noqa: SIM117
            with progress.bar(name, blocks, "blocks") as advance:
                for _ in team.map(lambda block: write(*make(block)), range(blocks)):
                    advance(1)
    return str(folder.path(name))


def _check_features(features: int, k: int, seed: int, sigma: float, sigma_c: float) -> None:
    _within_range("--features", features, 0, _MOST_CENTRE_VALUES // k)
    _within_range("--seed", seed, 0, 2**63 - 1)
    _within_range("--sigma", sigma, 0, 1000)
    _within_range("--sigma-c", sigma_c, 0, 1000)


def _within_range(flag: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{flag} must be between {least:,} and {most:,} here, not {value:,}.")
