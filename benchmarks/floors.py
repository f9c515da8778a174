"""Each stage of an S3GC run beside its floor: the work that it cannot avoid, at this machine's primitive rates.

The rates are measured right after the run, on as many threads, by code that shares nothing with graphshoal. Reads
come from the page cache, as the run's do. The disk can write while the cores work, so a floor is the longer of the
synced write of the stage's artifacts and the sum of its other terms. Imports, hashing and scratch count as nothing.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numba
import numpy as np
from dask.system import cpu_count
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from threadpoolctl import threadpool_limits

import shapes
from graphshoal.compute.s3gc.homophily import Homophily
from graphshoal.compute.s3gc.schedule import schedule, smoothing_hops
from graphshoal.pipeline.cli.flags import parse_count
from graphshoal.pipeline.plan import needs
from graphshoal.resources import Resources
from graphshoal.shape import Shape
from graphshoal.storage.artifacts.graph import Graph
from graphshoal.storage.run.folder import RunFolder
from markdown_rows import header, row

FILE_BYTES, PIECE_BYTES, LINE_BYTES = 2**28, 2**20, 64
KEYS, GATHERS, SIDE = 2**20, 2**22, 1024


@intrinsic
def _prefetch(_, address):
    def emit(context, builder, signature, args):
        word, pointer = ir.IntType(32), builder.inttoptr(args[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [pointer, *map(word, (0, 3, 1))]
        )

    return numba.void(address), emit


@numba.njit(nogil=True)
def _touch(table, ahead, places):
    """One byte of each cache line: no gather can do less."""
    total = 0
    for at in range(len(places) - ahead):
        if ahead:
            _prefetch(table.ctypes.data + places[np.uint64(at + ahead)])
        total += table[places[at]]
    return total


def _write(path):
    piece = os.urandom(PIECE_BYTES)
    with path.open("wb", buffering=0) as file:
        for _ in range(FILE_BYTES // PIECE_BYTES):
            file.write(piece)
        os.fsync(file.fileno())


def _read(path):
    piece = bytearray(PIECE_BYTES)
    with path.open("rb", buffering=0) as file:
        while file.readinto(piece):
            pass


class Machine:
    """Each public method gives a term of a floor: its seconds, and the work in words."""

    def __init__(self, threads, folder, graph):
        self.threads, self.random, self.nodes = threads, np.random.default_rng(0), graph.blocks.rows
        # Rows are wanted in the graph's own order, since its hubs and small components stay in the cache.
        blocks, share = len(graph.blocks), -(-threads * GATHERS // len(graph.blocks))
        self.wanted = np.resize(
            np.concatenate([graph.block(b).neighbours[:share] for b in range(blocks)]), (threads, GATHERS)
        )
        self.gather_rate = cache(self._gather_rate)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            paths = [Path(scratch, str(thread)) for thread in range(threads)]
            self.write_rate, self.read_rate = (
                self._rate(FILE_BYTES, _write, paths),
                self._rate(FILE_BYTES, _read, paths),
            )
        self.sort_rate = self._rate(KEYS, np.sort, self.random.integers(2**62, size=(threads, KEYS)))
        squares = self.random.random((threads, 2, SIDE, SIDE), np.float32)
        with threadpool_limits(1):
            self.product_rate = self._rate(SIDE**3, lambda pair: pair[0] @ pair[1], squares)

    def _rate(self, amount, work, shares):
        times = []
        with ThreadPoolExecutor(self.threads) as pool:
            for _ in range(3):
                started = time.perf_counter()
                list(pool.map(work, shares))
                times.append(time.perf_counter() - started)
        return self.threads * amount / min(times)

    def _gather_rate(self, rows, row_bytes):
        table = np.ones(rows * row_bytes + LINE_BYTES, np.uint8)
        table = table[-table.ctypes.data % LINE_BYTES :]
        wanted = self.wanted if rows == self.nodes else self.random.integers(rows, size=self.wanted.shape)
        places = row_bytes * wanted.astype(np.uint64)[..., None] + np.arange(0, row_bytes, LINE_BYTES, np.uint64)
        shares = places.reshape(self.threads, -1)
        return max(self._rate(GATHERS, partial(_touch, table, ahead), shares) for ahead in (0, 32, 128))

    def read(self, count):
        return count / self.read_rate, f"read {count / 1e6:,.0f} MB"

    def sort(self, count):
        return count / self.sort_rate, f"sort {count / 1e6:,.0f}M entries"

    def gather(self, count, what, rows, row_bytes):
        return count and count / self.gather_rate(rows, row_bytes), f"{count / 1e6:,.0f}M {what}"

    def products(self, count):
        return count / self.product_rate, f"{count / 1e9:,.1f}G products"


def terms(run, machine):
    """For each stage, the work beside writing its artifacts."""
    settings, facts = run.job.settings, {name: run.require(name).facts for name in run.finished()}
    shape, spread, answer = Shape(**facts["ingest"]["shape"]), facts["propagate"], facts["cluster"]
    n, entries, k, width, learned = shape.nodes, shape.entries, answer["k"], spread["width"], settings.train.dimensions
    sizes = {role: Path(path).stat().st_size if path else 0 for role, path in run.job.inputs}
    homophily = Homophily(spread["agreement"], spread["related"], spread["close"]) if width else None
    plan = schedule(settings, shape, homophily, False, spread["closure"])
    steps = sum(phase.walks * phase.walk.steps for phase in (plan.encoder, plan.epochs))
    encoder_visits, visits = (phase.walks * (phase.walk.steps + 1) for phase in (plan.encoder, plan.epochs))
    hops, sweeps = max(len(spread.get("hop_weights", ())) - 1, bool(width)), answer.get("sweeps", 0)
    whole, graph_bytes = learned + width * settings.embed.keep_features, 8 * n + 4 * entries * (1 + shape.weighted)
    lookups = partial(machine.gather, what="cluster look-ups", rows=n, row_bytes=np.min_scalar_type(k - 1).itemsize)

    def gathered(hops, columns):
        return machine.gather(hops * entries, f"rows gathered in {hops} hops", n, 2 * columns)

    return {
        # Every input byte is hashed.
        "fetch": [machine.read(shape.input_bytes)],
        # Both directions of each edge are put in order.
        "ingest": [machine.read(sizes["edges"] + sizes["labels"]), machine.sort(entries)],
        # Each value is read and, where the columns are reduced, meets a row of the basis.
        "features": [
            machine.read(sizes["features"]),
            machine.products(facts["features"].get("reduced", 0) * shape.values * width),
        ],
        # A hop reads the CSR, and one row for each entry.
        "propagate": [machine.read(hops * graph_bytes + 2 * n * width), gathered(hops, width)],
        # A step reads one random entry, and a visit one row of I. Θ takes a product and its gradient for each visit,
        # and then encodes every node. A walk's negatives take a product and two gradients.
        "train": [
            machine.read(plan.uses_encoder * 4 * n * width),
            machine.gather(steps, "walk steps", entries, 4),
            machine.gather(visits, "row visits", n, 2 * learned),
            machine.products(
                (2 * encoder_visits + plan.uses_encoder * n) * 2 * width * learned
                + 3 * (plan.encoder.walks + plan.epochs.walks) * settings.train.group_walks * learned
            ),
        ],
        # The same hops, over the learned columns.
        "embed": [
            machine.read((smoothing := smoothing_hops(settings, shape)) * graph_bytes + 2 * n * whole),
            gathered(smoothing, learned),
        ],
        # Each node meets each centre, and the sample again. A sweep reads the CSR and each neighbour's cluster.
        "cluster": [
            machine.read(2 * n * whole + sweeps * graph_bytes),
            machine.products((n + answer["sample_rows"]) * k * whole),
            lookups(sweeps * entries),
        ],
    }


def table(name, folder, threads):
    run = RunFolder.open(folder)
    machine = Machine(threads, folder.parent, Graph.open(run.store("ingest")))
    print(
        f"\n{name}, on {threads} threads: write {machine.write_rate / 1e9:.1f} GB/s, read {machine.read_rate / 1e9:.1f}"
        f" GB/s, sort {machine.sort_rate / 1e6:.0f}M keys/s, sgemm {machine.product_rate / 1e9:.0f}G products/s\n"
    )
    planned = needs(
        run.job, Shape(**run.require("ingest").facts["shape"]), Resources.resolve(threads=threads, device="cpu")
    )
    header("stage", "planned", "seconds", "floor", "ratio", "the floor's terms, with their seconds")
    for stage, work in terms(run, machine).items():
        record = run.record(stage)
        seconds, written = (record.facts["seconds"], record.size_bytes) if record else (run.target.data.seconds, 0)
        write = written / machine.write_rate, f"write {written / 1e6:,.0f} MB"
        floor = max(write[0], sum(taken for taken, _ in work))
        words = "; ".join(f"{text} ({taken:.2f})" for taken, text in (*work, write) if taken >= floor / 100 > 0)
        expected = float(planned[stage].seconds) if record else ""
        row(stage, expected, seconds, floor, f"{seconds / floor:.1f}" if floor >= 0.001 else "", words)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=parse_count, default="3636364")
    parser.add_argument("--degree", type=int, default=55)
    parser.add_argument("--features", type=int, default=64)
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--shapes", nargs="+", choices=shapes.SHAPES, help="those of shapes.py instead")
    parser.add_argument("--run", type=Path, help="instead: a finished run, made from files on as many threads")
    parser.add_argument("--threads", type=int, default=cpu_count())
    options = parser.parse_args()
    if options.run:
        table(options.run, options.run.absolute(), options.threads)
        return
    sized = partial(shapes.generated, nodes=options.nodes, k=options.k, degree=options.degree, width=options.features)
    title = f"{options.nodes:,} nodes of degree {options.degree}, {options.features} features, k={options.k}"
    for name, make in ({name: shapes.SHAPES[name] for name in options.shapes or ()} or {title: sized}).items():
        with tempfile.TemporaryDirectory() as scratch:
            flags, folder = make(Path(scratch, "input")), Path(scratch, "run")
            seconds = shapes.timed("run", *flags, "--out", folder, "--threads", options.threads, "--device", "cpu")
            table(f"{name}: {seconds:.1f} s", folder, options.threads)


if __name__ == "__main__":
    main()
