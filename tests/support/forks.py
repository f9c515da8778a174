"""Real `graphshoal` processes at little cost: a server loads the libraries once, and forks for each command.

A command can be sent a signal at the n-th change to the disk that it makes in some stage. An audit hook counts
these, so the moment is repeatable and falls in the gaps between a file, its receipt and the manifest.
"""

import atexit
import ctypes
import functools
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from graphshoal.pipeline.chain import OUTPUTS

_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
_SMALL = ["ingest.block_rows=160", "train.checkpoint_seconds=0", "train.dimensions=16", "cluster.restarts=1"]
_SMALL += ["train.group_walks=16", "train.batch_walks=16", "train.encoder_batch_walks=16"]
_SMALL += ["landmarks.count=60", "autoencode.steps=20"]
_MATRICES = {"edges": "edges.npy", "features": "features.npy", "labels": "labels.npy"}
NODES, K = 600, 4
RECIPES = {  # a checkpoint comes every 128 minibatches
    "encoder": (_MATRICES, ["train.epochs=0", "train.encoder_steps=132"]),
    "encoder and I": (
        {"edges": "edges.csv", "features": "nodes.csv"},
        ["train.epochs=8", "train.encoder_steps=10", "train.use_features=true"],
    ),
    "joint": (_MATRICES, ["train.epochs=3.6", "train.encoder_steps=4", "train.joint=true"]),
    "featureless": ({"edges": "edges.npy"}, ["train.epochs=12"]),
    "segsc": ({"features": "features.npy", "labels": "labels.npy"}, []),
    "segsc on a graph": (_MATRICES, ["method=segsc"]),
}


def write_inputs(folder):
    """One small graph, as matrices and as tables with names for ids."""
    random = np.random.default_rng(0)
    labels = np.arange(NODES) % K
    sources, near = random.integers(NODES, size=5000), random.random(5000) < 0.7
    steps = np.where(near, K * random.integers(NODES // K, size=5000), random.integers(NODES, size=5000))
    edges = np.c_[sources, (sources + steps) % NODES]
    features = (random.normal(size=(K, 20))[labels] + 2 * random.normal(size=(NODES, 20))).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in {"edges": edges, "features": features, "labels": labels}.items():
        np.save(folder / name, values)
    lines = (f"n{a},n{b},{1 + (a + b) % 3}\n" for a, b in edges)
    (folder / "edges.csv").write_text("source,target,weight\n" + "".join(lines))
    lines = (f"n{i},{','.join(map(str, features[i, :6]))},c{labels[i]}\n" for i in random.permutation(NODES))
    (folder / "nodes.csv").write_text("id,a,b,c,d,e,f,label\n" + "".join(lines))
    return folder


def arguments(recipe, inputs, *changes):
    files, settings = RECIPES[recipe]
    flags = [part for role, name in files.items() for part in (f"--{role}", inputs / name)]
    settings = [*_SMALL, f"cluster.k={K}", *settings, *changes]
    return [*flags, *(part for setting in settings for part in ("--set", setting))]


def contents(folder):
    """Every file of a run with its bytes, or with None if it holds timings."""
    timed = ("report.html", "metrics.json", "run.json", ".run.json")
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    files = (path for path in files if "set-aside" not in path.parts)
    return {path.relative_to(folder).as_posix(): None if path.name in timed else path.read_bytes() for path in files}


def outputs(folder):
    """The part of `contents` that is published. Of the files with timings, metrics.json gives its scores."""
    found = {name: data for name, data in contents(folder).items() if name.split("/")[0] in OUTPUTS}
    if "metrics.json" in found:
        found["metrics.json"] = re.sub(rb'"stages".*', b"", (folder / "metrics.json").read_bytes(), flags=re.DOTALL)
    return found


def differences(folder, other):
    ours, theirs = contents(folder), contents(other)
    return sorted(name for name in ours | theirs if ours.get(name, "absent") != theirs.get(name, "absent"))


@dataclass
class Outcome:
    code: int
    text: str
    changes: dict
    """For each stage that ran, in order, its changes to the disk."""
    ports: list

    def ok(self):
        assert self.code == 0, self.text
        return self

    def refused(self, code, *words):
        assert self.code == code and "Traceback" not in self.text, self.text
        assert all(word in self.text for word in words), self.text

    @property
    def stages(self):
        return list(self.changes)


@functools.cache
def _server():
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    pipe = subprocess.PIPE
    server = subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, text=True, env=environment)
    atexit.register(server.communicate)
    return server


def graphshoal(*words, at=None, send=signal.SIGKILL, delay=0.0, file_bytes=None, large_bytes=None, **others):
    """Run a command. `delay` seconds after `at`, a stage or "start" and a count of changes, it signals itself.

    With `copy`, two paths, it copies one file over the other instead. `unprivileged` takes away the rights of root.
    """
    words = [str(word) for word in words]
    others["folder"] = Path.cwd()
    if words[0] in ("run", "resume", "stage") and "--threads" not in words:
        words += ["--threads", "1"]
    with tempfile.TemporaryDirectory() as folder:
        order = [folder, words, at, int(send), delay, file_bytes, large_bytes, others]
        print(json.dumps(order, default=str), file=_server().stdin, flush=True)
        answer = _server().stdout.readline()
        assert answer, "the server failed in an undisturbed run: see the stderr of the first test that used it"
        code, text = json.loads(answer)
        seen = Path(folder, "seen")
        return Outcome(code, text, *(json.loads(seen.read_text()) if seen.exists() else ({}, [])))


class _Watcher:
    """Stands in for stderr, to learn which stage has begun, and is the audit hook."""

    def __init__(self, at, act):
        self.at, self.act, self.changes, self.ports = at, act, Counter(), []
        self.stage = "start" if at and at[0] == "start" else None

    def write(self, text):
        if text.isalpha():
            self.stage = text
            self.changes[text] += 0
            self.ports += [link.laddr for link in psutil.Process().net_connections() if link.status == "LISTEN"]
        return sys.__stderr__.write(text)

    def __getattr__(self, name):
        return getattr(sys.__stderr__, name)

    def __call__(self, event, details):
        if event == "socket.bind":
            self.ports.append(str(details[1]))
        if self.stage and (event in _CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))):
            self.changes[self.stage] += 1
            if [self.stage, self.changes[self.stage]] == self.at:
                self.act()


def _lose_capabilities():
    """Root then heeds the permissions of its own files, as any other user does."""
    if os.geteuid() == 0:
        header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0


def _command(folder, words, at, send, delay, file_bytes, large_bytes, others):
    from graphshoal.pipeline import upkeep
    from graphshoal.pipeline.cli import commands

    kill = functools.partial(os.kill, os.getpid(), send)
    os.chdir(others["folder"])
    if "copy" in others:
        kill = functools.partial(shutil.copyfile, *others["copy"])
    if others.get("unprivileged"):
        _lose_capabilities()
    watcher = sys.stderr = _Watcher(at, threading.Timer(delay, kill).start if delay else kill)
    sys.addaudithook(watcher)
    sys.argv = ["graphshoal", *words]
    upkeep.LARGE_BYTES = upkeep.LARGE_BYTES if large_bytes is None else large_bytes
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(240)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes or limits[0], limits[1]))
    try:
        commands.main()
    except SystemExit as stop:
        return stop.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        watcher.stage = None
        sys.stdout.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        Path(folder, "seen").write_text(json.dumps([watcher.changes, watcher.ports]))


def _serve():
    import gc

    from graphshoal.pipeline.cli.commands import app

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with tempfile.TemporaryDirectory() as folder:
        inputs = write_inputs(Path(folder))
        for recipe in RECIPES:  # loads every library and kernel
            words = ["run", "--out", inputs / recipe, "--threads", 1, *arguments(recipe, inputs)]
            app([str(word) for word in words], standalone_mode=False)
    gc.freeze()
    for line in sys.stdin:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            os.dup2(writing, 1)
            os.dup2(writing, 2)
            os._exit(_command(*json.loads(line)))
        os.close(writing)
        with os.fdopen(reading) as pipe:
            text = pipe.read()
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text]), file=answers, flush=True)


@functools.cache
def _shared():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return write_inputs(Path(folder.name))


def run(recipe, out, *changes, flags=(), inputs=None, **faults):
    return graphshoal("run", "--out", out, *flags, *arguments(recipe, inputs or _shared(), *changes), **faults)


@functools.cache
def unbroken(recipe, *changes):
    """The folder of a run that nothing disturbed, and its outcome. Copy the folder before changing it."""
    folder = Path(tempfile.mkdtemp(dir=_shared()))
    return folder, run(recipe, folder, *changes).ok()


if __name__ == "__main__":
    _serve()
