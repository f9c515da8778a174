"""Downloads of the public data sets, which are known by their checksums and not by a server's versions.

A file gets its name only once it has passed its check. What has arrived is deleted in one case alone: the server has
confirmed its length, and it can be read but fails the check twice.
"""

import bz2
import errno
import gzip
import hashlib
import os
import shutil
import zipfile
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from graphshoal import progress
from graphshoal.errors import GraphshoalError, InputError
from graphshoal.storage.remote import urls
from graphshoal.storage.remote.retries import TransferError, patiently
from graphshoal.storage.run.store import sync

_PIECE_BYTES = 2**20


@dataclass(frozen=True)
class Remote:
    url: str
    name: str
    """Where it is kept, below the data folder or a mirror."""
    sha256: str | None = None
    """Without one, the file must be of a format that carries its own checksums."""

    def address(self) -> str:
        mirror = os.environ.get("GRAPHSHOAL_MIRROR")
        return urls.public(f"{mirror.rstrip('/')}/{self.name}") if mirror else self.url


def download(remote: Remote, folder: Path) -> Path:
    from filelock import FileLock

    path = folder / remote.name
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft(path)
    with FileLock(draft.with_suffix(".lock")):
        if path.exists():
            return path
        for _ in range(2):
            if _complete(remote, draft, path):
                sync(draft)
                return draft.replace(path)
            draft.unlink()
            progress.say(f"  {remote.name} failed its check and was deleted")
    raise GraphshoalError(f"{remote.address()} arrived damaged twice. Try again later, or put a good copy at {path}.")


def arrived_bytes(remote: Remote, folder: Path) -> int:
    path = folder / remote.name
    return next((file.stat().st_size for file in (path, _draft(path)) if file.exists()), 0)


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")  # hidden from the globs that find data sets


def _complete(remote: Remote, draft: Path, path: Path) -> bool:
    """Fetch the rest of the file, and say whether the whole passes its check."""

    def attempt() -> bool:
        total = _extend(remote.address(), draft, path.name)
        if total is not None and draft.stat().st_size >= total:
            return _intact(remote, draft) or _intact(remote, draft)
        if total is None and _intact(remote, draft):  # without a length, only the check tells a cut from the end
            return True
        raise TransferError("it ended early")

    draft.touch()
    try:
        return patiently(remote.address(), attempt, lambda: draft.stat().st_size)
    except InputError as refusal:  # the address is not the user's
        raise GraphshoalError(f"{refusal} Run the same command again later, or put the file at {path}.") from None
    except GraphshoalError as error:
        raise GraphshoalError(f"{error} A copy from elsewhere can be put at {path}.") from None


def _extend(url: str, draft: Path, label: str) -> int | None:
    """Add one answer's bytes to the draft, and return the length of the whole file if the server states it."""
    from graphshoal.storage.remote import web

    with web.rest(url, held := draft.stat().st_size) as answer:
        start, total = answer.start, answer.size_bytes
        if total and total - held > (free := shutil.disk_usage(draft.parent).free):
            raise GraphshoalError(
                f"{label} needs {progress.size(total - held)} more, but {draft.parent} has "
                f"{progress.size(free)} free. Set GRAPHSHOAL_DATA to a larger disk."
            )
        with draft.open("r+b") as file, progress.bar(label, (total or 0) / 1e6, "MB", start / 1e6) as advance:
            # A server that ignores the range starts again. Its bytes go over those held, which are never cut short.
            file.seek(start)
            first = next(answer.pieces, b"")
            is_the_file = first.startswith(file.read(len(first))) if total is None else total >= held
            if start > held or not (is_the_file or start == held):
                raise TransferError(f"the answer is not the file that was begun; if that has changed, delete {draft}")
            file.seek(start)
            for piece in chain([first], answer.pieces):
                file.write(piece)
                advance(len(piece) / 1e6)
    return total


def _intact(remote: Remote, draft: Path) -> bool:
    try:
        if remote.sha256:
            with draft.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == remote.sha256
        _CHECKS[Path(remote.name).suffix](draft)
    except Exception as error:  # each format's reader has its own ways to refuse a file
        for cause in (error, error.__context__):
            # A damaged offset makes a seek fail with EINVAL. Other errors of the system say nothing of the bytes.
            if isinstance(cause, MemoryError) or getattr(cause, "errno", None) not in (None, errno.EINVAL):
                raise GraphshoalError(
                    f"{draft} could not be checked ({cause!r}). It is kept: run the same command again."
                ) from None
        return False
    return draft.stat().st_size > 0


def _drain(stream: Any, advance: progress.Advance = lambda _: None) -> None:
    with stream:
        while piece := stream.read(_PIECE_BYTES):
            advance(len(piece) / 1e6)


def _check_zip(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        total = sum(info.file_size for info in archive.infolist())
        with progress.bar("checking CRCs", total / 1e6, "MB") as advance:
            for info in archive.infolist():
                _drain(archive.open(info), advance)


def _check_mat(path: Path) -> None:
    """Version 7 deflates each variable, with a checksum."""
    from scipy.io import loadmat

    loadmat(path, appendmat=False)


_CHECKS = {
    ".zip": _check_zip,
    ".npz": _check_zip,
    ".gz": lambda path: _drain(gzip.open(path)),  # noqa: SIM115
    ".bz2": lambda path: _drain(bz2.open(path)),  # noqa: SIM115
    ".mat": _check_mat,
}
