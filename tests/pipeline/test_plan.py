"""The plan: what it refuses, and how close it comes to a real run."""

import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from forks import arguments, differences, graphshoal, run, unbroken, write_inputs
from graphshoal.errors import InputError
from graphshoal.pipeline import chain, plan, runner, upkeep
from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.pipeline.jobs import make_job
from graphshoal.pipeline.meter import metered
from graphshoal.resources import Resources, anonymous_bytes
from graphshoal.settings import Inputs
from graphshoal.shape import Need, Shape
from graphshoal.stages import train
from graphshoal.storage.datasets import catalogue
from graphshoal.storage.run.folder import RunFolder

MIB, GIB = 2**20, 2**30
JOB = make_job(Inputs(edges="edges.npy", features="features.npy"), None, {"cluster.k": 10})


@pytest.mark.parametrize("recipe", ["encoder", "segsc"])
def test_the_plan_lists_every_stage_and_writes_nothing(recipe, tmp_path):
    inputs = write_inputs(tmp_path / "inputs")
    lines = graphshoal("plan", "--out", tmp_path / "run", *arguments(recipe, inputs)).ok().text.splitlines()
    assert "600 nodes" in lines[0]
    stages = unbroken(recipe)[1].stages
    assert [line.split()[0] for line in lines[2 : 2 + len(stages)]] == stages
    assert not (tmp_path / "run").exists()


def test_too_little_memory_is_refused_with_the_shortfall(tmp_path):
    outcome = run("encoder", tmp_path, flags=["--memory", "200MiB"])
    outcome.refused(2, "Raise --memory")
    least, short = map(int, re.search(r"needs (\d+) MiB of memory, (\d+) MiB more", outcome.text).groups())
    assert least - short == 200 and outcome.stages == []
    run("encoder", tmp_path, flags=["--memory", f"{least + 1}MiB"]).ok()
    assert RunFolder.open(tmp_path).finished() == unbroken("encoder")[1].stages


def test_too_little_disk_is_refused_with_the_shortfall(tmp_path):
    shape = Shape(10**9, entries=shutil.disk_usage(tmp_path).total)
    with pytest.raises(InputError, match=r"needs [\d.]+ GiB more disk.* GiB too little"):
        plan.require_room(tmp_path, JOB, shape, Resources(2**50, 1, "cpu"), ["ingest"])


def test_papers100m_is_refused_before_its_download(tmp_path):
    job = make_job(Inputs(dataset="papers100m"))
    with pytest.raises(InputError, match=r"(?s)111,059,956 nodes.*report.*more than the budget of 1.0 GiB"):
        plan.describe(job, Resources(GIB, 1, "cpu"), tmp_path)


def test_the_download_and_the_run_share_a_disk(tmp_path, monkeypatch):
    for name in ("GRAPHSHOAL_DATA", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "data"))
    monkeypatch.setattr(catalogue, "download", lambda *_: pytest.fail("the download began"))
    job, resources = make_job(Inputs(dataset="papers100m")), Resources(64 * GIB, 8, "cpu")
    free = plan.make(job, resources, tmp_path).peak_disk_bytes + 30 * GIB
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    with pytest.raises(InputError, match=r"download \(56.2 GiB\) and the run together .* 26.2 GiB too little"):
        runner.run(tmp_path / "run", job, resources)
    (tmp_path / "data").mkdir()
    with (tmp_path / "data/.papers100M-bin.zip.part").open("wb") as part:
        part.truncate(27 * GIB)  # sparse
    assert plan.make(job, resources, tmp_path).refusal is None


def test_more_threads_than_the_budget_has_room_for_are_not_refused(tmp_path):
    shape, resources = Shape(100_000, 2_000_000, columns=64, values=6_400_000), Resources(512 * MIB, 64, "cpu")
    assert plan.LIBRARY_BYTES + train.estimate(shape, JOB.settings, resources).least_memory_bytes > 512 * MIB
    plan.require_room(tmp_path, JOB, shape, resources, [stage.name for stage in chain.stages(JOB.settings)])
    run("encoder and I", tmp_path, flags=["--threads", 64, "--memory", "512MiB"]).ok()
    assert differences(tmp_path, unbroken("encoder and I")[0]) == []


@pytest.mark.parametrize("order", ["shuffled", "sorted", "crawled"])
@pytest.mark.parametrize("edges_a_node", [2, 30])
def test_the_nodes_and_the_disk_of_long_ids_are_foreseen(order, edges_a_node, tmp_path, monkeypatch):
    monkeypatch.setattr("graphshoal.stages.ingest.node_count._SAMPLED_EDGES", 15_000)
    random, nodes = np.random.default_rng(0), 60_000 // edges_a_node
    sources, targets = (nodes * random.random((2, 60_000)) ** 2).astype(int)
    sources = sources if order == "shuffled" else np.sort(random.integers(nodes, size=60_000))
    targets = sources + targets % 9 if order == "crawled" else targets
    url = "https://example.org/" + "a-long-path/" * 10
    lines = (f"{url}{source},{url}{target}\n" for source, target in zip(sources, targets, strict=True))
    (tmp_path / "edges.csv").write_text("source,target\n" + "".join(lines))
    job, resources = make_job(Inputs(edges=str(tmp_path / "edges.csv"))), Resources(4 * GIB, 1, "cpu")
    planned, state = plan.make(job, resources), runner.run(tmp_path / "run", job, resources, until="ingest")
    assert 0.5 < planned.shape.nodes / state.results.ingest.shape.nodes < 2
    assert 0.5 < planned.stages[0].disk_bytes / state.size_bytes() < 2


def test_only_features_that_are_unpacked_need_scratch(tmp_path):
    rows = np.random.default_rng(0).random((500, 8), np.float32)
    np.save(tmp_path / "halves.npy", rows.astype(np.float16))
    np.savez(tmp_path / "stored.npz", x=rows)
    for name, scratch_bytes in {"halves.npy": 0, "stored.npz": rows.nbytes}.items():
        job = make_job(Inputs(features=str(tmp_path / name)))
        planned = plan.needs(job, plan.guess_shape(job), Resources(GIB, 1, "cpu"), ["features"])
        assert planned["features"].scratch_bytes == scratch_bytes


def test_the_peak_disk_counts_only_the_intermediates_that_are_still_needed():
    def peak(unit):
        sizes = {"features": (2, 0), "propagate": (4, 0), "train": (2, 0), "embed": (1, 0), "report": (0, 50)}
        planned = {}
        for stage in chain.stages(JOB.settings):
            disk, scratch = sizes.get(stage.name, (0, 0))
            planned[stage.name] = Need(0, 0, disk * unit, scratch * unit, 0, "")
        return plan.peak_disk_bytes(JOB, planned) / unit

    assert peak(MIB) == 59
    assert peak(upkeep.LARGE_BYTES) == 53  # the features stay, for a new k


def test_the_meter_sees_a_peak_that_has_passed():
    before = anonymous_bytes()
    with metered() as readings:
        held = np.ones(100 * MIB, np.uint8)
        time.sleep(0.5)
        del held
    assert readings["peak_memory_bytes"] > before + 90 * MIB > anonymous_bytes()


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return synthesize(tmp_path_factory.mktemp("graph"), 700_000, 1_400_000, 64, 10, half=True, threads=1)


# Rows this wide make I and a hop's columns outgrow the budget on a graph that is quick to train.
WIDE = ["train.dimensions=256", "train.epochs=0.2", "train.encoder_steps=10", "propagate.hops=2"]
WIDE += ["embed.smoothing_hops=1", "cluster.sweeps=1"]


@pytest.mark.parametrize("settings", [WIDE, ["method=segsc", "landmarks.count=100"]], ids=["s3gc", "segsc"])
def test_every_stage_keeps_to_the_plan_and_to_the_budget(settings, graph, tmp_path):
    resources = Resources(550 * MIB, 2, "cpu")
    files = [part for role, path in graph if path for part in (f"--{role}", path)]
    changes = [
        part
        for setting in ["ingest.block_rows=8192", "cluster.sample_rows=5000", *settings]
        for part in ("--set", setting)
    ]
    command = [sys.executable, "-m", "graphshoal", "run", "--out", tmp_path, *files, "-k", "10", *changes]
    command += ["--memory", str(resources.memory_bytes), "--threads", "2", "--device", "cpu"]
    peak = disk = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            with suppress(FileNotFoundError):
                disk = max(disk, sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()))
            time.sleep(0.2)
    assert process.returncode == 0
    assert peak <= resources.memory_bytes

    state, measured = RunFolder.open(tmp_path), json.loads((tmp_path / "metrics.json").read_text())["stages"]
    planned = plan.needs(state.job, Shape(**state.require("ingest").facts["shape"]), resources)
    assert settings != WIDE or "in rounds" in measured["train"]["backend"]
    assert max(measured[name]["peak_memory_bytes"] for name in planned) > 0.9 * peak
    for name, need in planned.items():
        assert measured[name]["peak_memory_bytes"] <= plan.memory_bytes(need, resources), name
        assert measured[name]["disk_bytes"] <= 1.05 * need.disk_bytes + 2 * MIB, name
    assert 0.5 < disk / plan.peak_disk_bytes(state.job, planned) < 1.02  # the plan has room to store every hop
    assert 0.75 < state.size_bytes() / sum(need.disk_bytes for need in planned.values()) < 1.05
