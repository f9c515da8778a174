"""Where a run folder stands, as data and as text."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from graphshoal import progress
from graphshoal.pipeline import chain, upkeep
from graphshoal.storage.run.folder import RunFolder

EARLIER_OUTPUTS = "The outputs are still those of the earlier job. They change over once this one has them all."


@dataclass(frozen=True)
class StageStatus:
    name: str
    state: Literal["to do", "started", "done", "freed", "damaged"]
    seconds: float | None = None
    peak_memory_bytes: int | None = None
    backend: str | None = None
    files_saved: int | None = None
    """Of a stage that has started and not finished."""


@dataclass(frozen=True)
class Status:
    folder: str
    method: str
    finished: bool
    stages: list[StageStatus]
    scores: dict[str, Any] | None
    """As in metrics.json, once this job has them."""
    outputs: dict[str, str]
    """The path of each."""
    outputs_are_of_earlier_job: bool
    outdated_stages: list[str]
    """Finished by an earlier version of their method."""
    added_stages: list[str]
    """Those that the release which wrote the folder did not have."""


def make(folder: Path) -> Status:
    state = RunFolder.open(folder)
    stages, finished = chain.stages(state.job.settings), state.finished()
    return Status(
        folder=str(folder),
        method=state.job.settings.method,
        finished=state.is_published and not upkeep.pending(state, state.target.steps),
        stages=[_stage_status(state, stage) for stage in state.target.steps],
        scores=state.results.evaluate.scores if "evaluate" in finished else None,
        outputs={name: str(folder / name) for name in state.manifest.outputs},
        outputs_are_of_earlier_job=state.published() is not state,
        outdated_stages=[
            stage.name
            for stage in stages
            if stage.name in finished and not stage.describes and state.version(stage.name) < stage.version
        ],
        added_stages=[stage.name for stage in stages if stage.name not in state.target.steps],
    )


def render(status: Status) -> str:
    resume = resume_command(status.folder)
    lines = [f"{status.folder}: {status.method}", f"{'fetch':<12}done"]
    for stage in status.stages:
        line = f"{stage.name:<12}{stage.state}"
        if stage.seconds is not None:
            peak = progress.size(stage.peak_memory_bytes or 0)
            line = f"{line:<20}{stage.seconds:>9.1f} s  peak {peak:>9}  {stage.backend}"
        lines.append(f"{line}, {stage.files_saved:,} files saved" if stage.files_saved else line)
    if status.added_stages:
        lines.append(f"New in this version: {', '.join(status.added_stages)}. `{resume}` adds them.")
    if outdated := status.outdated_stages:
        lines.append(
            f"Kept as an earlier version made them: {', '.join(outdated)}. To compute a stage and those after it "
            f"again with today's defaults, name it, as in `{resume} --redo {outdated[-1]}`."
        )
    if status.outputs_are_of_earlier_job:
        lines.append(EARLIER_OUTPUTS)
    return "\n".join([*lines, "Finished." if status.finished else f"Unfinished: `{resume}` goes on."])


def resume_command(folder: Path | str) -> str:
    return shlex.join(["graphshoal", "resume", str(folder)])


def _stage_status(state: RunFolder, stage: str) -> StageStatus:
    record = state.record(stage)
    if record is None or record.rebuilding:
        saved = len(state.store(stage).names())
        return StageStatus(stage, "started", files_saved=saved) if saved else StageStatus(stage, "to do")
    result = state.results.each()[stage]
    return StageStatus(
        stage,
        "damaged" if not state.is_whole(stage) else "freed" if record.freed else "done",
        result.seconds,
        result.peak_memory_bytes,
        result.backend,
    )
