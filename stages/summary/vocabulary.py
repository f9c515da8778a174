"""The sampled features, with the words in which a summary speaks of them."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.report.terms import Contrasts, Terms
from graphshoal.hierarchy import Hierarchy
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.prepared import FEATURE_SAMPLE, PREPARATION_JSON, FeatureSample
from graphshoal.storage.readers.node_table import EMPTY, TRUTHS

_UNNAMED = re.compile(r"feature \d+|.*\[\d+\]|.*: \d{1,2}|(column )?\d+")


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

    def places(self, terms: Terms) -> NDArray[np.int32]:
        """Of each term in `texts`."""
        return np.where(terms.columns < 0, -1, 2 * terms.columns + (terms.inside < terms.outside)).astype(np.int32)


def vocabulary(context: Context, hierarchy: Hierarchy) -> Vocabulary:
    sample, spoken, words = FEATURE_SAMPLE.open(context), dict[str, str](), set[str]()
    for column in (context.store("features").load_json(PREPARATION_JSON).get("table") or ()) if sample else ():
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
        spoken.get(name, name) if is_flag else f"{side} {name}"
        for name, is_flag in zip(sample.names, flags, strict=True)
        for side in ("high", "low")
    ]
    is_word = np.array([name in words for name in sample.names])
    return Vocabulary(
        Contrasts(sample.values, flags, is_word, sample.rows, hierarchy),
        pa.array(sample.names, pa.string()),
        flags,
        pa.array(texts, pa.string()),
        np.array([not _UNNAMED.fullmatch(name) for name in sample.names]),
    )
