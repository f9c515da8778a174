"""Run folders that release 0.1.0 wrote open, whole, and none of their finished work is done again.

The archive holds generated inputs, the folders and answers that commit 7feee1e made of them, and `make.py`, which
did so. It stands for users' folders: never write it anew with later code.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from forks import contents
from graphshoal import open_run, run
from graphshoal.pipeline import runner, upkeep
from graphshoal.resources import Resources
from graphshoal.storage.run.folder import RunFolder

FINISHED = ["s3gc", "graph", "matrices", "blocks", "segsc", "segsc_graph"]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("released_folders.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def job(name):
    return json.loads(Path("jobs.json").read_text())[name]


def run_again(name, **changes):
    files, settings = job(name)
    return run(name, **files, settings=settings, threads=1, **changes)


def resume(name, only=None):
    runner.run(Path(name), None, Resources.resolve(None, 1, "cpu", None), only=only)
    return open_run(name)


def facts(name):
    """They hold each stage's seconds, so they tell whether it ran again."""
    state = RunFolder.open(Path(name))
    return {stage: state.require(stage).facts for stage in state.finished()}


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_folder_gives_its_answers_and_stays_as_it_is(name):
    folder = Path(name)
    before = contents(folder), facts(name), (folder / "report.html").read_bytes()
    assert upkeep.status(folder).endswith("Finished.") and upkeep.verify(folder) == []
    resume(name)
    resume(name, only="report")
    opened = run_again(name)
    assert (contents(folder), facts(name), (folder / "report.html").read_bytes()) == before

    assert opened.scores["nmi"] == 1 and opened.embeddings().shape == (180, opened.centres.shape[1])
    opened.export("clusters.csv")
    assert Path("clusters.csv").read_text() == Path(f"{name}.clusters.csv").read_text()
    opened.assign(**{role: f"new_{path}" for role, path in job(name)[0].items() if role != "labels"}, out="new.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new.csv"), pd.read_csv(f"{name}.assigned.csv"), atol=0.01)

    (folder / "report.html").unlink()
    assert resume(name, only="report").scores["nmi"] == 1
    assert upkeep.verify(folder) == [] and "</html>" in (folder / "report.html").read_text()


@pytest.mark.parametrize("is_cleaned", [False, True])
@pytest.mark.parametrize("name", ["s3gc", "graph", "matrices"])
def test_a_new_k_keeps_the_embedding(name, is_cleaned):
    trained, embeddings = facts(name)["train"], open_run(name).embeddings()
    if is_cleaned:
        upkeep.clean(Path(name))
    assert run_again(name, k=2).scores["clusters"] == 2
    assert run_again(name, k=3).scores["nmi"] > 0.9
    assert facts(name)["train"] == trained and np.array_equal(open_run(name).embeddings(), embeddings)


def test_a_new_k_keeps_the_landmarks():
    landmarks = facts("segsc")["landmarks"]
    assert run_again("segsc", k=4).scores["clusters"] == 4 and facts("segsc")["landmarks"] == landmarks


@pytest.mark.parametrize("stage", ["ingest", "features", "propagate", "train", "embed", "cluster"])
def test_an_interrupted_folder_resumes(stage):
    name = f"killed_in_{stage}"
    finished = facts(name)
    assert stage not in finished and f"{stage:<11}started" in upkeep.status(Path(name))
    assert resume(name).scores["nmi"] > 0.9
    assert finished.items() <= facts(name).items() and upkeep.verify(Path(name)) == []


@pytest.mark.parametrize("name", ["blocks", "killed_in_embed"])
def test_blocks_of_two_versions_of_a_stage_never_mix(name):
    with RunFolder.locked(Path(name)) as state:
        store = state.store("embed")
        size = store.path("embeddings.zarr/c.1.0").stat().st_size
        store.put("embeddings.zarr/c.0.0", bytes(size))  # as another method might have it
        store.remove("embeddings.zarr/c.2.0")
        if record := state.record("embed"):
            record.hashes["embeddings.zarr/c.0.0"] = store.hash("embeddings.zarr/c.0.0")
        state.manifest.versions[store.folder.name] = 0
        state.sweep()
    trained = facts(name)["train"]
    assert resume(name).embeddings().any(axis=1).all()
    assert facts(name)["train"] == trained and upkeep.verify(Path(name)) == []


def test_a_stage_of_another_version_that_comes_out_the_same_outdates_nothing():
    with RunFolder.locked(Path("graph")) as state:
        store = state.store("features")
        state.record("features").rebuilding = True
        state.manifest.versions[store.folder.name] = 0
        state.sweep()
    before = facts("graph")
    resume("graph")
    assert facts("graph") == before and upkeep.status(Path("graph")).endswith("Finished.")


def test_features_that_are_rebuilt_with_other_rounding_outdate_nothing():
    with RunFolder.locked(Path("s3gc")) as state:
        state.record("features").hashes["features.zarr/c.0.0"] = "0" * 16
        state.free("features", ["features.zarr"])
    trained = facts("s3gc")["train"]
    run_again("s3gc", k=4)
    assert facts("s3gc")["train"] == trained and upkeep.verify(Path("s3gc")) == []
