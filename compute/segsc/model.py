"""A fitted SEG_SC: all that is needed to embed a row, old or new."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.lengths import unit
from graphshoal.compute.segsc.autoencoder import Layer, encode
from graphshoal.compute.segsc.landmarks import Floats, Sphere, codes, weigh

MODEL = "model.npz"
"""Its name among the files of the autoencode stage."""
PIECE_ROWS = 2048
"""Rows that go through the layers together, so that their activations stay in the cache."""


@dataclass(frozen=True)
class Model:
    sphere: Sphere
    landmarks: Floats
    neighbours: int
    basis: Floats
    """Landmarks x coordinates: turns a row's landmark weights into its row of S."""
    layers: Sequence[Layer]
    """Empty in the linear case."""
    activation: str

    @property
    def width(self) -> int:
        return int((self.layers[-1].weights if self.layers else self.basis).shape[1])

    def embed(self, prepared: NDArray[np.floating]) -> Floats:
        """Unit-length embeddings of rows that were prepared as the fitted features were."""
        out = np.empty((len(prepared), self.width), np.float32)
        for start in range(0, len(prepared), PIECE_ROWS):
            rows = self.sphere.place(prepared[start : start + PIECE_ROWS].astype(np.float32))
            out[start : start + PIECE_ROWS] = self.encode(*weigh(rows, self.landmarks, self.neighbours))
        return out

    def encode(self, nearest: NDArray[np.uint16], weights: NDArray[np.float16]) -> Floats:
        """Unit-length embeddings of rows whose landmark weights are known."""
        out = np.empty((len(nearest), self.width), np.float32)
        for start in range(0, len(nearest), PIECE_ROWS):
            piece = slice(start, start + PIECE_ROWS)
            out[piece] = encode(self.layers, self.inputs(nearest[piece], weights[piece]), self.activation)
        return unit(out)

    def inputs(self, nearest: NDArray[np.uint16], weights: NDArray[np.float16]) -> Floats:
        """What the first layer takes."""
        return unit(codes(nearest, weights, len(self.landmarks)) @ self.basis)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        own = {name: np.asarray(getattr(self, name)) for name in ("landmarks", "neighbours", "basis", "activation")}
        return {**self.sphere._asdict(), **own, **layers_to_arrays(self.layers)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> "Model":
        return cls(
            Sphere(*(arrays[name] for name in Sphere._fields)), arrays["landmarks"], int(arrays["neighbours"]),
            arrays["basis"], layers_from_arrays(arrays), str(arrays["activation"]),
        )  # fmt: skip


def layers_to_arrays(layers: Sequence[Layer]) -> dict[str, NDArray[Any]]:
    return {
        f"layer{depth}.{name}": array for depth, layer in enumerate(layers) for name, array in layer._asdict().items()
    }


def layers_from_arrays(arrays: dict[str, NDArray[Any]]) -> list[Layer]:
    count = sum(name.endswith(".weights") for name in arrays)
    return [Layer(*(arrays[f"layer{depth}.{name}"] for name in Layer._fields)) for depth in range(count)]
