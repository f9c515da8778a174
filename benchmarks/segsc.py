"""SEG_SC beside its linear case and scikit-learn, on the paper's data sets, as Markdown tables.

python benchmarks/segsc.py                  the table and both sweeps
python benchmarks/segsc.py --parts table --datasets wine mnist --seeds 2
python benchmarks/segsc.py --parts covtype-shape 20m --scratch /big/disk
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from graphshoal.compute.clustering.metrics import contingency, label_scores
from graphshoal.pipeline import runner
from graphshoal.pipeline.jobs import make_job
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage.artifacts.graph import Graph
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.datasets import catalogue
from markdown_rows import header, row

# Table 5 of the paper.
PAPER_ACCURACY = {
    "wine": 0.86, "pendigits": 0.65, "mnist": 0.60, "blogdata": 0.65, "20newsgroups": 0.62, "seismic": 0.54,
    "covtype": 0.24,
}  # fmt: skip
OURS = {
    "SEG_SC": {},
    "SEG_SC, linear case": {"autoencode.linear": True},
    "SEG_SC, random landmarks": {"landmarks.choice": "random"},
}
SWEEPS = {
    "landmarks": ("landmarks.count", range(200, 1201, 200)),
    "depth": ("autoencode.layers", range(1, 6)),
}
SHAPES = {"covtype-shape": (581_012, 54, 7, None), "20m": (20_000_000, 64, 20, "2GiB")}
MOST_SPECTRAL_ROWS = 20_000
SCORES = ("accuracy", "nmi", "nmi_geometric")


def cluster(options, folder, name, seed, overrides, until="evaluate"):
    job = make_job(Inputs(dataset=name), None, {"seed": seed, **overrides})
    return runner.run(folder, job, Resources.resolve(threads=options.threads, device=options.device), until=until)


def ours(options, name, overrides, seed):
    """Scores, and the seconds of a whole run in an empty folder: reading, preparation and report included."""
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        started = time.perf_counter()
        done = cluster(options, Path(folder), name, seed, overrides, until="report")
        seconds = time.perf_counter() - started
        return [*(done.require("evaluate").facts["scores"][score] for score in SCORES), seconds]


def prepared(options, name):
    """The rows that SEG_SC starts from, at unit length, or the adjacency of a graph; then the labels."""
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        done = cluster(options, Path(folder), name, 0, {}, until="features")
        labels = Matrix.open(done.store("ingest"), "labels.zarr").read_all().ravel()
        if done.require("features").facts["width"]:
            rows = Matrix.open(done.store("features"), "features.zarr").read_all()
            return normalize(rows.astype(np.float32)), labels
        graph = Graph.open(done.store("ingest"))
        blocks = []
        for offsets, neighbours, _ in map(graph.block, range(len(graph.blocks))):
            parts = np.ones(len(neighbours)), neighbours.copy(), offsets.astype(np.int32)
            blocks.append(sparse.csr_array(parts, shape=(len(offsets) - 1, len(labels))))
        return sparse.vstack(blocks, "csr"), labels


def peers(rows, k):
    """For each peer: what it is given, and its maker for a seed."""
    is_graph = sparse.issparse(rows)

    def kmeans(seed):
        return KMeans(k, n_init=10, random_state=seed)

    def reduced(seed):
        return make_pipeline(PCA(min(k, rows.shape[1] - 1), random_state=seed), kmeans(seed))

    def spectral(seed):
        return SpectralClustering(k, affinity="precomputed" if is_graph else "nearest_neighbors", random_state=seed)

    found = {"k-means": (normalize(rows), kmeans), "PCA, k-means": (normalize(rows), reduced)}
    if rows.shape[0] <= MOST_SPECTRAL_ROWS:
        found["scikit-learn spectral"] = rows, spectral
    return found


def theirs(options, rows, labels, make, seed):
    """Scores, and the seconds of the fit alone."""
    with threadpool_limits(options.threads):
        started = time.perf_counter()
        clusters = make(seed).fit_predict(rows)
        seconds = time.perf_counter() - started
    scores = label_scores(contingency(labels, clusters, clusters.max() + 1))
    return [*(scores[score] for score in SCORES), seconds]


def head(title, *cells):
    print(f"\n{title}\n")
    header(*cells)


def table(options, names):
    head(f"Mean of {options.seeds} seeds", "data", "method", "ACC", "NMI", "NMI (Eq. 25)", "seconds")
    nmis = {}
    for name in names:
        methods = {method: partial(ours, options, name, overrides) for method, overrides in OURS.items()}
        methods["SEG_SC"](0)  # compiles the kernels, so that no timed run does
        rows, labels = prepared(options, name)
        if options.peers:
            for method, (given, make) in peers(rows, catalogue.dataset(name).classes).items():
                methods[method] = partial(theirs, options, given, labels, make)
        title = f"{name}, {len(labels):,} rows"
        for method, measure in methods.items():
            results = np.array([measure(seed) for seed in range(options.seeds)])
            accuracy, nmi, geometric, seconds = results.mean(0)
            spread = results[:, 0].std()
            row(title, method, f"{accuracy:.3f} ± {spread:.3f}", f"{nmi:.3f}", f"{geometric:.3f}", f"{seconds:.2f}")
            nmis.setdefault(method, []).append(nmi)
        row(title, "the paper's SEG_SC", PAPER_ACCURACY[name], "", "", "")
    for method in OURS:
        row("mean", method, "", f"{np.mean(nmis[method]):.3f}", "", "")


def sweep(options, names, setting, values):
    head(f"ACC / NMI by {setting}, mean of {options.seeds} seeds", "data", *values)
    for name in names:
        results = np.zeros((options.seeds, len(values), 2))
        for seed in range(options.seeds):
            # One folder, so that stages that the setting does not touch run once.
            with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
                for place, value in enumerate(values):
                    scores = (
                        cluster(options, Path(folder), name, seed, {setting: value}).require("evaluate").facts["scores"]
                    )
                    results[seed, place] = scores["accuracy"], scores["nmi"]
        row(name, *(f"{accuracy:.3f} / {nmi:.3f}" for accuracy, nmi in results.mean(0)))


def write_mixture(folder, rows, columns, k):
    """k overlapping Gaussians, written a piece at a time."""
    rng = np.random.default_rng(0)
    centres, labels = 0.7 * rng.standard_normal((k, columns), np.float32), rng.integers(k, size=rows, dtype=np.int32)
    np.save(folder / "labels.npy", labels)
    with (folder / "rows.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)})
        for piece in np.array_split(labels, rows // 100_000 + 1):
            (centres[piece] + rng.standard_normal((len(piece), columns), np.float32)).tofile(file)


def shape(options, rows, columns, k, memory):
    """The command line in a new process, from its start to its exit."""
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        folder = Path(name)
        write_mixture(folder, rows, columns, k)
        command = [sys.executable, "-m", "graphshoal", "run", "--out", folder / "run", "-k", k]
        command += ["--features", folder / "rows.npy", "--labels", folder / "labels.npy", "--device", options.device]
        command += ["--threads", options.threads, *(["--memory", memory] if memory else [])]
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
        seconds = time.perf_counter() - started
        metrics = json.loads((folder / "run" / "metrics.json").read_text())
    title = f"{rows:,} x {columns}, {k} Gaussians, budget {memory or 'default'}: NMI {metrics['nmi']:.3f}"
    head(title, "stage", "seconds", "peak MiB")
    peaks = {stage: facts.get("peak_memory_bytes", 0) // 2**20 for stage, facts in metrics["stages"].items()}
    for stage, facts in metrics["stages"].items():
        row(stage, f"{facts['seconds']:.1f}", peaks[stage] or "")
    row("whole process", f"{seconds:.1f}", max(peaks.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=["table", *SWEEPS, *SHAPES], default=["table", *SWEEPS])
    parser.add_argument("--datasets", nargs="+", choices=PAPER_ACCURACY, help="default: those already on this machine")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--threads", type=int, default=Resources.resolve().threads)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scratch", help="the folder for temporary runs; 20m needs 10 GB")
    options = parser.parse_args()
    names = options.datasets or [name for name in PAPER_ACCURACY if catalogue.locate(name)]
    absent = [name for name in PAPER_ACCURACY if name not in names]
    if absent and not options.datasets and set(options.parts) - set(SHAPES):
        print(f"Not on this machine, so left out: {', '.join(absent)}. Name them after --datasets to download them.")
    for part in options.parts:
        if part == "table":
            table(options, names)
        elif part in SWEEPS:
            sweep(options, names, *SWEEPS[part])
        else:
            shape(options, *SHAPES[part])


if __name__ == "__main__":
    main()
