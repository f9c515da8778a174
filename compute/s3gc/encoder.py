"""The encoder of Eq. 2: Norm(PReLU(ÂXΘ) + PReLU(S_kXΘ') + I)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphshoal.compute.s3gc.rows import TINY
from graphshoal.compute.simd import padded

_FIRST_SCALE = 0.3
_FIRST_SLOPE = 0.25
_CACHED_ROWS = 2048


@dataclass(frozen=True)
class Encoder:
    theta: Tensor
    """Θ and Θ', as (2, features, dimensions)."""
    slopes: Tensor
    """The two PReLUs' slopes below zero."""
    gains: Tensor
    """Two constants that bring the rows of ÂX and of S_kX to unit length on average."""

    def __call__(self, inputs: Tensor) -> Tensor:
        """The first two terms, from rows of [ÂX, S_kX]. The products take the inputs' precision."""
        near, far = inputs.chunk(2, dim=1)
        theta = (self.theta * self.gains[:, None, None]).to(inputs.dtype)
        products = (near @ theta[0]).to(self.theta.dtype), (far @ theta[1]).to(self.theta.dtype)
        return torch.prelu(products[0], self.slopes[:1]) + torch.prelu(products[1], self.slopes[1:])


def normalise(rows: Tensor) -> Tensor:
    return rows * (rows.square().sum(-1, keepdim=True) + TINY).rsqrt()


def first_weights(
    features: int, dimensions: int, gains: Sequence[float], random: np.random.Generator
) -> dict[str, NDArray[Any]]:
    """Θ is padded to whole lanes with zeros, which get no gradient and so stay zero."""
    theta = np.zeros((2, padded(features), padded(dimensions)), np.float32)
    theta[:, :features, :dimensions] = random.uniform(-1, 1, (2, features, dimensions)) * _FIRST_SCALE / features**0.5
    return {"theta": theta, "slopes": np.full(2, _FIRST_SLOPE, np.float32), "gains": np.array(gains, np.float32)}


def encode(
    weights: Mapping[str, NDArray[Any]], near: NDArray[Any], far: NDArray[Any], cuda: bool = False
) -> NDArray[np.float32]:
    """The first two terms of Eq. 2 for some rows of ÂX and S_kX, padded as Θ is."""
    device = "cuda" if cuda else "cpu"
    theta, slopes, gains = (torch.tensor(weights[name], device=device) for name in ("theta", "slopes", "gains"))
    encoder = Encoder(theta[:, : near.shape[1]], slopes, gains)
    out = np.empty((len(near), theta.shape[2]), np.float32)
    step = max(len(near), 1) if cuda else _CACHED_ROWS
    for start in range(0, len(near), step):
        rows = slice(start, start + step)
        inputs = torch.cat([torch.from_numpy(part[rows]).to(device) for part in (near, far)], dim=1)
        torch.from_numpy(out[rows]).copy_(encoder(inputs.float()))
    return out
