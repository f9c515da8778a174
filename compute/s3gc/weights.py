"""Θ, the PReLUs' slopes and what trains them, for NumPy and torch alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.adam import adam
from graphshoal.compute.kernels.randomness import generator
from graphshoal.compute.kernels.simd import padded

Weights = Mapping[str, NDArray[Any]]

TRAINED = ("theta", "slopes")
MASKS = 1021  # a prime, so that a slot meets every mask before it meets one again
MASK_STRIDE = 389
_FIRST_SCALE = 0.3
_FIRST_SLOPE = 0.25


def first_weights(
    features: int, dimensions: int, gains: Sequence[float], random: np.random.Generator
) -> dict[str, NDArray[Any]]:
    """Θ is padded to whole lanes with zeros, which get no gradient and so stay zero."""
    theta = np.zeros((2, padded(features), padded(dimensions)), np.float32)
    theta[:, :features, :dimensions] = random.uniform(-1, 1, (2, features, dimensions)) * _FIRST_SCALE / features**0.5
    return {"theta": theta, "slopes": np.full(2, _FIRST_SLOPE, np.float32), "gains": np.array(gains, np.float32)}


def with_moments(weights: Weights) -> dict[str, NDArray[Any]]:
    """A copy, with Adam's state if it has none yet."""
    fresh = {f"{name}_{moment}": np.zeros_like(weights[name]) for name in TRAINED for moment in ("mean", "square")}
    return fresh | {"updates": np.zeros((), np.int64)} | {name: values.copy() for name, values in weights.items()}


def dropout_masks(weights: Weights, dropout: float, seed: int) -> NDArray[np.float32]:
    """Slot s takes number (s + MASK_STRIDE updates) % MASKS, so dropout has no state and is alike on all devices."""
    kept = generator(seed, "dropout").random((MASKS, 2 * weights["theta"].shape[1])) >= dropout
    return kept * np.float32(1 / (1 - dropout))


def update(state: dict[str, Any], gradients: Mapping[str, Any], rate: float) -> None:
    """One step of Adam, in place, on arrays or on tensors."""
    state["updates"] += 1
    for name in TRAINED:
        adam(state[name], gradients[name], state[f"{name}_mean"], state[f"{name}_square"], state["updates"], rate)
