"""Downloads that go on where they stopped. A file gets its name only once it has passed its check."""

import bz2
import gzip
import hashlib
import os
import shutil
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphshoal import progress
from graphshoal.errors import GraphshoalError
from graphshoal.storage.run.store import sync

_PIECE_BYTES = 2**20
_TIMEOUT_SECONDS = 60
_PAUSES_SECONDS = (0, 1, 4)
"""Waits before each new try at a connection that brings nothing new."""


@dataclass(frozen=True)
class Remote:
    url: str
    name: str
    """Where it is kept, below the data folder or a mirror."""
    sha256: str | None = None
    """Without one, the file must be of a format that carries its own checksums."""

    def address(self) -> str:
        mirror = os.environ.get("GRAPHSHOAL_MIRROR")
        return f"{mirror.rstrip('/')}/{self.name}" if mirror else self.url


def download(remote: Remote, folder: Path) -> Path:
    from filelock import FileLock

    path = folder / remote.name
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft(path)
    with FileLock(draft.with_suffix(".lock")):
        if path.exists():
            return path
        for _ in range(2):
            _complete(remote.address(), draft, path)
            if _intact(remote, draft):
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


def _complete(url: str, draft: Path, path: Path) -> None:
    import requests

    draft.touch()
    most_bytes, pauses = draft.stat().st_size, iter(_PAUSES_SECONDS)
    while True:
        try:
            return _request(url, draft, path.name)
        except requests.RequestException as error:
            if draft.stat().st_size > most_bytes:
                most_bytes, pauses = draft.stat().st_size, iter(_PAUSES_SECONDS)
            status = None if error.response is None else error.response.status_code
            if (pause := next(pauses, None)) is None or (status and status < 500):
                cause = f"HTTP {status}" if status else type(error).__name__
                raise GraphshoalError(
                    f"{url} could not be downloaded ({cause}). Run the same command again to go on from "
                    f"{progress.size(draft.stat().st_size)}, or put the file at {path}."
                ) from None
            time.sleep(pause)


def _request(url: str, draft: Path, label: str) -> None:
    import requests

    held = draft.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={held}-"} if held else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            return  # nothing follows what is held; the check decides whether that is the file
        response.raise_for_status()
        start = held if response.status_code == requests.codes.partial_content else 0
        total = start + int(response.headers.get("Content-Length", 0))
        if total - held > (free := shutil.disk_usage(draft.parent).free):
            raise GraphshoalError(
                f"{label} needs {progress.size(total - held)} more, but {draft.parent} has "
                f"{progress.size(free)} free. Set GRAPHSHOAL_DATA to a larger disk."
            )
        with (
            draft.open("ab" if start else "wb") as file,
            progress.bar(label, total / 1e6, "MB", start / 1e6) as advance,
        ):
            for piece in response.iter_content(_PIECE_BYTES // 16):
                file.write(piece)
                advance(len(piece) / 1e6)


def _intact(remote: Remote, draft: Path) -> bool:
    if remote.sha256:
        with draft.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == remote.sha256
    check = _CHECKS[Path(remote.name).suffix]
    try:
        check(draft)
    except Exception:  # each format's reader has its own ways to refuse a file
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
