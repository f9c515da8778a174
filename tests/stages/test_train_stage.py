import subprocess
import sys

import pytest

from graphshoal.errors import CollapseError
from graphshoal.pipeline import runner
from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.pipeline.jobs import make_job
from graphshoal.resources import Resources
from graphshoal.stages.train import budget


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return synthesize(tmp_path_factory.mktemp("graph"), 1500, 9000, 12, 4)


@pytest.mark.parametrize("joint", [False, True])
def test_stored_walks_and_rounds_of_rows_change_no_bit(inputs, tmp_path, monkeypatch, joint):
    settings = {"train.epochs": 6, "train.encoder_steps": 5, "train.joint": joint, "train.use_features": True}
    job = make_job(inputs, overrides=settings | {"walk.steps": 4, "walk.q": 2, "ingest.block_rows": 512})

    def trained(name, threads):
        folder = runner.run(tmp_path / name, job, Resources(2**32, threads, "cpu"), until="train", durable=False)
        assert ("in rounds" in folder.require("train").facts["backend"]) == (name == "rounds")
        return folder.require("train").facts["loss"], folder.store("train").hash("learned.zarr/c.1.0")

    held = trained("held", 1)
    monkeypatch.setattr(budget, "_ENTRIES_A_VISIT", 0)  # so the graph is swept
    monkeypatch.setattr(budget, "_LEAST_STORED_BYTES", 10_000)  # and both phases take several turns
    assert trained("stored", 2) == held
    monkeypatch.setattr(Resources, "spare_bytes", lambda _: 0)
    assert trained("rounds", 2) == held


def test_training_on_a_cpu_does_not_import_torch(inputs, tmp_path):
    code = f"""
import sys, graphshoal
graphshoal.run({str(tmp_path)!r}, edges={inputs.edges!r}, features={inputs.features!r}, k=4, device="cpu",
               settings={{"train.use_features": True, "train.epochs": 1}})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_loss_that_is_not_finite_is_an_error(inputs, tmp_path):
    job = make_job(inputs, overrides={"train.epochs": 2, "train.identity_rate": 1e9})
    with pytest.raises(CollapseError, match="no longer finite"):
        runner.run(tmp_path, job, Resources(2**32, 1, "cpu"), until="train", durable=False)
