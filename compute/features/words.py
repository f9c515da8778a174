"""Features as words: the terms, categories and flags that a node has, and the bin that each of its numbers is in.

Principal components blur these, and on short texts a few common words own whole components. The clusters' model
therefore counts the words themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from graphshoal.compute.features.kernels import Rows
from graphshoal.compute.features.sampling import Group
from graphshoal.compute.features.scaling import Scaling, as_csr, narrowed

MOST_WORDS = 2**15
"""Beyond so many, words share their numbers."""

_MOST_DENSITY = 0.4
_MOST_BINNED_COLUMNS = 100
_BIN_EDGES = np.array([-1.15, -0.67, -0.32, 0, 0.32, 0.67, 1.15])  # a standard normal's eighths
_BINS = len(_BIN_EDGES) + 1


def counted_groups(groups: Sequence[Group]) -> list[bool]:
    """Whether each group holds counts. Empty where there are only numbers, or too many of them to put in bins."""
    counted = [
        bool(0 < rows.nnz < _MOST_DENSITY * rows.shape[0] * rows.shape[1] and rows.data.min() > 0)
        for rows in (group.rows for group in groups)
    ]
    binned = sum(group.rows.shape[1] for group, is_counted in zip(groups, counted, strict=True) if not is_counted)
    return counted if any(counted) and binned <= _MOST_BINNED_COLUMNS else []


@dataclass(frozen=True)
class Vocabulary:
    scalings: Sequence[Scaling]
    counted: Sequence[bool]

    def __len__(self) -> int:
        return min(sum(self._widths), MOST_WORDS) if self.counted else 0

    def words(self, groups: Sequence[Rows]) -> sparse.csr_array:
        """A row of ones for each node."""
        parts = [
            narrowed(as_csr(rows), scaling.kept) if is_counted else _binned(scaling.apply(rows))
            for rows, scaling, is_counted in zip(groups, self.scalings, self.counted, strict=True)
        ]
        rows = parts[0] if len(parts) == 1 else sparse.hstack(parts, "csr")
        ones = np.ones(rows.nnz, np.float32)
        return sparse.csr_array((ones, rows.indices % MOST_WORDS, rows.indptr), (rows.shape[0], len(self)))

    @property
    def _widths(self) -> list[int]:
        pairs = zip(self.scalings, self.counted, strict=True)
        return [len(scaling.kept) * (1 if is_counted else _BINS) for scaling, is_counted in pairs]


def _binned(scaled: Rows) -> sparse.csr_array:
    count, width = scaled.shape
    columns = _BIN_EDGES.searchsorted(scaled.toarray() if sparse.issparse(scaled) else scaled)
    columns = (columns + _BINS * np.arange(width)).ravel()
    offsets = width * np.arange(count + 1)
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, offsets), (count, _BINS * width))
