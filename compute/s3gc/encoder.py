"""The encoder of Eq. 2: Norm(PReLU(ÂXΘ) + PReLU(S_kXΘ') + I)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphshoal.compute.s3gc.rows import TINY
from graphshoal.compute.s3gc.weights import Weights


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


def encode(weights: Weights, near: NDArray[Any], far: NDArray[Any], device: str = "cuda") -> NDArray[np.float32]:
    """The first two terms of Eq. 2 for some rows of ÂX and S_kX, padded as Θ is."""
    theta, slopes, gains = (torch.tensor(weights[name], device=device) for name in ("theta", "slopes", "gains"))
    inputs = torch.cat([torch.from_numpy(part).to(device) for part in (near, far)], dim=1)
    return Encoder(theta[:, : near.shape[1]], slopes, gains)(inputs.float()).cpu().numpy()
