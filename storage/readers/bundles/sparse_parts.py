"""Sparse matrices whose arrays lie in an npz, streamed. SciPy and gnn-benchmark differ only in the arrays' names."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import damaged
from graphshoal.storage.readers.npz_stream import PackedArray
from graphshoal.storage.readers.sources import EdgeBatch, EdgeList, sparse_spans

_SCAN_VALUES = 2**20


def owners(pointers: PackedArray, entries: int, count: int) -> Iterator[NDArray[np.int64]]:
    """The row of each entry of a CSR matrix, or the column of each in a CSC one, so many at a time."""
    offsets = pointers.read()
    if offsets[0] != 0 or offsets[-1] != entries or (offsets[1:] < offsets[:-1]).any():
        raise damaged(pointers.member.name, "its offsets do not fit its entries")
    for start in range(0, entries, count):
        stop = min(start + count, entries)
        first, last = np.searchsorted(offsets, np.array([start, stop - 1], offsets.dtype), side="right") - 1
        yield np.repeat(np.arange(first, last + 1), np.diff(offsets[first : last + 2].clip(start, stop)))


def edges(sources: Callable[[int], Iterator[NDArray[Any]]], targets: PackedArray, data: PackedArray) -> EdgeList:
    """The values are weights unless all are 1."""
    if data.dtype.kind not in "biuf":
        raise InputError(f"{data.member.name} holds {data.dtype} values, but weights are real numbers.")
    if targets.shape != data.shape:
        raise damaged(targets.member.name, "its length is not that of the values")
    weighted = any((values != 1).any() for values in data.batches(_SCAN_VALUES))

    def batches(count: int) -> Iterator[EdgeBatch]:
        weights = data.batches(count)
        for ends in zip(sources(count), targets.batches(count), strict=True):
            yield EdgeBatch(*ends, next(weights).astype(np.float64) if weighted else None)

    return EdgeList(data.shape[0], weighted, batches)


def csr_rows(
    pointers: PackedArray, indices: PackedArray, data: PackedArray, shape: tuple[int, int], count: int
) -> Iterator[Any]:
    from scipy import sparse

    with pointers.values(1) as ends, data.values() as values, indices.values() as columns:
        done = 0
        for start in range(0, shape[0], count):
            cuts = np.append(0, ends.take(min(count, shape[0] - start)) - done)
            if (np.diff(cuts) < 0).any() or done + cuts[-1] > data.shape[0]:
                raise damaged(pointers.member.name, "its offsets do not fit its entries")
            for first, last in sparse_spans(cuts, count):
                offsets = cuts[first : last + 1] - cuts[first]
                at = inside(indices.member.name, columns.take(offsets[-1]), shape[1])
                yield sparse.csr_array((values.take(offsets[-1]), at, offsets), (last - first, shape[1]))
            done += int(cuts[-1])


def inside(name: str, places: NDArray[Any], size: int) -> NDArray[Any]:
    if len(places) and (places.min() < 0 or places.max() >= size):
        raise damaged(name, "an entry lies outside its stated shape")
    return places
