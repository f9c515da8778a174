"""The run that an update starts from. It is only read."""

from pathlib import Path

import xxhash

from graphshoal.errors import InputError
from graphshoal.storage.run.folder import RunFolder

_READ = ("ingest", "features", "embed", "cluster")


def open_predecessor(path: str) -> RunFolder:
    if not RunFolder.exists(Path(path)):
        raise InputError(
            f"{path} is not a run folder, so there is nothing to update. Name a finished run, or go on with an "
            "update that has started by `graphshoal resume`."
        )
    run = RunFolder.open(Path(path)).published()
    for stage in (*_READ, *["levels"] * ("levels" in run.target.steps)):
        run.require(stage)
    return run


def digest(run: RunFolder) -> str:
    """Of its clusters and its model. Moving or cleaning the folder does not change it."""
    records = [run.require(stage) for stage in ("embed", "cluster", "levels") if run.record(stage)]
    return xxhash.xxh3_64_hexdigest(
        repr([(each.fingerprint, sorted(each.hashes.items())) for each in records]).encode()
    )
