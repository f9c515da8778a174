"""How well a run's levels match the planted ones of a nested graph."""

import numpy as np
import pyarrow.parquet as pq

from graphshoal.compute.clustering import metrics
from graphshoal.hierarchy import entropy

_MOST_NODES = 4_000_000


def ari(truth, labels):
    """On evenly spaced nodes of a large graph, whose ids are shuffled."""
    step = -(-len(truth) // _MOST_NODES)
    truth, labels = np.asarray(truth[::step]), np.asarray(labels[::step])
    return metrics.label_scores(metrics.contingency(truth, labels, labels.max() + 1))["ari"]


def level_aris(run, planted):
    """For each planted level, from the coarsest, the ARI of the run's level with the nearest entropy."""
    file, truth = pq.ParquetFile(run / "levels.parquet"), np.load(planted, mmap_mode="r")
    ids, *levels = (file.read([name])[name].to_numpy() for name in file.schema.names)
    spreads, scores = np.array([entropy(np.bincount(level)) for level in levels]), []
    for column in truth.T:
        scores.append(round(ari(column[ids], levels[np.abs(spreads - entropy(np.bincount(column))).argmin()]), 4))
    return scores
