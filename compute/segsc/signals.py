"""Random signals that stand in for features on a bare graph, and when they have spread far enough."""

from typing import NamedTuple

import numpy as np

from graphshoal.compute.kernels.lengths import unit
from graphshoal.compute.segsc.landmarks import Floats

WIDTH = 128
MOST_HOPS = 64
HOPS_A_LOOK = 2
_AMPLITUDE = 1024  # averaging shrinks signals by up to √n, and float16 is coarse near zero
_FEW_DIRECTIONS = 16


def draw(degrees: Floats, rng: np.random.Generator) -> Floats:
    """Noise that holds each eigenvector of the random walk equally. Nodes without edges get zeros."""
    scales = np.where(degrees > 0, _AMPLITUDE / np.sqrt(degrees + 1), 0)
    rows = rng.standard_normal((len(degrees), WIDTH), np.float32)
    rows *= scales[:, None]
    return rows


class Mixing(NamedTuple):
    """Each hop damps the noise within communities, and too many merge the communities themselves."""

    directions: float
    """How many directions the rows fill: the participation ratio of their covariance."""
    enough: bool

    def after(self, sample: Floats) -> "Mixing":
        """The state after more hops, from a sample of the new rows."""
        centre = np.median(sample, axis=0)
        rows = sample - centre
        fading = np.median(np.linalg.norm(rows, axis=1)) < 0.1 * np.linalg.norm(centre)
        covariance = unit(rows).T @ rows
        directions = float(np.trace(covariance) ** 2 / max(np.square(covariance).sum(), 1e-20))
        # With many clear communities, the count stops falling once the noise is gone.
        settled = 0.95 * self.directions < directions < 0.75 * WIDTH
        return Mixing(directions, bool(directions <= _FEW_DIRECTIONS or settled or fading))
