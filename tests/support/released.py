"""Run folders that releases wrote.

Each archive holds generated inputs, the folders and answers that the release made of them, and `make.py`, which did
so. They stand for users' folders: never write one anew with later code.
"""

import atexit
import functools
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from graphshoal import open_run, run
from graphshoal.pipeline import runner
from graphshoal.resources import Resources
from graphshoal.storage.run.folder import RunFolder

DESCRIBING = ("evaluate", "summary", "report")


@functools.cache
def unpacked(release):
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    with tarfile.open(Path(__file__).parents[1] / f"pipeline/released_{release}.tar.xz") as archive:
        archive.extractall(folder.name, filter="data")
    return Path(folder.name)


def unpack(release, name, inputs=True):
    """Copy one run folder, and by default the inputs, to the working directory. Its job has relative paths."""
    for path in unpacked(release).iterdir():
        if path.name == name or (inputs and not (path / "run.json").exists()):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, path.name)
    return Path(name)


def job(name):
    return json.loads(Path("jobs.json").read_text())[name]


def run_again(name, **changes):
    files, settings = job(name)
    return run(name, **files, settings=settings, threads=1, **changes)


def resume(name, **options):
    runner.run(Path(name), None, Resources.resolve(None, 1, "cpu", None), **options)
    return open_run(name)


def facts(name):
    """They hold each stage's seconds, so they tell whether it ran again. Describing stages may."""
    state = RunFolder.open(Path(name))
    return {stage: state.require(stage).facts for stage in state.finished() if stage not in DESCRIBING}
