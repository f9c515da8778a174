"""AMI x 100 of the defaults on twenty labelled graphs, with the true k and with `-k auto`, beside cheap baselines.

    GRAPHSHOAL_DATA=... python benchmarks/real_graphs.py [--seeds 3] [--graphs dblp wiki]

It reads `graphs/NAME.npz` and `graphs/ami.csv`, which has the baselines' scores. One seed takes about a minute.
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import entr
from scipy.stats import hypergeom

import graphshoal
from markdown_rows import header, row

COMMUNITY_METHODS = ("leiden", "infomap")
BASELINES = (*COMMUNITY_METHODS, "kmeans", "smoothing")
MARGIN = 2


def ami(classes, clusters):
    """scikit-learn's, with the expected information summed over distinct sizes, which is quick for many clusters."""
    classes, clusters = classes[classes >= 0].astype(np.int64), clusters[classes >= 0]
    n, sizes = len(classes), [np.unique(each, return_counts=True)[1] for each in (classes, clusters)]
    first, second = (entr(each / n).sum() for each in sizes)
    shared = first + second - entr(np.unique(classes << 32 | clusters, return_counts=True)[1] / n).sum()
    expected, (others, repeats) = 0, np.unique(sizes[1], return_counts=True)
    for size, count in zip(*np.unique(sizes[0], return_counts=True), strict=True):
        both = np.arange(1, min(size, others[-1]) + 1)[:, None]
        chances = np.exp(hypergeom.logpmf(both, n, size, others))
        expected += count * (chances * both / n * np.log(n * both / size / others)).sum(axis=0) @ repeats
    return 100 * (shared - expected) / ((first + second) / 2 - expected)


def measure(path, k, seed):
    """The AMI with the true k and with auto, and the k that auto chose. Both runs share one embedding."""
    with np.load(path) as arrays, tempfile.TemporaryDirectory() as folder:
        features = path if "attr_data" in arrays or "attr_matrix" in arrays else None
        found = [
            graphshoal.run(folder, edges=path, features=features, k=asked, seed=seed, threads=1, until="cluster")
            .clusters()["cluster"]
            .to_numpy()
            for asked in (k, "auto")
        ]
        return *(ami(arrays["labels"], clusters) for clusters in found), found[1].max() + 1


def main():
    folder = Path(os.environ["GRAPHSHOAL_DATA"]) / "graphs"
    with (folder / "ami.csv").open() as file:
        known = {line["graph"]: line for line in csv.DictReader(file)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--graphs", nargs="+", choices=known, default=known)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    header("graph", "classes", "true k", "best baseline", "auto", "Leiden or Infomap", "k of auto")
    table = []
    for name in options.graphs:
        k, scores = int(known[name]["classes"]), {method: float(known[name][method] or 0) for method in BASELINES}
        given, auto, chosen = np.mean([measure(folder / f"{name}.npz", k, seed) for seed in range(options.seeds)], 0)
        table.append([given, max(scores.values()), auto, max(scores[method] for method in COMMUNITY_METHODS)])
        row(name, f"{k:,}", *(f"{score:.1f}" for score in table[-1]), f"{chosen:,.0f}")
    given, best, auto, communities = scores = np.transpose(table)
    row("**mean**", "", *(f"**{score:.1f}**" for score in scores.mean(axis=1)), "")
    row(
        f"graphs lost by over {MARGIN}",
        "",
        str(sum(given < best - MARGIN)),
        "",
        str(sum(auto < communities - MARGIN)),
        "",
        "",
    )


if __name__ == "__main__":
    main()
