"""What a run folder still lacks; `status`, `verify` and `clean`."""

from pathlib import Path

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.pipeline import chain
from graphshoal.storage.run_folder import RunFolder

_QUICK_BYTES = 128 * 2**20


def pending(state: RunFolder, wanted: list[str], whole: bool = False) -> list[str]:
    """The stages to run, in order, for `wanted` to be done; with `whole`, their freed files are wanted too."""
    found: list[str] = []
    needed, bulk_needed = set(wanted), set(wanted if whole else ())
    for stage in reversed(chain.stages(state.job.settings)):
        if stage.name not in needed:
            continue
        record = state.record(stage.name)
        if not record or _lost(state, stage.name) or (record.freed and stage.name in bulk_needed):
            found.insert(0, stage.name)
            needed.update(stage.needs)
            bulk_needed.update(stage.needs_bulk)
    return found


def discard_damage(state: RunFolder, quick: bool) -> list[str]:
    """Remove each file that is not as it was written, so that its stage rebuilds it, and list them.

    `quick` leaves out large stages, whose files are still checked whenever they are read.
    """
    damaged = []
    for stage in state.target.steps:
        store, record = state.store(stage), state.record(stage)
        if quick and (not record or record.size_bytes > _QUICK_BYTES):
            continue
        names = record.files() if record else store.names()
        with progress.bar(f"verify {stage}", len(names), "files") as advance:
            for name in names:
                if not store.intact(name):
                    store.remove(name)
                    damaged.append(str(store.path(name)))
                advance(1)
    return damaged


def verify(folder: Path) -> list[str]:
    with RunFolder.locked(folder) as state:
        return discard_damage(state, quick=False)


def clean(folder: Path) -> int:
    """Free a finished run's intermediates, and return the bytes freed."""
    with RunFolder.locked(folder) as state:
        if left := pending(state, list(state.target.steps)):
            raise InputError(f"{folder} has not finished its {left[0]} stage. Run `graphshoal resume {folder}` first.")
        before = state.size_bytes()
        state.sweep()
        for stage in chain.stages(state.job.settings):
            state.free(stage.name, stage.bulk)
        return max(before - state.size_bytes(), 0)


def status(folder: Path) -> str:
    state = RunFolder.open(folder)
    lines = [f"{folder}: {state.job.settings.method}", f"{'fetch':<11}done"]
    for stage in state.target.steps:
        record = state.record(stage)
        if record is None:
            saved = len(state.store(stage).names())
            lines.append(f"{stage:<11}" + (f"started, {saved:,} files saved" if saved else "to do"))
            continue
        word = "damaged" if _lost(state, stage) else "freed" if record.freed else "done"
        seconds, peak, backend = (record.facts[key] for key in ("seconds", "peak_memory_bytes", "backend"))
        lines.append(f"{stage:<11}{word:<8}{seconds:>9.1f} s  peak {progress.size(peak):>9}  {backend}")
    unfinished = pending(state, list(state.target.steps))
    lines.append(f"Unfinished: `graphshoal resume {folder}` goes on." if unfinished else "Finished.")
    return "\n".join(lines)


def _lost(state: RunFolder, stage: str) -> bool:
    store, record = state.store(stage), state.record(stage)
    return record is not None and not all(map(store.has, record.files()))
