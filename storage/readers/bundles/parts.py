"""Edges, features and labels from the arrays that bundles keep them in."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.npz_stream import PackedArray
from graphshoal.storage.readers.sources import EdgeBatch, EdgeList, RowMatrix, sparse_spans

LABEL_ROWS = 2**20


def adjacency_edges(matrix: Any) -> EdgeList:
    """The entries of a matrix in memory. They are weights unless all are 1."""
    from scipy import sparse

    entries = sparse.coo_array(matrix)
    entries.eliminate_zeros()
    weights = entries.data.astype(np.float64) if (entries.data != 1).any() else None

    def batches(count: int) -> Iterator[EdgeBatch]:
        for start in range(0, entries.nnz, count):
            part = slice(start, start + count)
            yield EdgeBatch(entries.row[part], entries.col[part], None if weights is None else weights[part])

    return EdgeList(entries.nnz, weights is not None, batches)


def held_rows(matrix: Any, names: tuple[str, ...] | None = None) -> RowMatrix:
    """A dense or sparse matrix in memory."""
    from scipy import sparse

    is_sparse = sparse.issparse(matrix)
    rows = sparse.csr_array(matrix) if is_sparse else matrix

    def batches(count: int) -> Iterator[Any]:
        if is_sparse:
            return (rows[start:stop] for start, stop in sparse_spans(rows.indptr, count))
        return (rows[start : start + count] for start in range(0, rows.shape[0], count))

    return RowMatrix(rows.shape, int(rows.size), is_sparse, batches, names)


def packed_rows(array: PackedArray, nodes: int, names: tuple[str, ...] | None = None) -> RowMatrix:
    if len(array.shape) != 2 or array.shape[0] != nodes:
        raise InputError(f"{array.member.name} has shape {array.shape}, but needs a row for each of {nodes:,} nodes.")
    return RowMatrix((nodes, array.shape[1]), nodes * array.shape[1], False, array.batches, names)


def classes(name: str, nodes: int, batches: Iterable[NDArray[Any]]) -> NDArray[np.int32]:
    """One class a node, from class numbers (NaN or below 0: unknown) or from a 0/1 column for each class.

    A node in several classes counts as unknown, since a partition can be neither right nor wrong about it.
    """
    out, done = np.empty(nodes, np.int32), 0
    for batch in batches:
        values = batch.reshape(len(batch), -1)
        if values.shape[1] > 1:
            known, numbers = np.count_nonzero(values, axis=1) == 1, values.argmax(axis=1)
        else:
            known, numbers = values[:, 0] >= 0, values[:, 0]
        numbers = np.where(known, numbers.astype(np.float64), -1)  # masked first: NaN casts to any number
        if len(bad := np.flatnonzero((numbers != np.floor(numbers)) | (numbers >= 2**31))):
            raise InputError(f"{name}, row {done + bad[0] + 1:,}: {numbers[bad[0]]} is not a class number.")
        if done + len(batch) <= nodes:
            out[done : done + len(batch)] = numbers
        done += len(batch)
    if done != nodes:
        raise InputError(f"{name} has {done:,} labels for {nodes:,} nodes. It needs one for each.")
    return out


def packed_classes(array: PackedArray, nodes: int) -> NDArray[np.int32]:
    if array.dtype.kind in "SU":
        return classes(array.member.name, nodes, [np.unique(array.read(), return_inverse=True)[1]])
    return classes(array.member.name, nodes, array.batches(LABEL_ROWS))
