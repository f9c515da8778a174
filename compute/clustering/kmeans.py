"""k-means on rows in memory: k-means++ starts and Lloyd's iterations by FAISS, then a repair by merge and split.

The result is the same on any number of threads.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from math import isqrt
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.clustering.assignment import Rows
from graphshoal.compute.clustering.lloyd import Fit, Lloyd
from graphshoal.compute.clustering.repair import filled, reassigned, repaired
from graphshoal.compute.kernels.randomness import generator, key
from graphshoal.compute.kernels.threads import Team
from graphshoal.devices import Device, has_gpu

R = TypeVar("R")
S = TypeVar("S", bound=np.generic)

MOST_CENTRES = 100_000

_TWO_LEVELS_ABOVE = 512
_MOST_PRODUCTS = 1e11  # multiplications in the iterations over all rows, which bounds them at a large k


def uses_gpu(device: Device) -> bool:
    """Whether FAISS has a GPU."""
    return has_gpu("faiss", device)


def backend(gpu: bool) -> str:
    import faiss

    return f"faiss {faiss.__version__} ({'gpu' if gpu else 'cpu'})"


def sample_size(n: int, k: int, width: int, asked: int | None = None) -> int:
    """How many rows to fit on. It does not follow the memory budget, so that the clusters do not either."""
    if asked is not None:
        return min(n, max(asked, k))
    return min(n, max(min(max(65536, 256 * k), 2**25 // width), 8 * k))


def thinned(rows: NDArray[S], count: int, random: np.random.Generator) -> NDArray[S]:
    return rows if len(rows) <= count else rows[np.sort(random.choice(len(rows), count, replace=False))]


def settle(lloyd: Lloyd, rows: Rows, centres: Rows, iterations: int, repairs: int = 8) -> Fit:
    """Lloyd's iterations, and again after each repair that changes anything."""
    fit = lloyd.iterate(rows, centres, iterations)
    for _ in range(repairs):
        centres, changed = repaired(rows, fit)
        if not changed.any():
            break
        if len(centres) > _TWO_LEVELS_ABOVE:
            fit = reassigned(rows, fit, centres, changed, lloyd.threads)
        else:
            fit = lloyd.iterate(rows, centres, iterations)
    return fit


@dataclass(frozen=True)
class KMeans:
    seed: int
    restarts: int = 10
    """They see a part of the rows. Above 50 clusters there are fewer in proportion."""
    threads: int = 1
    gpu: bool = False

    def fit(self, rows: Rows, k: int) -> Fit:
        """At most k centres, the largest cluster first; fewer only where fewer rows differ.

        The rows must be finite.
        """
        rows = np.ascontiguousarray(rows, np.float32)
        lloyd, passes = Lloyd(self.threads, self.gpu), int(_MOST_PRODUCTS / (rows.size * k))
        if is_large := k > _TWO_LEVELS_ABOVE:
            centres = self._in_two_levels(lloyd, rows, k)
        else:
            few = thinned(rows, max(8192, 64 * k), generator(self.seed, "k-means"))
            centres = self._best_restart(lloyd, few, k)
        with progress.bar("fit centres", min(passes, 50) + 1, "passes") if is_large else nullcontext() as advance:
            lloyd = replace(lloyd, advance=advance) if advance else lloyd
            fit = settle(lloyd, rows, centres, min(passes, 50), repairs=8 if passes >= 50 else 2)
        fit = filled(rows, fit, k, self.threads)
        order = np.argsort(-np.bincount(fit.labels), kind="stable")
        return Fit(fit.centres[order], np.argsort(order).astype(np.int32)[fit.labels], fit.squares)

    def _each(self, lloyd: Lloyd, job: Callable[[Lloyd, int], R], count: int) -> list[R]:
        """`job(lloyd, number)` for each number: side by side on the CPU's threads, or in turn on the GPU."""
        with Team(1 if self.gpu else min(self.threads, count)) as team:
            own = replace(lloyd, threads=self.threads // team.size)
            return team.each(lambda number: job(own, number), range(count))

    def _best_restart(self, lloyd: Lloyd, rows: Rows, k: int) -> Rows:
        def restart(lloyd: Lloyd, number: int) -> tuple[float, Rows]:
            fit = settle(lloyd, rows, lloyd.seed(rows, k, key(self.seed, "restart", number)), 15)
            return fit.inertia, fit.centres

        count = min(self.restarts, -(-self.restarts * 50 // k))
        return min(self._each(lloyd, restart, count), key=lambda found: found[0])[1]

    def _in_two_levels(self, lloyd: Lloyd, rows: Rows, k: int) -> Rows:
        """Cut the rows into √k parts and cluster each alone, which is √k times less work."""
        few = thinned(rows, 256 * isqrt(k), generator(self.seed, "parts"))
        coarse = lloyd.iterate(few, lloyd.seed(few, isqrt(k), key(self.seed, "parts")), 10)
        parts = lloyd.place(rows, coarse.centres).labels
        ends = np.cumsum(np.bincount(parts))
        members = np.split(np.argsort(parts, kind="stable"), ends[:-1])
        shares = np.diff(ends * k // len(rows), prepend=0).tolist()

        def within(lloyd: Lloyd, part: int) -> Rows:
            own, centres = rows[members[part]], rows[:0]
            if shares[part]:
                start = lloyd.seed(own, shares[part], key(self.seed, "part", part))
                centres = settle(lloyd, own, start, 8, repairs=2).centres
            advance(1)
            return centres

        with progress.bar("place centres", len(members), "parts") as advance:
            return np.concatenate(self._each(lloyd, within, len(members)))
