"""Whether linked nodes have alike features, which decides how much of each view a run trusts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STANDARD_ERRORS = 3
_CLOSE = 0.15


class Agreement(NamedTuple):
    value: float
    """The mean cosine of a node's features with a neighbour's, above that with a stranger's."""
    related: bool
    """Whether chance is too small to explain it."""

    @property
    def close(self) -> bool:
        """Whether features say so much about edges that the encoder needs no I."""
        return self.related and self.value >= _CLOSE

    @classmethod
    def recorded(cls, facts: Mapping[str, Any]) -> "Agreement | None":
        """From the facts of the propagate stage. None without features."""
        return cls(facts["agreement"], facts["related"]) if "agreement" in facts else None


def agreement(own: NDArray[np.float32], around: NDArray[np.float32]) -> Agreement:
    """From some nodes' unit rows, and the mean row of each one's neighbours."""
    if len(own) < 2:
        return Agreement(0.0, False)
    products = np.einsum("ij,ij->i", own - own.mean(axis=0), around - around.mean(axis=0)).astype(np.float64)
    error = products.std() * (2 / len(own)) ** 0.5  # an edge may be seen from both of its ends
    return Agreement(float(products.mean()), bool(products.mean() > _STANDARD_ERRORS * error + 1e-6))


def spaced_entries(offsets: NDArray[np.int64], rows: NDArray[Any], most: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """At most `most` evenly spaced CSR entries of each row: the row's place in `rows`, and the entry."""
    degrees = offsets[rows + 1] - offsets[rows]
    counts = np.minimum(degrees, most)
    owners = np.repeat(np.arange(len(rows)), counts)
    ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return owners, offsets[rows][owners] + (2 * ranks + 1) * degrees[owners] // (2 * counts[owners])
