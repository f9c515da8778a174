"""One file on a web server. No message quotes the HTTP library, whose own messages hold the whole address."""

from collections.abc import Iterator
from contextlib import contextmanager
from email.message import Message
from pathlib import Path, PurePosixPath

import requests

from graphshoal.errors import InputError
from graphshoal.storage.remote import urls
from graphshoal.storage.remote.listing import Listing, RemoteFile, TransferError, changed

_PIECE_BYTES = 2**16
_TIMEOUT_SECONDS = 60
_BUSY = (408, 425, 429, 500, 502, 503, 504)


def list_files(url: str) -> Listing:
    """It asks with GET, since a signed link allows no other method."""
    if "*" in url:
        raise InputError(f"{url}: a web server lists no files. Name one file, or a folder or glob in a bucket.")
    with _answer(url, "GET", {}) as first:
        headers = first.headers
    if headers.get("Content-Type", "").lower().startswith("text/html"):
        raise InputError(f"{url} is a web page. Name the file itself: one that downloads without a login.")
    is_encoded, length = headers.get("Content-Encoding", "identity") != "identity", headers.get("Content-Length", "")
    size_bytes, version = int(length) if length.isdecimal() and not is_encoded else None, _version(first)
    offered = Message()
    offered["Content-Disposition"] = headers.get("Content-Disposition", "")
    name = urls.file_name(url)
    name = name if "." in name.strip(".") else PurePosixPath(offered.get_filename() or name).name.strip(".") or "file"

    def read(offset: int) -> Iterator[bytes]:
        with _answer(url, "GET", {"Range": f"bytes={offset}-"} if offset and not is_encoded else {}) as response:
            if _version(response) != version:
                raise changed(url)
            held = 0 if response.status_code == requests.codes.partial_content else offset
            for piece in response.iter_content(_PIECE_BYTES):
                yield piece[held:]
                held = max(held - len(piece), 0)

    name = name.removesuffix(".gz") if is_encoded else name
    return Listing([RemoteFile(name, size_bytes, version, read)], name)


def upload(path: Path, url: str) -> None:
    """With PUT, as a link that is signed for uploading expects."""
    with path.open("rb") as file, _answer(url, "PUT", {}, data=file, allow_redirects=False):
        pass


def _version(response: requests.Response) -> str | None:
    stated = [response.headers.get(name) for name in ("ETag", "Last-Modified")]
    return repr(stated) if any(stated) else None


@contextmanager
def _answer(url: str, method: str, headers: dict[str, str], **options: object) -> Iterator[requests.Response]:
    headers = {"Accept-Encoding": "identity", **headers}
    try:
        with requests.request(
            method, urls.typed(url), headers=headers, stream=True, timeout=_TIMEOUT_SECONDS, **options  # type: ignore[arg-type]
        ) as response:  # fmt: skip
            if (status := response.status_code) in _BUSY:
                raise TransferError(f"HTTP {status}")
            if not 200 <= status < 300:
                advice = "A signed link may have expired" if status in (400, 401, 403) else "Check the address"
                raise InputError(f"{url}: the server answered {method} with HTTP {status}. {advice}.")
            yield response
    except requests.exceptions.SSLError:
        raise InputError(
            f"{url}: no trusted connection could be made. For a private authority, set REQUESTS_CA_BUNDLE."
        ) from None
    except requests.RequestException as error:
        raise TransferError(type(error).__name__) from None
