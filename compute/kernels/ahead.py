"""Compiles the usual kernels into the cache on idle cores, while a first run is busy with its early stages.

Numba compiles one kernel at a time in a process, so each helper is a process. They go through `usual.jsonl`, which
`make kernel-list` writes. An entry that is wrong or missing costs time, and changes nothing else.

`python -m graphshoal.compute.kernels.ahead` compiles them all, and returns when that is done.
"""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import event

from graphshoal.compute.kernels.jit import Kernel

USUAL = Path(__file__).with_name("usual.jsonl")
HELPER_BYTES = 320 * 2**20
_MOST_HELPERS = 4  # with more, the largest kernel alone sets the time
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


def entry(kernel: Kernel, signature: Any) -> str:
    """A line of the list."""
    return json.dumps([_name(kernel), *map(_written, signature)])


def _name(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def _written(kind: Any) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        return {_name(kind.instance_class): list(map(_written, kind))}
    if isinstance(kind, types.BaseTuple):
        return list(map(_written, kind))
    if isinstance(kind, types.Array):
        return f"{_written(kind.dtype)} {kind.ndim} {kind.layout} {'writable' if kind.mutable else 'readonly'}"
    if isinstance(kind, types.Record):
        return ",".join(f"{field}={member}" for field, member in kind.members)
    return str(kind)


def _read(written: Any) -> Any:
    if isinstance(written, dict):
        ((name, members),) = written.items()
        return types.BaseTuple.from_types(list(map(_read, members)), resolve_name(name))
    if isinstance(written, list):
        return types.BaseTuple.from_types(list(map(_read, written)))
    name, *array = written.split()
    dtype = numba.from_dtype(np.dtype([tuple(field.split("=")) for field in name.split(",")] if "=" in name else name))
    return types.Array(dtype, int(array[0]), array[1], readonly=array[2] == "readonly") if array else dtype


def parsed(line: str) -> tuple[Kernel, tuple[Any, ...]]:
    name, *signature = json.loads(line)
    return resolve_name(name), tuple(map(_read, signature))


class _Helpers(event.Listener):  # type: ignore[misc]
    """They start when one of the usual kernels is not in the cache."""

    def __init__(self, count: int) -> None:
        self.to_start, self.started = min(count, _MOST_HELPERS), list[subprocess.Popen[bytes]]()

    def on_start(self, compiling: Any) -> None:
        kernel, signature = compiling.data["dispatcher"], compiling.data["args"]
        if self.to_start > 0 and isinstance(kernel, Kernel) and kernel.is_cached:
            with suppress(OSError):  # the run then compiles for itself
                if entry(kernel, signature) in USUAL.read_text().splitlines():
                    count, self.to_start = self.to_start, 0
                    self.started.extend(_start() for _ in range(count))

    def on_end(self, compiling: Any) -> None:
        pass


def _start() -> "subprocess.Popen[bytes]":
    same = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "NUMBA_CACHE_DIR": numba.config.CACHE_DIR}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "graphshoal.compute.kernels.ahead", str(os.getpid())],
        env=os.environ | same | {"OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


@contextmanager
def compiling_ahead(helpers: int) -> Iterator[None]:
    """Up to so many processes help inside the block, and none outlives it."""
    is_python = Path(sys.executable or "").name.lower().startswith("python")  # not a program that embeds it
    listener = _Helpers(helpers if is_python else 0)
    try:
        with event.install_listener("numba:compile", listener):
            yield
    finally:
        listener.to_start = 0
        for process in listener.started:
            process.kill()
        for process in listener.started:
            process.wait()


def _compile_usual(parent: int | None) -> None:
    """A helper stops if its parent is killed. Without a parent, go round again for what the helpers had begun."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for compile_one in [Kernel.compile_if_free] + ([] if parent else [Kernel.compile]):
        for line in USUAL.read_text().splitlines():
            if parent and os.getppid() != parent:
                return
            with suppress(Exception):  # the entry is out of date
                compile_one(*parsed(line))


if __name__ == "__main__":
    with compiling_ahead(0 if sys.argv[1:] else (os.cpu_count() or 1) - 1):
        _compile_usual(int(sys.argv[1]) if sys.argv[1:] else None)
