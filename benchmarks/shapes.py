"""Every command and estimator call, cold and warm, and whole runs on shapes that the defaults were not made for."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from graphshoal.pipeline.cli.synth import synthesize
from markdown_rows import header, row
from scale import evict

SIZES = {"1k": 1000, "100k": 100_000, "1M": 1_000_000, "10M": 10_000_000}
ROLES = ("edges", "features", "labels")
NODES, DEGREE, K = 200_000, 16, 20
STAGES = ("ingest", "propagate", "train", "embed", "communities", "cluster", "levels", "summary", "report")

_ESTIMATORS = """
import json, sys, time
import numpy as np, pandas as pd
from scipy import sparse
import graphshoal

def twice(name, call):
    for _ in range(2):
        result, started = None, time.perf_counter()
        result = call()
        seconds.setdefault(name, []).append(time.perf_counter() - started)
    return result

seconds, (method, kind, *paths) = {}, sys.argv[1:]
x, edges, new_x, new_edges = map(np.load, paths)
if kind == "SciPy matrices":
    x, edges = sparse.csr_array(x), sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (len(x), len(x)))
elif kind == "data frames":
    ids = pd.Index([f"u{number}" for number in range(len(x))], name="user")
    x, edges = pd.DataFrame(x, ids), pd.DataFrame({"source": ids[edges[:, 0]], "target": ids[edges[:, 1]]})
graph, new_graph = (edges, new_edges) if method == "S3GC" else (None, None)
model = twice(f"{method}.fit on {kind}", lambda: getattr(graphshoal, method)(20).fit(x, graph=graph))
for name in ("predict", "transform"):
    if kind == "arrays" and hasattr(model, name):
        twice(f"{method}.{name}", lambda: getattr(model, name)(new_x, graph=new_graph))
print(json.dumps(seconds))
"""


def timed(*arguments, **environment):
    started = time.perf_counter()
    command = [sys.executable, "-m", "graphshoal", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def generated(folder, nodes=NODES, k=K, degree=DEGREE, width=32, **options):
    made = synthesize(folder, nodes, nodes * degree // 2, width, k, within=0.7, **options)
    return ["--edges", made.edges, "--features", made.features, "--labels", made.labels, "-k", k]


def wide_sparse(folder):
    """A million columns of counts, with 40 in a row, of which a quarter tell its cluster."""
    flags, random = generated(folder), np.random.default_rng(0)
    words = (10**6 * random.random((NODES, 40)) ** 4).astype(np.int32)
    words[:, :10] = np.load(flags[5]).reshape(-1, 1) * 200 + random.integers(200, size=(NODES, 10)) + 500_000
    counts = sparse.csr_array((np.ones(words.size, "f4"), (np.arange(NODES).repeat(40), words.ravel())), (NODES, 10**6))
    sparse.save_npz(folder / "words.npz", counts)
    return [*flags[:3], folder / "words.npz", *flags[4:]]


def weighted(folder):
    flags = generated(folder)
    edges = np.load(flags[1])
    ends, weights = edges if len(edges) == 2 else edges.T, np.random.default_rng(0).lognormal(size=edges.size // 2)
    sparse.save_npz(folder / "weighted.npz", sparse.coo_array((weights, tuple(ends)), (NODES, NODES)), compressed=False)
    return ["--edges", folder / "weighted.npz", *flags[2:]]


def tiny_components(folder):
    """A million triangles, which only their features connect."""
    folder.mkdir()
    random, nodes = np.random.default_rng(0), np.arange(3 * 10**6, dtype=np.int32)
    labels = random.integers(K, size=10**6).repeat(3)
    features = 0.6 * random.normal(size=(K, 32)).astype("f4")[labels] + random.standard_normal((len(nodes), 32), "f4")
    arrays = {"edges": np.stack([nodes, nodes // 3 * 3 + (nodes + 1) % 3], 1), "features": features, "labels": labels}
    for name, values in arrays.items():
        np.save(folder / name, values)
    return [*(part for name in arrays for part in (f"--{name}", folder / f"{name}.npy")), "-k", K]


SHAPES = {
    "plain": generated,
    "no features": lambda folder: [*(flags := generated(folder))[:2], *flags[4:]],
    "k not given": lambda folder: generated(folder)[:-2],
    "1M sparse columns": wide_sparse,
    "k=10,000": lambda folder: generated(folder, k=10_000),
    "a hub of half the nodes": lambda folder: generated(folder, hub=NODES // 2),
    "weights": weighted,
    "p=2, q=0.5": lambda folder: [*generated(folder), "--set", "walk.p=2", "--set", "walk.q=0.5"],
    "1M triangles": tiny_components,
}


def newcomers(folder, flags):
    """One new node for each hundred, with the features of a known node and edges to some others."""
    features, random = np.load(flags[3], mmap_mode="r"), np.random.default_rng(0)
    nodes, count = len(features), len(features) // 100
    ends = [np.arange(nodes, nodes + count).repeat(DEGREE), random.integers(nodes, size=count * DEGREE)]
    np.save(folder / "new_features", features[:count])
    np.save(folder / "new_edges", np.stack(ends, 1))
    return folder / "new_features.npy", folder / "new_edges.npy"


def commands(size, folder):
    """Cold is with nothing compiled and the files out of the page cache. Warm is the same call again."""
    nodes, run, ks = SIZES[size], folder / "run", iter(range(K + 1, 2 * K))

    def cold():
        evict(path for path in folder.rglob("*") if path.is_file())
        return {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}

    def twice(name, *arguments, before=lambda: None):
        seconds, compiled = [], {}
        for _ in range(2):
            before()
            compiled = compiled or cold()
            seconds.append(timed(*arguments, **compiled))
        row(size, name, *seconds)

    def another_k():
        timed("run", *flags[:-1], next(ks), "--out", run, "--until", "embed")

    synth = ["--nodes", nodes, "--edges", nodes * DEGREE // 2, "--features", 32, "-k", K, "--within", 0.7]
    twice("synth", "synth", *synth, "--out", folder / "input", before=partial(shutil.rmtree, folder / "input", True))
    flags = [*(part for role in ROLES for part in (f"--{role}", folder / "input" / f"{role}.npy")), "-k", K]
    new_features, new_edges = newcomers(folder, flags)
    twice("--help", "--help")
    twice("plan", "plan", *flags)
    twice("run", "run", *flags, "--out", run, before=partial(shutil.rmtree, run, True))
    twice("run, nothing to do", "run", *flags, "--out", run)
    twice("stage cluster, for another k", "stage", "cluster", run, before=another_k)
    twice("resume, from cluster", "resume", run, before=another_k)
    twice("status", "status", run)
    twice("verify", "verify", run)
    twice("report", "report", run, before=(run / "report.html").unlink)
    twice("export", "export", run, "--out", folder / "clusters.csv")
    twice("export embeddings", "export", run, "--what", "embeddings", "--out", folder / "rows.parquet")
    twice("assign", "assign", run, "--features", new_features, "--edges", new_edges, "--out", folder / "new.csv")
    twice("clean", "clean", run)
    shutil.rmtree(run)
    (folder / "rows.parquet").unlink()
    calls = [("S3GC", "arrays"), ("SEGSC", "arrays")]
    for call in calls + [("S3GC", "SciPy matrices"), ("S3GC", "data frames")] * (nodes <= 10**6):
        command = [sys.executable, "-c", _ESTIMATORS, *call, flags[3], flags[1], new_features, new_edges]
        for name, seconds in json.loads(subprocess.check_output(command, env=os.environ | cold())).items():
            row(size, name, *seconds)


def shape(name, folder):
    seconds = timed("run", *SHAPES[name](folder / "input"), "--out", folder / "run")
    metrics = json.loads((folder / "run" / "metrics.json").read_text())
    row(name, seconds, *(metrics["stages"][stage]["seconds"] for stage in STAGES), metrics["nmi"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=["1k", "100k", "10M"])
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=SHAPES)
    options = parser.parse_args()
    for measure, names, columns in (
        (shape, options.shapes, ("shape", "seconds", *STAGES, "NMI")),
        (commands, options.sizes, ("nodes", "call", "cold seconds", "warm seconds")),
    ):
        print()
        header(*columns)
        for name in names:
            folder = Path(tempfile.mkdtemp())
            try:
                measure(name, folder)
            finally:
                shutil.rmtree(folder)


if __name__ == "__main__":
    main()
