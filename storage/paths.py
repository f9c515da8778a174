"""Paths that a user names: whether they are local, and whether writing there would change an input."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from graphshoal.errors import InputError
from graphshoal.storage.remote.urls import matches, stripped

_URL = re.compile(r"([a-z][a-z0-9+.:-]+):/+", re.IGNORECASE)  # pathlib leaves one slash of the two


def is_url(path: str | os.PathLike[str]) -> bool:
    return bool(_URL.match(os.fspath(path)))


def named(path: str | os.PathLike[str], role: str = "A path") -> str:
    """An unset shell variable leaves empty text, which would pass for no file or for the working directory."""
    if not (text := os.fspath(path)):
        raise InputError(f"{role} is empty. If a variable stands for it, set that.")
    return text


def local(path: str | os.PathLike[str]) -> Path:
    if is_url(named(path)):
        url = stripped(_URL.sub(r"\1://", os.fspath(path), count=1))
        raise InputError(f"{url} is a URL, and a path on this machine is needed here.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib's raises for a file named like ~draft.csv


def existing_files(source: str) -> tuple[Path, ...]:
    """Every file that a file name, a folder or a glob reaches, in order."""
    found = set[str]()
    for match in [source] if os.path.lexists(source) else glob.iglob(source, recursive=True):  # noqa: PTH207
        found.update([match] if os.path.isfile(match) else _files_under(match))  # noqa: PTH113
    return _as_paths(frozenset(found))


def _files_under(folder: str) -> Iterator[str]:
    with suppress(PermissionError, NotADirectoryError, FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_under(entry.path)
            elif os.path.isfile(entry.path) if entry.is_symlink() else entry.is_file():  # noqa: PTH113
                yield entry.path


@lru_cache(4)
def _as_paths(names: frozenset[str]) -> tuple[Path, ...]:
    """A run lists its inputs many times, and making paths takes far longer than listing does."""
    return tuple(sorted(set(map(Path, names))))


def ends_in_wildcard(source: str) -> bool:
    return glob.has_magic(Path(source).name) and not os.path.lexists(source)


def reaches(source: str, paths: Sequence[Path]) -> Path | None:
    """The first of these paths that a file name, a folder or a glob would take in, once there is a file there."""
    pattern = Path(source).absolute().parts
    starts: list[tuple[Path, Sequence[str]]] = [(Path(source).resolve(), ())]
    if not os.path.lexists(source):  # a symlink at any level of a glob may lead anywhere
        for depth in range(1, len(pattern) + 1):
            rest = pattern[depth - 1 :] if pattern[depth - 1] == "**" else pattern[depth:]
            starts += [(match.resolve(), rest) for match in _globbed(str(Path(*pattern[:depth])))]
    for path in paths:
        for place in {path.resolve(), path.parent.resolve() / path.name}:
            within = {place, *place.parents}
            if any(start in within and matches(place.relative_to(start).parts, rest) for start, rest in starts):
                return path
    return None


def _globbed(pattern: str) -> Iterator[Path]:
    return map(Path, glob.iglob(pattern, recursive=True))  # noqa: PTH207
