"""Feature homophily: whether linked nodes have alike features, which decides what S3GC trains."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

_STANDARD_ERRORS = 3
_STRONG, _STRONG_DIRECTIONS = 0.15, 12


class Homophily(NamedTuple):
    correlation: float
    """Between a node's features and a neighbour's."""
    significant: bool
    """Whether it is too large for chance."""
    strong: bool
    """Whether the features say so much about the edges that Θ needs no I. They must do so in many directions, since
    one telling column cannot set many clusters apart."""

    @classmethod
    def measure(cls, own: NDArray[np.float32], around: NDArray[np.float32]) -> "Homophily":
        """From some nodes' rows, and the mean row of each one's neighbours."""
        if not len(own) or (own == own[0]).all():
            return cls(0.0, False, False)
        own, around = own - own.mean(axis=0), around - around.mean(axis=0)
        covariance, cross = ((own.T @ rows / len(own)).astype(np.float64) for rows in (own, around))
        products = np.einsum("ij,ij->i", own, around) / covariance.trace()
        correlation = float(products.mean())
        error = products.std() * (2 / len(own)) ** 0.5  # an edge may be seen from both of its ends
        significant = bool(correlation > _STANDARD_ERRORS * error)
        covariance += 1e-4 * np.linalg.norm(covariance, 2) * np.eye(len(covariance))
        directions = np.count_nonzero(linalg.eigvalsh((cross + cross.T) / 2, covariance) >= _STRONG)
        strong = significant and bool(correlation >= _STRONG and directions >= _STRONG_DIRECTIONS)
        return cls(round(correlation, 4), significant, strong)
