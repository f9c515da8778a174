"""`graphshoal synth`: an attributed graph with planted clusters, as edges.npy, features.npy and labels.npy."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from graphshoal import progress
from graphshoal.compute.graph import synth
from graphshoal.compute.kernels.float16 import to_float16
from graphshoal.compute.kernels.randomness import generator
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage.datasets.generated import GeneratedFolder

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
    _within_range("--features", features, 0, _MOST_CENTRE_VALUES // k)
    _within_range("--seed", seed, 0, 2**63 - 1)
    _within_range("--sigma", sigma, 0, 1000)
    _within_range("--sigma-c", sigma_c, 0, 1000)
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
    block_rows = max(_BLOCK_VALUES // max(features, 1), 1)

    def feature_block(block: int) -> tuple[int, np.ndarray]:
        start = block * block_rows
        rows = synth.gaussian_rows(labels[start : start + block_rows], centres, sigma, generator(seed, "rows", block))
        return start, to_float16(rows) if half else rows

    def fill(
        name: str, shape: tuple[int, ...], dtype: type, blocks: int, make: Callable[[int], tuple[int, np.ndarray]]
    ) -> str:
        if not folder.path(name).exists():
            with folder.writing(name, shape, dtype) as write, Team(threads) as team:  # noqa: SIM117
                with progress.bar(name, blocks, "blocks") as advance:
                    for _ in team.map(lambda block: write(*make(block)), range(blocks)):
                        advance(1)
        return str(folder.path(name))

    dtype, feature_blocks = np.float16 if half else np.float32, -(-nodes // block_rows)
    return Inputs(
        edges=fill("edges", (graph.edges, 2), np.int32, graph.blocks, graph.block),
        features=fill("features", (nodes, features), dtype, feature_blocks, feature_block) if features else None,
        labels=fill("labels", (nodes,), np.int32, 1, lambda _: (0, labels)),
    )


def _within_range(flag: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{flag} must be between {least:,} and {most:,} here, not {value:,}.")
