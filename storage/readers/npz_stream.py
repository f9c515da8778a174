"""The arrays of an npz, streamed. `np.load` reads a whole one into memory, whatever `mmap_mode` says."""

import io
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import Member, damaged, members, skip

_MOST_HEADER_BYTES = 2**14
_MOST_STREAMS = 2


@dataclass(frozen=True)
class PackedArray:
    member: Member
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_columns: bool
    header_bytes: int

    @classmethod
    def open(cls, member: Member) -> "PackedArray":
        with member.open() as stream:
            start = io.BytesIO(stream.read(_MOST_HEADER_BYTES))
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
            shape, by_columns, dtype = read_header(start)
        except (ValueError, TokenError) as error:
            raise damaged(member.name, error) from None
        return cls(member, shape, dtype, by_columns, start.tell())

    def transposed(self) -> "PackedArray":
        return replace(self, shape=self.shape[::-1], by_columns=not self.by_columns)

    def read(self) -> NDArray[Any]:
        with self.values() as values:
            return values.take(math.prod(self.shape)).reshape(self.shape, order="F" if self.by_columns else "C")

    @contextmanager
    def values(self, start: int = 0) -> Iterator["Values"]:
        """The values in their stored order, from number `start` on."""
        if self.dtype.hasobject:
            raise InputError(f"{self.member.name} holds pickled objects, which are never run. Save numbers.")
        with self.member.open() as stream:
            skip(stream, self.header_bytes + start * self.dtype.itemsize)
            yield Values(self, stream)

    def batches(self, rows: int) -> Iterator[NDArray[Any]]:
        """All rows in order, at most so many at a time."""
        n, width = self.shape[0], math.prod(self.shape[1:])
        spans = ((start, min(rows, n - start)) for start in range(0, n, rows))
        with ExitStack() as stack:
            if not self.by_columns or width == 1:
                values = stack.enter_context(self.values())
                yield from (values.take(count * width).reshape(count, *self.shape[1:]) for _, count in spans)
            elif width <= _MOST_STREAMS:
                columns = [stack.enter_context(self.values(column * n)) for column in range(width)]
                yield from (np.stack([column.take(count) for column in columns]).T for _, count in spans)
            else:  # each column's stream would have to inflate all columns before it
                spill = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stack.enter_context(self.values()).stream, spill)
                whole = np.memmap(spill, self.dtype, "r", shape=self.shape, order="F")
                native = self.dtype.newbyteorder("=")
                yield from (np.array(whole[start : start + count], native, order="C") for start, count in spans)


@dataclass(frozen=True)
class Values:
    array: PackedArray
    stream: BinaryIO

    def take(self, count: int) -> NDArray[Any]:
        out = np.empty(count, self.array.dtype)
        if self.stream.readinto(out.view(np.uint8).data) != out.nbytes:  # type: ignore[attr-defined]
            raise damaged(self.array.member.name, f"it has too few values for its shape {self.array.shape}")
        return out.astype(out.dtype.newbyteorder("="), copy=False)


class Npz:
    """Arrays by key. An archive inside a zip is read only as far as the key that is asked for."""

    def __init__(self, archive: Member) -> None:
        self.archive = archive

    def get(self, key: str) -> PackedArray | None:
        return (_found if self.archive.path else _remembered)(self.archive, key)

    def __getitem__(self, key: str) -> PackedArray:
        if (array := self.get(key)) is None:
            raise InputError(f"{self.archive.name} has no array `{key}`, which its format requires.")
        return array


def _found(archive: Member, key: str) -> PackedArray | None:
    member = next((member for name, member in members(archive) if name == f"{key}.npy"), None)
    return PackedArray.open(member) if member else None


_remembered = lru_cache(16)(_found)  # the way to an array of an inner archive leads through all before it
