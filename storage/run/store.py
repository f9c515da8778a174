"""One stage's files: each is written whole or not at all, and is checked when it is read.

A file counts once it has a receipt: its size and hash, written after the file is in place. Receipts are
separate small files so that workers on several machines can finish blocks without talking to each other. While a file
is being written or removed, its receipt goes by another name, so that there is always one to show whose the file
is. No file without one is deleted.

What a task does for each block works on plain strings: pathlib takes several times as long, all of it under the GIL.
"""
# ruff: noqa: PTH103, PTH105, PTH106, PTH108, PTH112, PTH116, PTH123, PTH110, PTH113

import json
import mmap
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from graphshoal.errors import DamageError

_RECEIPTS = ".receipts"
_SCRATCH = ".scratch"
_UNFINISHED = "~"  # follows the name of a receipt that does not count yet, or any more
_PIECE_BYTES = 2**20  # small enough to be hashed while it is still in the cache
_MOST_TRUSTED = 2**16

# Files that this process has written or hashed, so that it does not hash them again while they are unchanged.
_trusted: dict[str, tuple[int, int, int]] = {}


def _identity(path: str) -> tuple[int, int, int]:
    stat = os.stat(path)
    return stat.st_ino, stat.st_ctime_ns, stat.st_size


def _trust(path: str, identity: tuple[int, int, int]) -> None:
    if len(_trusted) >= _MOST_TRUSTED:
        _trusted.clear()
    _trusted[path] = identity


def digest(path: Path | str, count: Callable[[int], None] = lambda size_bytes: None) -> str:
    """`count` is told of each piece that was read."""
    with open(path, "rb", buffering=0) as file:
        hasher, piece = xxhash.xxh3_64(), np.empty(_PIECE_BYTES, np.uint8).data  # a small file touches few pages
        while size := file.readinto(piece):
            hasher.update(piece[:size])
            count(size)
    return hasher.hexdigest()


def sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Store:
    """A handle that can be pickled to a worker. Names are relative, with `/` between folders."""

    folder: Path
    published: tuple[str, ...] = ()
    """Outputs that have moved up to the run folder itself. They are read there, but always written here."""
    durable: bool = True
    """False for a throw-away run, which need not survive a power cut."""

    def path(self, name: str) -> Path:
        """Where a file lies, unchecked."""
        return Path(self._place(name))

    def scratch(self) -> Path:
        """A folder for files without receipts. It is emptied when the stage starts and when it ends."""
        path = self.folder / _SCRATCH
        path.mkdir(parents=True, exist_ok=True)
        return path

    def clear_scratch(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder / _SCRATCH)

    def tidy(self) -> None:
        """Remove what a killed process left: its scratch, unfinished files, and empty folders."""
        self.clear_scratch()
        for receipt in self._listed(""):
            if _UNFINISHED in receipt:
                self._remove_unfinished(receipt)
        _remove_empty(self.folder)

    def discard(self) -> None:
        """Remove all that was written here."""
        self.remove("")
        self.tidy()

    def size_bytes(self, under: str = "") -> int:
        """Of the finished files."""
        return sum(os.stat(self._place(name)).st_size for name in self.names(under) if self.has(name))

    def has(self, name: str, hashed: str | None = None) -> bool:
        """Whether the file was finished, with this hash if one is given, and still has its size."""
        try:
            size, written = self._receipt(name)
            return os.stat(self._place(name)).st_size == size and hashed in (None, written)
        except (DamageError, FileNotFoundError):
            return False

    def intact(self, name: str, hashed: str | None = None) -> bool:
        return self.has(name, hashed) and digest(self._place(name)) == self._receipt(name)[1]

    def hash(self, name: str) -> str:
        return self._receipt(name)[1]

    def names(self, under: str = "") -> list[str]:
        """Every finished file."""
        return sorted(name for name in self._listed(under) if _UNFINISHED not in name)

    def remove(self, name: str) -> None:
        """Remove a file, or a folder of them. Nothing is removed from the run folder itself."""
        is_folder = os.path.isdir(f"{self._receipts}/{name}") or os.path.isdir(f"{self.folder}/{name}")
        for receipt in self._listed(name) if is_folder else [name]:
            if _UNFINISHED not in receipt:
                with suppress(FileNotFoundError):
                    os.replace(f"{self._receipts}/{receipt}", f"{self._receipts}/{receipt}{_UNFINISHED}")
                receipt += _UNFINISHED
            self._remove_unfinished(receipt)
        if is_folder:
            _remove_empty(f"{self._receipts}/{name}")
            _remove_empty(f"{self.folder}/{name}")

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a temporary path. What is written there becomes `name` if the block ends well."""
        with self._draft() as draft:
            yield Path(draft)
            self._commit(draft, name, digest(draft))

    def put(self, name: str, data: bytes | NDArray[Any]) -> None:
        """Write raw bytes, or an array's bytes in C order."""
        view = data if isinstance(data, bytes) else np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
        with self._draft() as draft:
            with open(draft, "wb") as file:
                file.write(view)
            self._commit(draft, name, xxhash.xxh3_64(view).hexdigest())

    def checked(self, name: str) -> Path:
        """The file's path, once its contents are known to match its receipt."""
        return Path(self._checked(name))

    def read_into(self, name: str, out: NDArray[Any]) -> None:
        """Fill a contiguous array from a file of raw bytes."""
        view = out.reshape(-1, copy=False).view(np.uint8).data
        with open(self._checked(name), "rb") as file:
            if file.readinto(view) != len(view):
                raise DamageError(file.name)

    def mapped(self, name: str, dtype: Any, in_order: bool = False) -> NDArray[Any]:
        """A file of raw bytes as a flat, read-only array that takes no anonymous memory.

        If it will be read `in_order`, the disk reads far ahead.
        """
        descriptor = os.open(self._checked(name), os.O_RDONLY)
        try:
            if not (size := os.fstat(descriptor).st_size):
                return np.frombuffer(b"", dtype)
            mapping = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
        finally:
            os.close(descriptor)
        if in_order:
            mapping.madvise(mmap.MADV_SEQUENTIAL)
        values: NDArray[Any] = np.ndarray(size, np.uint8, mapping).view(dtype)
        return values

    def save_json(self, name: str, value: Any) -> None:
        self.put(name, json.dumps(value, indent=1, allow_nan=False).encode())

    def load_json(self, name: str) -> Any:
        return json.loads(self.checked(name).read_bytes())

    def save_arrays(self, name: str, arrays: dict[str, NDArray[Any]]) -> None:
        with self.writing(name) as path, path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    def load_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        with np.load(self.checked(name)) as arrays:
            return dict(arrays)

    @property
    def _receipts(self) -> str:
        return f"{self.folder}/{_RECEIPTS}"

    def _listed(self, under: str) -> list[str]:
        start, walk = len(self._receipts) + 1, os.walk(Path(self._receipts, under))
        return [f"{parent}/{file}"[start:] for parent, _, files in walk for file in files]

    def _remove_unfinished(self, receipt: str) -> None:
        name = receipt.partition(_UNFINISHED)[0]
        if not os.path.exists(f"{self._receipts}/{name}"):
            _unlink(f"{self.folder}/{name}")
        _unlink(f"{self._receipts}/{receipt}")

    def _place(self, name: str) -> str:
        here = f"{self.folder}/{name}"
        is_up = name.partition("/")[0] in self.published and not os.path.isfile(here)
        return f"{self.folder.parent.parent}/{name}" if is_up else here

    def _checked(self, name: str) -> str:
        path = self._place(name)
        try:
            identity = _identity(path)
        except FileNotFoundError:
            raise DamageError(path) from None
        if _trusted.get(path) != identity:
            if not self.intact(name):
                raise DamageError(path)
            _trust(path, identity)
        return path

    @contextmanager
    def _draft(self) -> Iterator[str]:
        draft = _with_folder(f"{self.folder}/{_SCRATCH}/{uuid.uuid4().hex}")
        try:
            yield draft
        except BaseException:
            _unlink(draft)
            raise

    def _commit(self, draft: str, name: str, hashed: str) -> None:
        path, receipt = _with_folder(f"{self.folder}/{name}"), _with_folder(f"{self._receipts}/{name}")
        unfinished = f"{receipt}{_UNFINISHED}{draft.rpartition('/')[2]}"
        with open(unfinished, "wb") as file:
            file.write(f"{os.stat(draft).st_size} {hashed}".encode())
        if self.durable:
            sync(draft)
            sync(unfinished)
        _unlink(receipt)
        os.replace(draft, path)
        identity = _identity(path)
        os.replace(unfinished, receipt)
        _trust(path, identity)

    def _receipt(self, name: str) -> tuple[int, str]:
        try:
            with open(f"{self._receipts}/{name}", "rb", buffering=0) as file:
                size, hashed = file.readall().decode().split()
            return int(size), hashed
        except (FileNotFoundError, ValueError):
            raise DamageError(self._place(name)) from None


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _remove_empty(folder: Path | str) -> None:
    for parent, _, files in os.walk(folder, topdown=False):
        if not files:
            with suppress(OSError):
                os.rmdir(parent)


def _with_folder(path: str) -> str:
    if not os.path.isdir(folder := path.rpartition("/")[0]):
        os.makedirs(folder, exist_ok=True)
    return path
