"""The outputs in the run folder itself: replacing one set by another, without losing a file of the user's."""

import itertools
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from graphshoal import progress
from graphshoal.errors import GraphshoalError
from graphshoal.storage.run.folder import SET_ASIDE
from graphshoal.storage.run.store import digest


def change_over(
    root: Path, old: Mapping[str, str], new: Mapping[str, str], waiting: Mapping[str, Path], trash: Path
) -> None:
    """Replace the files `old` by the files `new`, each given with its hash. Those in `waiting` are yet to move in.

    No system call replaces several files at once. So all reading comes first, and then only renames: the old files
    out, and after them the new files in. Files of two jobs never lie side by side, and after a kill this can be
    repeated. A Zarr array's zarr.json goes out first and comes in last, since without it nothing opens the array.
    """
    changing = sorted(name for name in {*old, *new} if name in waiting or old.get(name) != new.get(name))
    arrays = {root / name.partition("/")[0] for name in changing if "/" in name}
    for array in arrays:
        if array.is_symlink() or array.is_file():
            set_aside(root, array.name)
    leaving = []
    for name in changing:
        if not os.path.lexists(root / name):
            continue
        found = content_hash(root / name)
        if found is None or found not in (old.get(name), new.get(name)):
            set_aside(root, name)
        elif name in waiting or found != new.get(name):
            leaving.append(name)
    for folder in {(root / name).parent for name in waiting}:
        folder.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(reversed(leaving)):
        (root / name).replace(trash / str(number))
    for name in sorted(waiting):
        waiting[name].replace(root / name)
    for folder in {*arrays, *(path.parent for name, path in waiting.items() if "/" in name)}:
        with suppress(OSError):  # unless it is empty, it stays
            folder.rmdir()


def content_hash(path: Path) -> str | None:
    """None for anything but an ordinary file."""
    return digest(path) if path.is_file() and not path.is_symlink() else None


def set_aside(root: Path, name: str) -> None:
    """Move a file that the run cannot show to be its own. It may be damaged, or the user may have edited it."""
    places = (root / SET_ASIDE / str(number) / name for number in itertools.count(1))
    place = next(place for place in places if not os.path.lexists(place))
    place.parent.mkdir(parents=True, exist_ok=True)
    (root / name).rename(place)
    progress.say(f"{root / name} is not as the run wrote it, and was moved to {place}.")


def require_free(root: Path, names: Iterable[str], error: type[GraphshoalError]) -> None:
    for name in names:
        if os.path.lexists(root / name):
            raise error(f"{root} already holds {name}, which no run there wrote. Move it away, or use another --out.")
