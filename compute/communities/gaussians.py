"""How far a partition of rows shortens their description, as Gaussians whose covariances differ only in scale."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.communities.null_model import partition_length

_FLOOR = 0.05
"""This share of the mean variance is added to every direction's, so that a split along a thin one gains little."""
_PRIOR_ROWS = 2


def gaussian_evidence(scatter: NDArray[Any], sizes: NDArray[Any], means: NDArray[Any], squares: NDArray[Any]) -> float:
    """The nats that a mean and a scale for each cluster save over one for all, less their cost and the labels'.

    The rows are centred. `scatter` sums their outer products, and `squares` each cluster's squared lengths.
    """
    sizes, means, squares = sizes[sizes > 0], means[sizes > 0], squares[sizes > 0]
    n, k = sizes.sum(), len(sizes)
    if k in (1, n) or np.trace(scatter) <= 0:
        return 0.0
    floor = _FLOOR * np.trace(scatter) / (n - 1) / len(scatter) * np.eye(len(scatter))
    within = (scatter - (means.T * sizes) @ means) / (n - k) + floor
    # In each direction, the variance of all rows over that inside a cluster.
    ratios = np.linalg.eigvals(np.linalg.solve(within, scatter / (n - 1) + floor)).real.clip(1e-9)
    of_means = n * np.log(ratios).sum() - np.log1p(np.outer(sizes, (ratios - 1).clip(0))).sum()
    # Without scales, a wide cluster among narrow ones would gain from being cut to their size.
    spreads = (squares - sizes * np.square(means).sum(axis=1)).clip(0) + (sizes - 1) * np.trace(floor)
    scales = (spreads / np.trace(within) + _PRIOR_ROWS) / (sizes - 1 + _PRIOR_ROWS)
    directions = np.trace(within) ** 2 / np.square(within).sum()
    of_scales = -directions * (sizes @ np.log(scales / np.average(scales, weights=sizes))) - np.log(sizes).sum()
    return float((of_means + max(of_scales, 0)) / 2 - partition_length(sizes))


def round_evidence(points: NDArray[Any], labels: NDArray[Any], means: NDArray[Any]) -> float:
    """The same for a few centred points, under one variance for all directions.

    They are too few for a covariance: some direction would always tell a group from the rest.
    """
    sizes, left = np.bincount(labels), points - means[labels]
    sizes, n = sizes[sizes > 0], len(points)
    if len(sizes) in (1, n) or not points.any():
        return 0.0
    scatter, variance = left.T @ left, np.square(points).sum() / (n - 1)
    directions = max(np.trace(scatter) ** 2 / (np.square(scatter).sum() + 1e-300), 1)
    ratio = (1 + _FLOOR) * variance / (np.square(left).sum() / (n - len(sizes)) + _FLOOR * variance)
    gain = n * np.log(ratio) - np.log1p(sizes * max(ratio - 1, 0)).sum()
    return float(directions * gain / 2 - partition_length(sizes))
