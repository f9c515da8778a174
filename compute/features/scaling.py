"""How one group of columns is scaled, chosen from the values themselves and never from the file's format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.features import extremes
from graphshoal.compute.features.kernels import Rows, add_powers, affine

MOST_COLUMNS = 32_768
"""Of a wider group, only the columns that the sample uses most are kept."""

_NARROW = 100  # up to here, columns are taken for separate measurements
_DENSE_SHARE = 0.25
_SKEWED = 4.0
_STEP = 2**19


@dataclass(frozen=True)
class Scaling:
    kind: str
    """tfidf: log(1 + x) * idf, then unit rows. unit: unit rows. standard: unit variance. none."""
    columns: int
    kept: NDArray[np.int64]
    dense: bool
    """The form in which the group is computed. Sparse rows are centred only after the projection."""
    knee: NDArray[np.float64]
    """Where above 0, a long-tailed column becomes asinh(x / knee)."""
    shift: NDArray[np.float64]
    scale: NDArray[np.float64]
    fences: extremes.Fences = field(default_factory=lambda: np.empty((4, 0)))
    """Empty where extreme values are left as they are."""
    extreme: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """The columns in which the sample had some."""

    @classmethod
    def fit(cls, sample: Rows, kind: str) -> "Scaling":
        """Fit on CSR rows without stored zeros. `kind` may be auto."""
        count, columns = sample.shape
        kept = _used_columns(sample)
        sample = narrowed(sample, kept)
        dense = len(kept) <= _NARROW or sample.nnz > _DENSE_SHARE * count * len(kept)
        knee, shift, scale = np.zeros(len(kept)), np.zeros(len(kept)), np.ones(len(kept))
        if kind == "auto" and columns > _NARROW and _looks_counted(sample):
            kind = "tfidf"
        if kind == "tfidf":
            scale = np.log((1 + count) / (1 + _sums(sample))) + 1
            return cls(kind, columns, kept, dense, knee, shift, scale)

        fences = extremes.fences(sample) if kind in ("auto", "standard") and sample.nnz else np.empty((4, 0))
        values = extremes.tamed(sample.data, fences, sample.indices)
        if len(extreme := kept[np.unique(sample.indices[values != sample.data])]):
            sample = as_csr(_with_values(sample, values))
        mean, variance, third = _moments(sample)
        if kind == "auto":
            kind = _kind_of_measurements(sample, variance) if columns > _NARROW else "standard"
        if kind == "standard":
            skewed = np.abs(third) > _SKEWED * variance**1.5
            if skewed.any():  # a tail, unless a small far group alone makes it so
                _, spread, third = _moments(_with_values(sample, extremes.clipped(sample, fences)))
                skewed &= np.abs(third) > _SKEWED * spread**1.5
                typical = np.exp(_sums(sample, lambda x, _: np.log(np.abs(x))) / _sums(sample))
                # A column with one non-zero value, such as a rare flag, has no tail.
                varied = _sums(sample, lambda x, at: np.abs(np.abs(x) / typical[at] - 1) > 1e-6) > 0
                knee = np.where(skewed & varied, typical, 0.0)
            if knee.any():
                sample = _with_values(sample, _compressed(sample.data, knee[sample.indices]))
                mean, variance, _ = _moments(sample)
            varies = variance > np.maximum(1e-24 * mean**2, 1e-60)
            scale = np.where(varies, 1 / np.sqrt(np.where(varies, variance, 1)), 0.0)
        else:  # one factor for all columns, which keeps float32 far from its limits
            size = variance.sum() + (0 if dense and kind == "none" else mean @ mean)
            scale /= np.sqrt(max(size, 1e-24 * (mean @ mean), 1e-60))
        if dense and kind != "unit":
            shift = mean
        return cls(kind, columns, kept, dense, knee, shift, scale, fences, extreme)

    def apply(self, rows: Rows) -> Rows:
        """Scaled float32 rows, in new memory."""
        if self.dense:
            return self._apply_dense(narrowed(rows, self.kept))
        rows = narrowed(as_csr(rows), self.kept)
        values = extremes.tamed(rows.data, self.fences, rows.indices)
        if self.kind == "tfidf":
            values = _signed_log1p(values)
        elif self.knee.any():
            values = _compressed(values, self.knee[rows.indices])
        values = values * self.scale[rows.indices]
        if self.kind in ("tfidf", "unit"):
            counts = np.diff(rows.indptr)
            squares = np.add.reduceat(values * values, rows.indptr[:-1][counts > 0])
            values *= np.repeat(_inverse_root(squares), counts[counts > 0])
        return _with_values(rows, np.clip(values, -1e18, 1e18).astype(np.float32))

    def _apply_dense(self, rows: Rows) -> NDArray[np.float32]:
        rows = extremes.tamed(rows.toarray() if sparse.issparse(rows) else rows, self.fences)
        if self.kind == "tfidf":
            rows = _signed_log1p(rows)
        elif len(tailed := np.flatnonzero(self.knee)):
            rows = rows.astype(np.float64)
            rows[:, tailed] = np.arcsinh(rows[:, tailed] / self.knee[tailed])
        out = np.empty(rows.shape, np.float32)
        rows = np.ascontiguousarray(rows, np.result_type(rows.dtype, np.float32)).view()
        rows.flags.writeable = False  # one compiled form serves maps and arrays
        affine(rows, self.shift, self.scale, out)
        if self.kind in ("tfidf", "unit"):
            out *= _inverse_root(np.einsum("ij,ij->i", out, out))[:, None]
        return out


def as_csr(rows: Rows) -> Rows:
    """CSR rows of floats, with 32-bit columns and no stored zeros."""
    dtype = np.result_type(rows.dtype, np.float32)
    if sparse.issparse(rows):
        if rows.data.all():
            return rows.astype(dtype, copy=False)
        rows = rows.astype(dtype, copy=True)
        rows.eliminate_zeros()
        return rows
    used = rows != 0
    columns = np.broadcast_to(np.arange(rows.shape[1], dtype=np.int32), rows.shape)[used]
    offsets = np.concatenate([[0], np.cumsum(np.count_nonzero(used, axis=1))]).astype(np.int32)
    return sparse.csr_array((rows[used].astype(dtype, copy=False), columns, offsets), rows.shape)


def _used_columns(sample: Rows) -> NDArray[np.int64]:
    if sample.shape[1] <= MOST_COLUMNS:
        return np.flatnonzero(_sums(sample))
    used, counts = np.unique(sample.indices, return_counts=True)
    if len(used) > MOST_COLUMNS:
        sample = narrowed(sample, used)
        variance = _moments(sample)[1]
        used = np.sort(used[np.lexsort((-variance, -counts))[:MOST_COLUMNS]])
    return np.asarray(used, np.int64)


def narrowed(rows: Rows, kept: NDArray[np.int64]) -> Rows:
    """Only the kept columns, in memory that does not depend on how many there were."""
    if len(kept) == rows.shape[1] and (not len(kept) or kept[-1] == len(kept) - 1):
        return rows
    if not sparse.issparse(rows):
        return rows.take(kept, axis=1)
    if rows.shape[1] <= 2**22:
        places = np.full(rows.shape[1], -1, np.int32)
        inside = kept[kept < rows.shape[1]]
        places[inside] = np.arange(len(inside))
        found = places[rows.indices]
    else:
        found = np.searchsorted(kept, rows.indices).astype(np.int32)
        found[np.append(kept, -1)[found] != rows.indices] = -1
    lost = np.flatnonzero(found < 0)
    offsets = (rows.indptr - np.searchsorted(lost, rows.indptr)).astype(np.int32)
    values, found = (np.delete(rows.data, lost), np.delete(found, lost)) if len(lost) else (rows.data, found)
    return sparse.csr_array((values, found, offsets), (rows.shape[0], len(kept)))


def _looks_counted(sample: Rows) -> bool:
    """Mostly zeros, and otherwise whole numbers that are mostly small. Pixels are not."""
    values = sample.data
    return bool(
        0 < len(values) < 0.5 * sample.shape[0] * sample.shape[1]
        and values.min() > 0
        and np.count_nonzero(values <= 8) > 0.5 * len(values)
        and np.array_equal(values, np.rint(values))
    )


def _kind_of_measurements(sample: Rows, variance: NDArray[np.float64]) -> str:
    """Wide input shares one unit, unless its columns differ widely in size, or a few would drown the others."""
    if not sample.nnz or np.sort(variance)[-max(len(variance) // 50, 1) :].sum() > 0.8 * variance.sum():
        return "standard"
    small, large = np.quantile(variance / _sums(sample), [0.25, 0.95])  # a rare column is not a small one
    if large > 20**2 * small:
        return "standard"
    weighted = sample.nnz < 0.15 * sample.shape[0] * sample.shape[1] and sample.data.min() > 0
    return "unit" if weighted else "none"


def _sums(sample: Rows, term: Callable[[Any, Any], Any] | None = None) -> NDArray[np.float64]:
    """For each column, the sum of `term(values, their columns)` over stored values; by default their count."""
    sums = np.zeros(sample.shape[1])
    for start in range(0, sample.nnz, _STEP):
        at = sample.indices[start : start + _STEP].astype(np.intp)
        terms = None if term is None else term(sample.data[start : start + _STEP].astype(np.float64), at)
        sums += np.bincount(at, terms, len(sums))
    return sums


def _moments(sample: Rows) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Each column's mean, variance and third central moment, with the zeros that are not stored."""
    count, columns = sample.shape
    raw, central = np.zeros((2, columns, 4))
    add_powers(sample.indices, sample.data, np.zeros(columns), raw)
    mean, zeros = raw[:, 1] / count, count - raw[:, 0]
    add_powers(sample.indices, sample.data, mean, central)
    return mean, (central[:, 2] + zeros * mean**2) / count, (central[:, 3] - zeros * mean**3) / count


def _signed_log1p(values: NDArray[Any]) -> NDArray[np.float32]:
    values = values.astype(np.float32, copy=False)
    out: NDArray[np.float32] = np.abs(values)
    np.copysign(np.log1p(out, out=out), values, out=out)
    return out


def _compressed(values: NDArray[Any], knees: NDArray[np.float64]) -> NDArray[np.float64]:
    out, tailed = values.astype(np.float64), knees > 0
    out[tailed] = np.arcsinh(out[tailed] / knees[tailed])
    return out


def _inverse_root(squares: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(1 / np.sqrt(np.where(squares > 0, squares, 1)))


def _with_values(rows: Rows, values: NDArray[Any]) -> Rows:
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)
