"""The features v that the block model sees of a node."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.features.pca import PCA
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.jit import kernel

Rows = NDArray[np.float32]

_PIECE_ROWS = 1024
_LEAST_COMPONENTS = 16
_SMOOTHED_WEIGHT, _LEARNED_WEIGHT = np.float32(0.5), np.float32(0.15)  # beside a node's own features


def is_narrow(width: int) -> bool:
    """Whether features have so few columns that any cut through them looks like clusters to a Gaussian."""
    return width < _LEAST_COMPONENTS


@dataclass(frozen=True)
class Lens:
    """Makes v: the main components of the direction of some columns of the embedding.

    The node's own features are added to the last of them, which are the same features smoothed. With all of the
    components, the model would have the freedom to confirm whatever it started from.
    """

    columns: slice
    mean: Rows
    axes: Rows

    @classmethod
    def fit(cls, columns: slice, k: int, embedded: NDArray[Any], own: NDArray[Any] | None = None) -> "Lens":
        kept = min(max(_LEAST_COMPONENTS, 2 * k), columns.stop - columns.start if own is None else own.shape[1])
        return cls(columns, *PCA.fit(_direction(embedded, columns, own), kept))

    def project(self, embedded: NDArray[Any], own: NDArray[Any] | None = None) -> Rows:
        out = np.empty((len(embedded), self.axes.shape[1]), np.float32)
        for start in range(0, len(out), _PIECE_ROWS):
            piece = slice(start, start + _PIECE_ROWS)
            rows = _direction(embedded[piece], self.columns, None if own is None else own[piece])
            np.matmul(np.subtract(rows, self.mean, out=rows), self.axes, out=out[piece])
        return out


def _direction(embedded: NDArray[Any], columns: slice, own: NDArray[Any] | None) -> Rows:
    shape = len(embedded), columns.stop - columns.start
    rows = np.zeros(shape, np.float32) if own is None else to_float32(own)
    out = np.empty(shape, np.float32)
    _add_and_scale(to_float32(embedded), columns.start, rows, out)
    return out


@kernel
def _add_and_scale(embedded: Rows, first: int, own: Rows, out: Rows) -> None:
    learned = out.shape[1] - own.shape[1]
    for row in range(len(out)):
        source, smoothed, added = embedded[row, first:], embedded[row, first + learned :], out[row, learned:]
        for column in range(learned):
            out[row, column] = _LEARNED_WEIGHT * source[column]
        for column in range(len(added)):
            added[column] = own[row, column] + _SMOOTHED_WEIGHT * smoothed[column]
        square = np.float32(0)
        for column in range(out.shape[1]):
            square += out[row, column] * out[row, column]
        scale = np.float32(1) / (np.sqrt(square) + np.float32(1e-9))
        for column in range(out.shape[1]):
            out[row, column] *= scale
