"""Dense files in which any row can be reached directly, so that no copy of them is needed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import Member, damaged
from graphshoal.storage.readers.npz_stream import PackedArray

_SPAN_BYTES = 2**24
_GAP_BYTES = 2**15


def table_shape(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, int]:
    """Rows and columns of an array of real numbers. A vector is one column."""
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds {dtype}, not real numbers. Save numbers, or a table with a header.")
    if len(shape) not in (1, 2):
        raise InputError(f"{name} has shape {shape}. Save it with one row for each node, as nodes x features.")
    return shape[0], shape[1] if len(shape) == 2 else 1


class RowFile(ABC):
    """A matrix file in which any stretch of rows can be read. A handle that can be pickled."""

    path: Path
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    @abstractmethod
    def read(self, start: int, stop: int) -> NDArray[Any]: ...

    @property
    def reads_single_rows(self) -> bool:
        """False where a few rows cost nearly as much as many, since chunks are decoded whole or columns lie apart."""
        return False

    @property
    def decoding_bytes(self) -> int:
        """What a read takes beside its rows, however few they are."""
        return 0

    def pieces(self, start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        span = rows if self.reads_single_rows else max(self._rows_in(_SPAN_BYTES) // rows, 1) * rows
        for first in range(start, stop, span):
            held = self.read(first, min(first + span, stop))
            yield from (np.ascontiguousarray(held[at : at + rows]) for at in range(0, len(held), rows))

    def take(self, ascending_rows: NDArray[Any]) -> NDArray[Any]:
        cuts = np.diff(ascending_rows // self._rows_in(_SPAN_BYTES)) > 0
        if self.reads_single_rows:
            cuts |= np.diff(ascending_rows) > self._rows_in(_GAP_BYTES)
        spans = np.split(ascending_rows, np.flatnonzero(cuts) + 1)
        return np.concatenate([self.read(int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]] for rows in spans])

    def _rows_in(self, size_bytes: int) -> int:
        return max(size_bytes // (self.shape[1] * self.dtype.itemsize), 1)


@dataclass(frozen=True)
class FlatFile(RowFile):
    """Values that lie raw in a file. They are never mapped: a map of a file that shrinks kills the process."""

    path: Path
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    header_bytes: int = 0
    by_columns: bool = False

    @classmethod
    def of_npy(cls, path: Path) -> "FlatFile":
        """A vector is one column. The values may also be text, as ids and labels are."""
        array = PackedArray.open(Member.of(path))
        rows, columns = table_shape(str(path), array.shape, np.dtype(int) if array.dtype.kind in "US" else array.dtype)
        if path.stat().st_size < array.header_bytes + rows * columns * array.dtype.itemsize:
            raise damaged(str(path), f"it has too few values for its shape {array.shape}")
        return cls(path, (rows, columns), array.dtype, array.header_bytes, array.by_columns)

    @property
    def reads_single_rows(self) -> bool:
        return not self.by_columns

    def transposed(self) -> "FlatFile":
        return replace(self, shape=self.shape[::-1], by_columns=not self.by_columns)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        rows, columns = self.shape
        out = np.empty((stop - start, columns), self.dtype, order="F" if self.by_columns else "C")
        with self.path.open("rb") as file:
            for column, values in enumerate(out.T if self.by_columns else [out.reshape(-1)]):
                first = column * rows + start if self.by_columns else start * columns
                file.seek(self.header_bytes + first * self.dtype.itemsize)
                if file.readinto(values.view(np.uint8).data) != values.nbytes:
                    raise InputError(f"{self.path} changed while it was read. Run again once it is written.")
        return out.astype(self.dtype.newbyteorder("="), copy=False)


@dataclass(frozen=True)
class ZarrFile(RowFile):
    array: Any
    shape: tuple[int, int]
    dtype: np.dtype[Any]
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
        return cls(found, table_shape(str(path), found.shape, found.dtype), found.dtype, path)

    @property
    def decoding_bytes(self) -> int:
        """The chunks that a row runs through, as stored and as decoded."""
        return 2 * int(self.array.chunks[0]) * self.shape[1] * self.dtype.itemsize

    def read(self, start: int, stop: int) -> NDArray[Any]:
        try:
            return np.asarray(self.array[start:stop]).reshape(stop - start, -1)
        except (ValueError, RuntimeError) as error:  # what codecs raise
            raise damaged(str(self.path), error) from None
