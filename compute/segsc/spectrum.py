"""The eigenvectors of the n x n similarity S, from the p x p landmark graph G = ZZᵀ.

With D the landmarks' degrees, S = ZᵀD⁻¹Z has rows that sum to 1. If Gv = λDv, then S(Zᵀv) = λZᵀv. So Zᵀv is
an eigenvector of S, and each row reads its entry off its own few landmarks.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.sparse import csgraph, csr_array

from graphshoal.compute.segsc.landmarks import Floats
from graphshoal.settings import Settings

_BRIDGE_WEIGHT = 2.0
_BRIDGE_BANDWIDTH = 0.1  # of the mean squared distance between landmarks
_MOST_UNITS = 256
_ZERO = 1e-5  # a smaller eigenvalue counts as zero
_VECTORS_A_CLUSTER = 1.5
_DIFFUSION_STEPS = 2


class Spectrum(NamedTuple):
    vectors: Floats
    """Landmarks x count, smoothest first, beginning with the constant. Each has mean square 1 under D."""
    eigenvalues: NDArray[np.float64]
    """1 - λ, the Laplacian's eigenvalues: 0 for a vector that is constant on each component of the graph."""
    components: int


def decompose(graph: NDArray[np.float64], landmarks: Floats, clusters: int) -> Spectrum:
    """Enough leading eigenvectors for so many clusters. A landmark that no row is near gets zeros."""
    used = np.flatnonzero(graph.sum(1))
    local = csr_array(graph)[used][:, used] / graph.sum()
    degrees = local.sum(1)
    components = int(csgraph.connected_components(local, directed=False)[0])
    joined, count = local.toarray(), vectors_needed(clusters)
    if components > clusters:
        joined += _BRIDGE_WEIGHT * _bridges(landmarks[used], degrees)
        count = clusters  # each further vector would single out one small component
    joined_degrees = joined.sum(1)
    root = np.sqrt(joined_degrees / joined_degrees.sum())
    joined /= np.sqrt(joined_degrees)
    joined /= np.sqrt(joined_degrees)[:, None]
    # Every component has the eigenvalue 1. Raising the constant's keeps it first, and the others orthogonal to it.
    joined += np.outer(root, root)
    first = max(len(used) - count, 0)
    values, found = linalg.eigh(joined.T, subset_by_index=(first, len(used) - 1), overwrite_a=True)
    found = found[:, ::-1] / root[:, None]
    found *= np.sign(found[np.abs(found).argmax(0), np.arange(found.shape[1])])
    vectors = np.zeros((len(graph), found.shape[1]), np.float32)
    vectors[used] = found
    return Spectrum(vectors, (1 - values[::-1]).clip(0, 1), components)


def _bridges(landmarks: Floats, degrees: NDArray[np.float64]) -> NDArray[np.float64]:
    """A Gaussian kernel between all landmarks, with about the given degrees.

    Eigenvectors cannot say which components belong together when there are more components than clusters. This
    kernel joins those that lie close.
    """
    from scipy.spatial.distance import pdist, squareform

    squares = pdist(landmarks, "sqeuclidean")
    kernel: NDArray[np.float64] = squareform(np.exp(-np.minimum(squares / (_BRIDGE_BANDWIDTH * squares.mean()), 30)))
    scale = degrees / np.sqrt(kernel @ degrees)
    kernel *= scale
    kernel *= scale[:, None]
    return kernel


def widths(settings: Settings) -> tuple[int, int]:
    """The least and the most units of the middle layer."""
    if settings.autoencode.width:
        return settings.autoencode.width, settings.autoencode.width
    least, most = (min(max(k, 2), _MOST_UNITS) for k in (settings.cluster.k_range[0], settings.cluster.planned_k))
    return least, most


def vectors_needed(clusters: int) -> int:
    return int(_VECTORS_A_CLUSTER * clusters) + 2


def widest_gap(spectrum: Spectrum, least: int, most: int) -> int:
    """The number of vectors, within the bounds, before the widest eigengap."""
    most = min(most, len(spectrum.vectors) // 3, len(spectrum.eigenvalues) - 1)
    if most <= least:
        return least
    gaps = np.diff(np.log(spectrum.eigenvalues[least - 1 : most + 1] + _ZERO))
    # Without clusters, the gaps shrink as 1 / count; unweighted, the first would nearly always win.
    return least + int((gaps * np.arange(least, most + 1)).argmax())


def diffusion_basis(spectrum: Spectrum, clusters: int) -> Floats:
    """B such that zᵢB is row i of a diffused S, less the mean row, in orthonormal coordinates.

    The vectors of the linear solution pass almost whole. Later ones fade as their eigenvalues rise, so
    they count where the spectrum has no gap after `clusters`, and vanish where it has one.
    """
    eigenvalues = spectrum.eigenvalues[1 : vectors_needed(clusters)] + _ZERO
    last = eigenvalues[: clusters - 1].max()
    fade = np.minimum(last / eigenvalues, 1) ** 2 * np.maximum(1 - eigenvalues, 1e-2) ** _DIFFUSION_STEPS
    return np.asarray(spectrum.vectors[:, 1 : len(fade) + 1] * (fade / fade.max()), np.float32)
