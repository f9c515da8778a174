"""Partitions as one int32 label for each node. The label -1 leaves a node out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import frozen
from graphshoal.compute.kernels.jit import kernel
from graphshoal.hierarchy import Labels as Labels


def singletons(nodes: int) -> Labels:
    return np.arange(nodes, dtype=np.int32)


def count(labels: Labels) -> int:
    return int(labels.max(initial=-1)) + 1


def compact(labels: Labels) -> Labels:
    """Number the labels in use from 0, in their order."""
    used = np.zeros(count(labels) + 1, np.bool_)
    used[labels] = True
    numbers = np.cumsum(used, dtype=np.int32) - np.int32(1)
    numbers[-1] = -1
    return numbers[labels]


def parents_of(finer: Labels, coarser: Labels) -> Labels:
    """For each label of `finer`, the label that `coarser` gives to one of its nodes."""
    parents = np.zeros(count(finer) + 1, np.int32)
    parents[finer] = coarser
    return parents[:-1]


def is_inside(finer: Labels, coarser: Labels) -> bool:
    return np.array_equal(parents_of(finer, coarser)[finer], coarser)


def intersect(labels: Labels, other: Labels) -> Labels:
    """Nodes share a label where they share one in both partitions."""
    apart = np.flatnonzero(parents_of(labels, other)[labels] != other)
    pairs = labels[apart].astype(np.int64) << 32 | other[apart]
    result = labels.copy()
    result[apart] = count(labels) + np.unique(pairs, return_inverse=True)[1]
    return compact(result)


def drawn(weights: NDArray[Any], total: float, random: np.random.Generator) -> NDArray[np.bool_]:
    """Which communities are chosen, each with a chance that follows its weight, until they weigh `total` together."""
    order, chosen = np.argsort(random.exponential(size=len(weights)) / (weights + 1e-9)), np.zeros(len(weights), bool)
    chosen[order[: np.searchsorted(np.cumsum(weights[order]), total) + 1]] = True
    return chosen & (weights > 0)


def sums(labels: Labels, values: NDArray[Any] | None = None, length: int = 0) -> NDArray[np.float64]:
    """Like `np.bincount`, which would copy both arrays in 64 bits. Without values, the sizes."""
    totals = np.zeros(length or count(labels))
    _add(frozen(labels), frozen(np.empty(0, np.float32) if values is None else values.astype("f4", copy=False)), totals)
    return totals


@kernel
def _add(labels: Labels, values: NDArray[np.float32], totals: NDArray[np.float64]) -> None:
    for node in range(len(labels)):
        if labels[node] >= 0:
            totals[labels[node]] += values[node] if len(values) else 1
