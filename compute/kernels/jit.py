"""How every Numba kernel is compiled: on first use, cached, and free of the GIL."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from graphshoal.source import source_digest

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}
_ABOVE_COMPUTE = ("pipeline", "stages", "storage")


class _SourceCache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache looks only at a kernel's file, and so misses changes to what it calls and to constants.

    This one holds only while all source that the kernel's layer can import is the same.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = source_digest(_ABOVE_COMPUTE if function.__module__.startswith("graphshoal.compute.") else ())
        stamp = self._impl.locator.get_source_stamp(), digest
        self._cache_file = _StampedFiles(self._cache_path, self._impl.filename_base, stamp)


class _StampedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Numba writes the index before the code, so a kill in between would leave a new index on old code."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        found = super().load(key)
        return found[2] if found and found[:2] == (self._source_stamp, key) else None


def kernel(function: F) -> F:
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache folder is writable
        compiled._cache = _SourceCache(function)
    return cast(F, compiled)


def inline(function: F) -> F:
    """A small function that only kernels call."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function))
