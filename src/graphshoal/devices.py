"""Whether torch and FAISS can use a GPU on this machine, and if not, why.

A card that a library can see is not always one that it can use, and FAISS then aborts its process. So once the driver
has started, each library tries a small job in a process of its own.
"""

import ctypes
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from typing import Literal, NamedTuple

from graphshoal.errors import InputError

Device = Literal["auto", "cpu", "cuda"]
Library = Literal["torch", "faiss"]

_NO_DRIVER = "no NVIDIA driver is installed"
_DRIVER_ERRORS = {
    3: "CUDA cannot start, as happens in a process forked from one that used it; use multiprocessing's spawn method",
    34: "libcuda.so.1 is NVIDIA's stub and not a driver; take CUDA's stubs folder off LD_LIBRARY_PATH",
    100: "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
}
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute
_CPU_BUILD = 77
_TRIAL_SECONDS = 300
_TRIALS: dict[Library, str] = {
    "torch": f"""
import torch
if not torch.version.cuda:
    raise SystemExit({_CPU_BUILD})
rows = torch.eye(8, device="cuda")
assert (rows @ rows).relu().sum().item() == 8
""",
    "faiss": f"""
import faiss, numpy
if not hasattr(faiss, "StandardGpuResources"):
    raise SystemExit({_CPU_BUILD})
resources, rows = faiss.StandardGpuResources(), numpy.eye(8, dtype="float32")
resources.setTempMemory(2**24)
resources.setPinnedMemory(0)
assert faiss.knn_gpu(resources, rows, rows, 2)[1][:, 0].tolist() == list(range(8))
""",
}

_lock = threading.Lock()


class _Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    driver_cuda: int
    """The newest major version of CUDA that the driver runs."""


def has_gpu(library: Library, device: Device) -> bool:
    """Whether the library runs on a GPU. With `cuda`, it is an error if torch cannot."""
    if device == "cpu":
        return False
    with _lock:
        faults = _faults()
    if (device, library) == ("cuda", "torch") and library in faults:
        raise InputError(f"--device cuda was asked for, but {faults['torch']}. --device cpu runs without a GPU.")
    return library not in faults


def notes(device: Device) -> list[str]:
    """Why work stays on the CPU of a machine that has a driver. Raises as `has_gpu` does."""
    has_gpu("torch", device)
    faults = () if device == "cpu" else dict.fromkeys(_faults().values())
    return [f"The CPU is used in place of the GPU: {fault}." for fault in faults if fault != _NO_DRIVER]


@cache
def _faults() -> dict[Library, str]:
    """What stops each library that cannot use the GPU."""
    card = _first_card()
    if isinstance(card, str):
        return dict.fromkeys(_TRIALS, card)
    with ThreadPoolExecutor(len(_TRIALS)) as pool:
        faults = list(pool.map(lambda library: _try(library, card), _TRIALS))
    return {library: fault for library, fault in zip(_TRIALS, faults, strict=True) if fault}


def _first_card() -> _Card | str:
    """The card that torch and FAISS take, or the reason that there is none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return _NO_DRIVER
    card, major, minor, cuda = (ctypes.c_int() for _ in range(4))
    if code := driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(card), 0):
        return _DRIVER_ERRORS.get(code, f"the NVIDIA driver cannot start (CUDA error {code}); check nvidia-smi")
    driver.cuDeviceGetName(name := ctypes.create_string_buffer(256), len(name), card)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, card)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, card)
    driver.cuDriverGetVersion(ctypes.byref(cuda))
    return _Card(name.value.decode(errors="replace"), (major.value, minor.value), cuda.value // 1000)


def _try(library: Library, card: _Card) -> str | None:
    command = [sys.executable, "-P", "-W", "ignore", "-c", _TRIALS[library]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        trial = subprocess.run(command, env=environment, capture_output=True, timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        return f"{library} did not finish a small job on the {card.name} in {_TRIAL_SECONDS} seconds; check nvidia-smi"
    if not trial.returncode:
        return None
    if trial.returncode == _CPU_BUILD:
        fix = _torch_advice(card) if library == "torch" else "`make install-gpu` replaces it with faiss-gpu"
        return f"the installed {library} is built for CPUs only; {fix}"
    lines = trial.stderr.decode(errors="replace").splitlines()
    cause = next((line for line in reversed(lines) if "Error: " in line or "error " in line), "it crashed")
    if "out of memory" in cause:
        fix = "free the card, or choose another with CUDA_VISIBLE_DEVICES"
    else:
        fix = _torch_advice(card) if library == "torch" else "FAISS built from source for this card would use it"
    capability = ".".join(map(str, card.capability))
    return f"{library} cannot use the {card.name} of compute capability {capability} ({cause.strip()}); {fix}"


def _torch_advice(card: _Card) -> str:
    """CUDA 12.6 builds of torch have kernels for capabilities 5.0 to 9.0, and CUDA 13 builds for 7.5 and above."""
    if card.capability < (5, 0):
        return "no current build of torch supports this card"
    build = "cu130" if card.capability >= (7, 5) and card.driver_cuda >= 13 else "cu126"
    if card.driver_cuda < 12 or (build == "cu126" and card.capability >= (10, 0)):
        return "update the NVIDIA driver, and then run `make install-gpu`"
    wanted = f"torch=={version('torch').partition('+')[0]}+{build}"  # without the suffix, pip keeps the build it has
    return f"the build for this card is `pip install {wanted} --index-url https://download.pytorch.org/whl/{build}`"


def _after_fork() -> None:
    """A child cannot use the CUDA that its parent started, so it asks again."""
    global _lock
    _lock = threading.Lock()
    _faults.cache_clear()


os.register_at_fork(after_in_child=_after_fork)
