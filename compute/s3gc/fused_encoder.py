"""Eq. 2 and its gradient on the CPU, without torch, which takes longer to import than a small graph does to train.

`equations.encode` is the readable form, and these kernels' test.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import bits
from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import LANES, aligned, load, prefetch, splat, store
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.kernels.tiles import Floats, multiply
from graphshoal.compute.s3gc.batches import Batch, batches
from graphshoal.compute.s3gc.fused_loss import Group, differentiate
from graphshoal.compute.s3gc.rows import Tables, descend
from graphshoal.compute.s3gc.weights import MASK_STRIDE, MASKS, Weights, dropout_masks, update, with_moments
from graphshoal.settings.s3gc import Train

_TILE = 32  # rows that are worked on together
_TILES_A_SHARE, _MOST_SHARES = 64, 16  # Θ's gradient is summed in shares that the threads have no say in


def _floats(*shape: int) -> Floats:
    return aligned(1, int(np.prod(shape)), np.float32).reshape(shape)


def _gained(weights: Weights) -> Floats:
    return np.multiply(weights["theta"], weights["gains"][:, None, None], out=_floats(*weights["theta"].shape))


def encode(weights: Weights, one_hop: NDArray[np.float16], diffused: NDArray[np.float16]) -> Floats:
    """The first two terms of Eq. 2 for some rows of ÂX and S_kX, padded as Θ is."""
    (_, features, width), tiles = weights["theta"].shape, -(-len(one_hop) // _TILE)
    inputs = np.zeros((len(one_hop), 2, features), np.float16)
    inputs[:, 0, : one_hop.shape[1]], inputs[:, 1, : one_hop.shape[1]] = one_hop, diffused
    no_dropout = np.ones((1, 2 * features), np.float32)
    source = np.arange(len(inputs), dtype=np.int32), bits(inputs.reshape(len(inputs), -1)), no_dropout
    out = _floats(tiles * _TILE, width)
    _forward(0, tiles, *source, 0, _gained(weights), weights["slopes"], _floats(1, 2, _TILE, width), out)
    return out[: len(one_hop)]


class FusedEncoderEngine:
    """Trains Θ, and I with it if the tables have one."""

    backend = "fused Numba kernel on the CPU"

    def __init__(self, weights: Weights, settings: Train, seed: int, batch_walks: int, steps: int, team: Team) -> None:
        self.settings, self.batch_walks, self.steps, self.team = settings, batch_walks, steps, team
        self.state, self.masks = with_moments(weights), dropout_masks(weights, settings.dropout, seed)
        tiles, width = -(-batch_walks * (steps + 1) // _TILE), weights["theta"].shape[2]
        self.products = _floats(tiles, 2, _TILE, width)
        self.rows, self.visit_gradients = _floats(tiles * _TILE, width), _floats(tiles * _TILE, width)
        self.shares = _floats(min(-(-tiles // _TILES_A_SHARE), _MOST_SHARES), *weights["theta"].shape)
        self.losses = np.empty(batch_walks // settings.group_walks)

    def train(self, tables: Tables, walks: NDArray[np.int32]) -> Iterator[float]:
        for batch in batches(walks, self.batch_walks, self.team):
            loss, gradients = self.gradients(tables, batch)
            update(self.state, gradients, self.settings.encoder_rate)
            if tables.identity.shape[1]:
                moved = bits(tables.identity), tables.accumulator, self.settings.identity_rate
                self.team.split(descend, len(batch.rows), batch.rows, gradients["identity"], *moved, least=4096)
            yield loss / self.batch_walks

    def gradients(self, tables: Tables, batch: Batch) -> tuple[float, dict[str, Floats]]:
        """The loss summed over the walks, and its gradients. That of I has a row for each of the minibatch's."""
        team, state, tiles = self.team, self.state, -(-len(batch.rows) // _TILE)
        source = batch.rows, bits(tables.inputs), self.masks, MASK_STRIDE * int(state["updates"]) % MASKS
        team.split(_forward, tiles, *source, _gained(state), state["slopes"], self.products, self.rows, least=16)

        def groups(start: int, stop: int) -> None:
            group, identity = Group.empty(self.settings, self.steps), bits(tables.identity)
            _visit_gradients(start, stop, group, *batch, self.rows, identity, self.visit_gradients, self.losses)

        def backward(start: int, stop: int) -> list[Floats]:
            cuts = [tiles * share // len(self.shares) for share in range(start, stop + 1)]
            return [
                _backward(begin, end, *source, state["slopes"], self.products, self.rows, out)
                for begin, end, out in zip(cuts, cuts[1:], self.shares[start:stop], strict=False)
            ]

        team.split(groups, len(self.losses), least=8)
        self.rows[: tiles * _TILE] = 0
        _sum_visits(batch.slots.reshape(-1), self.visit_gradients, self.rows)
        slopes = np.concatenate(team.split(backward, len(self.shares))).sum(axis=0)
        theta = self.shares.sum(axis=0) * state["gains"][:, None, None]
        return float(self.losses.sum()), {"theta": theta, "slopes": slopes, "identity": self.rows[: len(batch.rows)]}

    def flush(self, tables: Tables) -> dict[str, NDArray[Any]]:
        return {name: values.copy() for name, values in self.state.items()}


@kernel
def _masked(
    tile: int, rows: NDArray[np.int32], inputs: NDArray[np.uint16], masks: Floats, turn: int, out: Floats
) -> None:
    """A tile of inputs after dropout, and zeros past the last."""
    width = inputs.shape[1]
    for own in range(_TILE):
        slot = tile * _TILE + own
        row, coming = np.int64(rows[min(slot, len(rows) - 1)]), np.int64(rows[min(slot + _TILE, len(rows) - 1)])
        mask, kept = (slot + turn) % len(masks), splat(np.float32(slot < len(rows)))
        for column in range(0, width, LANES):
            prefetch(inputs, coming * width + column)
            lanes = load(inputs, row * width + column) * load(masks, mask * width + column)
            store(out, own * width + column, lanes * kept)


@kernel
def _forward(
    start: int,
    stop: int,
    rows: NDArray[np.int32],
    inputs: NDArray[np.uint16],
    masks: Floats,
    turn: int,
    theta: Floats,
    slopes: Floats,
    products: Floats,
    out: Floats,
) -> None:
    """For tiles start..stop. `products` keeps each tile's for `_backward`, or has room for just one."""
    features, zero = theta.shape[1], np.float32(0)
    masked = np.empty(_TILE * 2 * features, np.float32)
    for tile in range(start, stop):
        _masked(tile, rows, inputs, masks, turn, masked)
        pair, sums = products[tile % len(products)], out[tile * _TILE : (tile + 1) * _TILE].reshape(-1)
        for side in range(2):
            multiply(masked[side * features :], 2 * features, 1, theta[side], features, pair[side], False)
        one_hop, diffused = pair[0].reshape(-1), pair[1].reshape(-1)
        one_hop_slope, diffused_slope = slopes[0], slopes[1]
        for at in range(len(sums)):
            a, b = one_hop[at], diffused[at]
            sums[at] = (a if a > zero else one_hop_slope * a) + (b if b > zero else diffused_slope * b)


@kernel
def _visit_gradients(
    start: int,
    stop: int,
    group: Group,
    rows: NDArray[np.int32],
    slots: NDArray[np.int32],
    encoded: Floats,
    identity: NDArray[np.uint16],
    gradients: Floats,
    losses: NDArray[np.float64],
) -> None:
    room, walks, length, width = group.rows, len(group.negatives), slots.shape[1], encoded.shape[1]
    for index in range(start, stop):
        for walk in range(walks):
            for step in range(length):
                slot, at = np.int64(slots[index * walks + walk, step]), (step * walks + walk) * width
                for column in range(0, width, LANES):
                    store(room, at + column, load(encoded, slot * width + column))
                for column in range(0, identity.shape[1], LANES):
                    lanes = load(identity, np.int64(rows[slot]) * width + column)
                    store(room, at + column, load(room, at + column) + lanes)
        losses[index] = differentiate(group)
        for walk in range(walks):
            for step in range(length):
                to, at = ((index * walks + walk) * length + step) * width, (step * walks + walk) * width
                for column in range(0, width, LANES):
                    store(gradients, to + column, load(room, at + column))


@kernel
def _sum_visits(slots: NDArray[np.int32], gradients: Floats, sums: Floats) -> None:
    width = sums.shape[1]
    for visit in range(len(slots)):
        for column in range(0, width, LANES):
            at = np.int64(slots[visit]) * width + column
            store(sums, at, load(sums, at) + load(gradients, visit * width + column))


@kernel
def _backward(
    start: int,
    stop: int,
    rows: NDArray[np.int32],
    inputs: NDArray[np.uint16],
    masks: Floats,
    turn: int,
    slopes: Floats,
    products: Floats,
    gradients: Floats,
    out: Floats,
) -> Floats:
    """The gradient of the gained Θ over tiles start..stop. Returns that of the slopes."""
    features, zero = out.shape[1], np.float32(0)
    masked, slope_gradients = np.empty(_TILE * 2 * features, np.float32), np.zeros(2, np.float32)
    out.reshape(-1)[:] = zero
    for tile in range(start, stop):
        _masked(tile, rows, inputs, masks, turn, masked)
        above = gradients[tile * _TILE : (tile + 1) * _TILE].reshape(-1)
        for side in range(2):
            values, slope, whole = products[tile, side].reshape(-1), slopes[side], zero
            for at in range(len(values)):  # each product gives way to its gradient
                value, gradient = values[at], above[at]
                whole += zero if value > zero else gradient * value
                values[at] = gradient if value > zero else slope * gradient
            slope_gradients[side] += whole
            multiply(masked[side * features :], 1, 2 * features, products[tile, side], _TILE, out[side], True)
    return slope_gradients
