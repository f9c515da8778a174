"""Addresses without their secrets, which is the only form in which the rest of the program sees them."""

import hashlib
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from graphshoal.errors import InputError

BUCKETS, WEB = ("s3", "gs"), ("https", "http")
ANONYMOUS = "anonymous@"

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://(.*)", re.DOTALL)
_ALIASES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}
_HIDDEN = "?hidden"
_SIGNING = re.compile(r"(?i)x-amz-.*|x-goog-.*|signature|expires|awsaccesskeyid|googleaccessid|policy|sig|s[etpv]")
_typed: dict[str, str] = {}
"""The addresses that this process was given, by their public form."""


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL.match(source))


def split(url: str) -> tuple[str, str]:
    """The scheme, and all that follows it."""
    scheme, rest = url.split("://", 1)
    return _ALIASES.get(scheme.lower(), scheme.lower()), rest


def public(url: str) -> str:
    """The address without its user, password and query. `typed` gives them back, in this process only.

    A short digest stands for the query, since that may be what picks the file. It leaves out the signing
    parameters, so a link that is signed again is the same input.
    """
    scheme, rest = split(url)
    if scheme in BUCKETS:
        if re.search(r"[:@]", rest.removeprefix(ANONYMOUS).partition("/")[0]) or re.search(r"\?[\w-]+=", rest):
            raise InputError(
                f"An address in a bucket is {scheme}://BUCKET/PATH, without credentials or options. Put those in the "
                "environment, as docs/inputs.md describes."
            )
        return f"{scheme}://{rest}"
    if scheme not in WEB:
        raise InputError(f"{stripped(url)} is not read or written. Use s3://, gs://, https:// or a local path.")
    try:
        parts = urlsplit(url)
        _ = parts.port  # refuses a password with a slash in it, which would pass for a host and a path
    except ValueError:
        raise InputError("The web address is malformed. Percent-encode any / ? # or @ in its password.") from None
    shown = f"{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if f"?{parts.query}".startswith(f"{_HIDDEN}-"):
        return f"{shown}?{parts.query}"
    if parts.query or "@" in parts.netloc:
        picking = [pair for pair in parts.query.split("&") if not _SIGNING.fullmatch(pair.partition("=")[0])]
        shown += f"{_HIDDEN}-{hashlib.sha256('&'.join(picking).encode()).hexdigest()[:8]}"
    _typed[shown] = url
    return shown


def stripped(url: str) -> str:
    """For a message about an address of any kind: without whatever may be a secret."""
    scheme, rest = url.split("://", 1)
    place, _, query = rest.partition("?")
    return f"{scheme}://{'' if '@' in query else place.rpartition('@')[2]}"


def typed(url: str) -> str:
    if _HIDDEN in url and url not in _typed:
        raise InputError(
            f"{url} is needed again, but its credentials are never stored. Repeat `graphshoal run` with the whole "
            "address; finished work is kept."
        )
    return _typed.get(url, url)


def without_secrets(argument: str) -> str:
    """A word of a command line, such as `--edges=URL`."""
    found = _URL.search(argument)
    return argument[: found.start()] + public(found[0]) if found else argument


def file_name(url: str) -> str:
    scheme, rest = split(url)
    return (rest if scheme in BUCKETS else unquote(urlsplit(url).path)).rstrip("/").rpartition("/")[2]


def matches(steps: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a glob matches a path, or a folder above it."""
    if not (steps and pattern):
        return not pattern
    if pattern[0] == "**":
        return any(matches(steps[skipped:], pattern[1:]) for skipped in range(len(steps)))
    return (steps[0] == pattern[0] or fnmatchcase(steps[0], pattern[0])) and matches(steps[1:], pattern[1:])


def is_among(url: str, source: str) -> bool:
    """Whether a file at `url` would replace the input `source`, or become a part of it."""
    schemes = {split(url)[0], split(source)[0]}
    if schemes == set(BUCKETS):
        return False
    is_mixed = bool(schemes & set(BUCKETS))
    return any(matches(place, read) for place in _places(url, is_mixed) for read in _places(source, is_mixed))


def _places(url: str, as_bucket: bool) -> list[list[str]]:
    """A link to an object has its bucket either first in the path or first in the host."""
    scheme, rest = split(url)
    if scheme in BUCKETS:
        paths = [rest.removeprefix(ANONYMOUS)]
    else:
        parts = urlsplit(url)
        host, path = parts.netloc.lower(), unquote(parts.path)
        paths = [path, re.split(r"\.(?:s3|storage)[.-]", host)[0] + path] if as_bucket else [host + path]
    return [steps for path in paths if (steps := [step for step in path.split("/") if step])]
