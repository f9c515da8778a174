"""The one executor of block work. Dask schedules it, on this machine's threads or on the workers of a cluster."""

import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import dask.threaded
from dask.local import synchronous_executor

from graphshoal import progress
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.threads import Team

if TYPE_CHECKING:
    from graphshoal.stages.blockwise.workers import Workers

T = TypeVar("T")
R = TypeVar("R")
Batch = Mapping[tuple[str, int], Callable[[], Any]]
Compute = Callable[[Batch], Sequence[Any]]
"""Hands a batch of named calls to a Dask scheduler, and returns their results in order."""

_BATCH_TASKS_A_THREAD = 4
_RUNNING_BATCHES = 2
_PENDING_BATCHES = 4
"""Those that are running, queued, or finished and waiting for their turn."""


class Executor(AbstractContextManager["Executor"]):
    """Serves one stage. When its `with` block ends, none of its tasks is running on this machine."""

    def __init__(self, workers: "Workers | None" = None) -> None:
        self.workers = workers
        self.schedulers: list[str] = []
        """Those that ran a task, for the stage's `backend`."""
        self._streams: list[Generator[Any, None, None]] = []

    def on_threads(
        self, task: Callable[[T], R], items: Sequence[T], label: str, threads: int, threads_each: int = 1
    ) -> Iterator[R]:
        """`threads` tasks at a time, in each of which BLAS may use `threads_each`."""
        return self._stream("Dask threads", _threaded(threads, threads_each), task, items, label)

    def on_workers(self, task: Callable[[T], R], items: Sequence[T], label: str, task_bytes: int) -> Iterator[R]:
        assert self.workers is not None
        return self._stream("Dask distributed", self.workers.computing(task_bytes), task, items, label)

    def _stream(
        self,
        name: str,
        scheduler: AbstractContextManager[tuple[Compute, int | None]],
        task: Callable[[T], R],
        items: Sequence[T],
        label: str,
    ) -> Iterator[R]:
        """The results in order. Batches bound those that wait, and overlap, so that no thread idles between two."""

        def results() -> Generator[R, None, None]:
            if not len(items):
                return
            if name not in self.schedulers:
                self.schedulers.append(name)
            # The scheduler is left first: that cancels the batches, for which the feeders wait.
            with Team(_RUNNING_BATCHES) as feeders, scheduler as (compute, threads):
                size = 1 if threads is None else _BATCH_TASKS_A_THREAD * threads
                key = f"{label}-{uuid.uuid4().hex}"
                batches = (
                    {(key, i): partial(task, items[i]) for i in range(start, min(start + size, len(items)))}
                    for start in range(0, len(items), size)
                )
                ahead = _PENDING_BATCHES // _RUNNING_BATCHES
                with progress.bar(label, len(items), "blocks") as advance:
                    for batch in feeders.stream(compute, batches, ahead) if threads else map(compute, batches):
                        advance(len(batch))
                        yield from batch

        self._streams.append(stream := results())
        return stream

    def __exit__(self, *_: object) -> None:
        for stream in self._streams:
            stream.close()


@contextmanager
def _threaded(threads: int, threads_each: int) -> Iterator[tuple[Compute, int | None]]:
    """Dask's threaded scheduler and its count of threads, or None for that where tasks run on the caller's."""
    with ExitStack() as stack:
        stack.enter_context(library_threads(threads_each))
        pool = stack.enter_context(Team(threads)) if threads > 1 else synchronous_executor

        def compute(calls: Batch) -> Sequence[Any]:
            # Every option is given, so that the host program's Dask settings and callbacks neither apply nor change.
            found: Sequence[Any] = dask.threaded.get(
                {key: (call,) for key, call in calls.items()}, list(calls),
                pool=pool, cache={}, callbacks=(), chunksize=1, rerun_exceptions_locally=False,
            )  # fmt: skip
            return found

        yield compute, threads if threads > 1 else None
