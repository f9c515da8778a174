"""Lloyd's iterations by `faiss.Kmeans`, on the CPU or a GPU.

On the CPU, FAISS gets one thread, because its BLAS rounds differently on more. Passes too large for that take the
threaded kernel of `nearest` instead; docs/benchmarks.md compares the two.
"""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Labels, Rows, Tally
from graphshoal.compute.clustering.nearest import nearest
from graphshoal.compute.kernels.faiss_calls import call_faiss, gpu_resources
from graphshoal.progress import Advance

_SETTLED = 1e-4  # a smaller relative fall in inertia ends the iterations
_MOST_FAISS_PRODUCTS = 2**28  # rows x columns x centres


@dataclass(frozen=True)
class Fit:
    """Centres, none of them empty, with each row's cluster and its squared distance to the centre."""

    centres: Rows
    labels: Labels
    squares: NDArray[np.float32]

    @classmethod
    def without_empty(cls, centres: Rows, labels: Labels, squares: NDArray[np.float32]) -> "Fit":
        used = np.bincount(labels, minlength=len(centres)) > 0
        return cls(centres[used], (np.cumsum(used, dtype=np.int32) - 1)[labels], squares)

    @property
    def inertia(self) -> float:
        return float(self.squares.sum(dtype=np.float64))

    def means(self, rows: Rows) -> Rows:
        return Tally.of(rows, self.labels, self.centres).means.astype(np.float32)


@dataclass(frozen=True)
class Lloyd:
    threads: int = 1
    gpu: bool = False
    advance: Advance = lambda _: None
    """Counts the passes over the rows."""

    def seed(self, rows: Rows, k: int, seed: int) -> Rows:
        """Centres by k-means++. They repeat where fewer than k rows differ."""
        return self._faiss(rows, min(k, len(rows)), None, 0, seed)

    def place(self, rows: Rows, centres: Rows) -> Fit:
        self.advance(1)
        return Fit.without_empty(centres, *nearest(rows, centres, self.threads)[:2])

    def iterate(self, rows: Rows, centres: Rows, iterations: int) -> Fit:
        """Until the inertia stops falling, or for so many iterations."""
        by_faiss = self.gpu or rows.size * len(centres) <= _MOST_FAISS_PRODUCTS
        if by_faiss and iterations and len(centres) < len(rows):
            return self.place(rows, self._faiss(rows, len(centres), centres, iterations))
        fit = self.place(rows, centres)
        for _ in range(iterations):
            before, fit = fit.inertia, self.place(rows, fit.means(rows))
            if before - fit.inertia <= _SETTLED * before:
                break
        return fit

    def _faiss(self, rows: Rows, k: int, start: Rows | None, iterations: int, seed: int = 0) -> Rows:
        import faiss

        kmeans = faiss.Kmeans(
            rows.shape[1],
            k,
            niter=iterations,
            early_stop_threshold=_SETTLED,
            init_method=faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS,
            seed=seed % 2**31,
            min_points_per_centroid=1,  # or it prints a warning
            max_points_per_centroid=len(rows),  # or it fits on a sample of its own
            check_input_data_for_NaNs=False,
        )
        with gpu_resources() if self.gpu else nullcontext() as resources:
            if self.gpu:  # `gpu=True` would set the card up again for every call
                kmeans.index = faiss.GpuIndexFlatL2(resources, rows.shape[1])
            call_faiss(lambda: kmeans.train(rows, init_centroids=start))
            kmeans.index = None  # freed while the card is ours
        return np.asarray(kmeans.centroids)
