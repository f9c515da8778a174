"""The log loss and its gradient for I in one CPU kernel, for the epochs in which Θ is frozen.

`losses.log_loss` is the readable form, and this kernel's test.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.halves import bits
from graphshoal.compute.jit import inline, kernel
from graphshoal.compute.s3gc.batches import Batch
from graphshoal.compute.s3gc.rows import LINE, TINY, Tables, descend
from graphshoal.compute.simd import LANES, aligned, exp, load, padded, prefetch, splat, store, total
from graphshoal.compute.threads import Team
from graphshoal.settings.s3gc import Train


class FusedEngine:
    backend = "fused Numba kernel on the CPU"
    depth = 0

    def __init__(self, settings: Train, batch_walks: int, steps: int, team: Team) -> None:
        self.settings, self.team = settings, team
        self.gradients = aligned(batch_walks * (steps + 1), padded(settings.dimensions), np.float16)
        self.losses = np.empty(batch_walks // settings.group_walks)

    def launch(self, tables: Tables, batch: Batch, lane: int) -> None:
        self.team.split(
            log_loss_gradients, len(self.losses), batch.rows, batch.slots, bits(tables.identity),
            self.settings.temperature, bits(self.gradients), self.losses, least=16,
        )  # fmt: skip

    def finish(self, tables: Tables, batch: Batch, lane: int) -> float:
        self.team.split(
            descend, len(batch.rows), batch.rows, bits(self.gradients), batch.last_visit, batch.earlier_visit,
            bits(tables.identity), tables.energy, self.settings.identity_rate, least=4096,
        )  # fmt: skip
        return float(self.losses.sum()) / len(batch.slots)

    def flush(self, tables: Tables) -> dict[str, NDArray[Any]]:
        return {}


@kernel
def _multiply(left: NDArray[np.float32], right: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """out = left right, for matrices that fit the first cache, eight rows of sums at a time."""
    width = right.shape[1]
    for row in range(0, len(out), 8):
        for column in range(0, width, LANES):
            a = b = c = d = e = f = g = h = splat(0.0)
            for inner in range(len(right)):
                lanes = load(right, inner * width + column)
                a, b = a + splat(left[row, inner]) * lanes, b + splat(left[row + 1, inner]) * lanes
                c, d = c + splat(left[row + 2, inner]) * lanes, d + splat(left[row + 3, inner]) * lanes
                e, f = e + splat(left[row + 4, inner]) * lanes, f + splat(left[row + 5, inner]) * lanes
                g, h = g + splat(left[row + 6, inner]) * lanes, h + splat(left[row + 7, inner]) * lanes
            for offset, sums in enumerate((a, b, c, d, e, f, g, h)):
                store(out, (row + offset) * width + column, sums)


@inline
def _dot(left: NDArray[np.float32], left_at: int, right: NDArray[np.float32], right_at: int, width: int) -> float:
    sums = splat(0.0)
    for column in range(0, width, LANES):
        sums = sums + load(left, left_at + column) * load(right, right_at + column)
    return total(sums)  # type: ignore[no-any-return]


@kernel
def log_loss_gradients(
    start: int,
    stop: int,
    rows: NDArray[np.int32],
    slots: NDArray[np.int32],
    identity: NDArray[np.uint16],
    temperature: float,
    gradients: NDArray[np.uint16],
    losses: NDArray[np.float64],
) -> None:
    """For groups start..stop of a minibatch: each group's summed loss, and its gradient at each visit."""
    group, length, width = len(slots) // len(losses), slots.shape[1], identity.shape[1]
    sharp = np.float32(1 / temperature)
    unit = np.empty((length * group, width), np.float32)  # step-major: the starts come first
    shrink, cosine = np.empty(length * group, np.float32), np.zeros(length * group, np.float32)
    pull = np.empty(length * group, np.float32)
    across, push = np.empty((width, group), np.float32), np.empty((group, width), np.float32)
    rivals, share = np.empty((group, group), np.float32), np.empty(group, np.float32)
    for index in range(start, stop):
        first = index * group
        for walk in range(group):
            for step in range(length):
                coming = np.int64(rows[slots[min(first + walk + 6, len(slots) - 1), step]]) * width
                for column in range(0, width, LINE):
                    prefetch(identity, coming + column)
                at, own = np.int64(rows[slots[first + walk, step]]) * width, step * group + walk
                for column in range(0, width, LANES):
                    store(unit, own * width + column, load(identity, at + column))
                shrink[own] = _dot(unit, own * width, unit, own * width, width)
        for own in range(length * group):
            shrink[own] = np.float32(1) / np.sqrt(shrink[own] + np.float32(TINY))
        for step in range(length):
            for walk in range(group):
                own = step * group + walk
                for column in range(own * width, (own + 1) * width, LANES):
                    store(unit, column, load(unit, column) * splat(shrink[own]))
                cosine[own] = _dot(unit, own * width, unit, walk * width, width)
        for column in range(width):
            for walk in range(group):
                across[column, walk] = unit[walk, column]
        _multiply(unit, across, rivals)

        for at in range(0, group * group, LANES):
            store(rivals, at, exp(load(rivals, at) * splat(sharp)))
        for at in range(group, length * group, LANES):
            store(pull, at, exp(load(cosine, at) * splat(sharp)))
        loss = 0.0
        for walk in range(group):
            rivals[walk, walk] = 0
            sums = splat(0.0)
            for column in range(0, group, LANES):
                sums = sums + load(rivals, walk * group + column)
            whole = total(sums)
            for step in range(1, length):
                whole += pull[step * group + walk]
                loss -= cosine[step * group + walk] * sharp / (length - 1)
            share[walk] = sharp / whole
            loss += np.log(whole)
        losses[index] = loss

        # Two starts are each other's negatives, so both terms come from one symmetric matrix.
        for walk in range(group):
            for column in range(0, group, LANES):
                at = walk * group + column
                store(rivals, at, load(rivals, at) * (load(share, column) + splat(share[walk])))
        _multiply(rivals, unit[:group], push)
        for walk in range(group):
            out = (first + walk) * length * width
            for step in range(1, length):
                own = step * group + walk
                slope = pull[own] * share[walk] - sharp / np.float32(length - 1)
                for column in range(0, width, LANES):
                    anchor, other = load(unit, walk * width + column), load(unit, own * width + column)
                    store(push, walk * width + column, load(push, walk * width + column) + splat(slope) * other)
                    tangent = anchor - splat(cosine[own]) * other
                    store(gradients, out + step * width + column, splat(slope * shrink[own]) * tangent)
            radial = splat(_dot(push, walk * width, unit, walk * width, width))
            for column in range(0, width, LANES):
                tangent = load(push, walk * width + column) - radial * load(unit, walk * width + column)
                store(gradients, out + column, splat(shrink[walk]) * tangent)
