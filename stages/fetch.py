"""Find or download the input files, fingerprint them, and notice when they change."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.settings import Inputs
from graphshoal.storage.datasets import catalogue
from graphshoal.storage.readers.sources import files
from graphshoal.storage.run.earlier_run import EarlierRun
from graphshoal.storage.run.manifest import Data
from graphshoal.storage.run.store import digest

_LARGE_BYTES = 2**20


def at_hand(inputs: Inputs) -> Inputs | None:
    """The inputs as files, if all of them are on this machine."""
    if inputs.dataset:
        return catalogue.locate(inputs.dataset)
    try:
        _files(inputs)
    except InputError:
        return None
    return inputs


def run(inputs: Inputs, earlier: Data | None, threads: int = 1) -> Data:
    started = time.perf_counter()
    if inputs.dataset:
        inputs = catalogue.fetch(inputs.dataset)
    by_role = _files(inputs)
    states = _states(by_role.values())
    known = earlier.hashes if earlier else {}
    new = {name: state[0] for name, state in states.items() if known.get(name, [])[:-1] != state}
    digests = dict(zip(new, _digests(new, threads), strict=True))
    hashes: dict[str, list[Any]] = {
        name: [*state, digests[name]] if name in new else known[name] for name, state in states.items()
    }
    roles = {
        role: _role_hash(role, paths, [hashes[str(path)][-1] for path in paths], earlier)
        for role, paths in by_role.items()
    }
    seconds = earlier.seconds if earlier and earlier.roles == roles else time.perf_counter() - started
    return Data(inputs.model_dump(), _hash(roles), hashes, round(seconds, 3), roles)


def again(inputs: Inputs, earlier: Data, roles: Collection[str]) -> tuple[Inputs, str]:
    """For a stage that reads these inputs: they must still be what the other stages were made from.

    Returns the inputs as files, and the `stamp` that they had when they were checked.
    """
    try:
        found = run(Inputs(**inputs.model_dump(include={"dataset", *roles})), earlier)
    except InputError as error:
        raise InputError(
            f"{error} The run has to read it again: put it back, or repeat `graphshoal run` with its new place."
        ) from None
    for role, hashed in found.roles.items():
        if hashed != earlier.roles.get(role):
            raise InputError(
                f"{found.inputs[role]} has changed since the run began. Put the earlier one back, "
                "or repeat `graphshoal run` to start anew."
            )
    read = Inputs.stored(found.inputs)
    checked = {
        str(path): found.hashes.get(str(path), [])[:-1] for paths in _files(read, roles).values() for path in paths
    }
    return Inputs.stored(earlier.inputs | read.sources()), _hash(checked)


def unchanged(inputs: Inputs, earlier: Data, roles: Collection[str]) -> Inputs:
    """These inputs as the files that the run read, or None for those that are gone or have changed since."""
    found: dict[str, str | None] = dict.fromkeys(roles)
    for role, source in Inputs.stored(earlier.inputs).sources().items():
        if role in roles:
            with suppress(InputError, OSError):
                found[role] = again(Inputs.stored({role: source}), earlier, [role])[0].sources()[role]
    return inputs.model_copy(update=found)


def stamp(inputs: Inputs, roles: Collection[str]) -> str | None:
    """A hash of the files' names, sizes and times, which any write changes, even one that is undone. None if some
    are gone."""
    try:
        return _hash(_states(_files(inputs, roles).values()))
    except (InputError, FileNotFoundError):
        return None


def may_differ(inputs: Inputs, earlier: Data) -> bool:
    """Going by names, sizes and times alone."""
    found = at_hand(inputs)
    states = {name: known[:-1] for name, known in earlier.hashes.items()}
    return found is None or _states(_files(found).values()) != states


def _digests(sizes: dict[str, int], threads: int) -> list[str]:
    """Of some files. One file's hash cannot be shared out, so there are no more threads than large files."""
    from graphshoal.compute.kernels.threads import Team

    large = sum(size >= _LARGE_BYTES for size in sizes.values())
    with (
        progress.bar("hash inputs", sum(sizes.values()) / 2**20, "MiB") as advance,
        Team(max(min(threads, large), 1)) as team,
    ):
        return team.each(partial(digest, count=lambda size_bytes: advance(size_bytes / 2**20)), sizes)


def _role_hash(role: str, paths: list[Path], contents: list[str], earlier: Data | None) -> str:
    """Names decide how files are read: a single file's ending, and the paths of several below the folder that they
    share, such as `country=fr/part-0.parquet`."""
    shared = len(Path(os.path.commonpath(paths)).parts)
    names = ["/" + "/".join(path.parts[shared:]) for path in paths] if paths[1:] else [paths[0].suffix]
    if earlier and earlier.roles.get(role) == _hash(contents):  # 0.2.0 hashed no names, but it listed them
        listed = defaultdict(list)
        for name, known in earlier.hashes.items():
            listed[known[-1]].append(f"/{name}")
        pairs = zip(names, contents, strict=True)
        if all(any(path.endswith(name) for path in listed[content]) for name, content in pairs):
            return earlier.roles[role]
    return _hash([names, contents])


def _states(groups: Iterable[list[Path]]) -> dict[str, list[int]]:
    stats = {str(path): path.stat() for paths in groups for path in paths}
    return {name: [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for name, stat in stats.items()}


def _hash(value: object) -> str:
    return xxhash.xxh3_64(repr(value).encode()).hexdigest()


def _files(inputs: Inputs, roles: Collection[str] | None = None) -> dict[str, list[Path]]:
    return {
        role: earlier.files() if (earlier := EarlierRun.open(source)) else files(source)
        for role, source in inputs.sources().items()
        if roles is None or role in roles
    }
