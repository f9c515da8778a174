"""Time ingest from npy, CSV and Parquet with string ids, beside the floors that it is held to.

    python benchmarks/ingest.py --edges 100e6 --memory 2GiB --folder /big/disk

The graph has power-law degrees, with ids and edges shuffled. Each line is measured in a fresh process, with the
kernels already compiled. Input files are removed as soon as they are spent. Serial is the main thread's share
of the CPU time. The last two lines compare 3,000 small CSV files with one that has the same rows.
"""

import argparse
import itertools
import multiprocessing
import os
import shutil
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from graphshoal.pipeline import runner
from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.progress import size
from graphshoal.resources import Resources, anonymous_bytes
from graphshoal.settings import Inputs, Job, Settings
from graphshoal.stages import ingest
from graphshoal.stages.context import Context
from graphshoal.storage.run.results import Results
from graphshoal.storage.run.store import Store

FORMATS = ["npy", "csv", "parquet", "parts"]
PIECE_EDGES = 2**20
WARM_UP_EDGES = 1_000_000
PARTS, PART_EDGES = 3000, 10_000_000


def pieces(npy, edges):
    array = np.load(npy, mmap_mode="r")
    array = (array if len(array) == 2 else array.T)[:, :edges]
    for start in range(0, array.shape[1], PIECE_EDGES):
        yield [pa.array(np.ascontiguousarray(ends[start : start + PIECE_EDGES])) for ends in array]


def write_csv(npy, path, edges):
    schema = pa.schema({"source": pa.int64(), "target": pa.int64()})
    with csv.CSVWriter(path, schema) as file:
        for ends in pieces(npy, edges):
            file.write(pa.record_batch(ends, names=schema.names).cast(schema))


def write_parquet(npy, path, edges):
    schema = pa.schema({"source": pa.string(), "target": pa.string()})
    with parquet.ParquetWriter(path, schema) as file:
        for ends in pieces(npy, edges):
            names = [pc.binary_join_element_wise("user-", end.cast(pa.string()), "") for end in ends]
            file.write(pa.record_batch(names, schema=schema))


def write_parts(npy, root, edges):
    """The same rows as one CSV file and as many."""
    write_csv(npy, root / "whole.csv", edges)
    (root / "parts").mkdir()
    with (root / "whole.csv").open("rb") as whole:
        header = whole.readline()
        for part in range(PARTS):
            rows = itertools.islice(whole, edges * (part + 1) // PARTS - edges * part // PARTS)
            (root / "parts" / f"part-{part:05}.csv").write_bytes(header + b"".join(rows))


def run_until_ingest(folder, path, resources):
    runner.run(folder, Job(inputs=Inputs(edges=str(path)), settings=Settings()), resources, until="ingest")


def run_ingest(folder, path, resources):
    ingest.run(Context(Inputs(edges=str(path)), Settings(), resources, Store(folder), {}, Results({})))


def sort_and_disk(folder, path, resources):
    """Write both directions of each edge as 64-bit keys, read them back, sort them and write 32 bits of each."""
    array = np.load(path, mmap_mode="r")
    array = array if len(array) == 2 else array.T

    def write(name, values):
        with (folder / name).open("wb") as file:
            file.write(values.data)
            file.flush()
            os.fsync(file.fileno())

    def spill(start):
        a, b = array[:, start : start + 2 * PIECE_EDGES].astype(np.uint64)
        write(f"keys-{start}", np.concatenate([a << 32 | b, b << 32 | a]))

    def sort(start):
        keys = np.fromfile(folder / f"keys-{start}", np.uint64)
        keys.sort()
        write(f"rows-{start}", keys.astype(np.uint32))
        (folder / f"keys-{start}").unlink()

    with ThreadPoolExecutor(resources.threads) as pool:
        for step in (spill, sort):
            list(pool.map(step, range(0, array.shape[1], 2 * PIECE_EDGES)))


def parse_csv(folder, path, resources):
    pa.set_cpu_count(resources.threads)
    for _ in csv.open_csv(path, csv.ReadOptions(use_threads=resources.threads > 1)):
        pass


def parse_parquet(folder, path, resources):
    pa.set_cpu_count(resources.threads)
    for _ in parquet.ParquetFile(path).iter_batches(use_threads=resources.threads > 1):
        pass


def folder_bytes(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                total += Path(parent, name).stat().st_size
            except FileNotFoundError:
                continue
    return total


def measure(job, root, path, small, resources):
    """Wall seconds, CPU seconds in all and of the main thread, and the peaks of anonymous memory and of disk."""
    with tempfile.TemporaryDirectory(dir=root) as folder:
        job(Path(folder), small, resources)
    pa.default_memory_pool().release_unused()
    memory, disk, over = [0], [0], threading.Event()
    with tempfile.TemporaryDirectory(dir=root) as folder:

        def watch():
            while not over.wait(0.02):
                memory.append(anonymous_bytes())
                if len(memory) % 25 == 0:
                    disk.append(folder_bytes(folder))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        wall, cpu, main = time.perf_counter(), time.process_time(), time.thread_time()
        job(Path(folder), path, resources)
        wall, cpu, main = time.perf_counter() - wall, time.process_time() - cpu, time.thread_time() - main
        over.set()
        watcher.join()
        return wall, cpu, main, max(memory), max(*disk, folder_bytes(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edges", type=float, default=10e6)
    parser.add_argument("--nodes", type=float, help="a tenth of the edges by default")
    parser.add_argument("--hub", type=float, default=0, help="neighbours of one giant node")
    parser.add_argument("--memory", default="2GiB")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--folder", type=Path, help="where the files go; the system's temporary folder by default")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    args = parser.parse_args()
    edges, nodes = int(args.edges), int(args.nodes or args.edges / 10)
    resources = Resources.resolve(args.memory, args.threads)
    print(f"{edges:,} edges, {nodes:,} nodes, {resources.threads} threads, --memory {args.memory}")
    print(f"{'':<28}{'wall':>9}{'CPU':>9}{'serial':>9}{'memory':>10}{'disk':>10}")
    root = Path(tempfile.mkdtemp(dir=args.folder))

    def line(name, job, suffix, path=None):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            files = path or root / f"edges.{suffix}", root / f"small.{suffix}"
            wall, cpu, main, memory, disk = pool.submit(measure, job, root, *files, resources).result()
        print(f"{name:<28}{wall:>7.1f} s{cpu:>7.1f} s{main / cpu:>9.1%}{size(memory):>10}{size(disk):>10}", flush=True)
        return wall

    try:
        npy = synthesize(root / "graph", nodes, edges, 0, 10, threads=resources.threads, hub=int(args.hub)).edges
        np.save(root / "small.npy", np.arange(2 * WARM_UP_EDGES, dtype=np.int32).reshape(2, -1))
        floor = line("floor: sort and disk", sort_and_disk, "npy", npy)
        from_npy = line("ingest npy", run_ingest, "npy", npy)
        print(f"  {from_npy / floor:.2f} times the floor")
        for suffix, write, parse in (("csv", write_csv, parse_csv), ("parquet", write_parquet, parse_parquet)):
            if suffix in args.formats:
                write(npy, root / f"small.{suffix}", WARM_UP_EDGES)
                write(npy, root / f"edges.{suffix}", edges)
                parsing = line(f"floor: read {suffix}", parse, suffix)
                seconds = line(f"ingest {suffix}" + ", string ids" * (suffix == "parquet"), run_ingest, suffix)
                print(f"  {seconds / (parsing + from_npy):.2f} times the reader plus the npy path")
                (root / f"edges.{suffix}").unlink()
        if "parts" in args.formats:
            write_csv(npy, root / "small.csv", WARM_UP_EDGES)
            write_parts(npy, root, min(edges, PART_EDGES))
            print(f"fetch, plan and ingest of {min(edges, PART_EDGES):,} edges")
            whole = line("one CSV file", run_until_ingest, "csv", root / "whole.csv")
            parts = line(f"{PARTS:,} CSV parts", run_until_ingest, "csv", root / "parts")
            print(f"  {parts / whole:.2f} times one file")
    finally:
        shutil.rmtree(root)


if __name__ == "__main__":
    main()
