"""The fitted map from raw rows to prepared rows: scale each group, join, centre, project, normalise."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.features.kernels import Rows, finish, pieces, product
from graphshoal.compute.features.pca import PCA, column_means
from graphshoal.compute.features.sampling import Group
from graphshoal.compute.features.scaling import Scaling, as_csr
from graphshoal.compute.kernels.float16 import to_float16
from graphshoal.compute.kernels.threads import Team

_LEAST_UNIT_WIDTH = 4  # narrower rows lose too much with their length


@dataclass(frozen=True)
class Preparation:
    scalings: tuple[Scaling, ...]
    gains: NDArray[np.float32]
    """The weight of each group."""
    basis: NDArray[np.float32]
    """Kept columns x width; empty where nothing is reduced."""
    centre: NDArray[np.float32]
    """The mean row, after the projection; empty where every column is constant."""
    gain: float
    """Brings the root mean square of the rows' lengths to 1."""
    unit_rows: bool

    @property
    def width(self) -> int:
        return len(self.centre)

    @classmethod
    def fit(
        cls, sample: Sequence[Group], width: int, unit_rows: bool | None, random: np.random.Generator, team: Team
    ) -> "Preparation":
        """With `unit_rows=None`, rows get unit length if they are wide enough."""
        scalings = tuple(Scaling.fit(group.rows, group.scaling) for group in sample)
        groups = [_scaled(scaling, group.rows) for scaling, group in zip(scalings, sample, strict=True)]
        means, variances = zip(*map(_mean_and_variance, groups), strict=True)
        gains = np.array(
            [np.sqrt(group.weight / spread) if spread else 0 for group, spread in zip(sample, variances, strict=True)],
            np.float32,
        )
        nothing = np.empty(0, np.float32)
        fitted = cls(scalings, gains, nothing, nothing, 1.0, False)
        if not gains.any():
            return fitted
        rows = fitted._joined(groups)
        del groups
        mean = np.concatenate([gain * mean for gain, mean in zip(gains, means, strict=True)])
        basis, spread = nothing, float(np.dot(np.square(gains), variances))
        if len(mean) > width:
            pca = PCA.fit(rows, width, random, team)
            basis, mean, scores = pca.axes, pca.mean @ pca.axes, pca.project(rows[:: -(-rows.shape[0] // 2048)])
            spread = float(np.einsum("ij,ij->", scores, scores, dtype=np.float64)) / len(scores) or spread
        unit = len(mean) >= _LEAST_UNIT_WIDTH if unit_rows is None else unit_rows
        return replace(fitted, basis=basis, centre=mean.astype(np.float32), gain=spread**-0.5, unit_rows=unit)

    def apply(self, groups: Sequence[Rows]) -> NDArray[np.float16]:
        with np.errstate(over="ignore", invalid="ignore"):  # `finish` bounds rows that are far out of range
            rows = self._joined([each.apply(rows) for each, rows in zip(self.scalings, groups, strict=True)])
            if self.basis.size:
                rows = np.ascontiguousarray(product(rows, self.basis))
            elif sparse.issparse(rows):
                rows = rows.toarray()
        finish(rows, self.centre, self.gain, self.unit_rows)
        return to_float16(rows)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Plain arrays, from which `from_arrays` restores it."""
        found = {name: np.asarray(value) for name, value in vars(self).items() if name != "scalings"}
        for group, scaling in enumerate(self.scalings):
            found |= {f"{group}.{name}": np.asarray(value) for name, value in vars(scaling).items()}
        return found

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> "Preparation":
        values: dict[str, Any] = {name: each if each.ndim else each.item() for name, each in arrays.items()}
        scalings = tuple(
            Scaling(**{name.partition(".")[2]: each for name, each in values.items() if name.startswith(f"{group}.")})
            for group in range(len(arrays["gains"]))
        )
        return cls(scalings, *(values[field.name] for field in fields(cls)[1:]))

    def _joined(self, groups: list[Rows]) -> Rows:
        """Weigh scaled groups in place, and set them side by side."""
        for rows, gain in zip(groups, self.gains, strict=True):
            values = rows.data if sparse.issparse(rows) else rows
            values *= gain
        if len(groups) == 1:
            return groups[0]
        if all(each.dense for each in self.scalings):
            return np.hstack(groups)
        return sparse.hstack([as_csr(rows) for rows in groups], format="csr")


def _scaled(scaling: Scaling, sample: Rows) -> Rows:
    if not scaling.dense:
        return sparse.vstack(list(map(scaling.apply, pieces(sample, sample.nnz // sample.shape[0]))), "csr")
    out, start = np.empty((sample.shape[0], len(scaling.kept)), np.float32), 0
    for piece in pieces(sample, len(scaling.kept)):
        out[start : start + piece.shape[0]] = scaling.apply(piece)
        start += piece.shape[0]
    return out


def _mean_and_variance(rows: Rows) -> tuple[NDArray[np.float64], float]:
    """The mean row and the total variance, which is 0 where only rounding tells the rows apart."""
    mean, values = column_means(rows), rows.data if sparse.issparse(rows) else rows.reshape(-1)
    squares = float(np.einsum("i,i->", values, values, dtype=np.float64)) / rows.shape[0]
    variance = squares - float(mean @ mean)
    return mean, variance if variance > 1e-9 * squares else 0.0
