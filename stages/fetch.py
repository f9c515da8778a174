"""Find or download the input files, and fingerprint their contents."""

import time
from pathlib import Path

import xxhash

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.settings import Inputs
from graphshoal.storage.datasets import catalogue
from graphshoal.storage.readers.sources import files
from graphshoal.storage.run.earlier_run import EarlierRun
from graphshoal.storage.run.manifest import Data
from graphshoal.storage.run.store import digest


def at_hand(inputs: Inputs) -> Inputs | None:
    """The inputs as files, if all of them are on this machine."""
    if inputs.dataset:
        return catalogue.locate(inputs.dataset)
    try:
        _files(inputs)
    except InputError:
        return None
    return inputs


def run(inputs: Inputs, earlier: Data | None) -> Data:
    started = time.perf_counter()
    if inputs.dataset:
        inputs = catalogue.fetch(inputs.dataset)
    by_role = _files(inputs)
    stats = {str(path): path.stat() for paths in by_role.values() for path in paths}
    hashes = {}
    with progress.bar("hash inputs", sum(stat.st_size for stat in stats.values()) / 2**20, "MiB") as advance:
        for name, stat in stats.items():
            state = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            known = earlier.hashes.get(name, []) if earlier else []
            hashes[name] = known if known[:-1] == state else [*state, digest(Path(name))]
            advance(stat.st_size / 2**20)
    roles = {role: _hash([hashes[str(path)][-1] for path in paths]) for role, paths in by_role.items()}
    seconds = earlier.seconds if earlier and earlier.roles == roles else time.perf_counter() - started
    return Data(inputs.model_dump(), _hash(roles), hashes, round(seconds, 3), roles)


def again(inputs: Inputs, earlier: Data, roles: tuple[str, ...]) -> Inputs:
    """For a stage that reads these inputs: they must still be what the other stages were made from."""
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
    return Inputs(**(found if inputs.dataset else earlier).inputs)


def _hash(value: object) -> str:
    return xxhash.xxh3_64(repr(value).encode()).hexdigest()


def _files(inputs: Inputs) -> dict[str, list[Path]]:
    roles = {"edges": inputs.edges, "features": inputs.features, "labels": inputs.labels}
    return {
        role: earlier.files() if (earlier := EarlierRun.open(source)) else files(source)
        for role, source in roles.items()
        if source
    }
