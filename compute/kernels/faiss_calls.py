"""How FAISS is called: with a set number of threads, and on a GPU by one caller at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from graphshoal.compute.kernels.pools import own_threads
from graphshoal.compute.kernels.threads import Team

R = TypeVar("R")

_GPU_SCRATCH_BYTES = 2**28
_gpu_lock = threading.RLock()


def call_faiss(task: Callable[[], R], threads: int = 1) -> R:
    """Run `task` with so many OpenMP threads.

    OpenMP keeps a pool for as long as the thread that used it lives, and a forked child hangs on such a pool. So a
    task with several threads runs on a thread that ends with it.
    """
    import faiss  # noqa: F401  # its pools can only be limited once it is loaded

    def limited() -> R:
        with own_threads(threads):
            return task()

    if threads == 1:
        return limited()
    with Team(1) as own:
        return own.submit(limited).result()


@contextmanager
def gpu_resources() -> Iterator[Any]:
    """The process's one `StandardGpuResources`. It is not thread-safe, and one for each thread would fill the card."""
    with _gpu_lock:
        yield _gpu_resources()


@cache
def _gpu_resources() -> Any:
    import faiss

    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_GPU_SCRATCH_BYTES)
    resources.setPinnedMemory(0)  # it takes 256 MiB of host memory otherwise
    return resources
