"""The encoder and the loss of the S3GC paper, in torch.

Both losses take walks as unit rows, (walks, 1 + steps, dimensions), and sum over the walks. Walks start from uniformly
random nodes, so the starts of the other walks in a minibatch are uniform negatives that cost no further rows.
"""

import torch
from torch import Tensor

from graphshoal.compute.s3gc.rows import TINY


def encode(one_hop: Tensor, diffused: Tensor, theta: Tensor, slopes: Tensor, identity: Tensor | float) -> Tensor:
    """Eq. 2: Norm(PReLU(ÂXΘ) + PReLU(S_kXΘ') + I).

    `one_hop` and `diffused` are rows of ÂX and S_kX, and `theta` is Θ and Θ', as (2, features, dimensions).
    """
    first = torch.prelu((one_hop @ theta[0]).float(), slopes[:1])
    second = torch.prelu((diffused @ theta[1]).float(), slopes[1:])
    return normalise(first + second + identity)


def normalise(rows: Tensor) -> Tensor:
    return rows * (rows.square().sum(-1, keepdim=True) + TINY).rsqrt()


def paper_loss(walks: Tensor, nodes: Tensor) -> Tensor:
    """Eq. 6, Σ_pos exp(sim) / (Σ_pos exp(sim) + Σ_neg exp(sim)), negated so that lower is better.

    The positives are c_0..c_l. The negatives are the starts of the next l walks, less any that lie on this one.
    """
    start, shifts = walks[:, :1], range(1, walks.shape[1])
    others = torch.cat([start.roll(-shift, 0) for shift in shifts], dim=1)
    other_nodes = torch.stack([nodes[:, 0].roll(-shift) for shift in shifts], dim=1)
    off_walk = (other_nodes[:, :, None] != nodes[:, None, :]).all(-1)
    positive = (start * walks).sum(-1).exp().sum(-1)
    negative = ((start * others).sum(-1).exp() * off_walk).sum(-1)
    return -(positive / (positive + negative)).sum()


def log_loss(walks: Tensor, temperature: float, group_walks: int) -> Tensor:
    """The mean over v in c_1..c_l of -log(exp(sim(v) / τ) / (Σ_pos exp(sim / τ) + Σ_neg exp(sim / τ))).

    The negatives are the starts of the other walks in the group.
    """
    start, visited = walks.split([1, walks.shape[1] - 1], dim=1)
    positive = (start * visited).sum(-1) / temperature
    groups = start.reshape(-1, group_walks, walks.shape[2])
    others = 1 - torch.eye(group_walks, dtype=walks.dtype, device=walks.device)
    negative = ((groups @ groups.mT / temperature).exp() * others).sum(-1).flatten()
    return torch.sum(torch.log(positive.exp().sum(-1) + negative) - positive.mean(-1))
