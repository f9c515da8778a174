"""The artifacts that stages hand to each other: which stage writes each, and under what name.

Run folders hold these names, so they never change. `EMBEDDINGS.open(run)` reads one, where `run` is a stage's
context or a run folder. An artifact with a class of its own has its handle beside that class, as `GRAPH` does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from graphshoal.storage.artifacts.matrix import Blocks, Matrix
from graphshoal.storage.run.store import Store

T = TypeVar("T")


class Stores(Protocol):
    def store(self, stage: str) -> Store: ...


class ArrayRecord:
    """A dataclass whose fields are all arrays, stored together in the file `FILE`."""

    FILE: ClassVar[str]

    @classmethod
    def open(cls, store: Store) -> Self:
        return cls(**store.load_arrays(cls.FILE))

    def save(self, store: Store) -> None:
        store.save_arrays(self.FILE, vars(self))


@dataclass(frozen=True)
class Artifact:
    stage: str
    name: str


@dataclass(frozen=True)
class Readable(Artifact, Generic[T]):
    read: Callable[[Store], T]

    def open(self, run: Stores) -> T:
        return self.read(run.store(self.stage))


@dataclass(frozen=True)
class NodeMatrix(Artifact):
    """A Zarr array with one row for each node."""

    dtype: DTypeLike

    def open(self, run: Stores) -> Matrix:
        return Matrix.open(run.store(self.stage), self.name)

    def create(self, store: Store, blocks: Blocks, width: int = 1) -> Matrix:
        return Matrix.create(store, self.name, blocks, width, self.dtype)


FEATURE_ROWS = NodeMatrix("ingest", "feature_rows.zarr", np.int32)
"""Each node's row in the feature table, or -1."""
LABELS = NodeMatrix("ingest", "labels.zarr", np.int32)
FEATURES = NodeMatrix("features", "features.zarr", np.float16)
"""X, the prepared features."""
WORDS = Artifact("features", "words")
"""Only where the features hold counts. `storage.artifacts.words` reads it."""
ONE_HOP = NodeMatrix("propagate", "near.zarr", np.float16)
"""ÂX."""
DIFFUSED = NodeMatrix("propagate", "far.zarr", np.float16)
"""S_kX."""
CHECKPOINTS = Artifact("train", "checkpoints")
LEARNED = NodeMatrix("train", "learned.zarr", np.float16)
"""The encoder's output, Eq. 2."""
NEAREST_LANDMARKS = NodeMatrix("landmarks", "nearest.zarr", np.uint16)
LANDMARK_WEIGHTS = NodeMatrix("landmarks", "weights.zarr", np.float16)
EMBEDDINGS = NodeMatrix("embed", "embeddings.zarr", np.float16)
ASSIGNMENTS = NodeMatrix("cluster", "assignments.zarr", np.int32)
CONFIDENCE = NodeMatrix("cluster", "confidence.zarr", np.float32)
CLUSTERS_TABLE = Artifact("cluster", "clusters.parquet")
LEVELS_TABLE = Artifact("levels", "levels.parquet")
SUMMARY_TABLE = Artifact("summary", "summary.parquet")
CARRIED_EMBEDDINGS = NodeMatrix("carry", "earlier.zarr", np.float16)
"""Each node's row in the run that an update starts from, or zeros."""
CHANGES_TABLE = Artifact("follow", "changes.parquet")
REPORT = Artifact("report", "report.html")
METRICS = Artifact("evaluate", "metrics.json")
"""The run folder writes it, from the scores and each stage's time and memory."""
