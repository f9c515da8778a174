"""What a run folder reuses, what it does again, and what it frees."""

import json
import shutil
import signal

import numpy as np
import pytest
import zarr

from forks import RECIPES, contents, differences, graphshoal, run, unbroken, write_inputs
from graphshoal.pipeline import chain
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.lock import locked

ANSWERS = ["cluster", "levels", "evaluate", "summary", "report"]


def copy(recipe, tmp_path):
    return shutil.copytree(unbroken(recipe)[0], tmp_path / "run")


def intermediates(folder):
    stages = chain.stages(RunFolder.open(folder).job.settings)
    return {a for stage in stages for a in stage.intermediates if list(folder.glob(f"work/{stage.name}-*/{a.name}"))}


def same_results(folder, other):
    return not [name for name in differences(folder, other) if not name.startswith("work/")]


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_same_seed_gives_the_same_files_with_other_threads_and_memory(recipe, tmp_path):
    run(recipe, tmp_path, flags=["--threads", 3, "--memory", "700MiB"]).ok()
    assert differences(tmp_path, unbroken(recipe)[0]) == []


@pytest.mark.parametrize("recipe", ["encoder", "featureless", "segsc"])
def test_another_seed_gives_another_embedding(recipe, tmp_path):
    folder = copy(recipe, tmp_path)
    assert "ingest" not in run(recipe, folder, "seed=1").ok().stages
    ours, theirs = (zarr.open(path / "embeddings.zarr")[:] for path in (folder, unbroken(recipe)[0]))
    assert not np.array_equal(ours, theirs)
    assert len(contents(folder)) == len(contents(unbroken(recipe)[0]))


def test_a_finished_run_does_nothing_and_listens_on_no_port(tmp_path):
    assert run("encoder", copy("encoder", tmp_path)).ok().stages == []
    assert [unbroken(recipe)[1].ports for recipe in RECIPES] == [[]] * len(RECIPES)


@pytest.mark.parametrize("recipe", ["encoder and I", "segsc"])
def test_stage_by_stage_in_a_folder_that_moves_each_time(recipe, tmp_path):
    whole, reference = unbroken(recipe)
    inputs, folder = write_inputs(tmp_path / "inputs"), tmp_path / "run"
    run(recipe, folder, inputs=inputs, flags=["--until", "fetch"]).ok()
    graphshoal("stage", "embed", folder).refused(2, "embed comes after ingest")
    graphshoal("stage", "polish", folder).refused(2, "no stage polish", "cluster")
    for stage in reference.stages:
        assert "Unfinished" in graphshoal("status", folder).ok().text
        folder = folder.rename(tmp_path / stage)
        assert graphshoal("stage", stage, folder).ok().stages == [stage]
        if stage == "features":
            shutil.rmtree(inputs)
    assert "Finished." in graphshoal("status", folder).ok().text
    assert differences(folder, whole) == []


def test_a_repair_never_reads_a_missing_or_changed_input(tmp_path):
    inputs, folder = write_inputs(tmp_path / "inputs"), copy("encoder", tmp_path)
    assert run("encoder", folder, inputs=inputs).ok().stages == []  # the same contents, in another place
    next(folder.glob("work/features-*/features.zarr/c.1.0")).unlink()
    (inputs / "edges.npy").unlink()
    features = (inputs / "features.npy").rename(tmp_path / "features.npy")
    graphshoal("resume", folder).refused(2, str(inputs / "features.npy"), "put it back")
    np.save(inputs / "features.npy", np.load(features) + 1)
    graphshoal("resume", folder).refused(2, "features.npy has changed")
    features.replace(inputs / "features.npy")
    assert graphshoal("resume", folder).ok().stages == ["features"]
    assert differences(folder, unbroken("encoder")[0]) == []


def test_one_changed_edge_redoes_everything(tmp_path):
    inputs, folder = write_inputs(tmp_path / "inputs"), copy("featureless", tmp_path)
    edges = np.load(inputs / "edges.npy")
    edges[0, 1] += 1
    np.save(inputs / "edges.npy", edges)
    assert run("featureless", folder, inputs=inputs).ok().stages == unbroken("featureless")[1].stages
    run("featureless", tmp_path / "fresh", inputs=inputs).ok()
    assert differences(folder, tmp_path / "fresh") == []


@pytest.mark.parametrize(
    ("recipe", "redone"), [("encoder", ANSWERS), ("segsc", ["autoencode", "embed", "communities", *ANSWERS])]
)
def test_a_new_k_before_and_after_clean(recipe, redone, tmp_path):
    folder, six = copy(recipe, tmp_path), unbroken(recipe, "cluster.k=6")[0]
    assert run(recipe, folder, "cluster.k=6").ok().stages == redone
    assert differences(folder, six) == []
    graphshoal("clean", folder).ok()
    assert not intermediates(folder) and same_results(folder, six)
    graphshoal("verify", folder).ok()
    assert graphshoal("resume", folder).ok().stages == []
    assert "train" not in run(recipe, folder).ok().stages
    assert same_results(folder, unbroken(recipe)[0])


def test_clean_refuses_an_unfinished_run(tmp_path):
    run("segsc", tmp_path, flags=["--until", "landmarks"]).ok()
    graphshoal("clean", tmp_path).refused(2, "autoencode", "graphshoal resume")
    assert intermediates(tmp_path)


def test_more_epochs_continue_and_fewer_start_again(tmp_path):
    folder, (longer, from_scratch) = copy("featureless", tmp_path), unbroken("featureless", "train.epochs=14")
    outcome = run("featureless", folder, "train.epochs=14").ok()
    assert outcome.stages == ["train", "embed", "communities", *ANSWERS]
    assert outcome.changes["train"] < from_scratch.changes["train"] / 2
    assert differences(folder, longer) == []
    run("featureless", folder).ok()
    assert differences(folder, unbroken("featureless")[0]) == []


def test_bad_input_leaves_a_finished_folder_alone(tmp_path):
    inputs, folder = write_inputs(tmp_path / "inputs"), copy("encoder", tmp_path)

    def is_untouched():
        assert "Finished." in graphshoal("status", folder).ok().text
        assert contents(unbroken("encoder")[0]).items() <= contents(folder).items()
        graphshoal("verify", folder).ok()

    run("encoder", folder, "cluster.k=601").refused(2, "601")
    is_untouched()
    run("encoder", folder, "seed=1", flags=["--memory", "100MiB"]).refused(2, "--memory")
    is_untouched()
    run("encoder", folder, inputs=tmp_path / "nowhere").refused(2, "no such file")
    is_untouched()
    features = np.load(inputs / "features.npy")
    for row in (17, 18, 19):
        np.save(inputs / "features.npy", np.where(np.arange(len(features))[:, None] == row, np.nan, features))
        run("encoder", folder, inputs=inputs).refused(2, "features.npy")
        is_untouched()
    assert len(list(folder.glob("work/ingest-*"))) <= 2
    assert graphshoal("resume", folder).ok().stages == []
    assert differences(folder, unbroken("encoder")[0]) == []


def test_a_refused_number_of_epochs_leaves_training_alone(tmp_path):
    folder = copy("featureless", tmp_path)
    run("featureless", folder, "train.epochs=0").refused(2, "train.epochs")
    assert graphshoal("resume", folder).ok().stages == []


def test_a_refusal_keeps_an_unfinished_job_that_follows_a_finished_one(tmp_path):
    folder = copy("encoder", tmp_path)
    run("encoder", folder, "seed=1", flags=["--until", "train"]).ok()
    graphshoal("resume", folder, "--memory", "100MiB").refused(2, "--memory")
    run("encoder", folder, "seed=2", "cluster.k=601").refused(2, "601")
    assert same_results(folder, unbroken("encoder")[0])
    assert graphshoal("resume", folder).ok().stages == ["embed", "communities", *ANSWERS]
    assert RunFolder.open(folder).job.settings.seed == 1


def test_abandoned_jobs_do_not_pile_up(tmp_path):
    folder = copy("encoder", tmp_path)
    for seed in range(1, 5):
        assert run("encoder", folder, f"seed={seed}", at=("propagate", 20)).code == -signal.SIGKILL
        assert len(list(folder.glob("work/features-*"))) <= 3  # the results', this job's and the one before
    assert run("encoder", folder).ok().stages == []
    assert differences(folder, unbroken("encoder")[0]) == []


def test_a_second_process_is_refused(tmp_path):
    folder = copy("segsc", tmp_path)
    with locked(folder):
        for command in ("resume", "verify", "clean"):
            graphshoal(command, folder).refused(2, "Another process")
        run("segsc", folder, "seed=1").refused(2, "Another process")
        graphshoal("status", folder).ok()
    assert graphshoal("resume", folder).ok().stages == []


def test_a_newer_format_is_refused(tmp_path):
    folder = copy("segsc", tmp_path)
    (folder / "run.json").write_text(json.dumps({"format": 2}))
    for command in ("resume", "verify", "clean", "status"):
        graphshoal(command, folder).refused(2, "format 2", "Upgrade")
    run("segsc", folder).refused(2, "format 2")
    assert json.loads((folder / "run.json").read_text()) == {"format": 2}


@pytest.mark.parametrize("name", ["work/notes.txt", "metrics.json", "run.json"])
def test_a_folder_with_files_of_the_same_names_is_not_taken_over(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    run("segsc", tmp_path).refused(2, "--out")
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize("recipe", ["encoder and I", "segsc"])
def test_a_large_run_frees_each_intermediate_after_its_last_reader(recipe, tmp_path):
    whole, _ = unbroken(recipe)
    stages = chain.stages(RunFolder.open(whole).job.settings)
    for_new_k = {
        name for stage in stages if {"cluster", "cluster.k"} & {*stage.reads} for name in stage.needs_intermediates
    }
    for number, stage in enumerate(stages):
        outcome = run(recipe, tmp_path, flags=["--until", stage.name], large_bytes=0).ok()
        assert outcome.stages == [stage.name]
        made = {name for earlier in stages[: number + 1] for name in earlier.intermediates} & intermediates(whole)
        assert intermediates(tmp_path) == made & for_new_k.union(
            *(later.needs_intermediates for later in stages[number + 1 :])
        )
    kept = intermediates(tmp_path)
    assert kept == for_new_k & intermediates(whole) and same_results(tmp_path, whole)
    graphshoal("verify", tmp_path).ok()

    (tmp_path / "embeddings.zarr/c.0.0").unlink()
    assert "cluster" not in graphshoal("resume", tmp_path, large_bytes=0).ok().stages
    assert intermediates(tmp_path) == kept and same_results(tmp_path, whole)
    assert not {"features", "propagate", "landmarks"} & {
        *run(recipe, tmp_path, "cluster.k=6", large_bytes=0).ok().stages
    }
