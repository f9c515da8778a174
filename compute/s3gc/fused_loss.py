"""The log loss of one group of walks and its gradient, in one CPU kernel.

`losses.log_loss` is the readable form, and this kernel's test.
"""

from typing import NamedTuple

import numpy as np

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import LANES, aligned, exp, load, padded, splat, store, total
from graphshoal.compute.kernels.tiles import Floats, multiply, sum_rows, transpose
from graphshoal.compute.s3gc.rows import TINY
from graphshoal.settings.s3gc import Train


class Group(NamedTuple):
    """One thread's room for a group."""

    rows: Floats
    """A row for each visit, step by step, so that the starts come first."""
    across: Floats
    rivals: Floats
    push: Floats
    partial: Floats
    numbers: Floats
    """Four for each visit. The first ends as the squared length of its gradient."""
    sharpness: np.float32

    @classmethod
    def empty(cls, settings: Train, steps: int) -> "Group":
        walks, width = settings.group_walks, padded(settings.dimensions)
        visits = walks * (steps + 1)
        shapes = (visits, width), (width, walks), (walks, walks), (walks, width), (2 * visits, LANES), (4, visits)
        rows, across, rivals, push, partial, numbers = (aligned(*shape, np.float32) for shape in shapes)
        return cls(rows, across, rivals, push, partial, numbers, np.float32(1 / settings.temperature))


@kernel
def differentiate(group: Group) -> float:
    """Return the loss, summed over the walks, and replace each of the rows by its gradient."""
    rows, across, rivals, push, partial, numbers, sharp = group
    (visits, width), walks = rows.shape, len(rivals)
    shrink, cosine, pull, share = numbers[0], numbers[1], numbers[2], numbers[3]
    for first in range(0, visits, walks):
        for walk in range(walks):
            squares = products = splat(0.0)
            for column in range(0, width, LANES):
                lanes = load(rows, (first + walk) * width + column)
                squares, products = squares + lanes * lanes, products + lanes * load(rows, walk * width + column)
            store(partial, (first + walk) * LANES, squares)
            store(partial, (visits + first + walk) * LANES, products)
    for at in range(0, 2 * visits, LANES):
        sum_rows(partial, at * LANES, numbers, at)
    for at in range(visits):
        shrink[at] = np.float32(1) / np.sqrt(shrink[at] + np.float32(TINY))
    for walk in range(walks):
        for at in range(walk * width, (walk + 1) * width, LANES):
            store(rows, at, load(rows, at) * splat(shrink[walk]))
    for walk in range(0, walks, LANES):
        for column in range(0, width, LANES):
            transpose(rows, walk * width + column, width, across, column * walks + walk, walks)
    multiply(rows.reshape(-1), width, 1, across, width, rivals, False)

    # Two starts are each other's negatives, so the matrix is symmetric, and its columns' sums are its rows'.
    for at in range(0, walks * walks, LANES):
        store(rivals, at, exp(load(rivals, at) * splat(sharp)))
    for walk in range(walks):
        rivals[walk, walk] = 0
    mean, loss = sharp / np.float32(visits // walks - 1), 0.0
    for walk in range(0, walks, LANES):
        whole = cosines = splat(0.0)
        for at in range(walk, walks * walks, walks):
            whole = whole + load(rivals, at)
        for at in range(walks + walk, visits, walks):
            lanes = load(cosine, at) * load(shrink, at) * load(shrink, walk)
            weights = exp(lanes * splat(sharp))
            store(cosine, at, lanes)
            store(pull, at, weights)
            whole, cosines = whole + weights, cosines + lanes
        store(share, walk, whole)
        product = 1.0  # of sixteen sums below e^30, which float64 holds
        for lane in range(LANES):
            product *= share[walk + lane]
        loss += np.log(product) - mean * total(cosines)
    for walk in range(walks):
        share[walk] = sharp / share[walk]

    for walk in range(walks):
        for column in range(0, walks, LANES):
            at = walk * walks + column
            store(rivals, at, load(rivals, at) * (load(share, column) + splat(share[walk])))
    multiply(rivals.reshape(-1), walks, 1, rows, walks, push, False)
    for first in range(walks, visits, walks):
        for walk in range(walks):
            visit = np.uint64(first + walk)
            slope = splat((pull[visit] * share[walk] - mean) * shrink[visit])
            along, squares = splat(cosine[visit] * shrink[visit]), splat(0.0)
            for at in range(walk * width, (walk + 1) * width, LANES):
                other = load(rows, first * width + at)
                store(push, at, load(push, at) + slope * other)
                lanes = slope * (load(rows, at) - along * other)
                store(rows, first * width + at, lanes)
                squares = squares + lanes * lanes
            store(partial, (first + walk) * LANES, squares)
    for walk in range(walks):
        products = splat(0.0)
        for at in range(walk * width, (walk + 1) * width, LANES):
            products = products + load(push, at) * load(rows, at)
        store(partial, walk * LANES, products)
    for walk in range(0, walks, LANES):
        sum_rows(partial, walk * LANES, cosine, walk)
    for walk in range(walks):
        radial, scale, squares = splat(cosine[walk]), splat(shrink[walk]), splat(0.0)
        for at in range(walk * width, (walk + 1) * width, LANES):
            lanes = scale * (load(push, at) - radial * load(rows, at))
            store(rows, at, lanes)
            squares = squares + lanes * lanes
        store(partial, walk * LANES, squares)
    for at in range(0, visits, LANES):
        sum_rows(partial, at * LANES, numbers, at)
    return loss
