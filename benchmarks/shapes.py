"""Every command and estimator call, cold and warm, and whole runs on shapes that the defaults were not made for."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse

from graphshoal.pipeline.synth import synthesize
from markdown_rows import header, row

SIZES = {"1k": 1000, "100k": 100_000, "10M": 10_000_000}
NODES, DEGREE, K = 200_000, 16, 20
STAGES = ("ingest", "features", "propagate", "train", "embed", "cluster", "evaluate", "report")

_ESTIMATOR = """
import json, sys, time
import numpy as np
from graphshoal import S3GC, SEGSC
x, edges = np.load(sys.argv[1]), np.load(sys.argv[2])
seconds = {}
for name, fit in {"S3GC.fit": lambda: S3GC(20).fit(x, graph=edges), "SEGSC.fit": lambda: SEGSC(20).fit(x)}.items():
    for again in ("", ", again"):
        started = time.perf_counter()
        model = fit()
        seconds[name + again] = time.perf_counter() - started
started = time.perf_counter()
model.predict(x)
print(json.dumps(seconds | {"SEGSC.predict": time.perf_counter() - started}))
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


def commands(size, folder):
    flags, run = generated(folder / "input", SIZES[size]), folder / "run"
    seconds = {"plan": timed("plan", *flags)}
    if SIZES[size] <= 10**5:
        seconds["run, compiling"] = timed(
            "run", *flags, "--out", folder / "cold", NUMBA_CACHE_DIR=str(folder / "cache")
        )
    seconds |= {
        "run": timed("run", *flags, "--out", run),
        "run, nothing to do": timed("run", *flags, "--out", run),
        "run, another k": timed("run", *flags[:-1], K + 1, "--out", run),
        "--help": timed("--help"),
        **{name: timed(name, run) for name in ("status", "verify", "report")},
        "export": timed("export", run, "--out", folder / "clusters.csv"),
    }
    if SIZES[size] <= 10**5:
        seconds |= json.loads(subprocess.check_output([sys.executable, "-c", _ESTIMATOR, flags[3], flags[1]]))
    for name, taken in seconds.items():
        row(size, name, taken)


def shape(name, folder):
    seconds = timed("run", *SHAPES[name](folder / "input"), "--out", folder / "run")
    metrics = json.loads((folder / "run" / "metrics.json").read_text())
    row(name, seconds, *(metrics["stages"][stage]["seconds"] for stage in STAGES), metrics["nmi"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=SIZES)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=SHAPES)
    options = parser.parse_args()
    for measure, names, columns in (
        (shape, options.shapes, ("shape", "seconds", *STAGES, "NMI")),
        (commands, options.sizes, ("nodes", "call", "seconds")),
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
