"""Amazon S3, Google Cloud Storage and servers that speak their protocols, through Arrow's file systems."""

import glob
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from pyarrow import fs

from graphshoal.errors import InputError
from graphshoal.storage.remote import urls
from graphshoal.storage.remote.listing import Listing, RemoteFile, changed
from graphshoal.storage.remote.retries import TransferError

MOST_FILES = 10**6
_REQUESTS_AT_ONCE = 16
_TIMEOUT_SECONDS = 60
_PIECE_BYTES = 2**23
_LAKE_MARKERS = ("_delta_log", ".hoodie", "metadata")


def list_files(url: str) -> Listing:
    with _explained(url, "read"):
        system, path = _connect(url)
        steps, info = path.split("/"), system.get_file_info(path)
        first_wild = next((at for at, step in enumerate(steps) if glob.has_magic(step)), len(steps))
        depth = first_wild if 0 < first_wild < len(steps) and info.type == fs.FileType.NotFound else len(steps) - 1
        if info.type == fs.FileType.NotFound:
            found = list(_matching(system, "/".join(steps[:depth]), steps[depth:])) if first_wild == depth > 0 else []
        else:
            found = [info] if info.is_file else _below(system, path)
        if not found:
            raise InputError(f"{url}: no such file or folder.")
        if len(found) > MOST_FILES:
            raise InputError(f"{url} has {len(found):,} files. The limit is {MOST_FILES:,}.")
        if not info.is_file:
            _require_whole_tables(url, system, found, path)
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            files = pool.map(partial(_described, url, system, depth), sorted(found, key=lambda file: file.path))
            return Listing(list(files), "/".join(steps[depth:]))


def upload(path: Path, url: str) -> None:
    """An object appears only once all of it has arrived."""
    with _explained(url, "written"):
        system, key = _connect(url)
        fs.copy_files(str(path), key, source_filesystem=fs.LocalFileSystem(), destination_filesystem=system)


def _connect(url: str) -> tuple[Any, str]:
    """Each vendor's own library finds the credentials. The variables for another server are the vendors' too."""
    scheme, rest = urls.split(url)
    path, anonymous = rest.removeprefix(urls.ANONYMOUS).strip("/"), rest.startswith(urls.ANONYMOUS)
    if scheme == "gs":
        server = os.environ.get("STORAGE_EMULATOR_HOST")
        protocol, _, host = (server or "").rpartition("://")
        options = {"endpoint_override": host.rstrip("/"), "scheme": protocol or "http"} if server else {}
        patience = timedelta(seconds=_TIMEOUT_SECONDS)
        return fs.GcsFileSystem(anonymous=anonymous or bool(server), retry_time_limit=patience, **options), path
    if server := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        options = {"endpoint_override": server.rstrip("/"), "region": region}
    else:
        options = {"region": fs.resolve_s3_region(path.partition("/")[0])}
    return fs.S3FileSystem(anonymous=anonymous, request_timeout=_TIMEOUT_SECONDS, **options), path


def _below(system: Any, folder: str) -> list[Any]:
    return [info for info in system.get_file_info(fs.FileSelector(folder, True, recursive=True)) if info.is_file]


def _matching(system: Any, folder: str, pattern: list[str]) -> Iterator[Any]:
    """Lists no folder that the pattern rules out. From Google, Arrow gets folders only in a listing of all below."""
    if pattern[0] == "**" or isinstance(system, fs.GcsFileSystem):
        found = _below(system, folder)
        yield from (info for info in found if urls.matches(info.path[len(folder) + 1 :].split("/"), pattern))
        return
    for info in system.get_file_info(fs.FileSelector(folder, allow_not_found=True)):
        if not urls.matches([info.base_name], pattern[:1]):
            continue
        if not info.is_file:
            yield from _matching(system, info.path, pattern[1:] or ["**"])
        elif not pattern[1:]:
            yield info


def _require_whole_tables(url: str, system: Any, found: list[Any], path: str) -> None:
    """Only its log tells a lake table's current files from replaced ones, so it must be copied with them."""
    folders = {str(up) for info in found if info.extension == "parquet" for up in PurePosixPath(info.path).parents}
    outside = [folder for folder in folders - {"."} if not f"{folder}/".startswith(f"{path}/")]

    def is_table(folder: str) -> bool:
        with suppress(OSError):  # access may be limited to the input itself
            delta, hudi, iceberg = system.get_file_info([f"{folder}/{marker}" for marker in _LAKE_MARKERS])
            beside = _below(system, iceberg.path) if iceberg.type == fs.FileType.Directory else []
            has_log = fs.FileType.Directory in (delta.type, hudi.type)
            return has_log or any(".metadata.json" in info.base_name for info in beside)
        return False

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        tables = [folder for folder, is_one in zip(outside, pool.map(is_table, outside), strict=True) if is_one]
    if tables:
        raise InputError(
            f"{url} is a part of a Delta, Iceberg or Hudi table, and may hold replaced files. Name the table's own "
            f"folder, {urls.split(url)[0]}://{min(tables)}."
        )


def _described(url: str, system: Any, depth: int, info: Any) -> RemoteFile:
    version = _version(system, info)

    def read(offset: int) -> Iterator[bytes]:
        try:
            with system.open_input_file(info.path) if offset else system.open_input_stream(info.path, None) as file:
                if offset:
                    file.seek(offset)
                yield from iter(partial(file.read, _PIECE_BYTES), b"")
            if _version(system, system.get_file_info(info.path)) != version:
                raise changed(url)
        except OSError as error:
            raise TransferError(str(error)) from None

    return RemoteFile("/".join(info.path.split("/")[depth:]), info.size, version, read)


def _version(system: Any, info: Any) -> str:
    """Google times a write to the millisecond. S3 gives whole seconds, so its ETag is asked for."""
    if isinstance(system, fs.GcsFileSystem):
        return repr([info.size, info.mtime_ns])
    with system.open_input_file(info.path) as file:
        return repr([file.size(), file.metadata().get("ETag") or info.mtime_ns])


@contextmanager
def _explained(url: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        scheme = urls.split(url)[0]
        raise InputError(
            f"{url} cannot be {verb}: {str(error)[:400].rstrip('.')}. Check the address and your credentials; a public "
            f"bucket is {scheme}://{urls.ANONYMOUS}BUCKET/PATH."
        ) from None
