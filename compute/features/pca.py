"""Principal component analysis. Sparse rows are centred implicitly, so they stay sparse."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from graphshoal.compute.features.kernels import Rows, pieces, product
from graphshoal.compute.kernels.simd import padded
from graphshoal.compute.kernels.threads import Team

_EXACT_COLUMNS = 1024  # up to here the covariance matrix is cheaper than iterating
_EXTRA_AXES = 16
_STEP = 4096


class PCA(NamedTuple):
    mean: NDArray[np.float32]
    axes: NDArray[np.float32]
    """Columns x components, the largest variance first."""

    @classmethod
    def fit(cls, rows: Rows, count: int, random: np.random.Generator | None = None, team: Team | None = None) -> "PCA":
        """At most `count` components of float32 rows, dense or CSR. `random` and `team` serve only wide rows."""
        mean = column_means(rows).astype(np.float32)
        if len(mean) <= max(_EXACT_COLUMNS, count):
            axes = _exact_axes(rows, mean)
        else:
            axes = _iterated_axes(rows, mean, count, random or np.random.default_rng(0), team or Team(1))
        axes = np.ascontiguousarray(axes[:, :count])
        # An eigenvector's sign is arbitrary. Fix it, so that rounding cannot flip a column.
        axes *= np.where(np.einsum("ij,ij,ij->j", axes, axes, axes) < 0, np.float32(-1), np.float32(1))
        return cls(mean, axes)

    def project(self, rows: Rows) -> NDArray[np.float32]:
        return product(rows, self.axes) - self.mean @ self.axes


def column_means(rows: Rows) -> NDArray[np.float64]:
    if not sparse.issparse(rows):
        return np.asarray(rows.mean(axis=0, dtype=np.float64))
    parts = pieces(rows, rows.nnz // rows.shape[0])
    return np.asarray(sum(np.bincount(part.indices, part.data, rows.shape[1]) for part in parts) / rows.shape[0])


def _exact_axes(rows: Rows, mean: NDArray[np.float32]) -> NDArray[np.float32]:
    scatter = np.zeros((len(mean), len(mean)))
    for piece in pieces(rows, len(mean) // 4):
        centred = (piece.toarray() if sparse.issparse(piece) else piece) - mean
        scatter += centred.T @ centred
    return np.asarray(linalg.eigh(scatter.astype(np.float32), driver="evd", check_finite=False)[1][:, ::-1])


def _iterated_axes(
    rows: Rows, centre: NDArray[np.float32], width: int, random: np.random.Generator, team: Team
) -> NDArray[np.float32]:
    """Subspace iteration (Halko, Martinsson and Tropp 2011), at a cost linear in the values."""
    transposed = rows.T.tocsr() if sparse.issparse(rows) else rows.T

    # With scores that sum to zero over the sample, (X - 1 meanᵀ)ᵀ scores is just Xᵀ scores.
    scores = random.standard_normal((rows.shape[0], padded(width + _EXTRA_AXES)), np.float32)
    scores -= scores.mean(axis=0)
    for _ in range(3 if width <= 128 else 2):
        basis = product(transposed, scores, team)
        del scores
        scores = product(rows, basis, team)
        scores -= centre @ basis
        del basis
        _orthonormalise(scores, team)
        scores -= scores.mean(axis=0)
    basis = product(transposed, scores, team)
    del scores
    _orthonormalise(basis, team)
    return basis


def _orthonormalise(tall: NDArray[np.float32], team: Team) -> None:
    """Replace a matrix by its left singular vectors, largest first, and by zeros beyond its rank."""
    parts = [tall[start : start + _STEP] for start in range(0, len(tall), _STEP)]

    def gram(part: NDArray[np.float32]) -> NDArray[np.float64]:
        exact = part.astype(np.float64)
        return exact.T @ exact

    values, vectors = np.linalg.eigh(np.sum(team.each(gram, parts), axis=0))
    nonzero = values > 1e-13 * values[-1]
    rotation = np.ascontiguousarray((vectors * nonzero / np.sqrt(np.where(nonzero, values, 1)))[:, ::-1], np.float32)
    team.each(lambda part: np.copyto(part, part @ rotation), parts)
