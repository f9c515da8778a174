"""How every Numba kernel is compiled: on first use, cached, and free of the GIL."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from graphshoal.compute.kernels.cache import SourceCache

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}
_LEAN_VERSIONS = {(0, 68)}
"""Of Numba. With any other, kernels take its own, slower way through the compiler."""
_PATIENCE_SECONDS = 10.0
"""With another process that is compiling the same kernel, and may have been suspended."""


def _compiler(*args: Any) -> Any:
    if numba.version_info.short not in _LEAN_VERSIONS:
        return Compiler(*args)
    from graphshoal.compute.kernels.compiler import LeanCompiler

    return LeanCompiler(*args)


def _options(**more: bool) -> dict[str, Any]:
    return {
        "targetoptions": {"nopython": True, "no_cfunc_wrapper": True} | _OPTIONS | more,
        "pipeline_class": _compiler,
    }


class Kernel(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, **_options())
        with suppress(RuntimeError):  # no cache folder is writable
            self._cache = SourceCache(function)

    @property
    def is_cached(self) -> bool:
        return isinstance(self._cache, SourceCache)

    @cached_property
    def callee(self) -> Any:
        """The form that other kernels call."""
        return CPUDispatcher(self.py_func, **_options(no_cpython_wrapper=True))

    def compile(self, signature: Any) -> Any:
        if not self.is_cached:
            return super().compile(signature)
        with global_compiler_lock, self._cache.turn(_PATIENCE_SECONDS):
            return super().compile(signature)

    def compile_if_free(self, signature: Any) -> None:
        """Leave it to another process that has begun."""
        with self._cache.turn(0) as is_free:
            if is_free:
                super().compile(signature)

    def __reduce__(self) -> str:
        """By name, so that a Dask worker finds its own, with its cache."""
        return str(self.__qualname__)


def kernel(function: F) -> F:
    return cast(F, Kernel(function))


def inline(function: F) -> F:
    """A small function that only kernels call."""
    return cast(F, CPUDispatcher(function, **_options(forceinline=True, no_cpython_wrapper=True)))
