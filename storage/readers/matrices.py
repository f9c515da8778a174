"""Features whose row i belongs to node i: npy, npz, Zarr, LIBSVM, Matrix Market and bundles."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import Member, members
from graphshoal.storage.readers.arrays import FlatFile, RowFile, ZarrFile, table_shape
from graphshoal.storage.readers.bundles import open_bundle
from graphshoal.storage.readers.entries import open_matrix_market, open_scipy_npz
from graphshoal.storage.readers.libsvm import is_libsvm, open_libsvm
from graphshoal.storage.readers.market import MarketFile
from graphshoal.storage.readers.npz_stream import Npz, PackedArray
from graphshoal.storage.readers.sources import RowMatrix
from graphshoal.storage.run.earlier_run import EarlierRun

MOST_DENSE_COLUMNS = 2**17
MOST_SPARSE_COLUMNS = 2**31 - 1
LARGEST = 1e30

_FEATURE_KEYS = ("x", "features", "feature", "feat", "feats", "node_feat", "embeddings")
_PIECE_VALUES = 2**19
_MOST_PIECE_ROWS = 4096


@dataclass(frozen=True)
class SeekableMatrix(RowMatrix):
    file: RowFile | None = None


def open_matrix(source: str, scratch: Path | None = None) -> RowMatrix | None:
    """None where the source is a table. Entries that need sorting pass through a file in `scratch`."""
    matrix = _opened(source, scratch)
    if matrix is not None:
        check_width(source, matrix.shape, matrix.sparse)
    return matrix


def check_width(name: str, shape: tuple[int, int], sparse: bool) -> None:
    if 0 in shape:
        raise InputError(f"{name} is empty: its shape is {shape}.")
    if shape[1] > (most := MOST_SPARSE_COLUMNS if sparse else MOST_DENSE_COLUMNS):
        fix = "Hash or drop columns." if sparse else "Rows must be nodes: transpose it, or save it as sparse."
        raise InputError(f"{name} has {shape[1]:,} columns, and the limit is {most:,}. {fix}")


def piece_rows(shape: tuple[int, int], values: int) -> int:
    """How many rows are worked on at once. It follows from the file alone, so results do not vary."""
    return min(max(_PIECE_VALUES * shape[0] // max(values, 1), 1), _MOST_PIECE_ROWS)


def checked(name: str, rows: Any, numbers: Any) -> Any:
    """The rows as floats, without repeated entries. `numbers[i]` is the place of row i in the file."""
    dtype = np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64
    dense = isinstance(rows, np.ndarray)
    rows = rows.astype(dtype, copy=False)
    if not dense and not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    values = rows if dense else rows.data
    if not (values.min(initial=0) >= -LARGEST and values.max(initial=0) <= LARGEST):
        at = int(np.argmin(np.abs(values) <= LARGEST))
        row, column = (
            divmod(at, rows.shape[1]) if dense else (np.searchsorted(rows.indptr, at, "right") - 1, rows.indices[at])
        )
        value = f"{values.flat[at]:g}".replace("nan", "NaN").replace("inf", "infinity")
        raise InputError(
            f"{name}, row {numbers[row]}, column {column} (counting from 0): the value is {value}. "
            f"Features must be finite, and within ±{LARGEST:g}. Replace it, for example with its column's mean."
        )
    return rows


def _opened(source: str, scratch: Path | None) -> RowMatrix | None:
    path = Path(source)
    suffix = path.suffix.lower()
    if run := EarlierRun.open(source):  # with ids of its own, it is a table
        return None if run.ids.stored else _seekable(ZarrFile.open(run.embeddings.store.path(run.embeddings.name)))
    if any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup")):
        return _seekable(ZarrFile.open(path))
    if bundle := open_bundle(source):
        if bundle.features is None:
            raise InputError(f"{source} holds no features. Leave --features out to cluster the graph alone.")
        return bundle.features()
    if not path.is_file():
        return None
    if suffix == ".npy":
        return _seekable(FlatFile.of_npy(path))
    if suffix == ".npz":
        return _open_npz(path, scratch)
    if market := MarketFile.open(path):
        return open_matrix_market(market, scratch)
    return open_libsvm(path) if is_libsvm(source) else None


def _seekable(file: RowFile) -> RowMatrix:
    rows, columns = table_shape(str(file.path), file.shape, file.dtype)
    return SeekableMatrix(file.shape, rows * columns, False, partial(file.pieces, 0, rows), file=file)


def _open_npz(path: Path, scratch: Path | None) -> RowMatrix:
    found = {name.removesuffix(".npy"): member for name, member in members(Member.of(path)) if name.endswith(".npy")}
    if {"format", "shape", "data"} <= set(found):
        return open_scipy_npz(Npz(Member.of(path)), scratch)
    arrays = {key: PackedArray.open(member) for key, member in found.items()}
    named = [key for key in arrays if key.lower() in _FEATURE_KEYS]
    keys = named or [key for key, array in arrays.items() if len(array.shape) == 2] or list(arrays)
    if len(keys) != 1:
        raise InputError(f"{path} holds the arrays {list(arrays)}. Save the features alone, or under the key `x`.")
    array = arrays[keys[0]]
    shape = table_shape(array.member.name, array.shape, array.dtype)

    def batches(count: int) -> Iterator[Any]:
        return replace(array, shape=shape).batches(count)

    return RowMatrix(shape, shape[0] * shape[1], False, batches)
