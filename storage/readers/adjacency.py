"""The entries of an adjacency matrix, streamed: SciPy's npz, Matrix Market, or a square array."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.archive import Member, damaged
from graphshoal.storage.npz_stream import Npz, PackedArray
from graphshoal.storage.readers.market import MarketFile
from graphshoal.storage.sources import EdgeBatch, EdgeList

_SCAN_VALUES = 2**20


def open_sparse(path: Path) -> tuple[EdgeList, int] | None:
    """The entries and the number of nodes; None for a file of another format."""
    if path.suffix.lower() == ".npz":
        return _scipy(path)
    return _market(file) if (file := MarketFile.open(path)) else None


def is_dense(array: NDArray[Any]) -> bool:
    """Three rows of three could be weighted edges, unless they are symmetric about a diagonal of zeros."""
    if array.ndim != 2 or array.dtype.kind not in "biuf" or len(array) != array.shape[1]:
        return False
    return len(array) > 3 or (len(array) == 3 and np.array_equal(array, array.T) and not array.diagonal().any())


def dense(matrix: NDArray[Any]) -> EdgeList:
    def batches(count: int) -> Iterator[EdgeBatch]:
        step = max(count // len(matrix), 1)
        for start in range(0, len(matrix), step):
            rows, columns = np.nonzero(matrix[start : start + step])
            yield EdgeBatch(rows + start, columns, matrix[rows + start, columns].astype(np.float64))

    return EdgeList(int(np.count_nonzero(matrix[:64])) * len(matrix) // len(matrix[:64]), True, batches)


def _square(path: Path, shape: list[int]) -> int:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"{path} is a {' x '.join(map(str, shape))} matrix, but an adjacency matrix is square.")
    return shape[0]


def _scipy(path: Path) -> tuple[EdgeList, int]:
    npz = Npz(Member.of(path))
    stored = npz.get("format")
    kind = stored.read().astype(str).item() if stored else None
    if kind not in ("csr", "csc", "coo"):
        raise InputError(
            f"{path} is not a sparse matrix in CSR, CSC or COO format. "
            "Save one with scipy.sparse.save_npz, or save the edge list with numpy.save."
        )
    nodes, data = _square(path, npz["shape"].read().tolist()), npz["data"]
    if data.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {data.dtype} values, but weights are real numbers.")
    weighted = any((values != 1).any() for values in data.batches(_SCAN_VALUES))

    def batches(count: int) -> Iterator[EdgeBatch]:
        targets = npz["col" if kind == "coo" else "indices"]
        sources = npz["row"].batches(count) if kind == "coo" else _rows(npz["indptr"], data.shape[0], count)
        weights = data.batches(count)
        if targets.shape != data.shape or (kind == "coo" and npz["row"].shape != data.shape):
            raise damaged(str(path), "its arrays differ in length")
        for ends in zip(sources, targets.batches(count), strict=True):
            yield EdgeBatch(*ends, next(weights).astype(np.float64) if weighted else None)

    return EdgeList(data.shape[0], weighted, batches), nodes


def _rows(pointers: PackedArray, entries: int, count: int) -> Iterator[NDArray[np.int64]]:
    offsets = pointers.read()
    if offsets[0] != 0 or offsets[-1] != entries or (offsets[1:] < offsets[:-1]).any():
        raise damaged(pointers.member.name, "its offsets do not fit its entries")
    for start in range(0, entries, count):
        stop = min(start + count, entries)
        first, last = np.searchsorted(offsets, np.array([start, stop - 1], offsets.dtype), side="right") - 1
        yield np.repeat(np.arange(first, last + 1), np.diff(offsets[first : last + 2].clip(start, stop)))


def _market(file: MarketFile) -> tuple[EdgeList, int]:
    if not file.listed or file.symmetry == "skew-symmetric":
        raise InputError(f"{file.path}: a graph is a Matrix Market `coordinate` file of patterns or real numbers.")
    edges = EdgeList(file.count, file.has_values, lambda _: (EdgeBatch(*entries) for entries in file.lines()))
    return edges, _square(file.path, list(file.shape))
