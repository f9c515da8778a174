"""One hop of Â beside torch's CSR product and the floor of random row gathers; walks; the fused training step."""

import argparse
import json
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch

from graphshoal.compute.graph.spmm import neighbour_sums
from graphshoal.compute.kernels.float16 import bits
from graphshoal.compute.kernels.simd import aligned
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.s3gc.fused import FusedEngine
from graphshoal.compute.s3gc.rows import Tables, gather
from graphshoal.compute.s3gc.walk_steps import Rules
from graphshoal.compute.s3gc.walks import HeldGraph, SweptGraph
from graphshoal.pipeline import runner
from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.pipeline.jobs import make_job
from graphshoal.resources import Resources
from graphshoal.settings.s3gc import FixedWalk, Train
from graphshoal.stages.blockwise.diffusion import diffuse
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import Graph
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.store import Store

WIDTH, WALKS, BATCH = 64, 2**21, 4096


def fastest(work, clock, repeats=3):
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        times.append(clock() - started)
    return min(times)


def measure(folder, resources, team, clock):
    graph, features = Graph.open(folder.store("ingest")), Matrix.open(folder.store("features"), "features.zarr")
    nodes, blocks = graph.blocks.rows, [graph.block(block) for block in range(len(graph.blocks))]
    rows = aligned(nodes, WIDTH, np.float16)
    rows[:] = features.read_all()

    def product(block):
        out = np.empty((len(block.offsets) - 1, WIDTH), np.uint16)
        no_terms = np.zeros(1, np.float32), (out,), np.zeros(1, np.int64)
        neighbour_sums(*block, 1.0, bits(rows), 0, 0.0, np.ones(len(out), np.float32), *no_terms, out)

    def gathers(block):
        out = bits(aligned(2048, WIDTH, np.float16))
        for start in range(0, len(block.neighbours), len(out)):
            wanted = block.neighbours[start : start + len(out)]
            gather(0, len(wanted), wanted, bits(rows), out)

    def hop():
        out = Store(Path(tempfile.mkdtemp(dir=folder.root)))
        context = Context(
            folder.job.inputs,
            folder.job.settings,
            resources,
            out,
            {"ingest": graph.store},
            folder.results,
            folder.results.ingest.shape,
        )
        diffuse(context, features, (0, 1), "near.zarr")

    seconds = {
        "our product": fastest(lambda: team.each(product, blocks), clock),
        "our hop, files to files": fastest(hop, clock),
        "random row gathers": fastest(lambda: team.each(gathers, blocks), clock),
    }
    offsets = np.cumsum(np.concatenate([[0], *(np.diff(block.offsets) for block in blocks)]), dtype=np.int32)
    parts = map(torch.from_numpy, (offsets, np.concatenate([block.neighbours for block in blocks])))
    with warnings.catch_warnings(action="ignore"):
        matrix, dense = torch.sparse_csr_tensor(*parts, torch.ones(graph.entries), (nodes, nodes)), torch.tensor(rows)
    dense = dense.float()
    seconds["torch CSR product"] = fastest(lambda: matrix @ dense, clock)
    found = {f"{name}, M entries/s": round(graph.entries / taken / 1e6, 1) for name, taken in seconds.items()}

    walkers = {
        "in sweeps": SweptGraph(nodes, graph.blocks.block_rows, graph.around),
        "in memory": HeldGraph(*graph.read_whole(team.each), team),
    }
    for way, walker in walkers.items():
        for p, q in ((2, 4), (2, 0.5), (1, 1)):
            draw = partial(walker.walks, Rules.of(FixedWalk(steps=4, p=p, q=q), 0), 0, WALKS, team)
            found[f"walks of 4 {way}, p={p}, q={q}, M/s"] = round(WALKS / fastest(draw, clock) / 1e6, 2)
    walks, tables = draw(), Tables(rows[:, :0], rows, np.zeros(nodes, np.float32))
    engine = FusedEngine(Train(), BATCH, 4, team)
    taken = fastest(lambda: list(engine.train(tables, walks)), clock)
    return found | {"fused training of I, M walks/s": round(WALKS / taken / 1e6, 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=3_636_364)
    parser.add_argument("--edges", type=int, default=100_000_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--work", type=Path, default=Path("runs/bench/kernels"), help="the graph stays here")
    options = parser.parse_args()
    resources = Resources.resolve(threads=options.threads, device="cpu")
    torch.set_num_threads(options.threads)
    job = make_job(synthesize(options.work / "input", options.nodes, options.edges, WIDTH, 100))
    folder = runner.run(options.work / "run", job, resources, until="features")
    with Team(options.threads) as team:
        found = measure(folder, resources, team, time.process_time if options.cpu_time else time.perf_counter)
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
