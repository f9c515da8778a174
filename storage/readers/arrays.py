"""Dense files in which any row can be reached directly, so that no copy of them is needed."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import Member, damaged
from graphshoal.storage.readers.npz_stream import PackedArray

_ZARR_SPAN_BYTES = 2**24


def table_shape(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, int]:
    """Rows and columns of an array of real numbers. A vector is one column."""
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds {dtype}, not real numbers. Save numbers, or a table with a header.")
    if len(shape) not in (1, 2):
        raise InputError(f"{name} has shape {shape}. Save it with one row for each node, as nodes x features.")
    return shape[0], shape[1] if len(shape) == 2 else 1


@dataclass(frozen=True)
class FlatFile:
    """Values that lie raw in a file. A handle that can be pickled."""

    path: Path
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    header_bytes: int = 0
    by_columns: bool = False

    @classmethod
    def of_npy(cls, path: Path) -> "FlatFile":
        array = PackedArray.open(Member.of(path))
        rows, columns = table_shape(str(path), array.shape, array.dtype)
        if path.stat().st_size < array.header_bytes + rows * columns * array.dtype.itemsize:
            raise damaged(str(path), f"it has too few values for its shape {array.shape}")
        return cls(path, (rows, columns), array.dtype, array.header_bytes, array.by_columns)

    def pieces(self, start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        columns = self.shape[1]
        if self.by_columns:
            whole = self._mapped(mmap.MADV_NORMAL)
            yield from (np.ascontiguousarray(whole[at : min(at + rows, stop)]) for at in range(start, stop, rows))
            return
        with self.path.open("rb") as file:
            file.seek(self.header_bytes + start * columns * self.dtype.itemsize)
            for at in range(start, stop, rows):
                piece = np.empty((min(rows, stop - at), columns), self.dtype)
                if file.readinto(piece.reshape(-1).view(np.uint8).data) != piece.nbytes:
                    raise damaged(str(self.path), "it shrank while it was read")
                yield piece

    def take(self, ascending_rows: NDArray[Any]) -> NDArray[Any]:
        # Reading ahead of rows that lie far apart would read the whole file.
        apart = (ascending_rows[-1] - ascending_rows[0]) / len(ascending_rows) * self.shape[1] * self.dtype.itemsize
        advice = mmap.MADV_RANDOM if apart > 2**16 and not self.by_columns else mmap.MADV_NORMAL
        rows: NDArray[Any] = self._mapped(advice)[ascending_rows]
        return rows

    def _mapped(self, advice: int) -> NDArray[Any]:
        with self.path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.madvise(advice)
        return np.ndarray(self.shape, self.dtype, mapping, self.header_bytes, order="F" if self.by_columns else "C")


@dataclass(frozen=True)
class ZarrFile:
    array: Any
    shape: tuple[int, int]
    path: Path

    @classmethod
    def open(cls, path: Path) -> "ZarrFile":
        import zarr

        try:
            found: Any = zarr.open(path, mode="r")
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(str(path), error) from None
        if isinstance(found, zarr.Group):
            arrays = dict(found.arrays())
            if len(arrays) != 1:
                raise InputError(
                    f"{path} is a Zarr group with the arrays {sorted(arrays)}. Name one, as {path / 'NAME'}."
                )
            (found,) = arrays.values()
        return cls(found, table_shape(str(path), found.shape, found.dtype), path)

    def pieces(self, start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        span = max(self._span_rows() // rows, 1) * rows
        for first in range(start, stop, span):
            held = self._read(first, min(first + span, stop))
            yield from (held[at : at + rows] for at in range(0, len(held), rows))

    def take(self, ascending_rows: NDArray[Any]) -> NDArray[Any]:
        spans = np.split(ascending_rows, np.flatnonzero(np.diff(ascending_rows // self._span_rows())) + 1)
        return np.concatenate([self._read(rows[0], rows[-1] + 1)[rows - rows[0]] for rows in spans])

    def _span_rows(self) -> int:
        """Chunks are decoded whole, so they are read many rows at a time."""
        return max(_ZARR_SPAN_BYTES // (self.shape[1] * int(self.array.dtype.itemsize)), 1)

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        try:
            return np.asarray(self.array[int(start) : int(stop)]).reshape(stop - start, -1)
        except (ValueError, RuntimeError) as error:  # what codecs raise
            raise damaged(str(self.path), error) from None
