"""The sparse autoencoder: its layers (Eq. 18), its cost (Eq. 19) and the cost's gradient (Eq. 21).

Arrays are NumPy's on the CPU and torch's on a GPU; `xp` is their module. The network is so small that torch
would take longer to load than NumPy takes to train it.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from graphshoal.compute.features.pca import PCA
from graphshoal.compute.segsc.landmarks import Floats
from graphshoal.settings.segsc import Autoencode

TRAINED = 4
"""The first so many fields of a layer are trained."""
# The first spread of a unit's input: hidden units are selective, and the middle layer is nearly linear.
_HIDDEN_SPREAD, _MIDDLE_SPREAD = 2.5, 1.0
_EPSILON = 1e-6


class Layer(NamedTuple):
    """Encodes x as y = (f(gain · xW + bias) - centre) · scale, and decodes y as back_gain · yWᵀ + back_bias.

    Both ways share one W with orthonormal columns (rows, if it widens), so decoding keeps angles, and k-means
    on the middle layer is k-means on the denoised rows of S.
    """

    weights: Any
    bias: Any
    back_gain: Any
    back_bias: Any
    gain: Any
    centre: Any
    scale: Any
    """The last three are set once, so that y is centred and about as long as x."""


def activate(xp: ModuleType, layer: Layer, rows: Any, activation: str) -> Any:
    """The units' activations as a share of their range: the sigmoid itself, or (1 + tanh) / 2."""
    inner = rows @ (layer.weights * layer.gain) + layer.bias
    return 0.5 + 0.5 * xp.tanh(_slope(activation) / 2 * inner)


def _slope(activation: str) -> int:
    return 1 if activation == "sigmoid" else 2


def encode(layers: Sequence[Layer], rows: Floats, activation: str) -> Floats:
    for layer in layers:
        rows = (activate(np, layer, rows, activation) - layer.centre) * layer.scale
    return rows


def new_layer(rows: Floats, units: int, middle: bool, settings: Autoencode, rng: np.random.Generator) -> Layer:
    """The middle layer starts from the linear solution for its input; a hidden one from a random rotation."""
    width = rows.shape[1]
    weights = PCA.fit(rows, units).axes if middle else np.linalg.qr(rng.standard_normal((units, width)))[0].T
    weights = np.ascontiguousarray(weights, np.float32)
    spread = _MIDDLE_SPREAD if middle else _HIDDEN_SPREAD
    # The bias at which a sigmoid of a normal variable with this spread has the wanted mean.
    odds = 1 if middle else settings.sparsity / (1 - settings.sparsity)
    bias = np.log(odds) * np.sqrt(1 + np.pi * spread**2 / 8)
    slope = _slope(settings.activation)
    gain = spread / slope / max(_length(rows @ weights) / np.sqrt(weights.shape[1]), _EPSILON)
    layer = Layer(
        weights, np.full(weights.shape[1], bias / slope, np.float32), np.ones(1, np.float32), rows.mean(0),
        np.full(1, gain, np.float32), None, None,
    )  # fmt: skip
    active = activate(np, layer, rows, settings.activation)
    centre = active.mean(0)
    return layer._replace(centre=centre, scale=np.full(1, 1 / max(_length(active - centre), _EPSILON), np.float32))


def _length(rows: Floats) -> float:
    return float(np.sqrt(np.square(rows).sum(1).mean()))


def cost(
    xp: ModuleType, layers: Sequence[Layer], hidden: int, noisy: Any, clean: Any, settings: Autoencode
) -> tuple[Any, list[Any]]:
    """The cost of a batch, and its gradient for each trained array of each layer, in order.

    cost = mean ½‖decoded - clean‖² + λ/2 Σ‖W‖² + μ/4 Σ‖WᵀW - I‖² + β Σ mean KL(ρ ‖ a unit's mean activation),
    where the last sum is over the first `hidden` layers.
    """
    count, rho = len(clean), settings.sparsity
    inputs, actives, rows = [], [], noisy
    for layer in layers:
        inputs.append(rows)
        actives.append(activate(xp, layer, rows, settings.activation))
        rows = (actives[-1] - layer.centre) * layer.scale
    decoded = []
    for layer in reversed(layers):
        projected = rows @ layer.weights.T
        decoded.append((rows, projected))
        rows = layer.back_gain * projected + layer.back_bias

    error = (rows - clean) / count
    total = (error * error).sum() * (count / 2)
    of_decoder = []
    for layer, (code, projected) in zip(layers, reversed(decoded), strict=True):
        of_decoder.append((layer.back_gain * (error.T @ code), (error * projected).sum()[None], error.sum(0)))
        error = error @ (layer.back_gain * layer.weights)

    gradients: list[Any] = []
    for depth, layer in reversed(list(enumerate(layers))):
        active, weights = actives[depth], layer.weights
        error = error * layer.scale
        if depth < hidden:
            mean = active.mean(0) * (1 - 2 * _EPSILON) + _EPSILON
            divergence = rho * xp.log(rho / mean) + (1 - rho) * xp.log((1 - rho) / (1 - mean))
            total = total + settings.sparsity_weight * divergence.mean()
            error = error + settings.sparsity_weight / (count * len(mean)) * (mean - rho) / (mean * (1 - mean))
        error = error * active * (1 - active) * _slope(settings.activation)
        overlap = weights.T @ weights
        squares = (weights * weights).sum()
        # ‖WᵀW - I‖², or ‖WWᵀ - I‖² for a layer that widens.
        non_orthogonality = (overlap * overlap).sum() - 2 * squares + min(weights.shape)
        total = total + settings.weight_decay / 2 * squares + settings.orthogonality / 4 * non_orthogonality
        shared, *own = of_decoder[depth]
        penalties = settings.weight_decay * weights + settings.orthogonality * (weights @ overlap - weights)
        gradients[:0] = [layer.gain * (inputs[depth].T @ error) + shared + penalties, error.sum(0), *own]
        error = error @ (layer.gain * weights.T)
    return total, gradients
