"""One file on a web server. No message quotes the HTTP library, whose own messages hold the whole address."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from pathlib import Path, PurePosixPath

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from graphshoal.errors import InputError
from graphshoal.storage.remote import urls
from graphshoal.storage.remote.listing import Listing, RemoteFile, changed
from graphshoal.storage.remote.retries import TransferError

_PIECE_BYTES = 2**16
_TIMEOUT_SECONDS = 60
_BUSY = (408, 425, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Rest:
    """A server's answer to a request for a file from some byte on."""

    start: int
    """Where its pieces begin in the file: at 0, if the server ignores ranges."""
    size_bytes: int | None
    """Of the whole file, if the server states it."""
    version: str | None
    pieces: Iterator[bytes]


@contextmanager
def rest(url: str, held: int) -> Iterator[Rest]:
    with _answer(url, "GET", {"Range": f"bytes={held}-"} if held else {}) as response:
        if not response.ok:  # nothing lies beyond what is held
            yield Rest(held, _span(response, held)[1] or held, _version(response), iter(()))
        elif _is_page(response):
            raise TransferError("a web page came in its place, as from a proxy or a network that wants a login")
        else:
            yield Rest(*_span(response, held), _version(response), response.iter_content(_PIECE_BYTES))


def list_files(url: str) -> Listing:
    """It asks with GET, since a signed link allows no other method."""
    if "*" in url:
        raise InputError(f"{url}: a web server lists no files. Name one file, or a folder or glob in a bucket.")
    with _answer(url, "GET", {}) as first:
        headers = first.headers
    if _is_page(first):
        raise InputError(f"{url} is a web page. Name the file itself: one that downloads without a login.")
    is_encoded = headers.get("Content-Encoding", "identity") != "identity"
    size_bytes, version = None if is_encoded else _span(first, 0)[1], _version(first)
    offered = Message()
    offered["Content-Disposition"] = headers.get("Content-Disposition", "")
    name = urls.file_name(url)
    name = name if "." in name.strip(".") else PurePosixPath(offered.get_filename() or name).name.strip(".") or "file"

    def read(offset: int) -> Iterator[bytes]:
        with rest(url, 0 if is_encoded else offset) as answer:
            if answer.version != version:
                raise changed(url)
            if (held := offset - answer.start) < 0:
                raise TransferError("another part came than was asked for")
            for piece in answer.pieces:
                yield piece[held:]
                held = max(held - len(piece), 0)

    name = name.removesuffix(".gz") if is_encoded else name
    return Listing([RemoteFile(name, size_bytes, version, read)], name)


def upload(path: Path, url: str) -> None:
    """With PUT, as a link that is signed for uploading expects."""
    with path.open("rb") as file, _answer(url, "PUT", {}, data=file, allow_redirects=False):
        pass


def _span(response: requests.Response, held: int) -> tuple[int, int | None]:
    """Where the answer starts in the file, and the file's length."""
    stated = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
    if stated:
        return int(stated[1] or held), int(stated[2]) if stated[2] else None
    start = held if response.status_code == requests.codes.partial_content else 0
    length = response.headers.get("Content-Length", "")
    return start, start + int(length) if length.isdecimal() and response.ok else None


def _is_page(response: requests.Response) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith("text/html")


def _asked_pause(response: requests.Response) -> float:
    with suppress(InvalidHeader):
        return Retry().get_retry_after(response) or 0  # type: ignore[arg-type]
    return 0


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
                raise TransferError(f"HTTP {status}", _asked_pause(response))
            if not (200 <= status < 300 or (status == requests.codes.range_not_satisfiable and "Range" in headers)):
                advice = "A signed link may have expired" if status in (400, 401, 403) else "Check the address"
                raise InputError(f"{url}: the server answered {method} with HTTP {status}. {advice}.")
            yield response
    except requests.exceptions.SSLError:
        raise InputError(
            f"{url}: no trusted connection could be made. For a private authority, set REQUESTS_CA_BUNDLE."
        ) from None
    except requests.RequestException as error:
        raise TransferError(type(error).__name__) from None
