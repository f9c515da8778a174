"""What is kept about the clusters: their centres and commonest labels, and each node's cluster and confidence."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.storage.artifacts.handles import ASSIGNMENTS, CONFIDENCE, ArrayRecord, Readable
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.artifacts.matrix import Blocks, Matrix
from graphshoal.storage.run.store import Store

MODEL = "model.npz"
TARGET_SIDE = "target_"
"""With two kinds of node, the names in `MODEL` of the second one's arrays start with this."""
SIZES = "sizes.npz"
RELEASED_MODEL = "block_model.npz"
"""In folders of 0.2.0 and before."""
_CENTRES = "centres.npz"
_IDS = "ids.npz"
_LABELS = "labels.npz"


@dataclass(frozen=True)
class Centres(ArrayRecord):
    """One row for each cluster. Where there are very many, only `sizes` goes beyond the largest."""

    FILE = _CENTRES

    points: NDArray[np.float32]
    """What nodes are assigned to, fitted on a sample."""
    means: NDArray[np.float64]
    """Of all members."""
    sizes: NDArray[np.int64]
    squares: NDArray[np.float64]
    """The sum of the members' squared distances to the point."""

    @staticmethod
    def saved(store: Store) -> bool:
        return store.has(_CENTRES)


def save_commonest_labels(store: Store, levels: list[tuple[NDArray[np.intp], NDArray[np.float64]]]) -> None:
    """For each level, each cluster's commonest class and its share of the labelled members."""
    store.save_arrays(_LABELS, {str(number): np.array(pair) for number, pair in enumerate(levels)})


def _load_commonest_labels(store: Store) -> list[tuple[NDArray[np.intp], NDArray[np.float64]]]:
    return [(classes.astype(np.intp), shares) for classes, shares in store.load_arrays(_LABELS).values()]


def answers(store: Store, blocks: Blocks) -> tuple[Matrix, Matrix]:
    """Each node's cluster and confidence, to be written."""
    return ASSIGNMENTS.create(store, blocks), CONFIDENCE.create(store, blocks)


def save_cluster_ids(store: Store, ids: NDArray[Any]) -> None:
    store.save_arrays(_IDS, {"ids": ids})


def cluster_ids(store: Store) -> NDArray[np.int32]:
    """What users call each cluster. Only after an update is that not its number."""
    if _IDS in store.names():
        return store.load_arrays(_IDS)["ids"]
    return np.arange(len(Centres.open(store).sizes), dtype=np.int32)


def cluster_batches(store: Store, ids: NodeIds) -> Iterator[pa.RecordBatch]:
    """`node_id`, `cluster` and `confidence`, a block at a time."""
    clusters, confidence = Matrix.open(store, ASSIGNMENTS.name), Matrix.open(store, CONFIDENCE.name)
    names = cluster_ids(store)
    for block in range(len(clusters.blocks)):
        yield pa.record_batch(
            {
                **ids.columns(block),
                "cluster": names[clusters.read(block).ravel()],
                "confidence": confidence.read(block).ravel(),
            }
        )


CENTRES = Readable("cluster", _CENTRES, Centres.open)
COMMONEST_LABELS = Readable("evaluate", _LABELS, _load_commonest_labels)
