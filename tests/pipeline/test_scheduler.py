"""`--scheduler`, with a real scheduler and real workers on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from forks import differences, run, unbroken
from graphshoal import source
from graphshoal.errors import GraphshoalError, InputError
from graphshoal.stages.blockwise.executor import Executor
from graphshoal.stages.blockwise.workers import connected

_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.workers = folder, []

    def start(self, *words, environment=()):
        environment = os.environ | dict(environment, OMP_NUM_THREADS="1", DASK_TEMPORARY_DIRECTORY=str(self.folder))
        command = [sys.executable, "-m", "dask", *map(str, words), *_ON_LOOPBACK]
        process = self.enter_context(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
        self.callback(process.kill)
        return process

    def open(self):
        from distributed import Client

        described = self.folder / "scheduler.json"
        scheduler = self.start("scheduler", "--port", 0, "--scheduler-file", described)
        while not (described.exists() and described.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.1)
        self.address = json.loads(described.read_text())["address"]
        self.client = self.enter_context(Client(self.address, set_as_default=False))

    def fill(self):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            self.workers.append(self.start("worker", self.address, "--nthreads", 1, "--no-nanny"))
        self.client.wait_for_workers(2, timeout=120)

    @contextmanager
    def joined(self, *words, environment=()):
        """With a third worker."""
        worker = self.start("worker", self.address, "--nthreads", 1, "--no-nanny", *words, environment=environment)
        self.client.wait_for_workers(3, timeout=120)
        try:
            yield
        finally:
            worker.kill()
            while len(self.client.nthreads()) > 2:
                time.sleep(0.05)

    def tasks_done(self):
        return list(self.client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as started:
        started.open()
        yield started


@pytest.mark.parametrize("recipe", ["encoder", "segsc on a graph"])
def test_a_cluster_writes_the_same_files(recipe, cluster, tmp_path):
    cluster.fill()
    before = cluster.tasks_done()
    run(recipe, tmp_path, flags=["--scheduler", cluster.address]).ok()
    assert differences(tmp_path, unbroken(recipe)[0]) == []
    stage = "propagate" if recipe == "encoder" else "landmarks"
    for folder, scheduler in {tmp_path: "Dask distributed", unbroken(recipe)[0]: "Dask threads"}.items():
        assert scheduler in json.loads((folder / "metrics.json").read_text())["stages"][stage]["backend"]
    assert all(after > earlier for earlier, after in zip(before, cluster.tasks_done(), strict=True))


@pytest.mark.parametrize(("label", "state"), [("features", "memory"), ("Â into", "executing")], ids=["block", "hop"])
def test_a_worker_killed_midway_changes_nothing(label, state, cluster, tmp_path):
    """It dies with a finished block that it has not reported, or at the start of its share of a hop."""

    def doom(dask_worker):
        class Killer:
            def transition(self, key, start, finish, **_):
                if label in str(key) and finish == state:
                    os.kill(os.getpid(), signal.SIGKILL)

        dask_worker.plugins["killer"] = Killer()

    cluster.fill()
    victim = cluster.workers[0]
    address = next(address for address, pid in cluster.client.run(os.getpid).items() if pid == victim.pid)
    cluster.client.run(doom, workers=[address])
    run("encoder and I", tmp_path, flags=["--scheduler", cluster.address]).ok()
    assert victim.wait(5) == -signal.SIGKILL
    assert differences(tmp_path, unbroken("encoder and I")[0]) == []


def test_a_scheduler_that_does_not_answer_is_refused(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        run("segsc", tmp_path, flags=["--scheduler", address]).refused(2, address, "cannot be reached")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def other_source(tmp_path):
    """The environment of a worker whose package has the same version number and one more line."""
    copy = tmp_path / "source" / "graphshoal"
    shutil.copytree(Path(source.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    with (copy / "compute/kernels/simd.py").open("a") as file:
        file.write("LANES = 16\n")
    return {"PYTHONPATH": str(copy.parent)}


def test_a_worker_of_other_source_is_refused_whenever_it_joins(cluster, other_source, tmp_path):
    cluster.fill()
    with connected(cluster.address, tmp_path) as workers, Executor(workers) as executor:
        assert list(executor.on_workers(abs, range(-30, 0), "test", 0)) == list(range(30, 0, -1))
        with cluster.joined(environment=other_source):
            with pytest.raises(InputError, match=r"another version.*finished work is kept"):
                list(executor.on_workers(time.sleep, [0.01] * 500, "test", 0))
            outcome = run("encoder", tmp_path / "run", flags=["--scheduler", cluster.address])
    outcome.refused(2, "another version")
    assert outcome.stages == []


def test_a_worker_with_too_little_memory_is_refused(cluster, tmp_path):
    cluster.fill()
    with cluster.joined("--memory-limit", "330MB"):
        outcome = run("encoder", tmp_path, flags=["--scheduler", cluster.address])
    outcome.refused(2, "higher --memory-limit")
    assert outcome.stages == []


def test_workers_that_stay_paused_end_the_run(cluster, tmp_path, monkeypatch):
    def set_status(dask_worker, name):
        dask_worker.periodic_callbacks["memory_monitor"].stop()
        dask_worker.status = type(dask_worker.status)[name]

    cluster.fill()
    monkeypatch.setattr("graphshoal.stages.blockwise.workers._SECONDS_BETWEEN_LOOKS", 1)
    monkeypatch.setattr("graphshoal.stages.blockwise.workers._LOOKS_AT_A_STALL", 1)
    with connected(cluster.address, tmp_path) as workers, Executor(workers) as executor:
        cluster.client.run(set_status, name="paused")
        try:
            with pytest.raises(GraphshoalError, match="paused the worker"):
                list(executor.on_workers(abs, range(9), "test", 0))
        finally:
            cluster.client.run(set_status, name="running")
