"""From rows to Z: unit length, landmarks, and the Gaussian weights of Eq. 10."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.clustering.kmeans import settle, thinned
from graphshoal.compute.clustering.lloyd import Fit, Lloyd
from graphshoal.compute.clustering.nearest import nearest
from graphshoal.compute.kernels.faiss_calls import call_faiss, gpu_resources
from graphshoal.compute.kernels.lengths import unit
from graphshoal.compute.kernels.pools import own_limit
from graphshoal.compute.kernels.randomness import generator

Floats = NDArray[np.float32]

_ROWS_A_LANDMARK = 3
_FEWEST_LANDMARKS = 48
_KMEANS_ITERATIONS = 4
_LEAST_GROUP = 3  # rows of the sample; fewer are outliers
_NARROW_COLUMNS = 8
_ONE_DIRECTION = 0.6  # of the variance
_LIFT = 2.0
_WIDEST_KERNEL = 4  # times the squared distance to the second landmark


def _robust_mean(rows: Floats) -> Floats:
    """The mean without the pull of a few far rows. A median would lie inside a cluster that holds most rows."""
    return np.asarray(rows.clip(*np.quantile(rows, [0.01, 0.99], axis=0)).mean(0), np.float32)


class Sphere(NamedTuple):
    """How rows are put on the unit sphere."""

    centre: Floats
    column_weights: Floats
    lift: Floats
    """Empty, or the value of one more column."""

    @classmethod
    def fit(cls, sample: Floats, topics: bool, recentre: bool = False) -> "Sphere":
        """`topics` says that the columns are SVD scores of word counts; `recentre`, that rows are not centred.

        Weighting those by their singular values compares documents by their similarities to all others,
        which quiets the many small topics. In a narrow table, or one that lies along one direction, a row's length
        is much of what it says (two rings around the origin differ in nothing else), so a constant column turns
        length into angle.
        """
        width = sample.shape[1]
        centre = _robust_mean(sample) if recentre else np.zeros(width, np.float32)
        sample = sample - centre
        spread = np.sqrt(np.einsum("ij,ij->j", sample, sample) / len(sample))
        weights = spread / max(spread.max(), 1e-20) if topics else np.ones(width, np.float32)
        variances = np.linalg.eigvalsh((sample.T @ sample).astype(np.float64))
        is_flat = not (topics or recentre) and variances[-1] > _ONE_DIRECTION * variances.sum()
        lift = [_LIFT * np.linalg.norm(spread * weights)] if width <= _NARROW_COLUMNS or is_flat else []
        return cls(centre, weights, np.array(lift, np.float32))

    def place(self, rows: Floats) -> Floats:
        placed = rows - self.centre
        placed *= self.column_weights
        if len(self.lift):
            placed = np.column_stack([placed, np.broadcast_to(self.lift, len(rows))])
        return unit(placed)


def choose(sample: Floats, count: int, by_kmeans: bool, seed: int, threads: int = 1, gpu: bool = False) -> Floats:
    """At most `count` distinct landmarks. Repeats of a row count once, or they would take them all."""
    as_bytes = np.ascontiguousarray(sample).view(f"V{sample.shape[1] * sample.itemsize}")
    distinct = sample[np.unique(as_bytes, return_index=True)[1]]
    count = min(count, len(distinct), max(len(distinct) // _ROWS_A_LANDMARK, _FEWEST_LANDMARKS))
    random = generator(seed, "landmarks")
    landmarks = random.permutation(thinned(distinct, count, random))
    if by_kmeans and count < len(distinct):
        # Random rows follow the density, as k-means++ would not. One repair gives a small far group a centre.
        centres = _with_twins(settle(Lloyd(threads, gpu), distinct, landmarks, _KMEANS_ITERATIONS, repairs=1))
        landmarks[: len(centres)] = centres
    return landmarks


def _with_twins(fit: Fit) -> Floats:
    """The centres, with a copy of each that stands alone for a small far group, in place of the least used ones.

    A row's bandwidth follows its second landmark, so with only one such a group would be tied to the distant rest.
    """
    sizes, gaps = np.bincount(fit.labels), nearest(fit.centres, fit.centres).next_squares
    scale = np.maximum(np.median(gaps), 4 * np.bincount(fit.labels, fit.squares) / sizes)
    is_alone = (gaps > _WIDEST_KERNEL * scale) & (sizes >= _LEAST_GROUP)
    twins, others = fit.centres[is_alone], fit.centres[~is_alone][np.argsort(-sizes[~is_alone], kind="stable")]
    return np.concatenate([twins, twins, others])[: len(sizes)]


def usable_neighbours(asked: int, landmarks: int) -> int:
    """A row that reaches more than a quarter of all landmarks would tie every cluster to every other."""
    return min(asked, max(landmarks // 4, 2))


def weigh(
    rows: Floats, landmarks: Floats, neighbours: int, gpu: bool = False
) -> tuple[NDArray[np.uint16], NDArray[np.float16]]:
    """Eq. 10: each row's nearest landmarks, and Gaussian weights on them that sum to 1.

    The kernel is exp(-d² / h). Each row has its own h: the spread of d² from its nearest landmark to its
    farthest neighbour. So the weights neither vanish in sparse regions nor level out in many dimensions.
    h is capped, or a cluster with fewer landmarks than neighbours would be tied to the next, however far off.
    """
    import faiss

    if gpu:
        with gpu_resources() as resources:
            squares, closest = faiss.knn_gpu(resources, rows, landmarks, neighbours)
    else:
        squares, closest = call_faiss(lambda: faiss.knn(rows, landmarks, neighbours), own_limit() or 1)
    beyond = squares - squares[:, :1]
    bandwidths = np.minimum(beyond[:, -1:], _WIDEST_KERNEL * squares[:, 1:2])
    kernel = np.exp(-beyond / np.maximum(bandwidths, 1e-20))
    return closest.astype(np.uint16), (kernel / kernel.sum(1, keepdims=True)).astype(np.float16)


def codes(nearest: NDArray[np.uint16], weights: NDArray[np.float16], count: int) -> Any:
    """Zᵀ as a sparse array: a row for each row of the input, and a column for each of `count` landmarks."""
    offsets = np.arange(0, nearest.size + 1, nearest.shape[1])
    return sparse.csr_array((weights.astype(np.float32).ravel(), nearest.ravel(), offsets), shape=(len(nearest), count))
