"""One training step in torch: the same on a CPU and a GPU, with static shapes and no host sync."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphshoal.compute.kernels.pools import own_threads
from graphshoal.compute.s3gc.equations import encode, log_loss, normalise, paper_loss
from graphshoal.compute.s3gc.weights import MASK_STRIDE, MASKS, TRAINED, Weights, dropout_masks, update, with_moments
from graphshoal.settings.s3gc import Train


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """For the calling thread alone; `torch.set_num_threads` would also reach the host program's threads."""
    torch.get_num_threads()  # a thread's first call into torch sets its count to the default
    with own_threads(count):
        yield


class Step:
    """Holds Θ and Adam's state on the device. Without weights, it only finds the gradient of I."""

    def __init__(self, weights: Weights, settings: Train, seed: int, device: torch.device) -> None:
        self.settings, self.device = settings, device
        # Not float16: a hub's gradient, summed over its visits, would overflow it.
        has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.input_type = torch.bfloat16 if has_bfloat16 else torch.float32
        self.state: dict[str, Tensor] = {}
        if weights:
            self.state = {name: torch.tensor(values, device=device) for name, values in with_moments(weights).items()}
            masks = dropout_masks(weights, settings.dropout, seed)
            self.masks = torch.tensor(masks, dtype=self.input_type, device=device)

    def weights(self) -> dict[str, NDArray[np.generic]]:
        return {name: values.cpu().numpy().copy() for name, values in self.state.items()}

    def gradients(self, inputs: Tensor, identity: Tensor, slots: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss summed over the walks, and its gradients. `inputs` or `identity` may have no columns."""
        leaves = {name: self.state[name].detach() for name in TRAINED if inputs.shape[1]}
        if identity.shape[1]:
            leaves["identity"] = identity.float()
        with torch.enable_grad():
            for leaf in leaves.values():
                leaf.requires_grad_()
            if inputs.shape[1]:
                picks = (torch.arange(len(inputs), device=self.device) + MASK_STRIDE * self.state["updates"]) % MASKS
                one_hop, diffused = (inputs.to(self.input_type) * self.masks.index_select(0, picks)).chunk(2, dim=1)
                theta = (leaves["theta"] * self.state["gains"][:, None, None]).to(self.input_type)
                rows = encode(one_hop, diffused, theta, leaves["slopes"], leaves.get("identity", 0.0))
            else:
                rows = normalise(leaves["identity"])
            walks = rows.index_select(0, slots.flatten()).unflatten(0, slots.shape)
            if self.settings.loss == "paper":
                loss = paper_loss(walks, slots)
            else:
                loss = log_loss(walks, self.settings.temperature, self.settings.group_walks)
            return loss.detach(), dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True))

    def __call__(self, inputs: Tensor, identity: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Update Θ. Return the mean loss, and the gradient of each row of `identity`."""
        loss, gradients = self.gradients(inputs, identity, slots)
        if inputs.shape[1]:
            update(self.state, gradients, self.settings.encoder_rate)
        return loss / len(slots), gradients.get("identity", identity)
