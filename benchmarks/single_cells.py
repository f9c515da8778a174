"""Every level of a default run on scanpy's pbmc68k_reduced, beside scanpy's Leiden at five resolutions.

    pip install scanpy leidenalg
    python benchmarks/single_cells.py pbmc68k_reduced.h5ad

Both cluster the file's own neighbour graph, and are scored against its `bulk_labels`. Figures are means over seeds.
"""

import argparse
import tempfile
import warnings

import numpy as np
import scanpy
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score, normalized_mutual_info_score

import graphshoal
from markdown_rows import header, row

RESOLUTIONS = (0.1, 0.3, 0.5, 1.0, 2.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    adata, seeds = scanpy.read_h5ad(given.path), range(given.seeds)

    def scored(clusters):
        scores = (adjusted_mutual_info_score, normalized_mutual_info_score, adjusted_rand_score)
        return [len(set(clusters)), *(100 * score(adata.obs.bulk_labels, clusters) for score in scores)]

    def report(name, results):
        row(name, *(f"{mean:.1f}" for mean in np.mean(results, axis=0)))

    header("method", "clusters", "AMI", "NMI", "ARI")
    for resolution in RESOLUTIONS:
        results = []
        for seed in seeds:
            scanpy.tl.leiden(adata, resolution, random_state=seed)
            results.append(scored(adata.obs.leiden))
        report(f"scanpy's Leiden at {resolution}", results)
    chosen, levels = [], []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            run = graphshoal.run(folder, edges=given.path, seed=seed, threads=1)
            chosen.append(scored(run.clusters()["cluster"].to_pylist()))
            levels.append([scored(level.to_pylist()) for level in run.levels().columns[1:]])
    report("graphshoal, `cluster`", chosen)
    report("graphshoal, the level with the best AMI", [max(found, key=lambda scores: scores[1]) for found in levels])
    for number, scores in enumerate(levels[0], 1):
        report(f"graphshoal, level {number} of seed 0", [scores])


if __name__ == "__main__":
    main()
