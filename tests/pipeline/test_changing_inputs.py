"""A stage's result is kept only if its inputs were the same when it ended as when it began."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from forks import differences, graphshoal, run, unbroken, write_inputs
from graphshoal.settings import Inputs
from graphshoal.stages import fetch
from graphshoal.storage.run.folder import RunFolder
from released import unpack


def reorder(path, other):
    header, *rows = path.read_text().splitlines(keepends=True)
    other.write_text("".join([header, *reversed(rows)]))


def shorten(path, other):
    with other.open("wb") as file:
        np.save(file, np.load(path)[:10])


@pytest.mark.parametrize(
    ("recipe", "stage", "name", "change"),
    [
        ("encoder and I", "features", "nodes.csv", reorder),
        ("encoder", "features", "features.npy", shorten),
        ("encoder", "ingest", "edges.npy", shorten),
    ],
)
def test_an_input_that_is_saved_again_in_mid_stage(recipe, stage, name, change, tmp_path):
    inputs, folder = write_inputs(tmp_path / "inputs"), tmp_path / "run"
    change(inputs / name, tmp_path / "other")
    outcome = run(recipe, folder, inputs=inputs, at=(stage, 8), copy=(tmp_path / "other", inputs / name))
    outcome.refused(2, "the input changed", name)
    state = RunFolder.open(folder)
    assert not state.record(stage) and state.store(stage).names() == []
    write_inputs(inputs)
    graphshoal("resume", folder).ok()
    assert differences(folder, unbroken(recipe)[0]) == []


@pytest.mark.parametrize(("send", "is_kept"), [(signal.SIGKILL, False), (signal.SIGINT, True)])
def test_blocks_of_a_stopped_stage_go_if_its_input_may_have_changed_under_it(send, is_kept, tmp_path):
    inputs, folder = write_inputs(tmp_path / "inputs"), tmp_path / "run"
    run("segsc", folder, inputs=inputs, at=("features", unbroken("segsc")[1].changes["features"] * 2 // 3), send=send)
    store = RunFolder.open(folder).store("features")
    (tmp_path / "block").hardlink_to(block := store.path("features.zarr/c.0.0"))
    write_inputs(inputs)  # the same contents, but nothing shows what they were in between
    graphshoal("stage", "features", folder).ok()
    assert block.samefile(tmp_path / "block") == is_kept


@pytest.mark.parametrize("is_released", [False, True])
def test_partition_values_count_as_content_and_the_folder_s_place_does_not(is_released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = RunFolder.open(unpack("0.2.0", "partitioned")).target.data
    if not is_released:
        earlier = fetch.run(Inputs(edges="edges.csv", features="parts"), None)
    moved = Inputs(edges=str(Path("edges.csv").rename("links.csv")), features=shutil.move("parts", "moved"))
    same = fetch.run(moved, earlier)
    assert same.digest == earlier.digest
    Path("moved/brand=b2/part-0.parquet").rename("moved/brand=b1/part-1.parquet")  # the order of files stays
    assert earlier.digest not in (fetch.run(moved, earlier).digest, fetch.run(moved, same).digest)
