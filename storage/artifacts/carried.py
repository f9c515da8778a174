"""What an update takes over from the earlier run, by its own nodes, and what it leaves for the next one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.storage.artifacts.handles import ArrayRecord, Readable
from graphshoal.storage.artifacts.levels import load_hierarchy
from graphshoal.storage.run.store import Store

PREPARED = "prepared"
"""The folder with the earlier run's feature preparation."""
DRIFTS = "drifts.npz"
"""For each community of each level, the share of its edges that has changed since it was last searched."""
CONFIDENCES = "confidence.npz"
_NODES, _ROWS = "nodes.npz", "rows.npz"


@dataclass(frozen=True)
class CarriedNodes(ArrayRecord):
    FILE = _NODES

    confidence: NDArray[np.float32]
    changed: NDArray[np.float32]
    """The weight that the node's edges have gained or lost."""
    stale: NDArray[np.float32]
    sketches: NDArray[np.float32]
    """A short projection of its earlier features. There are no rows if those were freed."""
    points: NDArray[np.float32]
    """The earlier centres."""
    sampled_nodes: NDArray[np.int32]
    sampled_features: NDArray[np.float16]
    """Their earlier prepared features. There are none if those were freed."""


@dataclass(frozen=True)
class RowState(ArrayRecord):
    """Of each node's row of the embedding."""

    FILE = _ROWS

    stale: NDArray[np.float32]
    """The share of the node's edges that has changed since the row last did."""
    altered: NDArray[np.bool_]
    """Whether its features have changed in this update."""
    sketches: NDArray[np.float32]
    """Of the features that the row stands for. Empty where there are none, or where an encoder gives the rows."""


def save_drifts(store: Store, drifts: list[NDArray[np.float32]]) -> None:
    store.save_arrays(DRIFTS, {str(level): values for level, values in enumerate(drifts)})


def load_drifts(store: Store) -> list[NDArray[np.float32]]:
    return list(store.load_arrays(DRIFTS).values())


def change_batch(level: int, changes: dict[str, Any]) -> pa.RecordBatch:
    """The rows of changes.parquet for one level, by id."""
    related = pa.ListArray.from_arrays(
        *(pa.array(getattr(changes["related"], part), pa.int32()) for part in ("indptr", "indices"))
    )
    columns = changes | {"change": pa.array(changes["change"], pa.string()), "related": related}
    batch = pa.record_batch({"level": np.full(len(related), level, np.int32), **columns})
    return batch.take(np.argsort(changes["cluster"]))


CARRIED_NODES = Readable("carry", _NODES, CarriedNodes.open)
ROW_STATE = Readable("embed", _ROWS, RowState.open)
EARLIER_LEVELS = Readable("carry", "hierarchy.npz", load_hierarchy)
"""The earlier run's, with a finest label for each present node. That of a new node is -1."""
FOLLOWED_LEVELS = Readable("follow", "hierarchy.npz", load_hierarchy)
