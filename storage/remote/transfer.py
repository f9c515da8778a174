"""Local copies of remote inputs, and uploads.

Inputs are read several times, so each is downloaded once. A copy's folder holds the files under
`files/`, and under `state/` a part or a receipt for each, named after the server's version of it.
"""

import glob
import os
import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from functools import partial
from pathlib import Path

import xxhash

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.storage.remote import buckets, urls, web
from graphshoal.storage.remote.listing import Listing, RemoteFile
from graphshoal.storage.remote.retries import TransferError, patiently
from graphshoal.storage.run.store import sync

FILES = "files"
_PATTERN = "pattern"
_FILES_AT_ONCE = 4


def list_files(url: str) -> Listing:
    listing = patiently(url, partial(web.list_files if urls.split(url)[0] in urls.WEB else buckets.list_files, url))
    if any({"", ".", ".."}.intersection(file.name.split("/")) or "\0" in file.name for file in listing.files):
        raise InputError(f"{url} holds a name that is no local path, such as one with `..` in it. Rename that file.")
    return listing


def upload(path: Path, url: str) -> None:
    patiently(url, partial(web.upload if urls.split(url)[0] in urls.WEB else buckets.upload, path, url))


def copied(folder: Path) -> str | None:
    """The file, folder or glob that stands for a finished copy."""
    if not (folder / _PATTERN).is_file():
        return None
    pattern = (folder / _PATTERN).read_text("utf-8")
    path = folder / FILES / pattern
    return str(path) if path.exists() else f"{glob.escape(str(folder / FILES))}/{pattern}"


def copy(url: str, listing: Listing, folder: Path) -> str:
    """Make `folder` hold the listed versions and nothing else. What it has of them already is kept."""
    named = {_state_name(file): file for file in listing.files}
    missing = {name: file for name, file in named.items() if not _is_held(file, folder, name)}
    kept = {folder / FILES / file.name for name, file in named.items() if name not in missing}
    (folder / _PATTERN).unlink(missing_ok=True)
    for path in list(folder.glob("*/**/*")):
        if path.is_file() and path not in kept and not (path.parent == folder / "state" and path.stem in named):
            path.unlink()
    (folder / "state").mkdir(parents=True, exist_ok=True)
    total_bytes = sum(file.size_bytes or 0 for file in missing.values())
    needed = total_bytes - sum(path.stat().st_size for path in folder.glob("state/*.part"))
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"A copy of {url} needs {progress.size(needed)} more, and the run's disk has {progress.size(free)}. "
            "Free some, or put --out on a larger disk."
        )
    if missing:
        progress.say(f"Downloading {url}" + f" ({progress.size(needed)})" * (needed >= 2**20))
    stop = threading.Event()
    with progress.bar("download", total_bytes / 2**20, "MiB") as advance, ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        try:
            tasks = [partial(_download, url, file, folder, name, advance, stop) for name, file in missing.items()]
            list(pool.map(Context.run, [copy_context() for _ in tasks], tasks))  # the context shows the progress
        finally:
            stop.set()
    (folder / _PATTERN).write_text(listing.pattern, "utf-8")
    return str(copied(folder))


def _state_name(file: RemoteFile) -> str:
    return xxhash.xxh3_128_hexdigest(repr([file.name, file.size_bytes, file.version or uuid.uuid4()]).encode())


def _stamp(path: Path) -> str:
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}"


def _is_held(file: RemoteFile, folder: Path, name: str) -> bool:
    path, receipt = folder / FILES / file.name, folder / "state" / f"{name}.receipt"
    return path.is_file() and receipt.is_file() and receipt.read_text() == _stamp(path)


def _download(
    url: str, file: RemoteFile, folder: Path, name: str, advance: progress.Advance, stop: threading.Event
) -> None:
    part, path = folder / "state" / f"{name}.part", folder / FILES / file.name

    def attempt() -> None:
        if not file.version:
            part.write_bytes(b"")
        elif 0 < part.stat().st_size == file.size_bytes:  # asking for the last byte again confirms the version
            os.truncate(part, file.size_bytes - 1)
        with part.open("ab") as out:
            for piece in file.read(out.tell()):
                if stop.is_set():
                    raise KeyboardInterrupt
                advance(out.write(piece) / 2**20)
            if file.size_bytes not in (None, out.tell()):
                raise TransferError("its length is not the stated one")

    part.touch()
    patiently(url, attempt, lambda: part.stat().st_size)
    sync(part)
    path.parent.mkdir(parents=True, exist_ok=True)
    part.replace(path)
    part.with_suffix(".receipt").write_text(_stamp(path))
