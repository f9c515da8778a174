"""A folder's outputs change over together, and until then the earlier set is whole."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from forks import differences, graphshoal, outputs, run, unbroken
from graphshoal import open_run
from graphshoal.pipeline import chain, status, targets, upkeep
from graphshoal.storage.artifacts.handles import Artifact
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.lock import locked
from graphshoal.storage.run.results import StageResult
from released import facts, resume, run_again, unpack


def exported(folder):
    return open_run(folder).clusters()["cluster"], open_run(folder).embeddings().tobytes()


def test_the_earlier_set_stays_until_the_new_job_has_all_of_its_own(tmp_path):
    old, new = unbroken("featureless")[0], unbroken("featureless", "seed=1")[0]
    folder = shutil.copytree(old, tmp_path / "run")
    for stage in ("embed", "cluster", "evaluate"):
        assert "earlier job" in run("featureless", folder, "seed=1", flags=["--until", stage]).ok().text
        assert outputs(folder) == outputs(old) and exported(folder) == exported(old)
    assert open_run(folder).settings["seed"] == 0 and upkeep.verify(folder) == []
    (tmp_path / "new.csv").write_text("source,target\n600,1\n")
    assert len(open_run(folder).assign(edges=tmp_path / "new.csv")) == 1

    state = RunFolder.open(folder)
    assert 0.4 < targets.reusable_bytes(state, state.job) / state.size_bytes() < 0.7
    graphshoal("resume", moved := shutil.copytree(folder, tmp_path / "moved")).ok()
    assert differences(moved, new) == []


def test_a_kill_in_the_changeover_mixes_nothing_and_the_next_command_ends_it(tmp_path):
    jobs = [unbroken("featureless")[0], unbroken("featureless", "seed=1")[0]]
    start = shutil.copytree(jobs[0], tmp_path / "start")
    run("featureless", start, "seed=1", flags=["--until", "evaluate"]).ok()
    partial, count = [], 0
    while outputs(folder := tmp_path / str(count)) != outputs(jobs[1]):
        count += 3
        folder = shutil.copytree(start, tmp_path / str(count))
        assert graphshoal("resume", folder, at=("report", count)).code == -signal.SIGKILL
        shown = outputs(folder)
        assert any(shown.items() <= outputs(job).items() for job in jobs)
        assert "embeddings.zarr/zarr.json" not in shown or sum(".zarr/" in name for name in shown) == 5
        assert exported(folder) in map(exported, jobs)
        if shown not in map(outputs, jobs):
            partial.append(count)
            assert not status.make(folder).finished
            assert upkeep.verify(ended := shutil.copytree(folder, tmp_path / f"{count} ended")) == []
            assert differences(ended, jobs[1]) == [] and not (ended / "set-aside").exists()
    assert partial

    folder = shutil.copytree(start, tmp_path / "interrupted")
    graphshoal("resume", folder, at=("report", partial[0]), send=signal.SIGTERM).refused(130)
    assert outputs(folder) == outputs(jobs[1])


def test_without_an_earlier_set_each_output_appears_as_it_is_ready(tmp_path):
    for changes, stage in (([], "embed"), (["seed=1"], "embed"), (["seed=1"], "cluster")):
        run("featureless", tmp_path, *changes, flags=["--until", stage]).ok()
        assert outputs(tmp_path).items() <= outputs(unbroken("featureless", *changes)[0]).items()
        assert (tmp_path / "embeddings.zarr").exists()
        assert (tmp_path / "clusters.parquet").exists() == (stage == "cluster")


def test_a_released_folder_between_two_jobs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = unpack("0.2.0", "superseded")
    trained = facts(folder)["train"]
    assert open_run(folder).export("old.csv")[0].read_text() == Path("graph.clusters.csv").read_text()
    assert resume(folder).settings["seed"] == 1 and facts(folder)["train"] == trained
    assert upkeep.verify(folder) == [] and not (folder / "set-aside").exists()


class _Added(chain.Stage):
    def module(self):
        return self

    def estimate(self, *arguments):
        return chain.Stage("evaluate").module().estimate(*arguments)

    def run(self, context):
        context.out.put(f"{self.name}.txt", b"added")
        return StageResult(backend="Python")


def test_added_stages_and_outputs_join_a_cleaned_folder_that_has_no_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = unpack("0.2.0", "graph", inputs=False)
    upkeep.clean(folder)
    before, finished = outputs(folder), facts(folder)
    stages = [replace(s, needs=(*s.needs, "early")) if s.name == "cluster" else s for s in chain._STAGES]
    stages.insert(1, _Added("early", needs=("ingest",)))
    stages.insert(-2, _Added("late", needs=("cluster",), publishes=(Artifact("late", "late.txt"),)))
    monkeypatch.setattr(chain, "_STAGES", stages)
    assert {"early", "late"} <= set(status.make(folder).added_stages) and status.make(folder).finished

    resume(folder, until="late")
    assert outputs(folder) == before and not (folder / "late.txt").exists()
    resume(folder)
    assert finished.items() <= facts(folder).items() and (folder / "late.txt").read_text() == "added"
    assert (folder / "clusters.parquet").read_bytes() == before["clusters.parquet"]
    assert "late" in json.loads((folder / "metrics.json").read_text())["stages"]
    assert "early" in (folder / "report.html").read_text()


def test_a_result_of_an_earlier_method_stands_until_it_is_redone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = unpack("0.2.0", "graph")
    stages = [replace(stage, version=99) if stage.name == "cluster" else stage for stage in chain._STAGES]
    monkeypatch.setattr(chain, "_STAGES", stages)
    finished, table = facts(folder), pq.read_table(folder / "clusters.parquet")
    run_again("graph")
    assert finished.items() <= facts(folder).items()
    assert "graphshoal resume graph --redo cluster" in status.render(status.make(folder))

    assert run_again("graph", redo="cluster", until="cluster").clusters() == table
    redone = facts(folder)
    assert redone["cluster"] != finished["cluster"] and redone["embed"] == finished["embed"]
    run_again("graph")
    assert redone.items() <= facts(folder).items() and len(list(folder.glob("work/cluster-*"))) == 1
    assert "cluster" not in status.make(folder).outdated_stages and upkeep.verify(folder) == []


def test_a_stage_that_is_rebuilt_differently_leaves_the_outputs_until_its_dependents_follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = unpack("0.2.0", "graph")
    before, finished = outputs(folder), facts(folder)
    with locked(folder) as state:  # as if a GPU had trained it
        state.require("train").hashes["learned.zarr/c.0.0"] = "0" * 16
        state.free("train", ["learned.zarr"])
    assert resume(folder, only="train").scores["nmi"] == 1
    assert outputs(folder) == before and "embed" not in facts(folder)
    resume(folder)
    assert facts(folder)["cluster"] != finished["cluster"] and upkeep.verify(folder) == []


@pytest.mark.parametrize("gone", [{"cluster": {"k": 3, "gone": 7}}, {"gone": {"depth": 7}}])
def test_a_folder_whose_job_names_a_removed_setting_stands(gone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with locked(folder := unpack("0.2.0", "graph")) as state:
        state.target.job["settings"] |= gone
        step = state.target.steps["cluster"] = state.target.steps["cluster"]._replace(fingerprint="with it")
        state.manifest.records[step.folder].fingerprint = step.fingerprint
        state._save()
    finished = facts(folder)
    resume(folder)
    assert finished.items() <= facts(folder).items()
