"""SEG_SC's sparse representation: the landmarks, and each node's weights on its nearest few."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.storage.artifacts.handles import LANDMARK_WEIGHTS, NEAREST_LANDMARKS, Readable
from graphshoal.storage.artifacts.matrix import Blocks, Matrix
from graphshoal.storage.run.store import Store

LANDMARKS = "landmarks.npz"
LANDMARK_GRAPH = "landmark_graph.npz"


@dataclass(frozen=True)
class Codes:
    """Zᵀ, at four bytes for each of a node's landmarks."""

    nearest: Matrix
    weights: Matrix

    @classmethod
    def create(cls, store: Store, blocks: Blocks, neighbours: int) -> "Codes":
        return cls(
            NEAREST_LANDMARKS.create(store, blocks, neighbours),
            LANDMARK_WEIGHTS.create(store, blocks, neighbours),
        )

    @classmethod
    def open(cls, store: Store) -> "Codes":
        return cls(Matrix.open(store, NEAREST_LANDMARKS.name), Matrix.open(store, LANDMARK_WEIGHTS.name))

    def missing(self) -> list[int]:
        return sorted({*self.nearest.missing(), *self.weights.missing()})

    def write(self, block: int, nearest: NDArray[np.uint16], weights: NDArray[np.float16]) -> None:
        self.nearest.write(block, nearest)
        self.weights.write(block, weights)

    def read(self, block: int) -> tuple[NDArray[np.uint16], NDArray[np.float16]]:
        return self.nearest.read(block), self.weights.read(block)

    def take(self, ascending_rows: NDArray[Any]) -> tuple[NDArray[np.uint16], NDArray[np.float16]]:
        return self.nearest.take(ascending_rows), self.weights.take(ascending_rows)


CODES = Readable("landmarks", NEAREST_LANDMARKS.name, Codes.open)
