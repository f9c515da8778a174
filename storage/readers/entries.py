"""Sparse files as batches of CSR rows: SciPy's npz and Matrix Market, whatever the order of their entries."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.arrays import FlatFile, table_shape
from graphshoal.storage.readers.bundles.sparse_parts import csr_rows, inside, owners
from graphshoal.storage.readers.market import MarketFile
from graphshoal.storage.readers.npz_stream import Npz
from graphshoal.storage.readers.sources import BATCH_VALUES, RowMatrix

_RUN_ENTRIES = 2**20

Entries = Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]
"""Rows, columns and values, a bounded number at a time."""


def open_scipy_npz(npz: Npz, scratch: Path | None) -> RowMatrix:
    name, data = npz.archive.name, npz["data"]
    layout = npz["format"].read().item()
    layout = layout.decode() if isinstance(layout, bytes) else layout
    if layout not in ("csr", "csc", "coo"):
        raise InputError(f"{name} is a sparse matrix in {layout} form. Save `matrix.tocsr()` instead.")
    shape = table_shape(name, tuple(npz["shape"].read().tolist()), data.dtype)

    if layout == "csr":
        return RowMatrix(shape, data.shape[0], True, partial(csr_rows, npz["indptr"], npz["indices"], data, shape))

    def by_columns() -> Entries:
        columns = owners(npz["indptr"], data.shape[0], _RUN_ENTRIES)
        return zip(npz["indices"].batches(_RUN_ENTRIES), columns, data.batches(_RUN_ENTRIES), strict=True)

    def in_any_order() -> Entries:
        return zip(*(npz[key].batches(_RUN_ENTRIES) for key in ("row", "col", "data")), strict=True)

    unsorted = partial(_sorted_rows, name, by_columns if layout == "csc" else in_any_order, shape, scratch)
    return RowMatrix(shape, data.shape[0], True, unsorted)


def open_matrix_market(file: MarketFile, scratch: Path | None) -> RowMatrix:
    def entries() -> Entries:
        for rows, columns, *stored in file.lines():
            values = stored[0] if stored else np.ones(len(rows), np.float32)
            yield rows, columns, values
            if file.symmetry != "general":
                off = rows != columns
                yield columns[off], rows[off], values[off] * (-1 if file.symmetry == "skew-symmetric" else 1)

    def dense_rows(rows: int) -> Iterator[Any]:
        with tempfile.NamedTemporaryFile(dir=scratch) as spill:
            spill.writelines(values.tobytes() for (values,) in file.lines())
            spill.flush()
            yield from FlatFile(Path(spill.name), file.shape, np.dtype(float), 0, True).pieces(0, file.shape[0], rows)

    if not file.listed:
        return RowMatrix(file.shape, file.count, False, dense_rows)
    values = file.count * (1 if file.symmetry == "general" else 2)
    return RowMatrix(file.shape, values, True, partial(_sorted_rows, str(file.path), entries, file.shape, scratch))


def _sorted_rows(
    name: str, entries: Callable[[], Entries], shape: tuple[int, int], scratch: Path | None, count: int
) -> Iterator[Any]:
    """Sort runs of entries by row onto disk, then draw each batch of rows from all the runs."""
    from scipy import sparse

    with tempfile.TemporaryFile(dir=scratch) as spill:
        lengths = []
        for rows, columns, values in entries():
            order = np.argsort(inside(name, rows, shape[0]), kind="stable")
            for part, dtype in (rows, np.int32), (inside(name, columns, shape[1]), np.int32), (values, float):
                spill.write(part[order].astype(dtype).data)
            lengths.append(len(order))
        spill.write(bytes(16))  # an empty file cannot be mapped
        spill.flush()
        whole = np.asarray(np.memmap(spill, np.int32, "r"))
        runs = [
            (run[:length], run[length : 2 * length], run[2 * length : 4 * length].view(np.float64))
            for run, length in zip(np.split(whole, 4 * np.cumsum(lengths, dtype=int)), [*lengths, 0], strict=True)
        ]
        for start in range(0, shape[0], count):
            numbers = np.arange(start, min(start + count, shape[0]) + 1, dtype=np.int32)
            for ends in _halved([run[0] for run in runs], numbers):
                found = [[part[slice(*np.searchsorted(run[0], ends))] for part in run] for run in runs]
                rows, columns, values = map(np.concatenate, zip(*found, strict=True))
                yield sparse.csr_array((values, (rows - ends[0], columns)), (int(ends[1] - ends[0]), shape[1]))


def _halved(runs: list[NDArray[Any]], numbers: NDArray[np.int32]) -> Iterator[NDArray[np.int32]]:
    """The first and last of consecutive row numbers, or of their halves while too many entries lie between."""
    ends, middle = numbers[[0, -1]], len(numbers) // 2
    if len(numbers) <= 2 or sum(np.diff(np.searchsorted(run, ends)).item() for run in runs) <= BATCH_VALUES:
        yield ends
    else:
        yield from _halved(runs, numbers[: middle + 1])
        yield from _halved(runs, numbers[middle:])
