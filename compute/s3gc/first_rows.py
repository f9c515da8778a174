"""First rows of I that already know the graph's communities, so that few epochs are needed.

Each community of each level has a random vector of signs. A node's row is the sum of its communities' vectors, each
scaled so that the product of two rows is about the share of the edges that their common communities account for.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.randomness import draw
from graphshoal.hierarchy import Hierarchy, Labels


@dataclass(frozen=True)
class CommunityRows:
    hierarchy: Hierarchy
    stream: int

    def add(self, nodes: slice, rows: NDArray[np.float32], width: int) -> None:
        """Add a row of about unit length to the first `width` columns, for each of the nodes."""
        levels = self.hierarchy.levels
        inside = np.array([*(level.inside.sum() for level in levels), 0])
        shares = np.maximum(-np.diff(inside), 0)
        scales = np.sqrt(shares / max(shares.sum(), 1e-30) / width)
        communities = self.hierarchy.finest[nodes]
        for number in reversed(range(len(levels))):
            _add_signs(communities, self.stream, number, np.float32(scales[number]), rows, width)
            communities = levels[number].parents[communities]


@kernel
def _add_signs(
    communities: Labels, stream: int, level: int, scale: np.float32, rows: NDArray[np.float32], width: int
) -> None:
    for row in range(len(rows)):
        for first in range(0, width, 32):
            signs = np.uint32(draw(stream, (level * 4096 + first // 32) << 32 | communities[row]))
            for column in range(min(32, width - first)):
                rows[row, np.uint64(first + column)] += scale if signs >> np.uint32(column) & 1 else -scale
