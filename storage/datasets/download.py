"""Downloads that go on where they stopped.

A file gets its name only once it has passed its check. What has arrived is deleted in one case alone: the server has
confirmed its length, and it can be read but fails the check twice.
"""

import bz2
import errno
import gzip
import hashlib
import os
import re
import shutil
import time
import zipfile
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from graphshoal import progress
from graphshoal.errors import GraphshoalError
from graphshoal.storage.run.store import sync

_PIECE_BYTES = 2**16
_TIMEOUT_SECONDS = 60
_PAUSES_SECONDS = (0, 1, 4, 8, 15, 30, 60, 120)
"""The waits before each new try. They start again whenever new bytes arrive."""
_HASTY_TRIES = 3
"""How many of those are spent on a failure that time is unlikely to heal."""
_LONGEST_PAUSE_SECONDS = 900
_BUSY = (408, 425, 429, 500, 502, 503, 504)


class _TryFailed(Exception):
    def __init__(self, cause: str, retries: int = _HASTY_TRIES, least_pause_seconds: float = 0) -> None:
        super().__init__(cause)
        self.retries, self.least_pause_seconds = retries, least_pause_seconds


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
    import requests

    draft.touch()
    first_bytes = most_bytes = draft.stat().st_size
    failures = 0
    while True:
        try:
            total = _request(remote.address(), draft, path.name)
            if total is not None and draft.stat().st_size >= total:
                return _intact(remote, draft) or _intact(remote, draft)
            if total is None and _intact(remote, draft):  # without a length, only the check tells a cut from the end
                return True
            failure = _TryFailed("it ended early")
        except _TryFailed as error:
            failure = error
        except requests.RequestException as error:  # a server that has sent bytes is worth waiting for
            has_sent = draft.stat().st_size > first_bytes
            failure = _TryFailed(type(error).__name__, len(_PAUSES_SECONDS) if has_sent else _HASTY_TRIES)
        if (held := draft.stat().st_size) > most_bytes:
            most_bytes, failures = held, 0
        if failures >= failure.retries:
            raise GraphshoalError(
                f"{remote.address()} could not be downloaded ({failure}). Run the same command again to go on from "
                f"the {progress.size(held)} kept in {draft}, or put the file at {path}."
            )
        if pause := min(max(_PAUSES_SECONDS[failures], failure.least_pause_seconds), _LONGEST_PAUSE_SECONDS):
            progress.say(f"  {path.name}: {failure}; trying again in {pause:.0f} s")
            time.sleep(pause)
        failures += 1


def _request(url: str, draft: Path, label: str) -> int | None:
    """Add one answer's bytes to the draft, and return the length of the whole file if the server states it."""
    import requests

    held = draft.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={held}-"} if held else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        start, total = _span(response, held)
        if response.status_code == requests.codes.range_not_satisfiable:
            return held if total is None else total
        _require_success(response)
        if total and total - held > (free := shutil.disk_usage(draft.parent).free):
            raise GraphshoalError(
                f"{label} needs {progress.size(total - held)} more, but {draft.parent} has "
                f"{progress.size(free)} free. Set GRAPHSHOAL_DATA to a larger disk."
            )
        pieces = response.iter_content(_PIECE_BYTES)
        with draft.open("r+b") as file, progress.bar(label, (total or 0) / 1e6, "MB", start / 1e6) as advance:
            # A server that ignores the range starts again. Its bytes go over those held, which are never cut short.
            file.seek(start)
            first = next(pieces, b"")
            is_the_file = first.startswith(file.read(len(first))) if total is None else total >= held
            if start > held or not is_the_file:
                raise _TryFailed("the answer is not the file that was begun; if that has changed, delete the part")
            file.seek(start)
            for piece in chain([first], pieces):
                file.write(piece)
                advance(len(piece) / 1e6)
    return total


def _span(response: Any, held: int) -> tuple[int, int | None]:
    """Where the answer starts in the file, and the file's length."""
    stated = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
    if stated:
        return int(stated[1] or held), int(stated[2]) if stated[2] else None
    start, length = held if response.status_code == 206 else 0, response.headers.get("Content-Length", "")
    return start, start + int(length) if length.isdecimal() and response.ok else None


def _require_success(response: Any) -> None:
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    status = response.status_code
    if status in _BUSY:
        try:
            pause = Retry().get_retry_after(response) or 0
        except InvalidHeader:
            pause = 0
        raise _TryFailed(f"HTTP {status}", len(_PAUSES_SECONDS), pause)
    if status not in (200, 206):
        raise _TryFailed(f"HTTP {status}", _HASTY_TRIES if status >= 500 else 0)
    if response.headers.get("Content-Type", "").lower().startswith("text/html"):
        raise _TryFailed("a web page came in its place, as from a proxy or a network that wants a login")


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
        while piece := stream.read(16 * _PIECE_BYTES):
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
