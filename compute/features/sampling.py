"""The nodes that a preparation is fitted on. They depend on the seed and the values, not on the file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.features.kernels import Rows
from graphshoal.compute.features.scaling import Scaling, narrowed
from graphshoal.compute.kernels.randomness import key, sample_rows

SAMPLE_VALUES = 6_000_000

_PILOT_ROWS = 64
_REPORT_VALUES = 2_000_000


@dataclass(frozen=True)
class Group:
    """Columns that are scaled together: a matrix, a table's numbers, or the words of one column."""

    rows: Rows
    """CSR, without stored zeros."""
    scaling: str
    weight: float
    """The total variance that it is given beside other groups."""
    name: Callable[[int], str]
    title: str = ""
    """Set where the choice of scaling is worth a note."""


@dataclass(frozen=True)
class Sample:
    rows: NDArray[np.int64]
    groups: list[Group]
    layout: dict[str, Any]
    """What new rows must look like, as JSON."""
    notes: list[str] = field(default_factory=list)


def chosen_rows(nodes: int, most: int, seed: int, values_in: Callable[[NDArray[np.int64]], int]) -> NDArray[np.int64]:
    """Ascending rows that hold a bounded number of values, as judged from a few of them."""
    stream = key(seed, "features", "sample")
    pilot = sample_rows(nodes, _PILOT_ROWS, stream)
    fitting = max(SAMPLE_VALUES, 120 * most) * len(pilot) // max(values_in(pilot), 1)
    return sample_rows(nodes, max(min(most, fitting), 16), stream)


def for_report(sample: Sample, scalings: Sequence[Scaling]) -> tuple[NDArray[np.int64], Rows, list[str], list[str]]:
    """A part of the sample for the report: nodes, raw values, and the columns' names and kinds."""
    step = max(-(-sum(group.rows.nnz for group in sample.groups) // _REPORT_VALUES), 1)
    parts, names, kinds = [], list[str](), list[str]()
    for group, scaling in zip(sample.groups, scalings, strict=True):
        rows = narrowed(group.rows[::step] if step > 1 else group.rows, scaling.kept).astype(np.float32, copy=False)
        flags = np.full(rows.shape[1], True)
        if scaling.kind != "tfidf":
            flags[rows.indices[rows.data != 1]] = False
        parts.append(rows)
        names += map(group.name, scaling.kept.tolist())
        kinds += np.where(flags, "flag", "number").tolist()
    return sample.rows[::step], sparse.hstack(parts, "csr") if len(parts) > 1 else parts[0], names, kinds
