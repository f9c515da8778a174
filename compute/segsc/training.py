"""Greedy layer-wise training, then fine-tuning of the whole stack, in rounds that can each be resumed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.adam import adam
from graphshoal.compute.kernels.randomness import generator
from graphshoal.compute.segsc.autoencoder import TRAINED, Layer, cost, encode, new_layer
from graphshoal.compute.segsc.landmarks import Floats
from graphshoal.compute.segsc.model import layers_from_arrays, layers_to_arrays
from graphshoal.settings.segsc import Autoencode

BATCH_ROWS = 256
_ROUND_STEPS = 500
_FEWEST_HIDDEN_UNITS = 64


class Round(NamedTuple):
    phase: int
    """The layer that is trained alone, or the number of layers for fine-tuning."""
    steps: range
    phase_steps: int


def rounds(settings: Autoencode) -> list[Round]:
    lengths = [(settings.steps + 1) // 2] * settings.layers + [settings.steps]
    return [
        Round(phase, range(start, min(start + _ROUND_STEPS, length)), length)
        for phase, length in enumerate(lengths)
        for start in range(0, length, _ROUND_STEPS)
    ]


def hidden_units(input_width: int) -> int:
    return max(2 * input_width, _FEWEST_HIDDEN_UNITS)


@dataclass
class Training:
    """All that one round hands to the next."""

    layers: list[Layer] = field(default_factory=list)
    moments: Floats = field(default_factory=lambda: np.zeros((2, 0), np.float32))
    """Adam's two, for the arrays of the current phase laid end to end."""
    costs: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    """Of each step of the current phase."""

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {**layers_to_arrays(self.layers), "moments": self.moments, "costs": self.costs}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> "Training":
        return cls(layers_from_arrays(arrays), arrays["moments"], arrays["costs"])

    def advance(
        self, now: Round, rows: Floats, width: int, settings: Autoencode, seed: int, device: str | None = None
    ) -> None:
        """Train one round on `rows`, towards a middle layer of `width` units.

        `device` is one of torch's; without it, NumPy does the work.
        """
        rng = generator(seed, "autoencode", now.phase, now.steps.start)
        alone = now.phase < settings.layers
        first = now.phase if alone else 0
        middle = now.phase == settings.layers - 1
        units = width if middle else hidden_units(rows.shape[1])
        rows = encode(self.layers[:first], rows, settings.activation)
        if now.steps.start == 0:
            if alone:
                self.layers.append(new_layer(rows, units, middle, settings, rng))
            size = sum(array.size for layer in self.layers[first:] for array in layer[:TRAINED])
            self.moments, self.costs = np.zeros((2, size), np.float32), np.zeros(0, np.float32)

        xp, send, fetch = _backend(device)
        trained = [array for layer in self.layers[first:] for array in layer[:TRAINED]]
        flat = send(np.concatenate([array.ravel() for array in trained]))
        layers = _laid_over(flat, self.layers[first:], send)
        moments, inputs = send(self.moments), send(rows)
        batches = send(rng.integers(len(rows), size=(len(now.steps), BATCH_ROWS)))
        # Each step takes a window of one table of noise, so that no step waits for the host.
        noise = rng.standard_normal((16 * BATCH_ROWS, rows.shape[1]), np.float32)
        noise = send(noise * np.float32(settings.noise / np.sqrt(rows.shape[1])))
        windows = rng.integers(len(noise) - BATCH_ROWS, size=len(now.steps)).tolist()
        costs = []
        for step, batch, window in zip(now.steps, batches, windows, strict=True):
            clean = inputs[batch]
            noisy = clean + noise[window : window + BATCH_ROWS]
            total, gradients = cost(xp, layers, settings.layers - 1 - first, noisy, clean, settings)
            gradient = xp.concatenate([part.reshape(-1) for part in gradients])
            rate = settings.learning_rate * (1 - step / now.phase_steps)
            adam(flat, gradient, moments[0], moments[1], step + 1, rate, beta2=0.99)
            costs.append(total)
        self.layers[first:] = _laid_over(fetch(flat), self.layers[first:], np.asarray)
        self.moments = fetch(moments)
        self.costs = np.append(self.costs, fetch(xp.stack(costs)))


def _laid_over(flat: Any, layers: list[Layer], send: Callable[[Any], Any]) -> list[Layer]:
    """The layers with their trained arrays as views of `flat`, so that one update moves them all."""
    views, start = [], 0
    for layer in layers:
        arrays = []
        for array in layer[:TRAINED]:
            arrays.append(flat[start : start + array.size].reshape(array.shape))
            start += array.size
        views.append(Layer(*arrays, *map(send, layer[TRAINED:])))
    return views


def _backend(device: str | None) -> tuple[ModuleType, Callable[[Any], Any], Callable[[Any], Any]]:
    """The array module, and how to send an array to it and fetch one back."""
    if device is None:
        return np, np.asarray, np.asarray
    import torch

    return torch, partial(torch.as_tensor, device=device), lambda tensor: tensor.cpu().numpy()
