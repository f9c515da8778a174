"""The sampled features, with the words in which a summary speaks of them."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.report.terms import Contrasts, Terms
from graphshoal.hierarchy import Hierarchy
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.prepared import FEATURE_SAMPLE, FeatureSample, preparation_names
from graphshoal.storage.readers.node_table import EMPTY, TRUTHS, Column

_UNNAMED = re.compile(r"feature \d+|.*\[\d+\]|.*: \d{1,2}|(column )?\d+")
_FORMS = {"flag": ("{}", "{}"), "number": ("high {}", "low {}"), "gene": ("{}+", "{}-")}


@dataclass(frozen=True)
class Vocabulary:
    contrasts: Contrasts
    features: pa.Array
    """Each column's full name, such as `title: war`."""
    flags: NDArray[np.bool_]
    texts: pa.Array
    """Two for each column: the term where members have more of it, and where they have less."""
    is_named: NDArray[np.bool_]
    """False for a column, or a short word, that is only a number."""
    of_cells: bool
    """Whether the columns are genes. The nodes' names are then barcodes, which say nothing."""

    def places(self, terms: Terms, rows: NDArray[np.int32]) -> NDArray[np.int32]:
        """Of the terms of these rows, in `texts`."""
        columns = terms.columns[rows]
        return np.where(columns < 0, -1, 2 * columns + (terms.inside[rows] < terms.outside[rows])).astype(np.int32)


def vocabulary(context: Context, hierarchy: Hierarchy, genes: FeatureSample | None) -> Vocabulary:
    sample, spoken, words = genes or FEATURE_SAMPLE.open(context), dict[str, str](), set[str]()
    for column in (column for layout in _layouts(context) for column in layout.get("table") or ()):
        name, kind = column["name"], column["kind"]
        for value in column["values"]:
            if kind == "category":
                says_little = value in (EMPTY, *TRUTHS) or len(value) < 3 or not re.search(r"[^\W\d_]", value)
                spoken[f"{name} = {value}"] = f"{name} = {value}" if says_little else value
            else:
                spoken[f"{name}: {value}"] = value
                words.update([f"{name}: {value}"] * (kind == "text"))
    sample = sample or FeatureSample(np.empty(0, np.int64), sparse.csr_array((0, 1)), [""], ["flag"])
    flags = np.array(sample.kinds) == "flag"
    texts = [
        form.format(spoken.get(name, name))
        for name, kind in zip(sample.names, sample.kinds, strict=True)
        for form in _FORMS[kind]
    ]
    is_word = np.array([name in words for name in sample.names])
    return Vocabulary(
        Contrasts(sample.values, flags, is_word, sample.rows, hierarchy),
        pa.array(sample.names, pa.string()),
        flags,
        pa.array(texts, pa.string()),
        np.array([not _UNNAMED.fullmatch(name) for name in sample.names]),
        genes is not None,
    )


def feature_count(context: Context) -> int:
    return sum(
        layout.get("columns") or sum(len(Column(**column).feature_names()) for column in layout.get("table") or ())
        for layout in _layouts(context)
    )


def _layouts(context: Context) -> list[dict[str, Any]]:
    """What the features stage found in each file."""
    store, names = context.store("features"), (preparation_names(place)[1] for place in range(2))
    stored = store.names()
    return [store.load_json(name) for name in names if name in stored]
