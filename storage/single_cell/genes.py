"""A sample of an AnnData's X. Cells are clustered by their components, but it is genes that say what they are."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.storage.artifacts.prepared import FeatureSample
from graphshoal.storage.single_cell.h5ad import Cells, is_array, opened

Choice = Callable[[int, int], NDArray[np.int64]]
"""Picks so many ascending rows of so many."""

_MOST_VALUES = 4_000_000


def held_genes(adata: Any, choose: Choice) -> FeatureSample | None:
    if adata.isbacked or adata.X is None or not adata.n_vars:
        return None
    rows = choose(adata.n_obs, _fitting(adata.n_obs, adata.X.size))
    return _sample(rows, adata.X[rows], list(map(str, adata.var_names)))


def stored_genes(source: str, choose: Choice) -> FeatureSample | None:
    """None where X is the features already, or cannot be read by rows."""
    if not (cells := Cells.open(source)).parts.components or not (names := cells.genes()):
        return None
    with opened(cells.path) as file:
        if is_array(stored := file["X"]):
            if stored.shape != (cells.count, len(names)):
                return None
            return _sample(rows := choose(cells.count, _fitting(cells.count, stored.size)), stored[rows], names)
        offsets, data, indices = stored["indptr"][:], stored["data"], stored["indices"]
        rows = choose(cells.count, _fitting(cells.count, offsets[-1]))
        parts = [np.concatenate([part[offsets[row] : offsets[row + 1]] for row in rows]) for part in (data, indices)]
    own = np.append(0, np.diff(offsets)[rows].cumsum())
    return _sample(rows, sparse.csr_array((*parts, own), (len(rows), len(names))), names)


def _fitting(cells: int, values: int) -> int:
    return max(min(_MOST_VALUES * cells // max(int(values), 1), 10_000), 16)


def _sample(rows: NDArray[np.int64], values: Any, names: list[str]) -> FeatureSample:
    values = sparse.csr_array(values.astype(np.float32))
    values.check_format()
    np.nan_to_num(values.data, copy=False, posinf=0, neginf=0)
    return FeatureSample(rows, values, names, ["gene"] * len(names))
