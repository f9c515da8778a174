"""A 2-D map of a few thousand rows, on which neighbours in the embedding lie together.

From the two principal axes, rows are pulled towards their nearest neighbours and pushed from random others,
under the Cauchy kernel that UMAP and LargeVis use.
"""

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.features.pca import PCA
from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.randomness import draw, generator
from graphshoal.compute.kernels.threads import Team

_NEIGHBOURS, _PUSHES, _ROUNDS = 12, 3, 60
_PIECE_ROWS = 128


def layout(rows: NDArray[np.float32], stream: int, team: Team) -> NDArray[np.float64]:
    """Positions in the unit square."""
    pca = PCA.fit(rows, 2)
    centred, places = rows - pca.mean, np.ascontiguousarray(pca.project(rows)[:, [0, -1]], np.float64)
    places *= 4 / max(places.std(), 1e-9)
    places += generator(stream).normal(scale=0.05, size=places.shape)
    _relax(places, _neighbours(centred, min(_NEIGHBOURS + 1, len(rows)), team), stream)
    # A few far islands should not shrink the rest to a dot, so they are drawn in to the border.
    low, high = np.quantile(places, [0.003, 0.997], axis=0)
    places -= (low + high) / 2
    places *= 0.94 / np.maximum(high - low, 1e-9)
    np.clip(places + 0.5, 0, 1, out=places)
    return places


def _neighbours(rows: NDArray[np.float32], count: int, team: Team) -> NDArray[np.int64]:
    """Each row's nearest rows, itself among them, in ascending order."""
    half_squares = np.einsum("ij,ij->i", rows, rows) / 2

    def nearest(piece: NDArray[np.float32]) -> NDArray[np.int64]:
        return np.sort(np.argpartition(half_squares - piece @ rows.T, count - 1)[:, :count])

    return np.concatenate(team.each(nearest, np.split(rows, range(_PIECE_ROWS, len(rows), _PIECE_ROWS))))


@kernel
def _relax(places: NDArray[np.float64], neighbours: NDArray[np.int64], stream: int) -> None:
    counter = 0
    for turn in range(_ROUNDS):
        rate = 1 - turn / _ROUNDS
        for rank in range(neighbours.shape[1]):
            for row in range(len(places)):
                other = neighbours[row, rank]
                x, y = places[row, 0] - places[other, 0], places[row, 1] - places[other, 1]
                pull = rate * 0.5 / (1 + x * x + y * y)
                places[other, 0] += pull * x
                places[other, 1] += pull * y
                step_x, step_y = -pull * x, -pull * y
                for _ in range(_PUSHES):
                    counter += 1
                    other = (np.int64(draw(stream, counter) >> np.uint64(32)) * len(places)) >> 32
                    x, y = places[row, 0] - places[other, 0], places[row, 1] - places[other, 1]
                    push = rate * 2 / ((0.1 + x * x + y * y) * (1 + x * x + y * y))
                    step_x, step_y = step_x + push * x, step_y + push * y
                places[row, 0] += step_x
                places[row, 1] += step_y
