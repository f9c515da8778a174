"""How much of a run its report shows. These bounds keep the page small for any graph."""

import numpy as np
from numpy.typing import NDArray

from graphshoal.hierarchy import Hierarchy

ALL_NODES = 70_000
"""Up to so many nodes, all are on the page."""
SAMPLED_NODES = 16_000

_CLUSTERS = 4000


def shown_clusters(hierarchy: Hierarchy) -> list[NDArray[np.intp]]:
    """For each level, those that are among the largest of all levels, ascending. Their parents are among them."""
    sizes = np.concatenate([level.sizes for level in hierarchy.levels])
    is_shown = np.zeros(len(sizes), np.bool_)
    is_shown[np.argsort(-sizes, kind="stable")[:_CLUSTERS]] = True
    is_shown[len(hierarchy.levels[0]) :] &= sizes[len(hierarchy.levels[0]) :] > 1  # a lone node is there as a node
    ends = np.cumsum([len(level) for level in hierarchy.levels])
    return list(map(np.flatnonzero, np.split(is_shown & (sizes > 0), ends[:-1])))
