"""k-means on rows in memory: k-means++ starts, FAISS's Lloyd iterations, and a repair of what they leave.

Lloyd's iterations cannot move a centre from a cluster that has two to a pair of clusters that share one, and
with dozens of clusters nearly every start has such a fault. The repair merges the first and splits the second.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any, TypeVar

import faiss
import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.assignment import Labels, Rows, Tally, faiss_threads
from graphshoal.compute.jit import kernel
from graphshoal.compute.randomness import generator
from graphshoal.compute.threads import Team
from graphshoal.resources import has_cuda_driver

R = TypeVar("R")

_SEEDING_ROUNDS = 64
_TWO_LEVELS_ABOVE = 512
_SETTLED = 1e-4  # a smaller relative fall in inertia ends Lloyd's iterations
_SAME_POINT = 1e-5  # squared distances below this share of the squared length are float32 rounding
_POLISH_PRODUCTS = 1e11  # multiplications in one round of Lloyd's iterations, which bounds them at a large k


def uses_gpu(device: str) -> bool:
    """Whether FAISS has a GPU."""
    is_gpu_build = hasattr(faiss, "StandardGpuResources")
    return device != "cpu" and is_gpu_build and has_cuda_driver() and faiss.get_num_gpus() > 0


def backend(gpu: bool) -> str:
    return f"faiss {faiss.__version__} ({'gpu' if gpu else 'cpu'})"


@dataclass(frozen=True)
class Fit:
    """Centres, none of them empty, with each row's nearest one and its squared distance."""

    centres: Rows
    labels: Labels
    squares: NDArray[np.float32]

    @property
    def inertia(self) -> float:
        return float(self.squares.sum(dtype=np.float64))


class Solver:
    """The steps of k-means on one FAISS index. It serves one thread at a time."""

    def __init__(self, width: int, gpu: bool = False) -> None:
        self.index: faiss.Index = faiss.IndexFlatL2(width)
        if gpu:
            self.index = faiss.index_cpu_to_all_gpus(self.index, ngpu=1)

    def nearest(self, rows: Rows, centres: Rows, count: int = 1) -> tuple[NDArray[Any], NDArray[Any]]:
        self.index.reset()
        self.index.add(centres)
        squares, found = self.index.search(rows, count)
        return found, squares

    def place(self, rows: Rows, centres: Rows) -> Fit:
        found, squares = self.nearest(rows, centres)
        used = np.bincount(found[:, 0], minlength=len(centres)) > 0
        return Fit(centres[used], (np.cumsum(used, dtype=np.int32) - 1)[found[:, 0]], squares[:, 0])

    def grow(self, rows: Rows, fit: Fit, k: int, random: np.random.Generator) -> Rows:
        """Add centres by k-means++, several a round if k is large, until there are k or every row is one."""
        centres, squares = fit.centres, fit.squares
        same = _SAME_POINT * float(np.square(centres).sum(axis=1).max())
        a_round = -(-(k - len(centres)) // _SEEDING_ROUNDS)
        while len(centres) < k:
            odds = np.cumsum(np.where(squares > same, squares, 0), dtype=np.float64)
            if odds[-1] == 0:
                break
            draws = random.random(min(a_round, k - len(centres))) * odds[-1]
            drawn = rows[np.searchsorted(odds, draws, side="right")]
            new = np.array(list({row.tobytes(): row for row in drawn}.values()))
            squares = np.minimum(squares, self.nearest(rows, new)[1][:, 0])
            centres = np.concatenate([centres, new])
        return centres

    def seed(self, rows: Rows, k: int, random: np.random.Generator) -> Rows:
        return self.grow(rows, self.place(rows, rows[random.integers(len(rows), size=1)]), k, random)

    def iterate(self, rows: Rows, centres: Rows, iterations: int) -> Fit:
        """Lloyd's iterations, until the inertia stops falling."""
        if iterations == 0:
            return self.place(rows, centres)
        clustering = faiss.Clustering(rows.shape[1], len(centres))
        clustering.niter = iterations
        clustering.early_stop_threshold = _SETTLED
        clustering.check_input_data_for_NaNs = False
        # Left alone, FAISS would draw its own sample of 256 rows a centre, and warn below 39.
        clustering.min_points_per_centroid, clustering.max_points_per_centroid = 1, len(rows)
        faiss.copy_array_to_vector(centres.ravel(), clustering.centroids)
        self.index.reset()
        clustering.train(rows, self.index)
        return self.place(rows, faiss.vector_to_array(clustering.centroids).reshape(centres.shape))

    def repair(self, rows: Rows, fit: Fit) -> Rows | None:
        """Centres after each merge that costs less inertia than a split elsewhere gains; None if none does."""
        k = len(fit.centres)
        if k < 2:
            return None
        tally = Tally.of(rows, fit.labels, fit.centres)
        centres, sizes = tally.means.astype(np.float32), tally.sizes
        gains, halves = best_splits(rows, fit, centres)
        pair = self.nearest(centres, centres, 2)[0]
        partners = np.where(pair[:, 0] == np.arange(k), pair[:, 1], pair[:, 0])
        costs = merge_cost(centres, sizes, centres[partners], sizes[partners]) + 1e-6 * fit.inertia
        # A partner that is split itself takes the rows into its nearer half, which does not move to meet them.
        into_half = sizes * np.square(centres[:, None] - halves[partners]).sum(axis=2).min(axis=1)
        busy = np.zeros(k, bool)
        splits = np.argsort(gains, kind="stable").tolist()
        for one in np.argsort(costs, kind="stable").tolist():
            other = partners[one]
            while splits and busy[splits[-1]]:
                splits.pop()
            if not splits or gains[splits[-1]] <= costs[one]:
                break
            if busy[one] or busy[other]:
                continue
            split = next((s for s in reversed(splits) if not busy[s] and s not in (one, other)), other)
            elsewhere = gains[split] - costs[one] if split != other else 0
            if gains[other] - max(into_half[one], costs[one]) > max(elsewhere, 0):
                split = other
            elif elsewhere <= 0:
                continue
            busy[[one, other, split]] = True
            centres[other] = (tally.sums[one] + tally.sums[other]) / (sizes[one] + sizes[other])
            centres[[one, split]] = halves[split]
        return centres if busy.any() else None

    def settle(self, rows: Rows, centres: Rows, iterations: int, repairs: int = 8) -> Fit:
        fit = self.iterate(rows, centres, iterations)
        for _ in range(repairs):
            if (repaired := self.repair(rows, fit)) is None:
                break
            fit = self.iterate(rows, repaired, iterations)
        return fit


def merge_cost(means: Rows, sizes: NDArray[Any], other_means: Rows, other_sizes: NDArray[Any]) -> NDArray[Any]:
    """Ward's rise in inertia when two clusters become one."""
    gaps = np.square(means - other_means).sum(axis=-1)
    costs: NDArray[Any] = gaps * sizes * other_sizes / np.maximum(sizes + other_sizes, 1)
    return costs


@kernel
def _take_sides(rows: Rows, labels: Labels, normals: Rows, offsets: Rows, out: Labels) -> None:
    for row in range(len(rows)):
        cluster, along = labels[row], np.float32(0)
        for column in range(rows.shape[1]):
            along += rows[row, column] * normals[cluster, column]
        out[row] = 2 * cluster + (along > offsets[cluster])


def best_splits(rows: Rows, fit: Fit, means: Rows) -> tuple[NDArray[Any], Rows]:
    """2-means inside every cluster at once: the inertia that each split saves, and its two centres."""
    k, width = means.shape
    largest = np.zeros(k, np.float32)
    np.maximum.at(largest, fit.labels, fit.squares)
    is_farthest = np.flatnonzero(fit.squares == largest[fit.labels])
    farthest = rows[is_farthest[np.unique(fit.labels[is_farthest], return_index=True)[1]]]
    best_gains, best = np.zeros(k), np.zeros((k, 2, width), np.float32)
    sides = np.empty_like(fit.labels)
    # A cut through the mean parts equal halves, and one halfway to the farthest row cuts off a small group.
    for opposite in (2 * means - farthest, means):
        halves = np.stack([opposite, farthest], axis=1)
        for _ in range(4):
            normals = halves[:, 1] - halves[:, 0]
            _take_sides(rows, fit.labels, normals, (normals * halves.mean(axis=1)).sum(axis=1), sides)
            tally = Tally.of(rows, sides, halves.reshape(-1, width))
            halves = tally.means.astype(np.float32).reshape(k, 2, width)
        gains = merge_cost(halves[:, 0], tally.sizes[::2], halves[:, 1], tally.sizes[1::2])
        better = gains > best_gains
        best_gains[better], best[better] = gains[better], halves[better]
    return best_gains, best


def sample_size(n: int, k: int, width: int, asked: int | None = None) -> int:
    """How many rows to fit on. It does not follow the memory budget, so that the clusters do not either."""
    if asked is not None:
        return min(n, max(asked, k))
    return min(n, max(min(max(65536, 256 * k), 2**25 // width), 8 * k))


def thinned(rows: Rows, count: int, random: np.random.Generator) -> Rows:
    return rows if len(rows) <= count else rows[np.sort(random.choice(len(rows), count, replace=False))]


@dataclass(frozen=True)
class KMeans:
    seed: int
    restarts: int = 10
    threads: int = 1
    gpu: bool = False

    def fit(self, rows: Rows, k: int, start: Rows | None = None) -> Fit:
        """At most k centres, the largest cluster first; fewer only where fewer rows differ.

        `start` competes with the restarts.
        """
        solver, random = Solver(rows.shape[1], self.gpu), generator(self.seed, "k-means")
        with faiss_threads(self.threads):
            if k > _TWO_LEVELS_ABOVE:
                centres = self._in_two_levels(solver, rows, k)
            else:
                centres = self._best_restart(solver, thinned(rows, max(8192, 64 * k), random), k, start)
            if len(centres) < k:
                centres = solver.grow(rows, solver.place(rows, centres), k, random)
            passes = _POLISH_PRODUCTS / (rows.size * k)
            repairs = 8 if passes >= 50 else 2 if passes >= 0.05 else 0
            fit = solver.settle(rows, centres, min(int(passes), 50), repairs)
            if len(fit.centres) < len(centres):  # a centre ran empty
                fit = solver.place(rows, solver.grow(rows, fit, k, random))
        order = np.argsort(-np.bincount(fit.labels), kind="stable")
        return Fit(fit.centres[order], np.argsort(order).astype(np.int32)[fit.labels], fit.squares)

    def side_by_side(self, solver: Solver, job: Callable[[Solver, int], R], numbers: Sequence[int]) -> list[R]:
        """`job(solver, number)` for each number: one to a CPU thread, or in turn on the GPU."""
        if self.gpu:
            return [job(solver, number) for number in numbers]

        def alone(number: int) -> R:
            with faiss_threads(1):
                return job(Solver(solver.index.d), number)

        with Team(min(self.threads, len(numbers))) as team:
            return team.each(alone, numbers)

    def _best_restart(self, solver: Solver, rows: Rows, k: int, start: Rows | None) -> Rows:
        def restart(solver: Solver, number: int) -> tuple[float, Rows]:
            if number == 0 and start is not None:
                centres = start
            else:
                centres = solver.seed(rows, k, generator(self.seed, "restart", number))
            fit = solver.settle(rows, centres, 15)
            return fit.inertia, fit.centres

        count = min(self.restarts, -(-self.restarts * 50 // k))
        return min(self.side_by_side(solver, restart, range(count)), key=lambda found: found[0])[1]

    def _in_two_levels(self, solver: Solver, rows: Rows, k: int) -> Rows:
        """Cut the rows into √k parts and cluster each alone, which is √k times less work."""
        random = generator(self.seed, "parts")
        few = thinned(rows, 256 * isqrt(k), random)
        parts = solver.place(rows, solver.iterate(few, solver.seed(few, isqrt(k), random), 10).centres).labels
        ends = np.cumsum(np.bincount(parts))
        members = np.split(np.argsort(parts, kind="stable"), ends[:-1])
        shares = np.diff(ends * k // len(rows), prepend=0)

        def within(solver: Solver, part: int) -> Rows:
            own = rows[members[part]]
            if shares[part] == 0:
                return own[:0]
            seeds = solver.seed(own, int(shares[part]), generator(self.seed, "part", part))
            return solver.settle(own, seeds, 8, repairs=2).centres

        return np.concatenate(self.side_by_side(solver, within, range(len(members))))
