"""The entries of an adjacency matrix, streamed: SciPy's npz, Matrix Market, or an array."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import Member, damaged
from graphshoal.storage.readers.arrays import FlatFile
from graphshoal.storage.readers.bundles import sparse_parts
from graphshoal.storage.readers.market import MarketFile
from graphshoal.storage.readers.npz_stream import Npz
from graphshoal.storage.readers.sources import EdgeBatch, EdgeList
from graphshoal.wording import Flag

Size = tuple[int, int]

_GLANCE_ENTRIES, _LEAST_MIRRORED = 2**18, 8


def is_biadjacency(matrix: NDArray[Any]) -> bool:
    """Unlike a list of edges with several attributes, a rectangular matrix has many zeros. Its first rows tell."""
    is_shaped = matrix.ndim == 2 and matrix.dtype.kind in "biuf" and min(matrix.shape) > 3
    return is_shaped and bool(np.count_nonzero(matrix) < 0.75 * matrix.size and (matrix == 0).any(axis=0)[:2].all())


def require_two_sides(source: str, shape: Size, first: EdgeBatch | None) -> None:
    """Refuse an adjacency matrix that lacks rows or columns, going by its first entries.

    In its square part, entries have their mirror images and the diagonal is empty. Between two kinds of node, row i
    has nothing to do with column i, so the diagonal is as full as the mirror images are.
    """
    if first is None or not len(first.sources):
        return
    rows, columns = (ends[:_GLANCE_ENTRIES].astype(np.int64) for ends in first[:2])
    side = int(min(rows.max(), columns.max())) + 1
    apart = (np.maximum(rows, columns) < side) & (rows != columns)
    mirrored = np.isin(rows[apart] * side + columns[apart], columns[apart] * side + rows[apart])
    if mirrored.sum() > _LEAST_MIRRORED and mirrored.mean() > 0.4 + np.count_nonzero(rows == columns) / side:
        raise InputError(
            f"{source} is a {shape[0]:,} x {shape[1]:,} matrix, but looks like a square one that lacks "
            f"{'rows' if shape[0] < shape[1] else 'columns'}. Give all of it, or {Flag.BIPARTITE.given(True)} if its "
            "rows and columns are two kinds of node."
        )


def is_dense(shape: tuple[int, ...], corner: NDArray[Any]) -> bool:
    """Three rows of three could be weighted edges, unless they are symmetric about a diagonal of zeros."""
    if len(shape) != 2 or corner.dtype.kind not in "biuf" or shape[0] != shape[1]:
        return False
    return shape[0] > 3 or (shape[0] == 3 and np.array_equal(corner, corner.T) and not corner.diagonal().any())


def open_matrix(path: Path) -> tuple[EdgeList, Size] | None:
    """The entries and the shape; None for a file that is no adjacency matrix."""
    if path.suffix.lower() == ".npz":
        return _scipy(path)
    if path.suffix.lower() == ".npy":
        array = FlatFile.of_npy(path)
        corner = array.read(0, 3) if array.shape == (3, 3) else np.empty(0, array.dtype)
        is_wide = len(array.shape) == 2 and min(array.shape) > 3
        is_matrix = is_dense(array.shape, corner) or (
            is_wide and is_biadjacency(array.read(0, min(array.shape[0], 64)))
        )
        return _dense(array) if is_matrix else None
    return _market(file) if (file := MarketFile.open(path)) else None


def _dense(matrix: FlatFile) -> tuple[EdgeList, Size]:
    nodes, width = matrix.shape

    def batches(count: int) -> Iterator[EdgeBatch]:
        step = max(count // width, 1)
        for number, piece in enumerate(matrix.pieces(0, nodes, step)):
            rows, columns = np.nonzero(piece)
            yield EdgeBatch(rows + number * step, columns, piece[rows, columns].astype(np.float64))

    top = matrix.read(0, min(nodes, 64))
    return EdgeList(int(np.count_nonzero(top)) * nodes // len(top), True, batches), (nodes, width)


def _scipy(path: Path) -> tuple[EdgeList, Size]:
    npz = Npz(Member.of(path))
    stored = npz.get("format")
    kind = stored.read().astype(str).item() if stored else None
    if kind not in ("csr", "csc", "coo"):
        raise InputError(
            f"{path} is not a sparse matrix in CSR, CSC or COO format. "
            "Save one with scipy.sparse.save_npz, or save the edge list with numpy.save."
        )
    shape, data = tuple(npz["shape"].read().tolist()), npz["data"]
    if len(shape) != 2:
        raise InputError(f"{path} has the shape {shape}, but an adjacency matrix has rows and columns.")
    if kind != "coo":
        entries = sparse_parts.edges(partial(sparse_parts.owners, npz["indptr"], data.shape[0]), npz["indices"], data)
        return _transposed(entries) if kind == "csc" else entries, shape
    if npz["row"].shape != data.shape:
        raise damaged(str(path), "its arrays differ in length")
    return sparse_parts.edges(npz["row"].batches, npz["col"], data), shape


def _transposed(entries: EdgeList) -> EdgeList:
    def batches(count: int) -> Iterator[EdgeBatch]:
        return (EdgeBatch(targets, sources, weights) for sources, targets, weights in entries.batches(count))

    return EdgeList(entries.count, entries.weighted, batches)


def _market(file: MarketFile) -> tuple[EdgeList, Size]:
    if not file.listed or file.symmetry == "skew-symmetric":
        raise InputError(f"{file.path}: a graph is a Matrix Market `coordinate` file of patterns or real numbers.")
    edges = EdgeList(file.count, file.has_values, lambda _: (EdgeBatch(*entries) for entries in file.lines()))
    return edges, file.shape
