"""Find or download the input files, and fingerprint their contents."""

import time
from pathlib import Path

import xxhash

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.settings import Inputs
from graphshoal.storage import datasets
from graphshoal.storage.manifest import Data
from graphshoal.storage.sources import files
from graphshoal.storage.store import digest


def at_hand(inputs: Inputs) -> Inputs | None:
    """The inputs as files, if all of them are on this machine."""
    if inputs.dataset:
        return datasets.locate(inputs.dataset)
    try:
        _files(inputs)
    except InputError:
        return None
    return inputs


def run(inputs: Inputs, earlier: Data | None) -> Data:
    started = time.perf_counter()
    if inputs.dataset:
        inputs = datasets.fetch(inputs.dataset)
    by_role = _files(inputs)
    stats = {str(path): path.stat() for paths in by_role.values() for path in paths}
    hashes = {}
    with progress.bar("hash inputs", sum(stat.st_size for stat in stats.values()) / 2**20, "MiB") as advance:
        for name, stat in stats.items():
            state = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            known = earlier.hashes.get(name, []) if earlier else []
            hashes[name] = known if known[:-1] == state else [*state, digest(Path(name))]
            advance(stat.st_size / 2**20)
    contents = {role: [hashes[str(path)][-1] for path in paths] for role, paths in by_role.items()}
    whole = xxhash.xxh3_64(repr(contents).encode()).hexdigest()
    seconds = earlier.seconds if earlier and earlier.digest == whole else time.perf_counter() - started
    return Data(inputs.model_dump(), whole, hashes, round(seconds, 3))


def _files(inputs: Inputs) -> dict[str, list[Path]]:
    roles = {"edges": inputs.edges, "features": inputs.features, "labels": inputs.labels}
    return {role: files(source) for role, source in roles.items() if source}
