"""Sparse files as batches of CSR rows: SciPy's npz and Matrix Market, whatever the order of their entries."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.archive import damaged
from graphshoal.storage.npz_stream import Npz
from graphshoal.storage.readers.arrays import FlatFile, table_shape
from graphshoal.storage.readers.market import MarketFile
from graphshoal.storage.sources import RowMatrix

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

    def by_rows(count: int) -> Iterator[Any]:
        from scipy import sparse

        with npz["indptr"].values(1) as ends, data.values() as values, npz["indices"].values() as columns:
            done = 0
            for start in range(0, shape[0], count):
                cuts = np.append(0, ends.take(min(count, shape[0] - start)) - done)
                if (np.diff(cuts) < 0).any() or done + cuts[-1] > data.shape[0]:
                    raise damaged(name, "its indptr does not fit its data")
                at = _inside(name, columns.take(cuts[-1]), shape[1])
                yield sparse.csr_array((values.take(cuts[-1]), at, cuts), (len(cuts) - 1, shape[1]))
                done += int(cuts[-1])

    def by_columns() -> Entries:
        offsets, done = npz["indptr"].read(), 0
        for rows, values in zip(npz["indices"].batches(_RUN_ENTRIES), data.batches(_RUN_ENTRIES), strict=True):
            yield rows, np.searchsorted(offsets, done + np.arange(len(rows)), side="right") - 1, values
            done += len(rows)

    def in_any_order() -> Entries:
        return zip(*(npz[key].batches(_RUN_ENTRIES) for key in ("row", "col", "data")), strict=True)

    unsorted = partial(_sorted_rows, name, by_columns if layout == "csc" else in_any_order, shape, scratch)
    return RowMatrix(shape, data.shape[0], True, by_rows if layout == "csr" else unsorted)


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


def _inside(name: str, places: NDArray[Any], size: int) -> NDArray[Any]:
    if len(places) and (places.min() < 0 or places.max() >= size):
        raise damaged(name, "an entry lies outside its stated shape")
    return places


def _sorted_rows(
    name: str, entries: Callable[[], Entries], shape: tuple[int, int], scratch: Path | None, count: int
) -> Iterator[Any]:
    """Sort runs of entries by row onto disk, then draw each batch of rows from all the runs."""
    from scipy import sparse

    with tempfile.TemporaryFile(dir=scratch) as spill:
        lengths = []
        for rows, columns, values in entries():
            order = np.argsort(_inside(name, rows, shape[0]), kind="stable")
            for part, dtype in (rows, np.int32), (_inside(name, columns, shape[1]), np.int32), (values, float):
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
            ends = np.array([start, min(start + count, shape[0])], np.int32)
            found = [[part[slice(*np.searchsorted(run[0], ends))] for part in run] for run in runs]
            rows, columns, values = map(np.concatenate, zip(*found, strict=True))
            yield sparse.csr_array((values, (rows - start, columns)), (int(ends[1]) - start, shape[1]))
