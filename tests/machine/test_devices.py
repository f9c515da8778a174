"""Drivers and cards that cannot be used. The driver is a stub built here, and torch and FAISS are mocks."""

import ctypes
import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from graphshoal import devices
from graphshoal.compute.kernels import faiss_calls
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.segsc.landmarks import weigh
from graphshoal.errors import InputError

DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return %(code)d; }
int cuDeviceGet(int *card, int number) { *card = number; return 0; }
int cuDeviceGetName(char *name, int size, int card) { strncpy(name, "Mock card", size); return 0; }
int cuDeviceGetAttribute(int *value, int which, int card) { *value = which == 75 ? %(major)d : 0; return 0; }
int cuDriverGetVersion(int *version) { *version = %(cuda)d; return 0; }
"""
TORCH = "import types\nversion = types.SimpleNamespace(cuda='13.0')\ndef eye(*_, **__): raise RuntimeError(%r)"
WORKING_TORCH = """
import types, numpy
version = types.SimpleNamespace(cuda="13.0")
class Tensor(numpy.ndarray):
    def relu(self): return self
def eye(size, device): return numpy.eye(size).view(Tensor)
"""
ABORTING_FAISS = """
import os, sys
def StandardGpuResources():
    print("Faiss assertion failed; details: CUDA error 209 no kernel image is available", file=sys.stderr, flush=True)
    os.kill(os.getpid(), 9)
"""


def build_driver(folder, code=0, major=9, cuda=13000):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = DRIVER % {"code": code, "major": major, "cuda": cuda}
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / "libcuda.so.1"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def install(torch, faiss="", **card):
        driver = ctypes.CDLL(str(build_driver(tmp_path, **card)))
        monkeypatch.setattr(devices, "ctypes", Mock(wraps=ctypes, CDLL=lambda _: driver))
        (tmp_path / "torch.py").write_text(torch)
        (tmp_path / "faiss.py").write_text(faiss)
        monkeypatch.syspath_prepend(tmp_path)

    devices._faults.cache_clear()
    yield install
    devices._faults.cache_clear()


def test_a_driver_that_cannot_start_leaves_the_plan_on_the_cpu(tmp_path):
    build_driver(tmp_path, code=34)
    (tmp_path / "faiss.py").write_text(
        "__version__ = '1'\nStandardGpuResources = None\nfrom os import abort as get_num_gpus"
    )
    np.save(tmp_path / "rows.npy", np.ones((50, 4), np.float32))
    paths = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [sys.executable, "-m", "graphshoal", "plan", "--features", tmp_path / "rows.npy"]
    done = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("The CPU is used in place of the GPU: libcuda.so.1 is NVIDIA's stub") == 1


@pytest.mark.parametrize(
    ("card", "error", "advice"),
    [
        ({"major": 7}, "CUDA error: no kernel image is available", r"pip install torch==[\d.]+\+cu126 --index-url"),
        ({"cuda": 12040}, "The NVIDIA driver on your system is too old", r"\+cu126 --index-url"),
        ({"major": 12}, "CUDA error: no kernel image is available", r"\+cu130 --index-url"),
        ({"major": 12, "cuda": 12080}, "The NVIDIA driver on your system is too old", "update the NVIDIA driver"),
        ({"major": 3}, "CUDA error: no kernel image is available", "no current build"),
        ({}, "CUDA error: out of memory", "free the card"),
    ],
)
def test_a_card_that_torch_cannot_use_is_known_with_its_remedy(machine, card, error, advice):
    machine(TORCH % error, **card)
    assert not devices.has_gpu("torch", "auto")
    assert error in devices.notes("auto")[0]
    with pytest.raises(InputError, match=f"--device cuda .* Mock card .*{advice}"):
        devices.notes("cuda")


def test_a_faiss_that_dies_on_the_card_stays_on_the_cpu(machine):
    machine(WORKING_TORCH, ABORTING_FAISS)
    assert devices.has_gpu("torch", "cuda") and not devices.has_gpu("faiss", "cuda")
    (note,) = devices.notes("auto")
    assert "faiss cannot use the Mock card" in note and "error 209" in note
    assert not devices.has_gpu("torch", "cpu") and devices.notes("cpu") == []


def test_all_threads_share_one_set_of_faiss_resources(monkeypatch):
    import faiss

    monkeypatch.setattr(faiss, "StandardGpuResources", made := Mock(), raising=False)
    monkeypatch.setattr(faiss, "knn_gpu", lambda _, *args: faiss.knn(*args), raising=False)
    rows = np.random.default_rng(0).random((40, 4), np.float32)
    try:
        with Team(16) as team:
            team.each(lambda _: weigh(rows, rows[:9], 3, gpu=True), range(64))
    finally:
        faiss_calls._gpu_resources.cache_clear()
    made.assert_called_once()
