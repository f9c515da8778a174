"""What a run folder still lacks; `status`, `verify` and `clean`."""

from pathlib import Path

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.pipeline import chain
from graphshoal.storage.run.folder import RunFolder

LARGE_BYTES = 2**30
"""A stage with more than this loses its bulk as soon as that is spent. A smaller one keeps it until `clean`."""

_QUICK_BYTES = 128 * 2**20


def pending(state: RunFolder, wanted: list[str], whole: bool = False) -> list[str]:
    """The stages to run, in order, for `wanted` to be done; with `whole`, their freed files are wanted too."""
    found: list[str] = []
    stages = [stage for stage in chain.stages(state.job.settings) if stage.name in state.target.steps]
    needed, bulk = (
        set(wanted),
        {a.name for stage in stages if whole and stage.name in wanted for a in stage.intermediates},
    )
    for stage in reversed(stages):
        record = state.record(stage.name)
        if stage.name in needed and not (record and bulk.isdisjoint(record.freed) and state.sound(stage.name)):
            found.insert(0, stage.name)
            needed.update(stage.needs)
            bulk.update(artifact.name for artifact in stage.needs_intermediates)
    return found


def free_spent(state: RunFolder, to_run: list[str], spared: list[str]) -> None:
    """Free the large bulk that neither the stages `to_run` nor any other unfinished one will read."""
    large = [name for name in state.finished() if (record := state.record(name)) and record.size_bytes > LARGE_BYTES]
    if large:
        to_run = [*to_run, *pending(state, list(state.target.steps))]
        for name in set(large).difference(to_run, spared):
            state.free(name, chain.spent(state.job.settings, to_run))


def discard_damage(state: RunFolder, quick: bool) -> list[str]:
    """Remove each file that is not as it was written, so that its stage rebuilds it, and list them.

    `quick` does not read the files of large stages, which are still checked whenever a stage reads them.
    """
    damaged = []
    for stage in state.target.steps:
        store, record = state.store(stage), state.record(stage)
        hashes: dict[str, str | None] = dict.fromkeys(store.names())
        if record and not record.rebuilding:
            hashes = {name: record.hashes[name] for name in record.files()}
        is_whole = store.has if quick and store.size_bytes() > _QUICK_BYTES else store.intact
        with progress.bar(f"verify {stage}", len(hashes), "files") as advance:
            for name, hashed in hashes.items():
                if not is_whole(name, hashed):
                    store.remove(name)
                    damaged.append(str(store.path(name)))
                advance(1)
    return damaged


def verify(folder: Path) -> list[str]:
    with RunFolder.locked(folder) as state:
        return [*map(str, state.damaged_summaries()), *discard_damage(state, quick=False)]


def clean(folder: Path) -> int:
    """Free a finished run's intermediates, and return the bytes freed."""
    with RunFolder.locked(folder) as state:
        if left := pending(state, list(state.target.steps)):
            raise InputError(f"{folder} has not finished its {left[0]} stage. Run `graphshoal resume {folder}` first.")
        before = state.size_bytes()
        state.sweep()
        for stage in chain.stages(state.job.settings):
            state.free(stage.name, [artifact.name for artifact in stage.intermediates])
        return max(before - state.size_bytes(), 0)


def status(folder: Path) -> str:
    state = RunFolder.open(folder)
    lines = [f"{folder}: {state.job.settings.method}", f"{'fetch':<11}done"]
    for stage in state.target.steps:
        record = state.record(stage)
        if record is None or record.rebuilding:
            saved = len(state.store(stage).names())
            lines.append(f"{stage:<11}" + (f"started, {saved:,} files saved" if saved else "to do"))
            continue
        word = "damaged" if not state.sound(stage) else "freed" if record.freed else "done"
        result = state.results.each()[stage]
        peak = progress.size(result.peak_memory_bytes)
        lines.append(f"{stage:<11}{word:<8}{result.seconds:>9.1f} s  peak {peak:>9}  {result.backend}")
    unfinished = pending(state, list(state.target.steps))
    lines.append(f"Unfinished: `graphshoal resume {folder}` goes on." if unfinished else "Finished.")
    return "\n".join(lines)
