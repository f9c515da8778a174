"""Random numbers from counters, so that no result depends on threads, block order or a restart."""

import numpy as np
import xxhash
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import inline, kernel


def key(seed: int, *purpose: str | int) -> int:
    """A 63-bit key for one use of the seed, such as `key(seed, "walk", epoch)`."""
    return xxhash.xxh3_64(repr([str(part) for part in purpose]).encode(), seed=seed).intdigest() >> 1


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(key(seed, *purpose))


@inline
def draw(stream: int | np.uint64, counter: int) -> np.uint64:
    """64 random bits: output number `counter` of SplitMix64 from the state `stream`."""
    bits = np.uint64(stream) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(bits: np.uint64) -> float:
    """A number in [0, 1)."""
    return np.float64(np.int64(bits >> np.uint64(11))) * 2.0**-53


@inline
def shuffled(stream: int | np.uint64, position: int, n: int) -> int:
    """Element `position` of a random permutation of 0..n-1 that is never stored."""
    half = 1
    while (1 << (2 * half)) < n:
        half += 1
    mask = (1 << half) - 1
    while True:  # a Feistel network permutes a power of four; repeating it until it lands below n permutes n
        left, right = position >> half, position & mask
        for turn in range(4):
            left, right = right, left ^ (int(np.int64(draw(stream, 4 * right + turn))) & mask)
        position = (left << half) | right
        if position < n:
            return position


@kernel
def _fill_shuffled(stream: int, n: int, out: NDArray[np.int64]) -> None:
    for position in range(len(out)):
        out[position] = shuffled(stream, position, n)


def sample_rows(n: int, count: int, stream: int) -> NDArray[np.int64]:
    """At most `count` distinct numbers below n, ascending, in memory that does not grow with n."""
    if count >= n:
        return np.arange(n)
    rows = np.empty(count, np.int64)
    _fill_shuffled(stream, n, rows)
    rows.sort()
    return rows
