"""Rows of the embedding for nodes that no training has seen, as `assign` and updates give them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Rows, assign
from graphshoal.compute.kernels.lengths import unit
from graphshoal.settings import Settings
from graphshoal.storage.run.results import Results


class Smoothing(NamedTuple):
    """The last columns of S3GC's embedding are `gain` times the features, averaged over some hops."""

    first_column: int
    gain: float
    own_share: float

    @classmethod
    def of(cls, settings: Settings, results: Results) -> "Smoothing | None":
        if not (settings.method == "s3gc" and results.features.width and settings.embed.keep_features):
            return None
        spread, total = results.propagate, sum(results.propagate.hop_weights)
        return cls(results.embed.learned_width, spread.diffused_scale * total, spread.hop_weights[0] / total)


def inferred_rows(
    method: str, smoothing: Smoothing | None, centres: Rows, rows: Rows, reached: NDArray[np.bool_], own: Rows
) -> Rows:
    """From `rows`, the mean of each node's neighbours, which also stands in for the row of I that it lacks."""
    if smoothing is None:
        return unit(rows) if method == "segsc" else rows
    first, gain, own_share = smoothing
    shares = np.where(reached, own_share, 1).astype(np.float32)[:, None]
    rows[:, first:] = (1 - shares) * rows[:, first:] + shares * gain * own
    alike = assign(rows[~reached, first:], np.ascontiguousarray(centres[:, first:]))[0]
    rows[~reached, :first] = centres[alike, :first]
    return rows
