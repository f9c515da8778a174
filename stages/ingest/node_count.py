"""Estimate how many nodes an edge list has, from its first edges."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.storage.readers.edges import Edges

_SAMPLED_EDGES = 2**20
_SAMPLED_BYTES = 2**28
_PARTS = 16


def estimate_nodes(edges: Edges, is_bipartite: bool = False) -> int:
    """Exact for a small file. For a larger one, the curve of distinct ids is extrapolated to its last edge.

    The sample is cut into parts, and ids are counted by how many parts they occur in. So an id whose edges stand
    together, as in a sorted file, counts as seen once. Each id's chance to occur is taken to follow a gamma
    distribution, which the counts of those seen once, twice and three times determine.
    """
    parts = list(_parts(edges, is_bipartite))
    if not parts:
        return 0
    more = max(edges.estimate / sum(count for count, _ in parts) - 1, 0)
    hashes = np.concatenate([hashes for _, hashes in parts])
    order = np.argsort(hashes, kind="stable")
    _, starts, occurrences = np.unique(hashes[order], return_index=True, return_counts=True)
    once, twice, thrice = np.bincount(occurrences, minlength=4)[1:4].tolist()
    # Ids that straddle a cut are in two adjoining parts, as only 2 in every `_PARTS` pairs would be by chance.
    numbers = np.repeat(np.arange(len(parts)), [len(hashes) for _, hashes in parts])[order]
    pairs = starts[occurrences == 2]
    apart = int(np.count_nonzero(numbers[pairs + 1] - numbers[pairs] > 1))
    straddling = max(twice - apart * _PARTS // (_PARTS - 2), 0)
    once, twice = once + straddling, twice - straddling
    # For negative binomial counts, (i + 1) f[i + 1] / f[i] = (shape + i) p.
    first_ratio, second_ratio = 2 * twice / max(once, 1), 3 * thrice / max(twice, 1)
    p = min(max(second_ratio - first_ratio, 1e-6), 1, max(first_ratio, 1e-6) * 2)
    shape = first_ratio / p - 1 + 1e-9
    unseen = once * -math.expm1(-shape * math.log1p(p * more)) / (shape * p)
    return len(occurrences) + int(unseen)


def _parts(edges: Edges, is_bipartite: bool) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """The number of edges in each part of the sample, and the hashes of its distinct ids."""
    step = max(min(edges.estimate, _SAMPLED_EDGES) // _PARTS, 1)
    count = size_bytes = 0
    for sources, targets, _ in edges.read(None):
        for start in range(0, len(sources), step):
            ends = sources[start : start + step], targets[start : start + step]
            first, second = (column.cast(pa.string()) for column in ends)
            ids = pa.concat_arrays(
                [first, pc.utf8_replace_slice(second, 0, 0, "\0") if is_bipartite else second]
            ).unique()
            yield len(ends[0]), np.fromiter(map(hash, ids.to_numpy(zero_copy_only=False)), np.int64, len(ids))
            count, size_bytes = count + len(ends[0]), size_bytes + sum(column.nbytes for column in ends)
            if count >= _SAMPLED_EDGES or size_bytes >= _SAMPLED_BYTES:
                return
