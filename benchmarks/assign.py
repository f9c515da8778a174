"""How often `assign` gives a held-out node the cluster that a run on the whole graph gives it.

A share of the nodes is held out with all of its edges. The two runs' clusters are matched on the other nodes,
whose own agreement is the ceiling. Labels are not read.

    python benchmarks/assign.py [photo physics ...] [--seeds 5]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

import graphshoal
from graphshoal.storage.datasets.catalogue import dataset, fetch
from graphshoal.storage.readers.bundles import open_bundle
from markdown_rows import header, row


def load(name):
    inputs = fetch(name)
    bundle = open_bundle(inputs.edges)
    edges = np.vstack([np.column_stack(batch[:2]) for batch in bundle.edges().batches(2**20)])
    if inputs.features is None:
        return bundle.nodes, edges, None
    return bundle.nodes, edges, sparse.vstack(list(map(sparse.csr_array, bundle.features().batches(2**16))), "csr")


def save(folder, edges, features, nodes=None):
    """With `nodes`, the edges are saved as a matrix, which keeps the last nodes if they are isolated."""
    folder.mkdir()
    files = {"edges": folder / ("edges.npz" if nodes else "edges.npy")}
    if nodes:
        sparse.save_npz(files["edges"], sparse.coo_array((np.ones(len(edges)), edges.T), (nodes, nodes)), False)
    else:
        np.save(files["edges"], edges)
    if features is not None:
        files["features"] = folder / "features.npz"
        sparse.save_npz(files["features"], features, compressed=False)
    return files


def trial(nodes, edges, features, k, share, seed, threads):
    order = np.random.default_rng(seed).permutation(nodes)
    edges, kept = np.argsort(order)[edges], round(nodes * (1 - share))
    is_old = edges.max(axis=1) < kept
    whole, old, new = [None] * 3 if features is None else [features[rows] for rows in (order, *np.split(order, [kept]))]
    with TemporaryDirectory() as name:
        folder, options = Path(name), {"k": k, "seed": seed, "threads": threads}
        full = graphshoal.run(folder / "full", **save(folder / "whole", edges, whole, nodes), **options)
        part = graphshoal.run(folder / "part", **save(folder / "old", edges[is_old], old, kept), **options)
        files = save(folder / "new", edges[~is_old], new)
        started = time.perf_counter()
        placed = part.assign(**files)
        seconds = time.perf_counter() - started
        wanted, found = (run.clusters()["cluster"].to_numpy() for run in (full, part))
    counts = np.zeros((k, k))
    np.add.at(counts, (found, wanted[:kept]), 1)
    matched = linear_sum_assignment(counts, maximize=True)[1]
    agree = matched[placed["cluster"].to_numpy()] == wanted[placed["node_id"].to_numpy()]
    return agree.mean(), np.mean(matched[found] == wanted[:kept]), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["photo", "physics"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    header("graph", "new nodes that agree", "in the worst seed", "known nodes that agree", "`assign`, seconds")
    for name in args.names:
        data, k = load(name), dataset(name).classes
        new, old, seconds = np.transpose([trial(*data, k, args.share, s, args.threads) for s in range(args.seeds)])
        row(name, f"{new.mean():.1%}", f"{new.min():.1%}", f"{old.mean():.1%}", f"{np.median(seconds):.2f}")


if __name__ == "__main__":
    main()
