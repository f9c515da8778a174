"""The log loss of one group of walks and its gradient, in one CPU kernel.

`equations.log_loss` is the readable form, and this kernel's test.
"""

from typing import NamedTuple

import numpy as np

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import LANES, aligned, exp, load, padded, splat, store, total
from graphshoal.compute.kernels.tiles import Floats, multiply, sum_rows, transpose
from graphshoal.compute.s3gc.rows import TINY
from graphshoal.settings.s3gc import Train


class Group(NamedTuple):
    """One thread's buffers for a group of walks."""

    rows: Floats
    """A row for each visit, step by step, so that the starts come first."""
    transposed: Floats
    """The starts, as columns."""
    negatives: Floats
    """exp(sim / τ) between all starts, and then its gradient."""
    start_gradients: Floats
    lane_sums: Floats
    """Sums that still lie across the lanes of a vector."""
    numbers: Floats
    """Four for each visit. The first ends as the squared length of its gradient."""
    inverse_temperature: np.float32

    @classmethod
    def empty(cls, settings: Train, steps: int) -> "Group":
        walks, width = settings.group_walks, padded(settings.dimensions)
        visits = walks * (steps + 1)
        shapes = (visits, width), (width, walks), (walks, walks), (walks, width), (2 * visits, LANES), (4, visits)
        return cls._make([*(aligned(*shape, np.float32) for shape in shapes), np.float32(1 / settings.temperature)])


@kernel
def differentiate(group: Group) -> float:
    """Return the loss, summed over the walks, and replace each of the rows by its gradient."""
    rows, transposed, negatives, start_gradients, lane_sums, numbers, beta = group
    (visits, width), walks = rows.shape, len(negatives)
    inverse_norm, cosine, positives, softmax = numbers[0], numbers[1], numbers[2], numbers[3]
    # Each visit's norm, and its product with its walk's start. The starts then get unit length.
    for first in range(0, visits, walks):
        for walk in range(walks):
            squares = products = splat(0.0)
            for column in range(0, width, LANES):
                lanes = load(rows, (first + walk) * width + column)
                squares, products = squares + lanes * lanes, products + lanes * load(rows, walk * width + column)
            store(lane_sums, (first + walk) * LANES, squares)
            store(lane_sums, (visits + first + walk) * LANES, products)
    for at in range(0, 2 * visits, LANES):
        sum_rows(lane_sums, at * LANES, numbers, at)
    for at in range(visits):
        inverse_norm[at] = np.float32(1) / np.sqrt(inverse_norm[at] + np.float32(TINY))
    for walk in range(walks):
        for at in range(walk * width, (walk + 1) * width, LANES):
            store(rows, at, load(rows, at) * splat(inverse_norm[walk]))
    for walk in range(0, walks, LANES):
        for column in range(0, width, LANES):
            transpose(rows, walk * width + column, width, transposed, column * walks + walk, walks)
    multiply(rows.reshape(-1), width, 1, transposed, width, negatives, False)

    # Two starts are each other's negatives, so the matrix is symmetric, and its columns' sums are its rows'.
    for at in range(0, walks * walks, LANES):
        store(negatives, at, exp(load(negatives, at) * splat(beta)))
    for walk in range(walks):
        negatives[walk, walk] = 0
    mean, loss = beta / np.float32(visits // walks - 1), 0.0
    for walk in range(0, walks, LANES):
        whole = cosines = splat(0.0)
        for at in range(walk, walks * walks, walks):
            whole = whole + load(negatives, at)
        for at in range(walks + walk, visits, walks):
            lanes = load(cosine, at) * load(inverse_norm, at) * load(inverse_norm, walk)
            weights = exp(lanes * splat(beta))
            store(cosine, at, lanes)
            store(positives, at, weights)
            whole, cosines = whole + weights, cosines + lanes
        store(softmax, walk, whole)
        product = 1.0  # of sixteen sums below e^30, which float64 holds
        for lane in range(LANES):
            product *= softmax[walk + lane]
        loss += np.log(product) - mean * total(cosines)
    for walk in range(walks):
        softmax[walk] = beta / softmax[walk]

    # The gradients: through the negatives, then the positives, then the starts' own normalisation.
    for walk in range(walks):
        for column in range(0, walks, LANES):
            at = walk * walks + column
            store(negatives, at, load(negatives, at) * (load(softmax, column) + splat(softmax[walk])))
    multiply(negatives.reshape(-1), walks, 1, rows, walks, start_gradients, False)
    for first in range(walks, visits, walks):
        for walk in range(walks):
            visit = np.uint64(first + walk)
            slope = splat((positives[visit] * softmax[walk] - mean) * inverse_norm[visit])
            along, squares = splat(cosine[visit] * inverse_norm[visit]), splat(0.0)
            for at in range(walk * width, (walk + 1) * width, LANES):
                other = load(rows, first * width + at)
                store(start_gradients, at, load(start_gradients, at) + slope * other)
                lanes = slope * (load(rows, at) - along * other)
                store(rows, first * width + at, lanes)
                squares = squares + lanes * lanes
            store(lane_sums, (first + walk) * LANES, squares)
    for walk in range(walks):
        products = splat(0.0)
        for at in range(walk * width, (walk + 1) * width, LANES):
            products = products + load(start_gradients, at) * load(rows, at)
        store(lane_sums, walk * LANES, products)
    for walk in range(0, walks, LANES):
        sum_rows(lane_sums, walk * LANES, cosine, walk)
    for walk in range(walks):
        radial, scale, squares = splat(cosine[walk]), splat(inverse_norm[walk]), splat(0.0)
        for at in range(walk * width, (walk + 1) * width, LANES):
            lanes = scale * (load(start_gradients, at) - radial * load(rows, at))
            store(rows, at, lanes)
            squares = squares + lanes * lanes
        store(lane_sums, walk * LANES, squares)
    for at in range(0, visits, LANES):
        sum_rows(lane_sums, at * LANES, numbers, at)
    return loss
