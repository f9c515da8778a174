"""How stable, how good and how quick `--from` is.

    GRAPHSHOAL_DATA=... python benchmarks/updates.py [same] [bitcoin] [percent] [chain] [planted] [speed]

`speed` compares CPU seconds at `--edges`, on one thread unless `--threads` says otherwise.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

import graphshoal
from graphshoal.compute.graph.nested_synth import nested
from markdown_rows import header, row
from real_graphs import ami

GRAPHS = ("dblp", "wiki", "polblogs", "lastfm", "cora_subelj")


def real(name):
    """Shuffled edges, the labels, and the file if it has features."""
    path = Path(os.environ["GRAPHSHOAL_DATA"]) / "graphs" / f"{name}.npz"
    with np.load(path) as held:
        graph = sparse.csr_array((held["adj_data"], held["adj_indices"], held["adj_indptr"]), held["adj_shape"])
        edges = np.random.default_rng(0).permutation(np.column_stack(graph.tocoo().coords))
        return edges, held["labels"], path if "attr_data" in held or "attr_matrix" in held else None


def run(folder, edges, earlier=None, **options):
    out = Path(tempfile.mkdtemp(dir=folder))
    pq.write_table(pa.table({"source": edges[:, 0], "target": edges[:, 1]}), file := out.with_suffix(".parquet"))
    options = {"threads": 1, "until": "evaluate"} | options
    return graphshoal.run(out, edges=file, from_run=earlier and earlier.path, **options)


def kept(before, after):
    """The percentages of the shared nodes that keep their id in `cluster`, and at the finest level."""
    tables = [each.levels().append_column("cluster", each.clusters()["cluster"]) for each in (before, after)]
    _, *rows = np.intersect1d(*(table["node_id"].to_numpy() for table in tables), return_indices=True)
    return [100 * np.mean(tables[0][at].to_numpy()[rows[0]] == tables[1][at].to_numpy()[rows[1]]) for at in (-1, -2)]


def same(folder, options):
    header("graph", "kept, %", "at the finest level, %")
    for name in options.graphs:
        edges, _, features = real(name)
        first = run(folder, edges, features=features)
        row(name, *kept(first, run(folder, edges[::-1], first, features=features)))


def percent(folder, options):
    header("graph", "kept, %", "at the finest level, %")
    for name in options.graphs:
        edges, _, features = real(name)
        first = run(folder, edges[: round(len(edges) / 1.01)], features=features)
        row(name, *kept(first, run(folder, edges, first, features=features)))


def bitcoin(folder, options):
    ratings = np.loadtxt(next((Path(os.environ["GRAPHSHOAL_DATA"]) / "jobs/bitcoin").iterdir()), delimiter=",")
    ratings = ratings[ratings[:, 2] > 0]
    edges, times, week = ratings[:, :2].astype(np.int64), ratings[:, 3], 7 * 86400
    start, shares = np.quantile(times, 0.9), []
    earlier = run(folder, edges[times <= start])
    for end in np.arange(start + week, times.max() + week, week)[: options.weeks]:
        shares.append(kept(earlier, earlier := run(folder, edges[times <= end], earlier))[0])
        if options.verbose and shares[-1] < 99:
            print(len(shares), earlier.scores["update"])
    header("weeks", "mean kept, %", "worst week, %", "weeks under 99%")
    row(len(shares), np.mean(shares), min(shares), sum(share < 99 for share in shares))


def chain(folder, options):
    header("graph", "clusters", "fresh", "AMI", "fresh", "modularity", "fresh", "kept in each, %")
    for name in options.graphs:
        edges, labels, features = real(name)
        last, shares = run(folder, edges[: len(edges) // 2], features=features), []
        for step in range(21, 41):
            shares.append(kept(last, last := run(folder, edges[: len(edges) * step // 40], last, features=features))[0])
        both = last, run(folder, edges, features=features)
        scores = [
            ami(labels[each.clusters()["node_id"].to_numpy()], each.clusters()["cluster"].to_numpy()) for each in both
        ]
        modularities = (f"{each.scores['modularity']:.3f}" for each in both)
        row(name, *(each.scores["clusters"] for each in both), *scores, *modularities, np.mean(shares))


def nested_edges(nodes, edges):
    graph = nested(nodes, edges, [(20, 60), (6, 6), (5, 5)], [0.6, 0.2, 0.1], None, 0, 0)
    return np.concatenate([graph.block(block)[1] for block in range(graph.blocks)]), graph.levels()


def planted(folder, options):
    """At each level of the nested graph in turn: what `changes` says of the clusters concerned."""
    header("planted level", "found as level", "birth", "death", "split", "merge", "others kept, %")
    (before, levels), random = nested_edges(24000, 240000), np.random.default_rng(0)
    first = run(folder, before)
    for place, labels in enumerate(levels.T):
        parents = levels[:, max(place - 1, 0)]
        gone, parted, joined, other = (labels[parents == parent][0] for parent in (1, 2, 3, 4))
        other = labels[parents == 3].max() if place else other
        # A coarse community parts between its own communities, and a finest one anywhere.
        half = levels[:, place + 1] % 2 if place + 1 < levels.shape[1] else np.arange(len(labels)) % 2
        ends = labels[before]
        is_cut = (ends == parted).all(axis=1) & (half[before].sum(axis=1) == 1)
        members, size = [np.flatnonzero(labels == each) for each in (joined, other)], np.sum(labels == gone)
        inside = int(np.sum((ends == joined).all(axis=1) | (ends == other).all(axis=1)) * (0.8 if place == 2 else 0.4))
        born = len(labels) + random.integers(size, size=(9 * size, 2))
        born[::9, 1] = random.integers(len(labels), size=size)
        across = np.column_stack([random.choice(own, inside) for own in members])
        after = np.concatenate([before[~is_cut], across, born])
        second = run(folder, after[~np.isin(after, np.flatnonzero(labels == gone)).any(axis=1)], first, repeats="once")
        found = [first.levels()[name].to_numpy() for name in first.levels().column_names[1:]]
        level = int(np.argmax([ami(labels, each) for each in found]))
        changes = [each for each in second.changes().to_pylist() if each["level"] == level + 1]
        if options.verbose:
            print(*(each for each in changes if each["change"] != "kept"), sep="\n")
        nodes, now = (second.levels()[at].to_numpy() for at in (0, level + 1))
        others = np.isin(nodes, np.flatnonzero(~np.isin(labels, [gone, parted, joined, other])))
        owners = [now[nodes >= len(labels)], *(found[level][labels == each] for each in (gone, parted, joined))]
        said = {each["cluster"]: each["change"] for each in changes}
        words = [said[np.bincount(own).argmax()] for own in owners]
        row(place + 1, level + 1, *words, 100 * np.mean(now[others] == found[level][nodes[others]]))


def speed(folder, options):
    """A small pair of runs comes first, so that nothing is compiled or imported during the timed ones."""
    for edges in (2e5, options.edges):
        (own := folder / f"{edges:.0f}").mkdir(exist_ok=True)
        write_change(own, int(edges), options.features)
        times = []
        for name, earlier in (("before", None), ("after", own / "before")):
            files = {"edges": own / f"{name}.npy", "features": own / f"{name}-x.npy" if options.features else None}
            started = time.process_time(), time.perf_counter()
            found = graphshoal.run(
                own / name, **files, from_run=earlier, threads=options.threads, verbose=options.verbose
            )
            times.append((time.process_time() - started[0], time.perf_counter() - started[1]))
    header("run", "CPU seconds", "seconds")
    row("fresh", *times[0])
    row("update", *times[1])
    print(found.scores["update"])


def write_change(folder, count, width):
    """1% of the edges are new: half of those are between earlier nodes, and half have a new node."""
    (edges, levels), random = nested_edges(count // 20, count), np.random.default_rng(0)
    known = round(0.9975 * len(levels))
    np.save(folder / "after.npy", edges)
    np.save(folder / "before.npy", edges[(random.random(len(edges), np.float32) > 0.005) & (edges < known).all(axis=1)])
    features = 2 * random.standard_normal((len(levels), width), np.float32)
    features += random.standard_normal((levels[:, 0].max() + 1, width), np.float32)[levels[:, 0]]
    np.save(folder / "after-x.npy", features)
    np.save(folder / "before-x.npy", features[:known])


def main():
    parts = {part.__name__: part for part in (same, bitcoin, percent, chain, planted, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    parser.add_argument("--weeks", type=int)
    parser.add_argument("--edges", type=float, default=100e6)
    parser.add_argument("--features", type=int, default=64)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    for name in options.parts:
        folder = Path(tempfile.mkdtemp())
        try:
            parts[name](folder, options)
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
