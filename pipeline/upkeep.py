"""What a run folder still lacks, what is damaged in it, and what can be freed: `verify` and `clean`."""

import errno
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.pipeline import chain
from graphshoal.storage.artifacts.handles import METRICS
from graphshoal.storage.run.folder import MANIFEST, RunFolder, read_manifest
from graphshoal.storage.run.lock import locked
from graphshoal.storage.run.store import Store
from graphshoal.storage.run.writable import WritableFolder
from graphshoal.storage.staging import remove_copies

LARGE_BYTES = 2**30
"""A stage with more than this loses its intermediates once no stage will read them. A smaller one keeps them until
`clean`."""

_QUICK_BYTES = 128 * 2**20


def pending(state: RunFolder, wanted: Iterable[str], whole: bool = False) -> list[str]:
    """The stages to run, in order, for `wanted` to be done; with `whole`, their freed files are wanted too."""
    found: list[str] = []
    stages = [stage for stage in chain.stages(state.job.settings) if stage.name in state.target.steps]
    needed = set(wanted)
    read = {artifact.name for stage in stages if whole and stage.name in needed for artifact in stage.intermediates}
    for stage in reversed(stages):
        record = state.record(stage.name)
        if stage.name in needed and not (record and read.isdisjoint(record.freed) and state.is_whole(stage.name)):
            found.insert(0, stage.name)
            needed.update(stage.needs)
            read.update(artifact.name for artifact in stage.needs_intermediates)
    return found


def free_spent(state: WritableFolder, to_run: list[str], spared: list[str]) -> None:
    """Free the large intermediates that neither the stages `to_run` nor any other unfinished one will read."""
    large = [name for name in state.finished() if state.require(name).size_bytes > LARGE_BYTES]
    if large:
        to_run = [*to_run, *pending(state, state.target.steps)]
        for name in set(large).difference(to_run, spared):
            state.free(name, chain.spent(state.job.settings, to_run))


def discard_damage(state: WritableFolder, quick: bool) -> list[str]:
    """Remove each of the target's files that is not as it was written, so that its stage rebuilds it, and list them.

    `quick` does not read the files of large stages, which are still checked whenever a stage reads them.
    """
    found = []
    for store, name in _damaged(state, state.target.steps, quick):
        found.append(str(store.path(name)))
        state.discard_damaged(store, name)
    return found


def verify(folder: Path) -> list[str]:
    """The missing and damaged files. They are removed, unless the folder is read-only."""
    try:
        with locked(folder) as state:
            return [*_other_damage(state), *discard_damage(state, quick=False)]
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
    opened = RunFolder.open(folder)
    return [*_other_damage(opened), *(str(store.path(name)) for store, name in _damaged(opened, opened.target.steps))]


def clean(folder: Path) -> int:
    """Free a finished run's intermediates and its copies of inputs, and return the bytes freed."""
    with locked(folder) as state:
        if left := pending(state, state.target.steps):
            raise InputError(f"{folder} has not finished its {left[0]} stage. Run `graphshoal resume {folder}` first.")
        before = state.size_bytes()
        state.publish()
        for stage in chain.stages(state.job.settings):
            state.free(stage.name, [artifact.name for artifact in stage.intermediates])
        return max(before - state.size_bytes(), 0) + remove_copies(state.root)


def _damaged(state: RunFolder, stages: Iterable[str], quick: bool = False) -> Iterator[tuple[Store, str]]:
    for stage in stages:
        store, record = state.store(stage), state.record(stage)
        hashes: dict[str, str | None] = dict.fromkeys(store.names())
        if record and not record.rebuilding:
            hashes = {name: record.hashes[name] for name in record.files()}
        is_whole = store.has if quick and store.size_bytes() > _QUICK_BYTES else store.intact
        with progress.bar(f"verify {stage}", len(hashes), "files") as advance:
            for name, hashed in hashes.items():
                if not is_whole(name, hashed):
                    yield store, name
                advance(1)


def _other_damage(state: RunFolder) -> list[str]:
    """To the manifest, the metrics, and the work of an earlier job whose outputs are still shown."""
    damaged = [] if read_manifest(state.root / MANIFEST) else [state.root / MANIFEST]
    path, text = state.root / METRICS.name, state.manifest.metrics
    if text and not (path.is_file() and path.read_bytes() == text.encode()):
        damaged.append(path)
    earlier, checked = state.published(), {step.folder for step in state.target.steps.values()}
    stages = [stage for stage in earlier.finished() if earlier.target.steps[stage].folder not in checked]
    return [*map(str, damaged), *(str(store.path(name)) for store, name in _damaged(earlier, stages))]
