"""What a run may use. Resources never enter a fingerprint, so a run resumes under any others."""

import ctypes
import os
from dataclasses import dataclass
from typing import get_args

import psutil

from graphshoal import cgroups
from graphshoal.devices import Device, has_gpu
from graphshoal.errors import InputError

_SAFE_SHARE = 0.75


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
        return cls(memory_bytes, threads or min([cpu_count(), *cgroups.cpu_limits()]), device, scheduler)

    def spare_bytes(self) -> int:
        """What the calling process may still allocate, less a margin for the allocator and Numba's compiler."""
        return max(int(0.95 * self.memory_bytes) - anonymous_bytes() - 64 * 2**20, 0)

    def uses_cuda(self) -> bool:
        """Whether torch runs on a GPU. Asking for one that it cannot use is an error."""
        return has_gpu("torch", self.device)


def anonymous_bytes() -> int:
    """This process's resident memory without mapped files, which the kernel can drop at will."""
    if psutil.MACOS:
        return _footprint_bytes()
    info = psutil.Process().memory_info()
    return int(info.rss - getattr(info, "shared", 0))


def _footprint_bytes() -> int:
    """On macOS the resident size includes mapped files. The physical footprint does not."""
    usage = (ctypes.c_uint64 * 12)()  # struct rusage_info_v0
    if ctypes.CDLL(None, use_errno=True).proc_pid_rusage(os.getpid(), 0, usage):
        raise OSError(ctypes.get_errno(), "proc_pid_rusage failed")
    return int(usage[9])  # ri_phys_footprint


def _default_memory_bytes() -> int:
    allowed = min([psutil.virtual_memory().available + anonymous_bytes(), *cgroups.memory_limits()])
    return int(_SAFE_SHARE * allowed)
