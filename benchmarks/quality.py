"""`make bench`: NMI, time and peak memory of graphshoal's defaults beside its peers and cheap baselines.

Each method runs on each graph in a process of its own, after a warm-up on a tiny graph. The clock runs from
arrays in to labels out. Results are appended to a file, so the benchmark can be run in pieces; the newest run
of a method on a graph counts.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.pipeline.meter import metered
from graphshoal.storage.datasets import catalogue
from graphshoal.storage.readers.bundles import open_bundle

OURS = "graphshoal"
PEERS = ("pyagc-s3gc", "pyagc-ssgc", "pyagc-ms2cag", "pyagc-ns4gc")
TRAINED = ("pyagc-s3gc", "pyagc-ns4gc")
METHODS = (OURS, "kmeans", "leiden", "metis", "smoothing", *PEERS)
BLOCK_MODELS = {"sbm-1": (0.65, 0.40, 0.5), "sbm-2": (0.63, 0.45, 0.5), "sbm-3": (0.63, 0.45, 1.0)}
"""p, q and sigma_c of Table 1 in the S3GC paper. Each seed draws another graph."""
PUBLISHED = {
    "cora": (58.8, 59.4), "citeseer": (44.1, 45.9), "pubmed": (33.3, 34.5), "photo": (68.3, 74.4),
    "physics": (70.9, 75.4), "blogcatalog": (None, None), "arxiv-graph": (44.4, None),
    "sbm-1": (100, None), "sbm-2": (71, None), "sbm-3": (91, None),
}  # fmt: skip
"""NMI of S3GC (its paper's, or PyAGC's on Photo and Physics) and of the best method. All were tuned on labels."""


@dataclass(frozen=True)
class Problem:
    """What a method is given. The labels are not part of it."""

    name: str
    graph: sparse.csr_array
    features: Any
    k: int


def applies(method, graph):
    if graph in BLOCK_MODELS or graph == "arxiv-graph":  # the others need word counts
        return method in (OURS, "leiden", "metis")
    return (method, graph) != ("pyagc-ns4gc", "physics")  # there it samples neighbours, with pyg-lib


def load(name, seed):
    if name in BLOCK_MODELS:
        p, q, sigma_c = BLOCK_MODELS[name]
        with tempfile.TemporaryDirectory() as folder:
            made = synthesize(Path(folder), 1000, None, 32, 10, seed=seed, p=p, q=q, sigma_c=sigma_c, sigma=1.5)
            edges, features, labels = map(np.load, (made.edges, made.features, made.labels))
        return Problem(name, _symmetric(*edges.T, 1000), features, 10), labels
    inputs = catalogue.fetch(name)
    bundle = open_bundle(inputs.labels)
    sources, targets = np.hstack([batch[:2] for batch in bundle.edges().batches(2**20)])
    features = None
    if inputs.features:
        features = sparse.vstack([sparse.csr_array(rows) for rows in bundle.features().batches(2**16)], dtype="f4")
    graph = _symmetric(sources, targets, bundle.nodes)
    return Problem(name, graph, features, catalogue.dataset(name).classes), bundle.labels()


def _symmetric(sources, targets, nodes):
    ends = np.stack([sources, targets]).astype(np.int32)[:, sources != targets]
    graph = sparse.csr_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(nodes, nodes))
    return (graph + graph.T).astype(np.float32).tocsr()


def _tiny(problem):
    """The first nodes on a ring: it makes a method import and compile what it needs."""
    ring = np.arange(min(problem.graph.shape[0], 600))
    features = None if problem.features is None else problem.features[: len(ring)]
    return replace(problem, graph=_symmetric(ring, np.roll(ring, 1), len(ring)), features=features)


def _ours(problem, seed):
    from graphshoal import S3GC

    return S3GC(n_clusters=problem.k, random_state=seed).fit_predict(problem.features, graph=problem.graph)


def measure(graph, method, seeds, epochs, results):
    from sklearn.metrics import normalized_mutual_info_score

    if method in PEERS:
        peer = getattr(importlib.import_module("peers"), method.removeprefix("pyagc-"))
        warm_up, cluster = partial(peer, epochs=1), partial(peer, epochs=epochs)
    else:
        warm_up = cluster = _ours if method == OURS else getattr(importlib.import_module("baselines"), method)
    for seed in range(seeds):
        problem, labels = load(graph, seed)
        if seed == 0:
            warm_up(_tiny(problem), seed)
        with metered() as readings:
            clusters = cluster(problem, seed)
        nmi = 100 * normalized_mutual_info_score(labels[labels >= 0], clusters[labels >= 0])
        shortened = {"epochs": epochs} if epochs and method in TRAINED else {}
        _record(results, {"graph": graph, "method": method, "seed": seed, "nmi": round(nmi, 2)} | readings | shortened)


def _record(results, result):
    print(json.dumps(result), file=sys.stderr, flush=True)
    with results.open("a") as file:
        print(json.dumps(result), file=file)


def _in_own_process(graph, method, options):
    seeds = options.peer_seeds if method in PEERS else options.seeds
    command = [sys.executable, __file__, "--here", "--graphs", graph, "--methods", method, "--seeds", str(seeds)]
    command += ["--results", str(options.results), "--peer-epochs", str(options.peer_epochs)]
    try:
        code = subprocess.run(command, timeout=options.limit * seeds).returncode
        failure = code and f"failed with exit code {code}"
    except subprocess.TimeoutExpired:
        failure = f"stopped after {options.limit * seeds:,} s"
    if failure:
        _record(options.results, {"graph": graph, "method": method, "seed": 0, "failure": failure})


def _summaries(results):
    """For each graph and method, the means over its seeds, or why there are none."""
    runs = defaultdict(list)
    for run in map(json.loads, results.read_text().splitlines()):
        pair = run["graph"], run["method"]
        runs[pair] = [*runs[pair], run] if run["seed"] else [run]
    summaries = defaultdict(dict)
    for (graph, method), by_seed in runs.items():
        if failure := by_seed[0].get("failure"):
            summaries[graph][method] = {"failure": failure}
            continue
        nmi, seconds, memory = np.array([[run["nmi"], run["seconds"], run["peak_memory_bytes"]] for run in by_seed]).T
        summaries[graph][method] = {
            "nmi": nmi.mean(), "spread": nmi.std(), "seconds": max(seconds.mean(), 1e-3), "mib": memory.max() / 2**20,
            "seeds": len(nmi), "epochs": by_seed[0].get("epochs"),
        }  # fmt: skip
    return {
        graph: {method: summaries[graph][method] for method in METHODS if method in summaries[graph]}
        for graph in PUBLISHED
        if graph in summaries
    }


def tables(summaries):
    methods = [method for method in METHODS if any(method in found for found in summaries.values())]

    def table(title, cell, extra=()):
        rows = [[title, *summaries], ["---"] * (len(summaries) + 1)]
        for method in methods:
            found = [(by_method.get(method), by_method.get(OURS, {})) for by_method in summaries.values()]
            rows.append([method, *((own.get("failure") or cell(own, ours)) if own else "" for own, ours in found)])
        return "\n".join(f"| {' | '.join(row)} |" for row in [*rows, *extra])

    def nmi(own, _):
        spread = f" ± {own['spread']:.1f} ({own['seeds']})" if own["seeds"] > 1 else " (1)"
        return f"{own['nmi']:.1f}{spread}" + (f", cut to {own['epochs']} epochs" if own["epochs"] else "")

    def seconds(own, ours):
        ratio = f" ({own['seconds'] / ours['seconds']:,.2f}×)" if own is not ours and "seconds" in ours else ""
        return f"{own['seconds']:.2f}{ratio}"

    published = [
        [name, *(str(PUBLISHED[graph][column] or "") for graph in summaries)]
        for column, name in enumerate(("published S3GC, tuned", "best published, tuned"))
    ]
    is_ahead = {
        f"{method} on {graph}": own["nmi"] > ours["nmi"] and own["seconds"] < ours["seconds"]
        for graph, found in summaries.items()
        for method, own in found.items()
        if method != OURS and "nmi" in own and "nmi" in (ours := found.get(OURS, {}))
    }
    ahead = ", ".join(filter(is_ahead.get, is_ahead)) or "none"
    return "\n\n".join([
        table("NMI × 100 ± s.d. (seeds)", nmi, published),
        table("seconds (× graphshoal's)", seconds),
        table("peak MiB", lambda own, _: f"{own['mib']:,.0f}"),
        f"Both faster and better than graphshoal, of {len(is_ahead)} compared: {ahead}.\n",
    ])  # fmt: skip


def plot(summaries, path):
    from matplotlib.figure import Figure

    shown = [graph for graph in summaries if graph not in BLOCK_MODELS]
    figure, handles = Figure(figsize=(12, 3 * (len(shown) // 4 + 1)), layout="constrained"), {}
    panels = figure.subplots(len(shown) // 4 + 1, 4).ravel()
    for graph, panel in zip(shown, panels, strict=False):
        for number, method in enumerate(METHODS):
            if "nmi" in (own := summaries[graph].get(method, {})):
                marker, size = ("*", 200) if method == OURS else ("s" if method in PEERS else "o", 40)
                handles[method] = panel.scatter(own["seconds"], own["nmi"], size, f"C{number}", marker=marker)
        panel.set(title=graph, xscale="log", xlabel="seconds", ylabel="NMI × 100")
        panel.tick_params(which="minor", labelbottom=False)
        panel.margins(0.12)
    for panel in panels[len(shown) :]:
        panel.set_axis_off()
    panels[len(shown)].legend(handles.values(), handles.keys(), loc="center", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="*", choices=PUBLISHED, default=PUBLISHED, help="none: only the tables")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peer-seeds", type=int, default=1)
    parser.add_argument("--peer-epochs", type=int, default=0, help="cut the trained peers short, for a trial")
    parser.add_argument("--limit", type=int, default=900, help="seconds a seed, after which a method is stopped")
    parser.add_argument("--results", type=Path, default=Path("runs/bench/quality.jsonl"))
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return measure(*options.graphs, *options.methods, options.seeds, options.peer_epochs, options.results)
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    for graph in options.graphs:
        for method in options.methods:
            if applies(method, graph):
                _in_own_process(graph, method, options)
    summaries = _summaries(options.results)
    options.results.with_suffix(".md").write_text(text := tables(summaries))
    plot(summaries, options.results.with_suffix(".png"))
    print(text)
    sys.exit(any("failure" in found.get(OURS, {}) for found in summaries.values()))


if __name__ == "__main__":
    main()
