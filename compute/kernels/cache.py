"""Compiled kernels on disk, shared by all processes that run the same source."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from graphshoal.source import source_digest

_ABOVE_COMPUTE = ("pipeline", "stages", "storage")
_POLL_SECONDS = 0.01


class SourceCache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache looks only at a kernel's file, and so misses changes to what it calls and to constants.

    This one holds only while all source that the kernel's layer can import is the same.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = source_digest(_ABOVE_COMPUTE if function.__module__.startswith("graphshoal.compute.") else ())
        stamp = self._impl.locator.get_source_stamp(), digest
        self._cache_file = _StampedFiles(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile. Finished code needs only the allocator."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    @contextmanager
    def turn(self, seconds: float) -> Iterator[bool]:
        """Wait so long at most for another process that is compiling this kernel. Says whether none is now."""
        with ExitStack() as stack:
            is_free = True
            with suppress(OSError):  # without a lock, two processes may do the same work
                lock = stack.enter_context(Path(self._cache_path, f"{self._impl.filename_base}.lock").open("ab"))
                is_free = _lock(lock, time.monotonic() + seconds)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a forked child would otherwise go on holding it
            yield is_free


def _lock(file: Any, deadline: float) -> bool:
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)


class _StampedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Numba writes the index before the code, so a kill in between would leave a new index on old code."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        found = super().load(key)
        return found[2] if found and found[:2] == (self._source_stamp, key) else None
