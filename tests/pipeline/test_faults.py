"""Kills, full disks and damaged files: each ends in the files of an unbroken run, and in no others."""

import json
import random
import shutil
import signal
from pathlib import Path

import pytest

from forks import RECIPES, contents, differences, graphshoal, run, unbroken
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.lock import locked

EVERY_PATH = ["encoder and I", "joint", "segsc on a graph"]


def flip(path):
    data = bytearray(path.read_bytes() or b"\0")
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def truncate(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] if data else b"\0")


HARMS = [flip, truncate, Path.unlink]


def stored(folder):
    state = RunFolder.open(folder)
    return {
        stage: [state.store(stage).path(name) for name in state.store(stage).names()] for stage in state.target.steps
    }


def reported(folder):
    outcome = graphshoal("verify", folder)
    outcome.refused(1, "graphshoal resume")
    return {Path(line.split(": ")[1]) for line in outcome.text.splitlines() if line.startswith("missing or damaged")}


def scores(folder):
    return json.loads((folder / "metrics.json").read_text()) | {"stages": None}


@pytest.mark.parametrize("recipe", RECIPES)
def test_thirty_kills_change_nothing(recipe, tmp_path):
    whole, reference = unbroken(recipe)
    chance, kills = random.Random(recipe), 0
    for attempt in range(4):
        folder = tmp_path / str(attempt)
        for stage, changes in reference.changes.items():
            at = stage, chance.randint(1, changes)
            outcome = graphshoal("resume", folder, at=at) if folder.exists() else run(recipe, folder, at=at)
            assert outcome.code == -signal.SIGKILL, (at, outcome.text)
            kills += 1
        graphshoal("resume", folder).ok()
        assert differences(folder, whole) == []
        assert scores(folder) == scores(whole)
    assert kills >= 30


@pytest.mark.parametrize("change", ["cluster.k=6", "train.epochs=14", "seed=1"])
def test_kills_while_a_new_job_replaces_a_finished_one(change, tmp_path):
    (old, _), (new, _) = unbroken("featureless"), unbroken("featureless", change)
    reference = run("featureless", shutil.copytree(old, tmp_path / "count"), change).ok()
    folder, chance = shutil.copytree(old, tmp_path / "run"), random.Random(change)
    either = [contents(old), contents(new)]
    for stage, changes in reference.changes.items():
        at = stage, changes - chance.randrange(min(changes, 40))  # near the commit
        assert run("featureless", folder, change, at=at).code == -signal.SIGKILL
        results = {(name, data) for name, data in contents(folder).items() if not name.startswith(("work/", "."))}
        assert any(results <= whole.items() for whole in either), "results of two jobs lie side by side"
    graphshoal("resume", folder).ok()
    assert differences(folder, new) == []


def test_kills_while_a_large_run_frees_its_intermediates(tmp_path):
    reference = run("joint", whole := tmp_path / "whole", large_bytes=0).ok()
    chance = random.Random(0)
    for stage, changes in reference.changes.items():
        run("joint", tmp_path / "run", large_bytes=0, at=(stage, changes - chance.randrange(min(changes, 30))))
    assert "propagate" not in graphshoal("resume", tmp_path / "run", large_bytes=0).ok().stages
    assert differences(tmp_path / "run", whole) == []


def test_kills_in_the_middle_of_training_leave_at_most_two_checkpoints(tmp_path):
    whole, reference = unbroken("featureless")
    chance, folder = random.Random(0), tmp_path / "run"
    run("featureless", folder, flags=["--until", "propagate"]).ok()
    for _ in range(12):
        at = "train", chance.randint(1, reference.changes["train"] // 3)
        outcome = graphshoal("stage", "train", folder, at=at, delay=chance.uniform(0.0001, 0.003))
        assert outcome.code in (0, -signal.SIGKILL), outcome.text
        assert len(list(folder.glob("work/train-*/checkpoints/*"))) <= 2
        assert len(list(folder.glob("work/*/.scratch/*"))) <= 2
    graphshoal("resume", folder).ok()
    assert differences(folder, whole) == []


def test_a_kill_while_results_are_published_loses_no_block(tmp_path):
    whole, _ = unbroken("segsc")
    run("segsc", start := tmp_path / "start", flags=["--until", "autoencode"]).ok()
    last = graphshoal("stage", "embed", shutil.copytree(start, tmp_path / "count")).ok().changes["embed"]
    for count in range(last - 11, last + 1):
        folder = shutil.copytree(start, tmp_path / str(count))
        assert graphshoal("resume", folder, at=("embed", count)).code == -signal.SIGKILL
        written = sorted(
            path.stat().st_mtime_ns for path in folder.glob("**/embeddings.zarr/c.*") if ".receipts" not in path.parts
        )
        graphshoal("stage", "embed", folder).ok()
        assert sorted(path.stat().st_mtime_ns for path in folder.glob("embeddings.zarr/c.*")) == written
        assert contents(folder).items() <= contents(whole).items()


@pytest.mark.parametrize("recipe", ["encoder and I", "segsc"])
def test_ctrl_c_says_how_to_resume(recipe, tmp_path):
    whole, reference = unbroken(recipe)
    for number, (stage, changes) in enumerate(reference.changes.items()):
        send = (signal.SIGINT, signal.SIGTERM)[number % 2]
        outcome = run(recipe, tmp_path, at=(stage, changes // 2), send=send)
        outcome.refused(130, f"graphshoal resume {tmp_path}")
        assert not list(tmp_path.glob("work/*/.scratch/*"))
    graphshoal("resume", tmp_path).ok()
    assert differences(tmp_path, whole) == []


@pytest.mark.parametrize("recipe", EVERY_PATH)
def test_a_full_disk_is_explained_and_costs_no_finished_stage(recipe, tmp_path):
    whole, reference = unbroken(recipe)
    full = 0
    for stage in reference.stages:
        largest = max((path.stat().st_size for path in stored(whole)[stage]), default=2)
        finished = RunFolder.open(tmp_path).finished() if RunFolder.exists(tmp_path) else []
        for file_bytes in (largest // 2, largest * 9 // 10):
            outcome = run(recipe, tmp_path, flags=["--stage", stage], file_bytes=file_bytes)
            outcome.refused(1, "no more room", "graphshoal resume")
            full += stage in outcome.stages
        assert not finished or RunFolder.open(tmp_path).finished() == finished
        assert run(recipe, tmp_path, flags=["--stage", stage]).ok().stages == [stage]
    assert full >= 6
    assert differences(tmp_path, whole) == []


@pytest.mark.parametrize("recipe", EVERY_PATH)
def test_verify_finds_damage_of_every_kind_and_resume_rebuilds_only_its_stage(recipe, tmp_path):
    whole, _ = unbroken(recipe)
    folder, chance = shutil.copytree(whole, tmp_path / "run"), random.Random(recipe)
    graphshoal("verify", folder).ok()
    for stage, paths in stored(folder).items():
        kinds = {"".join(letter for letter in str(path) if not letter.isdigit()): path for path in paths}
        for path in kinds.values():
            chance.choice(HARMS)(path)
            assert reported(folder) == {path}
            assert graphshoal("resume", folder).ok().stages == [stage], path
            assert differences(folder, whole) == [], path


@pytest.mark.parametrize("recipe", ["encoder", "segsc"])
def test_one_lost_block_is_the_only_one_written_again(recipe, tmp_path):
    whole, _ = unbroken(recipe)
    folder = shutil.copytree(whole, tmp_path / "run")
    blocks = [
        path
        for paths in stored(folder).values()
        for path in paths
        if path.name.startswith("c.") or path.suffix == ".neighbours"
    ]
    lost = {path for path in blocks if path.name in ("c.1.0", "1.neighbours") and "checkpoints" not in path.parts}
    times = {path: path.stat().st_mtime_ns for path in blocks}
    for path in lost:
        flip(path)
    assert "damaged" in graphshoal("resume", folder).ok().text  # without `verify`
    written = {path for path in blocks if path.stat().st_mtime_ns != times[path]}
    assert written >= lost
    assert all("work/cluster-" in str(path) for path in written - lost)  # it assigns small blocks in groups
    assert differences(folder, whole) == []


@pytest.mark.parametrize("recipe", EVERY_PATH)
def test_damage_to_an_unfinished_run(recipe, tmp_path):
    whole, reference = unbroken(recipe)
    chance = random.Random(recipe)
    for number, (stage, changes) in enumerate(reference.changes.items()):
        assert run(recipe, tmp_path, at=(stage, changes * 2 // 3)).code == -signal.SIGKILL
        with locked(tmp_path):  # which ends a half-done move of the results
            paths = stored(tmp_path)
        harmed = {chance.choice(paths[name]) for name in (stage, chance.choice(reference.stages)) if paths[name]}
        for path in harmed:
            chance.choice(HARMS)(path)
        if number % 2 and harmed:
            assert reported(tmp_path) - {tmp_path / "run.json", tmp_path / "metrics.json"} == harmed
    graphshoal("resume", tmp_path).ok()
    assert differences(tmp_path, whole) == []
    assert scores(tmp_path) == scores(whole)


def test_a_kill_during_a_repair_leaves_nothing_behind(tmp_path):
    whole, _ = unbroken("encoder")
    folder, chance = shutil.copytree(whole, tmp_path / "run"), random.Random(0)
    (folder / "embeddings.zarr/c.2.0").unlink()
    changes = graphshoal("resume", folder).ok().changes["embed"]
    for _ in range(4):
        (folder / "embeddings.zarr/c.2.0").unlink()
        graphshoal("resume", folder, at=("embed", changes - chance.randint(4, 40)))
        graphshoal("resume", folder).ok()
        assert differences(folder, whole) == []


@pytest.mark.parametrize("harm", HARMS)
def test_damage_to_the_manifest_the_metrics_and_a_receipt(harm, tmp_path):
    whole, _ = unbroken("segsc")
    folder = shutil.copytree(whole, tmp_path / "run")
    harm(folder / "run.json")
    harm(folder / "metrics.json")
    harm(next(folder.glob("work/embed-*/.receipts/embeddings.zarr/c.0.0")))
    assert reported(folder) == {folder / name for name in ("run.json", "metrics.json", "embeddings.zarr/c.0.0")}
    assert graphshoal("resume", folder).ok().stages == ["embed"]
    graphshoal("verify", folder).ok()
    assert differences(folder, whole) == []
    assert (folder / "metrics.json").read_bytes() == (whole / "metrics.json").read_bytes()


def test_a_manifest_damaged_in_both_copies_is_refused_and_nothing_is_deleted(tmp_path):
    whole, _ = unbroken("segsc")
    folder = shutil.copytree(whole, tmp_path / "run")
    flip(folder / "run.json")
    flip(folder / ".run.json")
    graphshoal("resume", folder).refused(2, "run.json is damaged")
    assert differences(folder, whole) == []
