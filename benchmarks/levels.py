"""The levels of default runs with no k, beside Leiden, Infomap and NetworKit's PLM.

`real` needs the labelled graphs under GRAPHSHOAL_DATA. `nested` generates graphs of 3M nodes and 30M edges, and
`flat` some that have one level or none.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_mutual_info_score

import graphshoal
from graphshoal.pipeline.cli.synth import synthesize_nested
from graphshoal.storage.run.folder import RunFolder
from markdown_rows import header, row
from planted_levels import ari, level_aris

REAL = (
    "football school polblogs lastfm github bip_acm bip_dblp openflights cora_subelj debian com_dblp lfr_mu05 lfr_mu07"
)
NESTED = {
    "even": {},
    "hubs": {"exponent": 2.5, "hub": 0.1},
    "uneven": {"sizes": "10..1000,5..60,5..60"},
    "fours": {"sizes": "20..200,4,4", "shares": "0.5,0.2,0.15"},
    "weak": {"shares": "0.3,0.25,0.2"},
}
FLAT = {"random": "0", "flat block model": "0.6"}
_MOST_AMI_CELLS = 10**5


def ami(classes, labels):
    """Where the exact expectation would take minutes, it is taken from shuffled labels."""
    classes, labels = classes[classes >= 0], labels[classes >= 0]
    if len(np.unique(classes)) * len(np.unique(labels)) <= _MOST_AMI_CELLS:
        return 100 * adjusted_mutual_info_score(classes, labels)

    def entropy(*columns):
        shares = np.unique(np.ravel_multi_index(columns, [c.max() + 1 for c in columns]), return_counts=True)[1] / len(
            classes
        )
        return -(shares * np.log(shares)).sum()

    both = entropy(classes) + entropy(labels)
    by_chance = both - np.mean([entropy(classes, np.random.default_rng(seed).permutation(labels)) for seed in range(5)])
    return 100 * (both - entropy(classes, labels) - by_chance) / (both / 2 - by_chance)


def best_f1(classes, labels):
    """Of each class against the cluster that matches it best."""
    known = classes >= 0
    cells = sparse.csr_array((np.ones(known.sum()), (classes[known], labels[known]))).tocoo()
    sizes, best = np.bincount(classes[known]), np.zeros(cells.shape[0])
    np.maximum.at(best, cells.row, 2 * cells.data / (sizes[cells.row] + np.bincount(labels)[cells.col]))
    return best[sizes > 0]


def apart(function, *arguments):
    """In a fresh process: a peer's peak memory is then its own, and Infomap's SWIG types do not meet FAISS's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _peers(nodes, edges):
    """Leiden's labels and modularity, and Infomap's labels."""
    import igraph
    from infomap import Infomap

    random.seed(0)
    graph, infomap = igraph.Graph(nodes, edges), Infomap(two_level=True, silent=True, seed=1)
    leiden = graph.community_leiden("modularity").membership
    infomap.add_nodes(range(nodes))
    infomap.add_links(edges.tolist())
    modules = [module for _, module in sorted(infomap.run().modules().items())]
    return np.array(leiden), graph.modularity(leiden), np.array(modules)


def real(scratch, options):
    header(
        "graph",
        "levels",
        "AMI of `cluster`",
        "best level's AMI",
        "Leiden's",
        "Infomap's",
        "best modularity",
        "Leiden's",
        "F1: best level; all levels",
    )
    for name in options.graphs:
        path = Path(os.environ["GRAPHSHOAL_DATA"], "graphs", f"{name}.npz")
        arrays = np.load(path)
        upper = sparse.csr_array((arrays["adj_data"], arrays["adj_indices"], arrays["adj_indptr"]), arrays["adj_shape"])
        classes, edges = arrays["labels"].astype(np.int64), np.column_stack(sparse.triu(upper + upper.T, 1).nonzero())
        features = path if "attr_data" in arrays else None
        run = graphshoal.run(scratch / name, edges=path, features=features, threads=options.threads)
        levels = [column.to_numpy() for column in run.levels().sort_by("node_id").columns[1:]]
        leiden, modularity, modules = apart(_peers, len(classes), edges)
        amis, f1s = [ami(classes, level) for level in levels], np.array([best_f1(classes, level) for level in levels])
        row(
            name,
            len(levels),
            amis[run.scores["chosen_level"] - 1],
            max(amis),
            ami(classes, leiden),
            ami(classes, modules),
            f"{max(level['modularity'] for level in run.scores['levels']):.3f}",
            f"{modularity:.3f}",
            f"{f1s.mean(axis=1).max():.3f}; {f1s.max(axis=0).mean():.3f}",
        )


def _plm(folder, threads):
    """Seconds to read and build the graph, seconds for PLM, peak GiB, and the best ARI with a planted level."""
    import networkit

    networkit.setNumberOfThreads(threads)
    truth, started = np.load(folder / "levels.npy"), time.perf_counter()
    graph = networkit.Graph(len(truth))
    graph.addEdges(tuple(np.ascontiguousarray(np.load(folder / "edges.npy").T, np.uint64)))
    built = time.perf_counter()
    found = networkit.community.PLM(graph).run().getPartition()
    seconds, peak = (
        time.perf_counter() - built,
        int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20,
    )
    return built - started, seconds, peak, max(ari(column, np.array(found.getVector())) for column in truth.T)


def _run(folder, options):
    """The command, as a user runs it. Returns its seconds and metrics.json."""
    command = [sys.executable, "-m", "graphshoal", "run", "--edges", folder / "edges.npy", "--out", folder / "run"]
    started = time.perf_counter()
    subprocess.run([*command, "--memory", "1GiB", "--threads", str(options.threads)], check=True, capture_output=True)
    return time.perf_counter() - started, json.loads((folder / "run/metrics.json").read_text())


def nested(scratch, options):
    nodes = round(3_000_000 * options.shrink)
    header(
        "graph", "levels", "ARI of each planted level", "seconds: levels", "files to outputs", "peak GiB",
        "PLM's seconds", "with building", "its peak GiB", "its one level's ARI",
    )  # fmt: skip
    synthesize_nested(scratch / "warm-up", 500_000, 5_000_000, 0)  # large enough to compile every kernel
    _run(scratch / "warm-up", options)
    for name in options.variants:
        folder, recipe = scratch / "graph", NESTED[name]
        synthesize_nested(folder, nodes, 10 * nodes, 0, **recipe | {"hub": round(recipe.get("hub", 0) * nodes)})
        seconds, metrics = _run(folder, options)
        stages, peer = metrics["stages"], ["", "", "", ""]
        outline = RunFolder.open(folder / "run").results.train.outline_seconds
        if name == "even" or options.all_peers:
            building, plm, *rest = apart(_plm, folder, options.threads)
            peer = [plm, building + plm, *rest]
        row(
            name,
            len(metrics["levels"]),
            ", ".join(f"{x:.3f}" for x in level_aris(folder / "run", folder / "levels.npy")),
            float(outline + stages["communities"]["seconds"] + stages["levels"]["seconds"]),
            seconds,
            max(stage.get("peak_memory_bytes", 0) for stage in stages.values()) / 2**30,
            *peer,
        )
        shutil.rmtree(folder)


def flat(scratch, options):
    header("graph", "planted communities", "clusters at each level")
    for name, share in FLAT.items():
        inputs = synthesize_nested(scratch / share, 100_000, 1_000_000, 0, sizes="20..200", shares=share)
        run = graphshoal.run(scratch / share / "run", edges=inputs.edges, threads=options.threads)
        planted = np.load(inputs.labels).max() + 1 if float(share) else 1
        row(name, planted, ", ".join(str(level["clusters"]) for level in run.scores["levels"]))


def main():
    parts = {"real": real, "flat": flat, "nested": nested}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--graphs", nargs="*", default=REAL.split())
    parser.add_argument("--variants", nargs="*", choices=NESTED, default=list(NESTED))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--shrink", type=float, default=1.0, help="a share of the nested graphs' size, for a trial")
    parser.add_argument("--all-peers", action="store_true", help="run PLM on every nested graph, not only the even one")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch), options)
        print()


if __name__ == "__main__":
    main()
