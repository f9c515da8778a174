"""Whether the earlier model still fits the data."""

import numpy as np

from graphshoal.compute.clustering.nearest import nearest
from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.labels import compact, sums
from graphshoal.compute.communities.tables import totals
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.compute.update.differences import Mask
from graphshoal.hierarchy import Labels, Level
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.carried import CARRIED_NODES
from graphshoal.storage.artifacts.handles import FEATURES

_MOST_MOVED, _LEAST_TRAINED, _MOST_UNLIKE = 0.2, 0.5, 0.05
_MOST_LOSS, _LEAST_LOSS = 0.2, 0.02
"""Of modularity: as a share of the first run's, and in its own units."""
SAMPLED_ROWS, _LEAST_ROWS = 4096, 100


def advice(context: Context, level: Level, clusters: Labels, altered: Mask, counts: dict[str, int]) -> str:
    """Empty if it does."""
    carried, reasons = context.results.carry, []
    if (first := carried.first_modularity) is not None:
        now = null_model.modularity(level)
        if first - now > max(_MOST_LOSS * first, _LEAST_LOSS):
            reasons.append(f"modularity has fallen from {first:.2f} to {now:.2f}")
    if (moved := counts["moved"] / (counts["moved"] + counts["stayed"])) > _MOST_MOVED:
        reasons.append(f"{moved:.0%} of the earlier nodes moved")
    if carried.trained_share < _LEAST_TRAINED:
        reasons.append(f"it was trained on only {carried.trained_share:.0%} of the nodes")
    if context.results.features.width and (unlike := _unlike_share(context, clusters, altered)) > _MOST_UNLIKE:
        reasons.append(f"{unlike:.0%} of the nodes have features unlike those of any cluster")
    return f"The earlier model no longer fits: {', and '.join(reasons)}. A fresh run is advised." if reasons else ""


def _unlike_share(context: Context, clusters: Labels, altered: Mask) -> float:
    """Of all nodes, those with new features that lie further from every cluster than 99% of the earlier ones."""
    if not altered.any():
        return 0
    stream, features, carried = key(context.settings.seed, "fit"), FEATURES.open(context), CARRIED_NODES.open(context)
    same, new = (own[sample_rows(len(own), SAMPLED_ROWS, stream)] for own in map(np.flatnonzero, (~altered, altered)))
    old, stored = carried.sampled_nodes, carried.sampled_features
    if not len(old):
        old, stored = same.astype(np.int32), features.take(same)
    if len(old) < _LEAST_ROWS:
        return 0
    rows, labels = to_float32(stored), compact(clusters[old[::2]])
    means = (totals(labels, rows[::2]) / sums(labels)[:, None]).astype(np.float32)
    usual = np.quantile(nearest(np.ascontiguousarray(rows[1::2]), means, 1)[1], 0.99)
    return float((nearest(to_float32(features.take(new)), means, 1)[1] > usual).mean() * altered.mean())
