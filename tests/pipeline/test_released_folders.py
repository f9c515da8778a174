"""Run folders that earlier releases wrote open, whole, and none of their finished work is done again."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from forks import contents
from graphshoal import open_run
from graphshoal.errors import InputError
from graphshoal.pipeline import plan, status, upkeep
from graphshoal.resources import Resources
from graphshoal.stages.ingest import survey
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.lock import locked
from released import DESCRIBING, facts, job, resume, run_again, unpack

FINISHED = ["s3gc", "graph", "matrices", "blocks", "segsc", "segsc_graph"]
KILLED = ["ingest", "features", "propagate", "train", "embed", "cluster"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def computed(folder):
    """Every file but those of the describing stages."""
    describing = tuple(f"work/{stage}-" for stage in DESCRIBING)
    return {(name, data) for name, data in contents(folder).items() if not name.startswith(describing)}


def gives_the_released_answers(name):
    opened = open_run(name)
    assert status.make(Path(name)).finished and upkeep.verify(Path(name)) == []
    assert opened.scores["nmi"] == 1 and opened.embeddings().shape == (180, opened.centres.shape[1])
    opened.export("clusters.csv")
    assert pd.read_csv("clusters.csv", dtype=str).iloc[:, :3].equals(pd.read_csv(f"{name}.clusters.csv", dtype=str))
    opened.assign(**{role: f"new_{path}" for role, path in job(name)[0].items() if role != "labels"}, out="new.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new.csv").iloc[:, :3], pd.read_csv(f"{name}.assigned.csv"), atol=0.01)


@pytest.mark.parametrize(
    ("release", "name"),
    [*(("0.1.0", name) for name in FINISHED), *(("0.2.0", name) for name in [*FINISHED, "partitioned"])],
)
def test_a_finished_folder_gives_its_answers_and_keeps_its_work(release, name):
    folder = unpack(release, name)
    files, finished = computed(folder), facts(name)
    gives_the_released_answers(name)
    for again in (resume, run_again):
        again(name)
        assert files <= computed(folder) and finished.items() <= facts(name).items()
    gives_the_released_answers(name)
    summary = open_run(name).summary().to_pandas()
    assert (summary.groupby("level")["size"].sum() == 180).all() and not summary.duplicated(["level", "name"]).any()


@pytest.mark.parametrize(("release", "name"), [("0.1.0", "s3gc"), ("0.2.0", "s3gc"), ("0.2.0", "segsc")])
def test_a_cleaned_folder_without_its_inputs_resumes_and_gets_its_report_back(release, name):
    folder = unpack(release, name, inputs=False)
    upkeep.clean(folder)
    finished, clusters = facts(name), (folder / "clusters.parquet").read_bytes()
    (folder / "report.html").unlink()
    resume(name, only="report")
    assert "</html>" in (folder / "report.html").read_text()
    assert resume(name).scores["nmi"] == 1 and upkeep.verify(folder) == []
    assert finished.items() <= facts(name).items() and (folder / "clusters.parquet").read_bytes() == clusters


@pytest.mark.parametrize("is_cleaned", [False, True])
@pytest.mark.parametrize(("release", "name"), [("0.1.0", "s3gc"), ("0.2.0", "graph"), ("0.2.0", "matrices")])
def test_a_new_k_keeps_the_embedding(release, name, is_cleaned):
    folder = unpack(release, name)
    trained, embeddings = facts(name)["train"], open_run(name).embeddings()
    if is_cleaned:
        upkeep.clean(folder)
    assert run_again(name, k=2).scores["clusters"] == 2
    assert run_again(name, k=3).scores["nmi"] > 0.9
    assert facts(name)["train"] == trained and np.array_equal(open_run(name).embeddings(), embeddings)


def test_the_plan_asks_nothing_about_a_graph_that_the_folder_has(monkeypatch):
    folder, resources = unpack("0.2.0", "graph"), Resources.resolve(threads=1)
    asked = RunFolder.open(folder).job
    monkeypatch.setattr(survey, "open_edges", Mock(side_effect=InputError("which column?")))
    assert plan.make(asked, resources, folder).shape.nodes == 180
    with Path(asked.inputs.edges).open("a") as file:
        file.write("\n")
    with pytest.raises(InputError, match="which column"):
        plan.make(asked, resources, folder)


def test_a_new_k_keeps_the_landmarks():
    landmarks = facts(unpack("0.2.0", "segsc"))["landmarks"]
    assert run_again("segsc", k=4).scores["clusters"] == 4 and facts("segsc")["landmarks"] == landmarks


@pytest.mark.parametrize("stage", KILLED)
@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_an_interrupted_folder_resumes(release, stage):
    folder = unpack(release, f"killed_in_{stage}")
    finished = facts(folder)
    assert stage not in finished and f"{stage} started" in " ".join(status.render(status.make(folder)).split())
    assert resume(folder).scores["nmi"] > 0.9
    assert finished.items() <= facts(folder).items() and upkeep.verify(folder) == []


@pytest.mark.parametrize("name", ["blocks", "killed_in_embed"])
def test_blocks_of_two_versions_of_a_stage_never_mix(name):
    with locked(unpack("0.2.0", name)) as state:
        store = state.store("embed")
        size = store.path("embeddings.zarr/c.1.0").stat().st_size
        store.put("embeddings.zarr/c.0.0", bytes(size))  # as another method might have it
        store.remove("embeddings.zarr/c.2.0")
        if record := state.record("embed"):
            record.hashes["embeddings.zarr/c.0.0"] = store.hash("embeddings.zarr/c.0.0")
        state.manifest.versions[store.folder.name] = 0
        state._save()
    trained = facts(name)["train"]
    assert resume(name).embeddings().any(axis=1).all()
    assert facts(name)["train"] == trained and upkeep.verify(Path(name)) == []


def test_a_stage_of_another_version_that_comes_out_the_same_outdates_nothing():
    with locked(unpack("0.2.0", "graph")) as state:
        store = state.store("features")
        state.record("features").rebuilding = True
        state.manifest.versions[store.folder.name] = 0
        state._save()
    before = facts("graph")
    resume("graph")
    assert before.items() <= facts("graph").items() and status.make(Path("graph")).finished


def test_features_that_are_rebuilt_with_other_rounding_outdate_nothing():
    with locked(unpack("0.2.0", "s3gc")) as state:
        state.record("features").hashes["features.zarr/c.0.0"] = "0" * 16
        state.free("features", ["features.zarr"])
    trained = facts("s3gc")["train"]
    run_again("s3gc", k=4)
    assert facts("s3gc")["train"] == trained and upkeep.verify(Path("s3gc")) == []


@pytest.mark.parametrize("name", ["s3gc", "matrices"])
def test_a_lost_block_of_the_graph_is_rebuilt_by_the_rule_that_the_release_had(name):
    """`edges.csv` repeats some rows, of which the release kept the heaviest."""
    folder = unpack("0.2.0", name)
    files, finished = computed(folder), facts(name)
    next(folder.glob("work/ingest-*/graph/0.neighbours")).unlink()
    resume(name)
    assert files <= computed(folder) and finished.items() <= facts(name).items()
