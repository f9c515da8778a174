"""What a run may use. Resources never enter a fingerprint, so a run resumes under any others."""

import ctypes
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import psutil

from graphshoal.errors import InputError

Device = Literal["auto", "cpu", "cuda"]

_SAFE_SHARE = 0.75
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Resources:
    memory_bytes: int
    threads: int
    device: Device = "auto"
    scheduler: str | None = None

    @classmethod
    def resolve(
        cls,
        memory: str | int | None = None,
        threads: int | None = None,
        device: Device = "auto",
        scheduler: str | None = None,
    ) -> "Resources":
        """Fill in what the user left open from what the machine or its container allows."""
        from dask.system import cpu_count
        from dask.utils import parse_bytes

        if threads is not None and threads < 1:
            raise InputError(f"--threads must be at least 1, not {threads}.")
        if device not in get_args(Device):
            raise InputError(f"--device must be auto, cpu or cuda, not {device!r}.")
        try:
            memory_bytes = _default_memory_bytes() if memory is None else parse_bytes(memory)
        except ValueError:
            raise InputError(f"--memory {memory} is not a size. Write it like 8GiB or 500MB.") from None
        return cls(memory_bytes, threads or cpu_count(), device, scheduler)

    def spare_bytes(self) -> int:
        """What the calling process may still allocate, less a margin for the allocator and Numba's compiler."""
        return max(int(0.95 * self.memory_bytes) - anonymous_bytes() - 64 * 2**20, 0)

    def uses_cuda(self) -> bool:
        """Whether torch runs on a GPU. Asking for one that is not there is an error."""
        if self.device == "cpu" or (self.device == "auto" and not has_cuda_driver()):
            return False
        import torch

        if self.device == "cuda" and not torch.cuda.is_available():
            raise InputError(
                f"--device cuda was asked for, but torch {torch.__version__} sees no GPU. "
                "Use --device cpu, or install a CUDA build with `make install-gpu`."
            )
        return torch.cuda.is_available()


def has_cuda_driver() -> bool:
    """Far quicker than importing torch to ask, and safe: FAISS's GPU build can abort where there is none."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def anonymous_bytes() -> int:
    """This process's resident memory without mapped files, which the kernel can drop at will."""
    info = psutil.Process().memory_info()
    return int(info.rss - getattr(info, "shared", 0))


def _default_memory_bytes() -> int:
    allowed = psutil.virtual_memory().available + anonymous_bytes()
    for path in map(Path, _CGROUP_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            allowed = min(allowed, int(limit))
    return int(_SAFE_SHARE * allowed)
