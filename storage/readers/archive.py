"""Files in a folder, in a zip, or in a zip within a zip, read as streams and never extracted.

`zipfile` seeks to a directory at the end of an archive. Inside a deflated member that means inflating all of
it, 60 GB for papers100M, so an inner archive is walked from its start instead.
"""

import io
import struct
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from isal import isal_zlib

from graphshoal.errors import InputError

_PIECE_BYTES = 2**19  # small enough to be summed while it is still in the cache
_PIECES_AHEAD = 6
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_SIZES_FOLLOW_DATA = 0x8
_ZIP64_TAG, _SEE_ZIP64 = 1, 0xFFFFFFFF


@dataclass(frozen=True)
class Member:
    name: str
    """The path for messages, which goes on through any archives."""
    open: Callable[[], BinaryIO] = field(compare=False)
    path: Path | None = None
    """Set where it is a file of its own."""
    stamp: tuple[int, ...] = ()
    """Inside an archive: its place, size and CRC, which tell it from an earlier member of the same name."""

    @classmethod
    def of(cls, path: Path) -> "Member":
        return cls(str(path), lambda: path.open("rb"), path)


def damaged(name: str, cause: object) -> InputError:
    return InputError(f"{name} is damaged or cut short ({cause}). Download or copy it again.")


def members(archive: Member) -> Iterator[tuple[str, Member]]:
    """The files of a zip or npz by name. Stop early: reaching a later one can take long."""
    for info in _listed(archive.path) if archive.path else _walked(archive):
        name = f"{archive.name}/{info.filename}"
        stamp = (*archive.stamp, info.header_offset, info.compress_size, info.CRC)
        yield info.filename, Member(name, partial(_open, name, archive, info), stamp=stamp)


def skip(stream: BinaryIO, count: int) -> None:
    if stream.seekable():
        stream.seek(count, io.SEEK_CUR)
        return
    while count and (piece := stream.read(min(count, _PIECE_BYTES))):
        count -= len(piece)


def _listed(path: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise damaged(str(path), error) from None


def _walked(archive: Member) -> Iterator[zipfile.ZipInfo]:
    with archive.open() as stream:
        offset = 0
        while header := _local_header(stream):
            info, header_bytes = header
            if info.flag_bits & _SIZES_FOLLOW_DATA:
                raise InputError(f"{archive.name} cannot be read inside its zip. Unzip it and name the folder.")
            info.header_offset = offset
            yield info
            skip(stream, info.compress_size)
            offset += header_bytes + info.compress_size


def _local_header(stream: BinaryIO) -> tuple[zipfile.ZipInfo, int] | None:
    """The header that stands before a member's data, and its length."""
    fixed = stream.read(_LOCAL_HEADER.size)
    if len(fixed) < _LOCAL_HEADER.size or not fixed.startswith(b"PK\x03\x04"):
        return None
    _, flags, method, crc, packed, size, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(fixed)
    info = zipfile.ZipInfo(stream.read(name_bytes).decode("cp437"))
    extra = stream.read(extra_bytes)
    while len(extra) >= 20 and _SEE_ZIP64 in (size, packed):
        tag, length = struct.unpack_from("<HH", extra)
        if tag == _ZIP64_TAG:
            size, packed = struct.unpack_from("<QQ", extra, 4)
        extra = extra[4 + length :]
    info.flag_bits, info.compress_type, info.CRC = flags, method, crc
    info.compress_size, info.file_size = packed, size
    return info, len(fixed) + name_bytes + extra_bytes


def _open(name: str, archive: Member, info: zipfile.ZipInfo) -> BinaryIO:
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{name} is packed by another method than deflate. Unzip it and name the folder.")
    stream = archive.open()
    skip(stream, info.header_offset)
    if _local_header(stream) is None:
        stream.close()
        raise damaged(name, "it has no zip header")
    return io.BufferedReader(_Unpacked(name, stream, info))


class _Unpacked(io.RawIOBase):
    """A member's contents. A deflate stream cannot be split, so a thread of its own unpacks it ahead of the reader."""

    def __init__(self, name: str, packed: BinaryIO, info: zipfile.ZipInfo) -> None:
        self._packed, self._thread, self._held = packed, ThreadPoolExecutor(1), memoryview(b"")
        self._ask = partial(self._thread.submit, next, _pieces(name, packed, info), b"")
        self._coming = deque([self._ask()])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._held:
            self._held = memoryview(self._coming[0].result())
            self._coming.popleft()
            for _ in range(min(_PIECES_AHEAD - len(self._coming), 2)):  # who reads only a header wastes little
                self._coming.append(self._ask())
        count = min(len(buffer), len(self._held))
        buffer[:count], self._held = self._held[:count], self._held[count:]
        return count

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)  # the collector may call this under threading's lock
        self._packed.close()
        super().close()


def _pieces(name: str, packed: BinaryIO, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """The CRC is checked before the last is handed out."""
    inflater, packed_left, left, crc = isal_zlib.decompressobj(-15), info.compress_size, info.file_size, 0
    while left:
        if not info.compress_type:
            piece = packed.read(min(left, _PIECE_BYTES))
        else:
            if not (source := inflater.unconsumed_tail):
                source = packed.read(min(packed_left, _PIECE_BYTES // 2))
                packed_left -= len(source)
            try:
                piece = inflater.decompress(source, min(left, _PIECE_BYTES))
            except isal_zlib.error as error:
                raise damaged(name, error) from None
            if source and not piece:
                continue
        crc, left = isal_zlib.crc32(piece, crc), left - len(piece)
        if not piece or (not left and crc != info.CRC):
            raise damaged(name, "its CRC does not match")
        yield piece
