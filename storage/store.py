"""One stage's files: each is written whole or not at all, and is checked when it is read.

A file counts once it has a receipt: its size and hash, written after the file is in place. Receipts are
separate small files so that workers on several machines can finish blocks without talking to each other.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from graphshoal.errors import DamageError

_RECEIPTS = ".receipts"
_SCRATCH = ".scratch"
_PIECE_BYTES = 2**20  # small enough to be hashed while it is still in the cache

# Files that this process has hashed, so that a sweep does not hash them again while they are unchanged.
_trusted: set[tuple[Path, int, int, str]] = set()


def digest(path: Path) -> str:
    hasher, piece = xxhash.xxh3_64(), memoryview(bytearray(_PIECE_BYTES))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(piece):
            hasher.update(piece[:count])
    return hasher.hexdigest()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Store:
    """A handle that can be pickled to a worker. Names are relative, with `/` between folders."""

    folder: Path
    published: tuple[str, ...] = ()
    """Names that have moved up to the run folder itself, where users find them."""
    durable: bool = True
    """False for a throw-away run, which need not survive a power cut."""

    def path(self, name: str) -> Path:
        """Where a file lies, unchecked."""
        return (self.folder.parent.parent if name.split("/")[0] in self.published else self.folder) / name

    def scratch(self) -> Path:
        """A folder for files without receipts. It is emptied when the stage starts and when it ends."""
        path = self.folder / _SCRATCH
        path.mkdir(parents=True, exist_ok=True)
        return path

    def clear_scratch(self) -> None:
        delete(self.folder / _SCRATCH)

    def tidy(self) -> None:
        """Remove what a killed process left: its scratch, files without receipts, and empty folders."""
        self.clear_scratch()
        finished = {self.folder / part / name for name in self.names() for part in ("", _RECEIPTS)}
        for parent, _, files in os.walk(self.folder, topdown=False):
            for path in {Path(parent, file) for file in files} - finished:
                path.unlink()
            if not any(Path(parent).iterdir()):
                Path(parent).rmdir()

    def size_bytes(self, under: str = "") -> int:
        """Of the finished files."""
        return sum(self.path(name).stat().st_size for name in self.names(under) if self.has(name))

    def has(self, name: str, hashed: str | None = None) -> bool:
        """Whether the file was finished, with this hash if one is given, and still has its size."""
        try:
            size, written = self._receipt(name)
            return self.path(name).stat().st_size == size and hashed in (None, written)
        except (DamageError, FileNotFoundError):
            return False

    def intact(self, name: str, hashed: str | None = None) -> bool:
        return self.has(name, hashed) and digest(self.path(name)) == self._receipt(name)[1]

    def hash(self, name: str) -> str:
        return self._receipt(name)[1]

    def names(self, under: str = "") -> list[str]:
        """Every finished file."""
        receipts = self.folder / _RECEIPTS
        return sorted(
            (Path(parent) / file).relative_to(receipts).as_posix()
            for parent, _, files in os.walk(receipts / under)
            for file in files
        )

    def remove(self, name: str) -> None:
        """Remove a file, or a folder of them."""
        delete(self.folder / _RECEIPTS / name)
        delete(self.path(name))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a temporary path. What is written there becomes `name` if the block ends well."""
        with self._draft() as draft:
            yield draft
            self._commit(draft, name, digest(draft))

    def put(self, name: str, data: bytes | NDArray[Any]) -> None:
        """Write raw bytes, or an array's bytes in C order."""
        view = data if isinstance(data, bytes) else np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
        with self._draft() as draft:
            draft.write_bytes(view)
            self._commit(draft, name, xxhash.xxh3_64(view).hexdigest())

    def checked(self, name: str) -> Path:
        """The file's path, once its contents are known to match its receipt."""
        path = self.path(name)
        if not self.has(name):
            raise DamageError(str(path))
        stat, expected = path.stat(), self._receipt(name)[1]
        identity = (path, stat.st_ino, stat.st_ctime_ns, expected)
        if identity not in _trusted:
            if digest(path) != expected:
                raise DamageError(str(path))
            if self.durable:
                _trusted.add(identity)
        return path

    def read_into(self, name: str, out: NDArray[Any]) -> None:
        """Fill a contiguous array from a file of raw bytes."""
        view = out.reshape(-1, copy=False).view(np.uint8).data
        with self.checked(name).open("rb") as file:
            if file.readinto(view) != len(view):
                raise DamageError(file.name)

    def mapped(self, name: str, dtype: Any) -> NDArray[Any]:
        """A file of raw bytes as a flat, read-only array that takes no anonymous memory."""
        path = self.checked(name)
        if path.stat().st_size == 0:
            return np.frombuffer(b"", dtype)
        return np.asarray(np.memmap(path, dtype, mode="r"))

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

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self.scratch() / uuid.uuid4().hex
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _commit(self, draft: Path, name: str, hashed: str) -> None:
        path, receipt = self.path(name), self.folder / _RECEIPTS / name
        size = draft.stat().st_size
        path.parent.mkdir(parents=True, exist_ok=True)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        if self.durable:
            sync(draft)
        receipt.unlink(missing_ok=True)
        draft.replace(path)
        draft.write_text(f"{size} {hashed}")
        if self.durable:
            sync(draft)
        draft.replace(receipt)

    def _receipt(self, name: str) -> tuple[int, str]:
        try:
            size, hashed = (self.folder / _RECEIPTS / name).read_text().split()
            return int(size), hashed
        except (FileNotFoundError, ValueError):
            raise DamageError(str(self.path(name))) from None
