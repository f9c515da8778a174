"""k-means on rows in memory: k-means++ starts, Lloyd's iterations, and a repair of what they leave.

Lloyd's iterations cannot move a centre from a cluster that has two to a pair of clusters that share one, and
with dozens of clusters nearly every start has such a fault. The repair merges the first and splits the second.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering import lloyd, nearest
from graphshoal.compute.clustering.assignment import Labels, Rows
from graphshoal.compute.clustering.nearest import Found
from graphshoal.compute.kernels.float16 import frozen
from graphshoal.compute.kernels.randomness import generator
from graphshoal.compute.kernels.threads import Team
from graphshoal.devices import Device, has_gpu

R = TypeVar("R")

_SEEDING_ROUNDS = 64
_TWO_LEVELS_ABOVE = 512
_SETTLED = 1e-4  # a smaller relative fall in inertia ends Lloyd's iterations
_SAME_POINT = 1e-5  # squared distances below this share of the squared length are float32 rounding
_POLISH_PRODUCTS = 1e11  # multiplications in one round of Lloyd's iterations, which bounds them at a large k
_SHORTLIST, _SHORTLIST_ITERATIONS = 32, 4
_LEAST_PRODUCTS = 2**22  # that are worth handing to another thread


def uses_gpu(device: Device) -> bool:
    """Whether FAISS has a GPU."""
    return has_gpu("faiss", device)


def faiss_backend(gpu: bool) -> str:
    import faiss

    return f"faiss {faiss.__version__} ({'gpu' if gpu else 'cpu'})"


def backend(gpu: bool) -> str:
    return faiss_backend(gpu) if gpu else "Numba k-means (cpu)"


@dataclass(frozen=True)
class Fit:
    """Centres, none of them empty, with each row's nearest one and its squared distance."""

    centres: Rows
    labels: Labels
    squares: NDArray[np.float32]

    @property
    def inertia(self) -> float:
        return float(self.squares.sum(dtype=np.float64))


class Splits(NamedTuple):
    """2-means inside every cluster."""

    gains: NDArray[np.float64]
    """The inertia that each split saves."""
    halves: Rows
    means: Rows


class Solver:
    """The steps of k-means, for one caller at a time. On a GPU, FAISS finds the nearest centres."""

    def __init__(self, width: int, gpu: bool = False, team: Team | None = None) -> None:
        self.width, self.team, self.index = width, team or Team(1), None
        if gpu:
            import faiss

            self.index = faiss.index_cpu_to_all_gpus(faiss.IndexFlatL2(width), ngpu=1)

    def _share(self, loop: Callable[..., None], count: int, products_each: int, *args: Any) -> None:
        """`loop(start, stop, *args)` over range(count), where one item takes so many products of two rows."""
        self.team.split(loop, count, *args, least=-(-_LEAST_PRODUCTS // (products_each * self.width)))

    def nearest(self, rows: Rows, centres: Rows, chosen: Labels | None = None) -> Found:
        """For all rows, or the chosen ones."""
        if self.index is not None:
            self.index.reset()
            self.index.add(centres)
            squares, labels = self.index.search(rows if chosen is None else rows[chosen], 2)
            return Found(labels[:, 0].astype(np.int32), *np.ascontiguousarray(squares.T).clip(0))
        chosen = np.arange(len(rows), dtype=np.int32) if chosen is None else chosen
        found = Found.empty(len(chosen))
        self._share(nearest.search, len(chosen), len(centres) + 16, rows, chosen, nearest.panels(centres), found)
        return found

    def shortlists(self, rows: Rows, centres: Rows, count: int) -> NDArray[np.int32]:
        """Each row's nearest centres, the nearest first."""
        lists = np.empty((len(rows), min(count, len(centres))), np.int32)
        self._share(nearest.shortlists, len(rows), len(centres), rows, nearest.panels(centres), lists)
        return lists

    def place(self, rows: Rows, centres: Rows) -> Fit:
        return _without_empty(centres, *self.nearest(rows, centres)[:2])

    def grow(
        self, rows: Rows, centres: Rows, squares: NDArray[np.float32], k: int, random: np.random.Generator
    ) -> Rows:
        """Add centres by k-means++, several a round if k is large, until there are k or every row is one."""
        parts, count, rows, squares, odds = [centres], len(centres), frozen(rows), squares.copy(), np.empty(len(rows))
        same = _SAME_POINT * float(np.square(centres).sum(axis=1).max())
        a_round = -(-(k - count) // _SEEDING_ROUNDS)
        while count < k:
            lloyd.running_odds(squares, same, odds)
            if odds[-1] == 0:
                break
            new = rows[odds.searchsorted(random.random(min(a_round, k - count)) * odds[-1], side="right")]
            if len(new) > 1:
                new = np.array(list({row.tobytes(): row for row in new}.values()))
            parts.append(new)
            if (count := count + len(new)) < k:
                self._share(lloyd.lower_squares, len(rows), 4 * len(new), rows, new, squares)
        return np.concatenate(parts)

    def seed(self, rows: Rows, k: int, random: np.random.Generator) -> Rows:
        first, squares = rows[random.integers(len(rows), size=1)], np.full(len(rows), np.inf, np.float32)
        self._share(lloyd.lower_squares, len(rows), 4, frozen(rows), first, squares)
        return self.grow(rows, first, squares, k, random)

    def iterate(self, rows: Rows, centres: Rows, iterations: int) -> Fit:
        """Lloyd's iterations, until the inertia stops falling. Only rows that may have moved are searched again."""
        if iterations == 0:
            return self.place(rows, centres)
        rows, centres, listed = frozen(rows), centres.copy(), np.arange(len(rows), dtype=np.int32)
        labels, bounds = np.full(len(rows), -1, np.int32), np.empty((len(rows), 2), np.float32)
        sums, sizes, shifts = np.zeros(centres.shape), np.zeros(len(centres), np.int64), np.empty(len(centres), "f4")
        found = self.nearest(rows, centres)
        lloyd.take_moves(rows, listed, *found, labels, bounds, sums, sizes)
        inertia = float(found.squares.sum(dtype=np.float64))
        for _ in range(iterations):
            saved = lloyd.recentre(sums, sizes, centres, shifts)
            chosen = listed[: lloyd.doubtful(labels, shifts, bounds, listed)]
            if len(chosen):
                found = self.nearest(rows, centres, chosen)
                saved += lloyd.take_moves(rows, chosen, *found, labels, bounds, sums, sizes)
            if saved <= _SETTLED * (inertia := inertia - saved):
                break
        squares = np.empty(len(rows), np.float32)
        self._share(lloyd.own_squares, len(rows), 16, rows, labels, centres, squares)
        return _without_empty(centres, labels, squares)

    def iterate_nearby(self, rows: Rows, before: Fit, centres: Rows) -> Fit:
        """Lloyd's iterations in which a row chooses among the centres near the one that it had `before`.

        With thousands of clusters that is far less work than a search of them all, and seldom finds another.
        """
        members, ends = lloyd.grouped(before.labels, len(before.centres))
        lists, found = self.shortlists(before.centres, centres, _SHORTLIST), Found.empty(len(rows))
        rows, centres = frozen(rows), centres.copy()
        labels, bounds = np.full(len(rows), -1, np.int32), np.empty((len(rows), 2), np.float32)
        sums, sizes, shifts = np.zeros(centres.shape), np.zeros(len(centres), np.int64), np.empty(len(centres), "f4")
        products = _SHORTLIST * len(rows) // len(lists)
        for left in reversed(range(_SHORTLIST_ITERATIONS)):
            self._share(nearest.search_shortlists, len(lists), products, rows, members, ends, centres, lists, found)
            lloyd.take_moves(rows, members, *found, labels, bounds, sums, sizes)
            if not left or lloyd.recentre(sums, sizes, centres, shifts) <= _SETTLED * found.squares.sum(dtype="f8"):
                break
        return _without_empty(centres, labels, np.square(bounds[:, 0]))

    def splits(self, rows: Rows, fit: Fit) -> Splits:
        k = len(fit.centres)
        found = Splits(np.empty(k), np.empty((k, 2, self.width), np.float32), np.empty_like(fit.centres))
        groups = lloyd.grouped(fit.labels, k)
        self._share(lloyd.split_clusters, k, 64 * len(rows) // k, frozen(rows), *groups, fit.squares, *found)
        return found

    def repair(self, rows: Rows, fit: Fit) -> Rows | None:
        """Centres after each merge that costs less inertia than a split elsewhere gains; None if none does."""
        k = len(fit.centres)
        if k < 2:
            return None
        (gains, halves, centres), sizes = self.splits(rows, fit), np.bincount(fit.labels)
        pair = self.shortlists(centres, centres, 2)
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
            centres[other] += (centres[one] - centres[other]) * (sizes[one] / (sizes[one] + sizes[other]))
            centres[[one, split]] = halves[split]
        return centres if busy.any() else None

    def fill(self, rows: Rows, fit: Fit, k: int, random: np.random.Generator) -> Fit:
        """Make up for centres that are missing, without a new search among those that are there."""
        had = len(fit.centres)
        centres = fit.centres if had == k else self.grow(rows, fit.centres, fit.squares, k, random)
        if len(centres) == had:
            return fit
        labels, squares, _ = self.nearest(rows, centres[had:])
        moves = squares < fit.squares
        return _without_empty(centres, np.where(moves, labels + had, fit.labels), np.where(moves, squares, fit.squares))

    def settle(self, rows: Rows, centres: Rows, iterations: int, repairs: int = 8) -> Fit:
        return self.mend(rows, self.iterate(rows, centres, iterations), iterations, repairs)

    def mend(self, rows: Rows, fit: Fit, iterations: int, repairs: int) -> Fit:
        is_large = len(fit.centres) > _TWO_LEVELS_ABOVE
        for _ in range(repairs):
            if (repaired := self.repair(rows, fit)) is None:
                break
            fit = self.iterate_nearby(rows, fit, repaired) if is_large else self.iterate(rows, repaired, iterations)
        return fit


def _without_empty(centres: Rows, labels: Labels, squares: NDArray[np.float32]) -> Fit:
    used = np.bincount(labels, minlength=len(centres)) > 0
    if used.all():
        return Fit(centres, labels, squares)
    return Fit(centres[used], (np.cumsum(used, dtype=np.int32) - 1)[labels], squares)


def merge_cost(means: Rows, sizes: NDArray[Any], other_means: Rows, other_sizes: NDArray[Any]) -> NDArray[Any]:
    """Ward's rise in inertia when two clusters become one."""
    gaps = np.square(means - other_means).sum(axis=-1)
    costs: NDArray[Any] = gaps * sizes * other_sizes / np.maximum(sizes + other_sizes, 1)
    return costs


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
        rows, random = np.ascontiguousarray(rows), generator(self.seed, "k-means")
        with Team(self.threads) as team:
            solver = Solver(rows.shape[1], self.gpu, team)
            if k > _TWO_LEVELS_ABOVE:
                centres = self._in_two_levels(solver, rows, k)
            else:
                centres = self._best_restart(solver, thinned(rows, max(8192, 64 * k), random), k, start)
            passes = _POLISH_PRODUCTS / (rows.size * k)
            iterations, repairs = min(int(passes), 50), 8 if passes >= 50 else 2
            fit = solver.fill(rows, solver.iterate(rows, centres, iterations), k, random)
            fit = solver.fill(rows, solver.mend(rows, fit, iterations, repairs), k, random)
        order = np.argsort(-np.bincount(fit.labels), kind="stable")
        return Fit(fit.centres[order], np.argsort(order).astype(np.int32)[fit.labels], fit.squares)

    def side_by_side(self, solver: Solver, job: Callable[[Solver, int], R], numbers: Sequence[int]) -> list[R]:
        """`job(solver, number)` for each number: side by side on the CPU's threads, or in turn on the GPU."""
        if self.gpu:
            return [job(solver, number) for number in numbers]

        size = min(self.threads, len(numbers))

        def alone(number: int) -> R:
            with Team(self.threads // size) as own:
                return job(Solver(solver.width, team=own), number)

        with Team(size) as team:
            return team.each(alone, numbers[::-1])[::-1]  # where a number is a k, the longest jobs go first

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
