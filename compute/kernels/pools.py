"""The one place that sets the size of the thread pools of BLAS and OpenMP, and puts it back.

Some pools belong to the whole process. Runs in several threads share those, so each pool takes the smallest limit
in force, and its first size again when the last limit ends. The other pools belong to the thread that uses them.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[tuple[int, int]] = []
"""The thread and the count of each limit in force."""
_first_sizes: dict[str, int] = {}
_own = threading.local()


@contextmanager
def library_threads(count: int) -> Iterator[None]:
    """Inside the block, the libraries that are loaded use at most `count` threads."""
    limit = threading.get_ident(), min(count, os.cpu_count() or count)
    try:
        with _lock:
            _limits.append(limit)
            _resize_shared_pools()
        with own_threads(count):
            yield
    finally:
        with _lock:
            _limits.remove(limit)
            _resize_shared_pools()


@contextmanager
def own_threads(count: int) -> Iterator[None]:
    """`library_threads` for the calling thread's own pools alone, such as OpenMP's."""
    sizes, outer = [(pool, pool.num_threads) for pool in _pools(shared=False)], own_limit()
    try:
        set_own_limit(count)
        yield
    finally:
        _own.limit = outer
        for pool, size in sizes:
            pool.set_num_threads(size)


def own_limit() -> int | None:
    return getattr(_own, "limit", None)


def set_own_limit(count: int | None) -> None:
    """For the rest of the calling thread's life. A new thread would otherwise use every core."""
    if count is not None:
        _own.limit = count
        for pool in _pools(shared=False):
            pool.set_num_threads(1 if hasattr(_own, "has_forked") else min(count, os.cpu_count() or count))


def _resize_shared_pools() -> None:
    # threadpoolctl ignores all threads but the last that resized a pool, until that one leaves a `limit` block.
    with _loaded(len(sys.modules)).select(user_api=[]).limit():
        for pool in _pools(shared=True):
            first = _first_sizes.setdefault(pool.filepath, pool.num_threads)
            pool.set_num_threads(min((count for _, count in _limits), default=first))
    if not _limits:
        _first_sizes.clear()


def _pools(shared: bool) -> list[Any]:
    def is_own(pool: Any) -> bool:
        layer = getattr(pool, "threading_layer", None)
        return pool.internal_api in ("openmp", "mkl") or (pool.internal_api, layer) == ("openblas", "openmp")

    return [pool for pool in _loaded(len(sys.modules)).lib_controllers if is_own(pool) != shared]


@lru_cache(1)
def _loaded(imported_modules: int) -> Any:
    """The search for libraries takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


def _after_fork() -> None:
    """Only the thread that forked lives on. GNU OpenMP would wait for ever for the pool that this thread had."""
    global _lock
    _lock, _own.has_forked = threading.Lock(), True
    if _limits:
        _limits[:] = [limit for limit in _limits if limit[0] == threading.get_ident()]
        _resize_shared_pools()


os.register_at_fork(after_in_child=_after_fork)
