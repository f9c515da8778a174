"""What the features stage keeps beside the prepared rows: the fitted preparation, and a raw sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.storage.artifacts.handles import Readable
from graphshoal.storage.run.store import Store

SPOOL = "spool"
PREPARATION_ARRAYS = "preparation.npz"
PREPARATION_JSON = "preparation.json"

_SAMPLE_ARRAYS = "sample.npz"
_SAMPLE_JSON = "sample.json"
SAMPLE_FILES = _SAMPLE_ARRAYS, _SAMPLE_JSON


def preparation_names(place: int) -> tuple[str, str]:
    """Of the arrays and the JSON. Where each of two kinds of node has features, there is a second preparation."""
    prefix = "second_" * place
    return prefix + PREPARATION_ARRAYS, prefix + PREPARATION_JSON


@dataclass(frozen=True)
class FeatureSample:
    """Some nodes' features in the user's own units, by name."""

    rows: NDArray[np.int64]
    """The nodes, ascending."""
    values: Any
    """A CSR array of float32, with a row for each of them."""
    names: list[str]
    kinds: list[str]
    """For each column: `number`, or `flag` where what matters is whether it is there."""

    @classmethod
    def joined(cls, samples: Sequence["FeatureSample"]) -> "FeatureSample":
        """Of different nodes, with different columns."""
        if len(samples) == 1:
            return samples[0]
        order = np.argsort(rows := np.concatenate([sample.rows for sample in samples]))
        values = sparse.block_diag([sample.values for sample in samples], "csr")[order]
        names = [name for sample in samples for name in sample.names]
        return cls(rows[order], values, names, [kind for sample in samples for kind in sample.kinds])

    @staticmethod
    def saved(store: Store) -> bool:
        return store.has(_SAMPLE_ARRAYS) and store.has(_SAMPLE_JSON)

    @classmethod
    def open(cls, store: Store) -> "FeatureSample | None":
        """None for a run without features."""
        if PREPARATION_JSON not in store.names():
            return None
        arrays, words = store.load_arrays(_SAMPLE_ARRAYS), store.load_json(_SAMPLE_JSON)
        shape = len(arrays["rows"]), len(words["names"])
        values = sparse.csr_array((arrays["values"], arrays["columns"], arrays["offsets"]), shape)
        return cls(arrays["rows"], values, words["names"], words["kinds"])

    def save(self, store: Store) -> None:
        parts = {"values": self.values.data, "columns": self.values.indices, "offsets": self.values.indptr}
        store.save_arrays(_SAMPLE_ARRAYS, {"rows": self.rows, **parts})
        store.save_json(_SAMPLE_JSON, {"names": self.names, "kinds": self.kinds})


FEATURE_SAMPLE = Readable("features", _SAMPLE_ARRAYS, FeatureSample.open)
