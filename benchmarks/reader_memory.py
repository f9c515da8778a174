"""The peak anonymous memory of commands on tables that are wide or decode to far more than they store, and of `assign`.

python benchmarks/reader_memory.py [CASE ...] [--memory 768MiB] [--new-nodes 500000]
"""

import argparse
import contextlib
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, feather, parquet

from markdown_rows import header, row

RANDOM = np.random.default_rng(0)
WRITERS = {"parquet": parquet.write_table, "arrow": feather.write_feather, "csv": csv.write_csv}


def numbers(columns, rows=100_000):
    return {"id": np.arange(rows)} | {f"x{at}": RANDOM.random(rows, np.float32) for at in range(columns)}


def texts(count, words):
    vocabulary = np.array([f"word{at:05}" for at in range(5000)], object)
    return pa.array([" ".join(RANDOM.choice(vocabulary, words)) for _ in range(count)])


def repeated_texts(rows=70_000):
    picks = RANDOM.integers(100, size=rows).astype(np.int32)
    return {"id": np.arange(rows), "text": pa.DictionaryArray.from_arrays(picks, texts(100, 1000))}


def long_texts_last(short=100_000, long=15_000):
    return {"id": np.arange(short + long), "text": pa.concat_arrays([texts(short, 3), texts(long, 2000)])}


TABLES = {
    "768 columns": partial(numbers, 768),
    "1536 columns": partial(numbers, 1536),
    "repeated texts": repeated_texts,
    "long texts last": long_texts_last,
}


def measure(name, *arguments):
    command = [sys.executable, "-m", "graphshoal", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
        peak = seconds = 0
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                memory, seconds = child.memory_info(), sum(child.cpu_times()[:2])
                peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.01)
        outcome = child.stderr.read().splitlines()[-1] if child.returncode else "done"
    row(name, arguments[0], f"{peak >> 20} MiB", f"{seconds:.1f}", outcome)


def read_table(folder, name, form, resources):
    table = pa.table(TABLES[name]())
    if name == "repeated texts" and form == "parquet":  # as most writers leave it: a dictionary only in the file
        parquet.write_table(table, folder / "t.parquet", store_schema=False)
    else:
        WRITERS[form](table, folder / f"t.{form}")
    del table
    job = "--features", folder / f"t.{form}", "-k", 5, *resources
    measure(f"{name}, {form}", "plan", *job)
    measure(f"{name}, {form}", "run", *job, "--until", "features", "--out", folder / "run")


def assign(folder, count, to_known, resources, known=20_000, degree=5):
    """Each new node has 32 features and edges within its group: a share to known nodes, the rest to any earlier one."""

    def save(name, first, last):
        nodes = np.arange(first, last)
        sources = nodes.repeat(degree)
        targets = np.where(RANDOM.random(len(sources)) < to_known, known, np.maximum(sources, known))
        targets = RANDOM.integers(targets // 8) * 8 + sources % 8
        ids = [pc.utf8_replace_slice(pa.array(part).cast("string"), 0, 0, "u") for part in (nodes, sources, targets)]
        values = {f"x{at}": RANDOM.standard_normal(len(nodes), np.float32) + (nodes % 8 == at) for at in range(32)}
        parquet.write_table(pa.table({"id": ids[0], **values}), folder / f"{name}_nodes.parquet")
        parquet.write_table(pa.table(ids[1:], ["source", "target"]), folder / f"{name}_edges.parquet")
        return "--edges", folder / f"{name}_edges.parquet", "--features", folder / f"{name}_nodes.parquet"

    measure(f"{known:,} nodes", "run", *save("old", 0, known), "-k", 8, "--out", folder / "run", *resources)
    new = save("new", known, known + count)
    measure(f"{count:,} new nodes", "assign", folder / "run", *new, "--out", folder / "new.parquet", *resources)


def main():
    cases = [*(f"{name}, {form}" for name in TABLES for form in WRITERS), "assign"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases, help=" | ".join(cases))
    parser.add_argument("--memory", default="768MiB")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--new-nodes", type=int, default=500_000)
    parser.add_argument("--to-known", type=float, default=0.3, help="the share of new edges that end at a known node")
    options = parser.parse_args()
    resources = "--memory", options.memory, "--threads", options.threads
    header("input", "command", "peak", "CPU s", "outcome")
    for case in options.cases:
        with TemporaryDirectory() as folder:
            if case == "assign":
                assign(Path(folder), options.new_nodes, options.to_known, resources)
            else:
                read_table(Path(folder), *case.split(", "), resources)


if __name__ == "__main__":
    main()
