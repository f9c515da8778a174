"""What S3GC's training adds: AMI x 100 with and without it, of plain k-means on the embedding and of a default run.

The graphs are data sets by name, or labelled bundles such as gnn-benchmark npz files.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_mutual_info_score

import graphshoal
from graphshoal.storage.datasets import catalogue
from graphshoal.storage.readers.bundles import open_bundle
from markdown_rows import header, row

GRAPHS = ("cora", "citeseer", "pubmed", "photo", "physics", "blogcatalog")
UNTRAINED = {"train.encoder_steps": 0, "train.epochs": 0}


def measure(graph, seed, threads):
    """k-means without and with training, then the default clusters without and with it."""
    path = catalogue.fetch(graph).labels if graph in catalogue.DATASETS else graph
    labels, found = open_bundle(path).labels(), np.empty((2, 2))
    known = labels >= 0
    asked = {"edges": path, "features": path, "k": len(set(labels[known])), "seed": seed, "threads": threads}
    with tempfile.TemporaryDirectory() as folder:
        for trained, training in enumerate((UNTRAINED, {})):
            for refined, clustering in enumerate(({"cluster.sweeps": 0}, {})):
                clusters = graphshoal.run(folder, **asked, settings=training | clustering).clusters()["cluster"]
                found[refined, trained] = 100 * adjusted_mutual_info_score(labels[known], clusters.to_numpy()[known])
    return found.ravel()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int)
    options, means = parser.parse_args(), []
    header("graph", "k-means, untrained", "k-means, trained", "default, untrained", "default, trained")
    for graph in options.graphs:
        means.append(np.mean([measure(graph, seed, options.threads) for seed in range(options.seeds)], axis=0))
        row(Path(graph).stem, *means[-1])
    row("mean", *np.mean(means, axis=0))


if __name__ == "__main__":
    main()
