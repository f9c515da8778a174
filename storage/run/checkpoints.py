"""S3GC's checkpoints. Each has a folder of its own, and the previous one goes only when the next is whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import DamageError
from graphshoal.storage.artifacts.handles import CHECKPOINTS
from graphshoal.storage.artifacts.matrix import Blocks, Matrix
from graphshoal.storage.run.store import Store

_FOLDER = CHECKPOINTS.name
_STATE = "state.npz"


@dataclass(frozen=True)
class Checkpoint:
    """Plain arrays, so that it resumes on any device."""

    store: Store
    encoder_walks: int
    """Walks so far that trained Θ alone."""
    epoch_walks: int
    """Walks so far that trained I. Until there are some, there is no I."""

    @classmethod
    def latest(cls, store: Store, most_epoch_walks: int, epochs: float) -> "Checkpoint | None":
        """The last whole one that has not trained for too long.

        Training ends on a whole minibatch, whose size follows the device, so a checkpoint may be past the end
        for that reason alone. It counts unless the epochs were lowered since.
        """
        folders = [name.split("/")[1] for name in store.names(_FOLDER) if name.endswith(_STATE)]
        for encoder_walks, epoch_walks in sorted((tuple(map(int, name.split("-"))) for name in folders), reverse=True):
            found = cls(store, encoder_walks, epoch_walks)
            if found._whole() and (epoch_walks <= most_epoch_walks or found._saved()["epochs"] <= epochs):
                return found
        return None

    def create_rows(self, blocks: Blocks, width: int) -> tuple[Matrix, Matrix]:
        self.store.remove(self._name(""))
        identity = Matrix.create(self.store, self._name("identity.zarr"), blocks, width, np.float16)
        return identity, Matrix.create(self.store, self._name("energy.zarr"), blocks, 1, np.float32)

    def rows(self) -> tuple[Matrix, Matrix]:
        """I, and the optimiser's number for each row. Unless Θ is trained jointly, I includes the encoder's output."""
        identity, accumulator = (Matrix.open(self.store, self._name(name)) for name in ("identity.zarr", "energy.zarr"))
        return identity, accumulator

    def commit(self, weights: dict[str, NDArray[Any]], losses: list[float], epochs: float) -> None:
        """Call it after the rows are written."""
        course: dict[str, NDArray[Any]] = {
            "losses": np.array(losses, np.float32),
            "epochs": np.array(epochs, np.float64),
        }
        self.store.save_arrays(self._name(_STATE), weights | course)
        self.remove_others()

    def remove_others(self) -> None:
        for folder in {name.split("/")[1] for name in self.store.names(_FOLDER)}:
            if f"{_FOLDER}/{folder}/" != self._name(""):
                self.store.remove(f"{_FOLDER}/{folder}")

    def state(self) -> tuple[dict[str, NDArray[Any]], list[float]]:
        """The encoder's weights with Adam's state, and the loss of each minibatch so far."""
        weights = self._saved()
        del weights["epochs"]
        return weights, weights.pop("losses").tolist()

    def _saved(self) -> dict[str, NDArray[Any]]:
        return self.store.load_arrays(self._name(_STATE))

    def _name(self, name: str) -> str:
        return f"{_FOLDER}/{self.encoder_walks}-{self.epoch_walks}/{name}"

    def _whole(self) -> bool:
        try:
            rows = self.rows() if self.epoch_walks else ()
        except DamageError:
            return False
        return self.store.has(self._name(_STATE)) and not any(matrix.missing() for matrix in rows)
