"""A loss curve that is short enough to keep and to draw."""

import numpy as np
from numpy.typing import ArrayLike

_MOST_POINTS = 200


def thinned(losses: ArrayLike) -> list[float]:
    """The means of even stretches."""
    values = np.asarray(losses)
    return [float(part.mean()) for part in np.array_split(values, _MOST_POINTS) if len(part)]
