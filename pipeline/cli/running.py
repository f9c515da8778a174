"""What `run`, `plan` and `status` print, and how a run ends on Ctrl-C."""

import json
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.pipeline.options import ResumeOptions
from graphshoal.storage.remote.urls import without_secrets

if TYPE_CHECKING:
    from graphshoal.resources import Resources
    from graphshoal.settings import Job

_INTERRUPTED = 128 + signal.SIGINT


def run(folder: Path, job: "Job | None", options: ResumeOptions, as_json: bool = False) -> None:
    with _resumable(folder, job):
        _spare_pandas()
        from graphshoal.pipeline import runner, status
        from graphshoal.pipeline.cli.summary import summary_lines
        from graphshoal.pipeline.jobs import resources_from

        until, only, redo = options.get("until"), options.get("stage"), options.get("redo")
        state = runner.run(folder, job, resources_from(options), until=until, only=only, redo=redo)
    if as_json:
        show_status(folder, as_json)
    elif left := [name for name in state.target.steps if not state.record(name)]:
        if state.published() is not state:
            print(status.EARLIER_OUTPUTS)
        print(f"Still to do: {', '.join(left)}. Go on with:\n  {status.resume_command(folder)}")
    else:
        print(*summary_lines(state.results), *(folder / name for name in sorted(state.manifest.outputs)), sep="\n")


def show_status(folder: Path, as_json: bool) -> None:
    from graphshoal.pipeline import status

    found = status.make(folder)
    print(json.dumps(asdict(found)) if as_json else status.render(found))


def show_plan(job: "Job", resources: "Resources", folder: Path | None, as_json: bool) -> None:
    _spare_pandas()
    from graphshoal.pipeline import plan
    from graphshoal.storage.paths import local

    folder = folder and local(folder)
    if not as_json:
        print(plan.describe(job, resources, folder))
        return
    planned = plan.make(job, resources, folder)
    print(json.dumps(asdict(planned), default=lambda number: number.item()))  # estimates may be NumPy's numbers
    if planned.refusal:
        raise InputError(planned.refusal)


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _spare_pandas() -> None:
    """Arrow's first array imports pandas, to see if it is given a series. A command never has one, and is faster
    if Arrow finds no pandas."""
    if "pandas" not in sys.modules:
        import pyarrow as pa

        sys.meta_path.insert(0, finder := _NoPandas())
        try:
            pa.array([])
        finally:
            sys.meta_path.remove(finder)


@contextmanager
def _resumable(folder: Path, job: "Job | None") -> Iterator[None]:
    # A batch system or a cloud's pre-emption sends SIGTERM; it is wound up like Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        from graphshoal.pipeline.status import resume_command
        from graphshoal.storage.run.folder import RunFolder

        is_recorded = RunFolder.exists(folder) and job in (None, RunFolder.open(folder).job)
        again = (
            resume_command(folder) if is_recorded else shlex.join(["graphshoal", *map(without_secrets, sys.argv[1:])])
        )
        progress.say(f"\nInterrupted. Finished work is kept. Go on with:\n  {again}")
        raise typer.Exit(_INTERRUPTED) from None
