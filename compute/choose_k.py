"""Choose the number of clusters without labels."""

from typing import Any

import numpy as np

from graphshoal.compute.assignment import Rows
from graphshoal.compute.kmeans import KMeans, Solver, thinned
from graphshoal.compute.randomness import generator


def sweep(kmeans: KMeans, rows: Rows, least: int, most: int) -> tuple[Rows, list[dict[str, Any]]]:
    rows = thinned(rows, 8192, generator(kmeans.seed, "sweep"))
    ks = np.unique(np.geomspace(least, max(least, min(most, len(rows) // 4)), 24).round().astype(int)).tolist()

    def one(solver: Solver, number: int) -> tuple[Rows, dict[str, Any]]:
        fit = solver.settle(rows, solver.seed(rows, ks[number], generator(kmeans.seed, "sweep", number)), 10)
        squares = solver.nearest(rows, fit.centres, 2)[1]
        score = float(np.mean(1 - np.sqrt(squares[:, 0] / np.maximum(squares[:, 1], 1e-12))))
        return fit.centres, {"k": len(fit.centres), "score": score}

    found = kmeans.side_by_side(Solver(rows.shape[1], kmeans.gpu), one, len(ks))
    return max(found, key=lambda pair: pair[1]["score"])[0], [point for _, point in found]
