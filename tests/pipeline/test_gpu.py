"""Whole runs on a card. Its kernels are checked in test_trainer.py."""

import numpy as np
import pytest
import torch

import graphshoal
from graphshoal.errors import GraphshoalError, InputError
from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.run.checkpoints import Checkpoint
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.store import Store


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    made = synthesize(tmp_path_factory.mktemp("graph"), 20_000, 200_000, 24, 8, within=0.7)
    return {"edges": made.edges, "features": made.features, "labels": made.labels, "k": 8}


def trained(run):
    return RunFolder.open(run.path).require("train").facts


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_card_is_refused(tmp_path, files):
    with pytest.raises(InputError, match=r"sees no GPU|no NVIDIA driver"):
        graphshoal.run(tmp_path / "run", **files, device="cuda")
    assert not (tmp_path / "run").exists()


def test_a_checkpoint_past_the_end_is_kept_unless_the_epochs_were_lowered(tmp_path):
    store = Store(tmp_path, durable=False)
    ended_on_a_larger_minibatch = Checkpoint(store, 0, 1024)
    for matrix in ended_on_a_larger_minibatch.create_rows(Blocks(100, 100), 16):
        matrix.write(0, np.zeros((100, matrix.width)))
    ended_on_a_larger_minibatch.commit({}, [], epochs=9)
    assert Checkpoint.latest(store, 960, epochs=9) == ended_on_a_larger_minibatch
    assert Checkpoint.latest(store, 832, epochs=8) is None


@pytest.mark.gpu
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("placement", ["host", "device"])
def test_each_placement_matches_the_cpu(tmp_path, files, placement, joint):
    settings = {"train.epochs": 10, "train.joint": joint}
    on_cpu = graphshoal.run(tmp_path / "cpu", **files, settings=settings, device="cpu")
    on_gpu = graphshoal.run(
        tmp_path / "gpu", **files, settings=settings | {"train.placement": placement}, device="cuda"
    )
    assert f"{torch.cuda.get_device_name()}, rows on the {placement}" in trained(on_gpu)["backend"]
    assert trained(on_gpu)["loss"][-1] == pytest.approx(trained(on_cpu)["loss"][-1], rel=0.02)
    assert on_gpu.scores["nmi"] == pytest.approx(on_cpu.scores["nmi"], abs=0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_moves_between_devices(tmp_path, files, devices):
    settings = {"train.joint": True, "train.encoder_steps": 0}
    first = trained(graphshoal.run(tmp_path, **files, settings=settings | {"train.epochs": 5}, device=devices[0]))
    second = trained(graphshoal.run(tmp_path, **files, settings=settings | {"train.epochs": 10}, device=devices[1]))
    assert second["loss"][: len(first["loss"])] == first["loss"]
    assert second["loss"][len(first["loss"])] == pytest.approx(first["loss"][-1], rel=0.05)
    assert ("CPU" in second["backend"]) == (devices[1] == "cpu")


@pytest.mark.gpu
def test_a_full_card_is_explained_and_the_run_resumes(tmp_path, files):
    settings = {"train.joint": True, "train.encoder_steps": 0, "train.dimensions": 1024}
    first = trained(graphshoal.run(tmp_path, **files, settings=settings | {"train.epochs": 2}, device="cuda"))
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(GraphshoalError, match="GPU ran out of memory"):
            graphshoal.run(tmp_path, **files, settings=settings | {"train.epochs": 4}, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    smaller = {"train.epochs": 4, "train.placement": "host", "train.gpu_batch_limit": 1024}
    second = trained(graphshoal.run(tmp_path, **files, settings=settings | smaller, device="cuda"))
    assert second["loss"][: len(first["loss"])] == first["loss"]
    assert len(second["loss"]) > 2 * len(first["loss"])
