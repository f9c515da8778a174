"""Seeded sequences of commands, kills and edits, in a folder that also holds a user's own files.

GRAPHSHOAL_SEQUENCES=100 runs that many instead of two.
"""

import functools
import os
import random
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest

from forks import graphshoal, outputs, run, unbroken, write_inputs
from graphshoal import open_run
from graphshoal.pipeline import upkeep
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.lock import locked

RECIPE = "featureless"
JOBS = [(), ("cluster.k=6",), ("train.epochs=14",), ("seed=1",)]
STEPS = 16


def write_edges(inputs, version):
    edges = np.load(write_inputs(inputs) / "edges.npy")
    np.save(inputs / "edges.npy", edges[version * 100 :])
    return inputs


@functools.cache
def expected(job, version):
    """The outputs of an undisturbed run, and its clusters."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run") if version else unbroken(RECIPE, *job)[0]
        if version:
            run(RECIPE, folder, *job, inputs=write_edges(Path(scratch, "inputs"), version)).ok()
        return outputs(folder), open_run(folder).clusters()


class User:
    def __init__(self, seed, home):
        self.chance, self.home, self.version = random.Random(seed), home, 0
        self.folder = shutil.copytree(unbroken(RECIPE)[0], home / "run")
        self.inputs = write_edges(home / "inputs", 0)
        self.changes = unbroken(RECIPE)[1].changes
        self.large_bytes = self.chance.choice([None, 0])
        self.jobs, self.versions = {()}, {0}
        self.own, self.edits, self.harmed = {}, [], set()

    def mishap(self):
        stage = self.chance.choice([*self.changes, "report", "report", "start", "start"])
        at = stage, self.chance.randint(1, self.changes.get(stage, 30))
        send = self.chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
        return self.chance.choice([{}, {"at": at, "send": send}]) | {"large_bytes": self.large_bytes}

    def ends_well(self, outcome, is_whole_run=False):
        assert outcome.code in (0, 1, 2, 130, -signal.SIGKILL) and "Traceback" not in outcome.text, outcome.text
        assert outcome.code != 1 or "is damaged" in outcome.text, outcome.text
        if is_whole_run and outcome.code == 0:
            self.harmed = set()

    def runs(self):
        self.jobs.add(job := self.chance.choice(JOBS))
        flag = self.chance.choice([None, None, "--until", "--redo"])
        flags = [flag, self.chance.choice([*self.changes])] if flag else []
        self.ends_well(
            run(RECIPE, self.folder, *job, flags=flags, inputs=self.inputs, **self.mishap()), flag != "--until"
        )

    def is_refused(self):
        run(RECIPE, self.folder, "cluster.k=601", inputs=self.inputs).refused(2, "601")

    def resumes(self):
        words = self.chance.choice([["resume"], ["resume"], ["report"], ["stage", self.chance.choice([*self.changes])]])
        self.ends_well(graphshoal(*words, self.folder, **self.mishap()), words == ["resume"])

    def tidies(self):
        at = self.chance.choice([None, ("start", self.chance.randint(1, 60))])
        self.ends_well(graphshoal(self.chance.choice(["clean", "verify", "status"]), self.folder, at=at))

    def changes_the_input(self):
        self.version = 1 - self.version
        self.versions.add(self.version)
        write_edges(self.inputs, self.version)

    def moves_the_folder(self):
        self.folder = shutil.copytree(self.folder, tempfile.mkdtemp(dir=self.home), dirs_exist_ok=True)
        self.folder = Path(self.folder)

    def saves_a_file(self):
        folders = [self.folder, *(path for path in sorted(self.folder.rglob("*")) if path.is_dir())]
        folder = self.chance.choice([path for path in folders if not {".receipts", ".scratch"} & {*path.parts}])
        name = (folder / f"mine{len(self.own)}").relative_to(self.folder)
        (self.folder / name).write_text(self.own.setdefault(name, f"my file {len(self.own)}"))

    def harms_an_output(self):
        name = self.chance.choice(sorted(expected((), 0)[0]))
        if name not in self.harmed and (self.folder / name).exists():
            self.harmed.add(name)
            (self.folder / name).unlink()
            if self.chance.random() < 0.7:
                self.edits.append(f"my edit {len(self.edits)}".encode())
                (self.folder / name).write_bytes(self.edits[-1])

    def damages_the_work(self):
        stored = [path for path in sorted(self.folder.glob("work/*/.receipts/**/*")) if path.is_file()]
        path = Path(*(part for part in self.chance.choice(stored).parts if part != ".receipts"))
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-1])
            self.harmed.add("work")

    def shown(self):
        return {name: data for name, data in outputs(self.folder).items() if Path(name) not in self.own}

    def check(self):
        assert {name: (self.folder / name).read_text() for name in self.own} == self.own
        assert {*self.edits} <= {path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
        candidates = [expected(job, version) for job in self.jobs for version in self.versions]
        if not self.harmed:
            assert open_run(self.folder).clusters() in [clusters for _, clusters in candidates]
        if RunFolder.open(self.folder).manifest.replaced is not None:
            with locked(self.folder):  # any command that writes ends the changeover first
                pass
        sets = [self.shown(), *(files for files, _ in candidates)]
        shown, *whole = ({name: data for name, data in files.items() if name not in self.harmed} for files in sets)
        assert shown in whole


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHSHOAL_SEQUENCES", 2))))
def test_the_files_of_the_user_stay_and_the_outputs_are_those_of_one_job(seed, tmp_path):
    user = User(seed, tmp_path)
    habits = {user.runs: 6, user.resumes: 3, user.saves_a_file: 3, user.tidies: 2, user.harms_an_output: 1}
    habits |= {user.is_refused: 1, user.damages_the_work: 1, user.changes_the_input: 0.5, user.moves_the_folder: 0.5}
    for step in user.chance.choices([*habits], [*habits.values()], k=STEPS):
        print(step.__name__)
        step()
        user.check()
    job = user.chance.choice(JOBS)
    run(RECIPE, user.folder, *job, inputs=user.inputs).ok()
    user.jobs, user.versions, user.harmed = {job}, {user.version}, set()
    user.check()
    assert upkeep.verify(user.folder) == []
    state = RunFolder.open(user.folder)
    assert len(list(user.folder.glob("work/*/.receipts"))) <= len(state.target.steps)
    stored = {state.store(stage).path(name) for stage in state.target.steps for name in state.store(stage).names()}
    left = {path for path in user.folder.glob("work/**/*") if path.is_file() and ".receipts" not in path.parts}
    assert left - stored <= {user.folder / name for name in user.own}
