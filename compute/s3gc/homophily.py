"""Whether linked nodes have alike features, which decides how much of each view a run trusts."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STANDARD_ERRORS = 3
_CLOSE = 0.15
_CLOSE_DIRECTIONS = 12
_FLAG_SHARE = 0.8  # of a column's variance that its sign explains: 1 for a one-hot code, 0.64 for a Gaussian


class Homophily(NamedTuple):
    agreement: float
    """The correlation of a node's features with a neighbour's: their mean cosine, above that with a stranger's."""
    related: bool
    """Whether chance is too small to explain it."""
    close: bool
    """Whether features say so much about edges that the encoder needs no I. They must do so in many directions:
    one telling column cannot set many clusters apart."""
    crude: bool = False
    """Whether they are related, but not closely, and are few columns or mostly categories. Rows of I that start from
    so little stay in the few groups that those make."""

    @classmethod
    def measure(cls, own: NDArray[np.float32], around: NDArray[np.float32]) -> "Homophily":
        """From some nodes' rows, and the mean row of each one's neighbours."""
        if not len(own) or (own == own[0]).all():
            return cls(0.0, False, False)
        own, around = own - own.mean(axis=0), around - around.mean(axis=0)
        variances, axes = np.linalg.eigh((own.T @ own / len(own)).astype(np.float64))
        products = np.einsum("ij,ij->i", own, around) / variances.sum()
        error = products.std() * (2 / len(own)) ** 0.5  # an edge may be seen from both of its ends
        related = bool(products.mean() > _STANDARD_ERRORS * error)
        whitening = axes / np.sqrt(variances + 1e-4 * variances[-1])
        cross = whitening.T @ (own.T @ around / len(own)) @ whitening
        directions = np.count_nonzero(np.linalg.eigvalsh((cross + cross.T) / 2) >= _CLOSE)
        close = related and bool(products.mean() >= _CLOSE and directions >= _CLOSE_DIRECTIONS)
        crude = related and not close and (own.shape[1] < 16 or _mostly_flags(own))
        return cls(round(float(products.mean()), 4), related, close, crude)


def _mostly_flags(centred: NDArray[np.float32]) -> bool:
    above = (centred > 0).mean(axis=0)
    explained = np.square(centred.clip(0).mean(axis=0)) / np.maximum(above * (1 - above), 1e-12)
    return bool((explained > _FLAG_SHARE * centred.var(axis=0)).mean() > 0.5)


def spaced_entries(offsets: NDArray[np.int64], rows: NDArray[Any], most: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """At most `most` evenly spaced CSR entries of each row: how many each has, and the entries."""
    degrees = offsets[rows + 1] - offsets[rows]
    counts = np.minimum(degrees, most)
    owners = np.repeat(np.arange(len(rows)), counts)
    ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return counts, offsets[rows][owners] + (2 * ranks + 1) * degrees[owners] // (2 * counts[owners])
