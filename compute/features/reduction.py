"""Principal directions of a sample. Sparse rows are centred implicitly, so they stay sparse."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from graphshoal.compute.features.kernels import Rows, product
from graphshoal.compute.kernels.simd import padded
from graphshoal.compute.kernels.threads import Team

EXACT_COLUMNS = 1024
"""Up to here the covariance matrix is cheaper than iterating."""

_EXTRA_DIRECTIONS = 16
_STEP = 4096


def exact_directions(pieces: Iterable[Rows], mean: NDArray[np.float64], width: int) -> NDArray[np.float32]:
    """The leading eigenvectors of the covariance, as columns."""
    scatter = np.zeros((len(mean), len(mean)))
    for piece in pieces:
        centred = (piece.toarray() if sparse.issparse(piece) else piece) - mean.astype(np.float32)
        scatter += centred.T @ centred
    vectors = linalg.eigh(scatter.astype(np.float32), driver="evd", check_finite=False)[1]
    return _signed(np.ascontiguousarray(vectors[:, ::-1][:, :width]))


def iterated_directions(
    rows: Rows, mean: NDArray[np.float64], width: int, random: np.random.Generator, team: Team
) -> NDArray[np.float32]:
    """The same by subspace iteration (Halko, Martinsson and Tropp 2011), at a cost linear in the values."""
    turned = rows.T.tocsr() if sparse.issparse(rows) else rows.T
    centre = mean.astype(np.float32)

    # With scores that sum to zero over the sample, (X - 1 meanᵀ)ᵀ scores is just Xᵀ scores.
    scores = random.standard_normal((rows.shape[0], padded(width + _EXTRA_DIRECTIONS)), np.float32)
    scores -= scores.mean(axis=0)
    for _ in range(3 if width <= 128 else 2):
        basis = product(turned, scores, team)
        del scores
        scores = product(rows, basis, team)
        scores -= centre @ basis
        del basis
        _orthonormalise(scores, team)
        scores -= scores.mean(axis=0)
    basis = product(turned, scores, team)
    del scores
    _orthonormalise(basis, team)
    return _signed(np.ascontiguousarray(basis[:, :width]))


def _orthonormalise(tall: NDArray[np.float32], team: Team) -> None:
    """Replace a matrix by its left singular vectors, largest first, and by zeros beyond its rank."""
    parts = [tall[start : start + _STEP] for start in range(0, len(tall), _STEP)]

    def gram(part: NDArray[np.float32]) -> NDArray[np.float64]:
        exact = part.astype(np.float64)
        return exact.T @ exact

    values, vectors = np.linalg.eigh(np.sum(team.each(gram, parts), axis=0))
    sound = values > 1e-13 * values[-1]
    turn = np.ascontiguousarray((vectors * sound / np.sqrt(np.where(sound, values, 1)))[:, ::-1], np.float32)
    team.each(lambda part: np.copyto(part, part @ turn), parts)


def _signed(basis: NDArray[np.float32]) -> NDArray[np.float32]:
    """An eigenvector's sign is arbitrary. Fix it, so that rounding cannot flip a column."""
    basis *= np.where(np.einsum("ij,ij,ij->j", basis, basis, basis) < 0, np.float32(-1), np.float32(1))
    return basis
