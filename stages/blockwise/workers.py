"""The workers of a Dask cluster: connecting, refusing those that would spoil or stall a run, and sending tasks."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from graphshoal import progress
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.errors import GraphshoalError, InputError
from graphshoal.source import source_digest
from graphshoal.stages.blockwise.executor import Batch, Compute

_LIBRARY_BYTES = 400 * 2**20
"""An idle worker with graphshoal loaded."""
_MAPPED_BYTES = 200 * 2**20
"""The part of that which is mapped files. Dask counts them against its limit, and `--memory` does not."""
_SECONDS_BETWEEN_LOOKS = 10
_LOOKS_AT_A_STALL = 3

_turn = threading.Condition()
_running_bytes: list[int] = []


@contextmanager
def connected(address: str | None, folder: Path) -> Iterator["Workers | None"]:
    """The workers of the scheduler at `address`, if there is one."""
    if address is None:
        yield None
        return
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address} cannot be reached: {error}") from None
    with client:
        if not client.nthreads():
            progress.say(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        workers = Workers(client, folder.absolute())
        workers.require(0)
        try:
            yield workers
        except KilledWorker:
            raise GraphshoalError(
                "Several workers died on the same block, probably for lack of memory. "
                "Give them more, or lower --memory, and resume."
            ) from None


class Workers:
    def __init__(self, client: Any, folder: Path) -> None:
        self.client, self.folder, self.least_bytes = client, folder, 0

    def count(self) -> int:
        return len(self.client.nthreads())

    def require(self, least_bytes: int) -> None:
        """Refuse the cluster unless each worker has this source, the run folder, and that much memory for tasks."""
        self.least_bytes = least_bytes
        if faults := sorted(filter(None, self.client.run(self._examiner()).values())):
            raise InputError(faults[0])

    @contextmanager
    def computing(self, task_bytes: int) -> Iterator[tuple[Compute, int]]:
        """The cluster's scheduler and its count of threads."""
        import cloudpickle

        examine, over = self._examiner(), threading.Event()

        def guarded(pickled: bytes) -> tuple[str | None, Any]:
            """A worker may join at any time, so each task is unpickled only after the worker has been examined."""
            from distributed import get_worker

            if fault := examine(get_worker()):
                return fault, None
            return None, pickle.loads(pickled)()

        def compute(calls: Batch) -> Sequence[Any]:
            graph = {key: (guarded, cloudpickle.dumps(_InTurn(call, task_bytes))) for key, call in calls.items()}
            futures = self.client.get(graph, list(graph), sync=False)
            try:
                self._wait(futures, over)
                answers = self.client.gather(futures)
            finally:
                for future in futures:
                    future.release()
            for fault, _ in answers:
                if fault:
                    raise InputError(f"{fault} Then resume: finished work is kept.")
            return [result for _, result in answers]

        try:
            yield compute, max(sum(self.client.nthreads().values()), 1)
        finally:
            over.set()

    def _wait(self, futures: list[Any], over: threading.Event) -> None:
        """Dask itself would wait for ever, and in silence, for workers that are gone or paused."""
        seconds = stalls = 0
        while not over.is_set():
            with suppress(TimeoutError):
                for future in futures:
                    if future.exception(timeout=1):
                        break
                return
            if (seconds := seconds + 1) % _SECONDS_BETWEEN_LOOKS == 0:
                stalled = self.client.run(
                    lambda dask_worker: dask_worker.status.name == "paused" and not dask_worker.state.executing_count,
                    on_error="ignore",
                )
                stalls = stalls + 1 if any(stalled.values()) else 0
                if not stalled:
                    progress.say("  No worker is left. Waiting for one to join.")
                if stalls == _LOOKS_AT_A_STALL:
                    raise GraphshoalError(
                        f"Dask has paused the worker {max(stalled, key=stalled.get)} for lack of memory. "
                        "Raise its --memory-limit, and resume."
                    )
        raise GraphshoalError("The stage ended before its tasks did.")

    def _examiner(self) -> Callable[[Any], str | None]:
        """A function that says what is wrong with a worker.

        It is nested and names nothing outside itself, so it travels as code and runs under any graphshoal, or none.
        """
        digest, folder, needed = source_digest(), str(self.folder), _LIBRARY_BYTES + self.least_bytes

        def examine(dask_worker: Any) -> str | None:
            from pathlib import Path

            worker = f"The worker {dask_worker.address}"
            try:
                from graphshoal.source import source_digest

                is_same = source_digest() == digest
            except ImportError:
                is_same = False
            if not is_same:
                return f"{worker} lacks graphshoal, or has another version. Install the same source and restart it."
            if not Path(folder).is_dir():
                return f"{worker} needs {folder} on shared storage."
            from graphshoal.stages.blockwise.workers import memory_fault

            return memory_fault(dask_worker, needed)

        return examine


def memory_fault(worker: Any, needed_bytes: int) -> str | None:
    if (usable := _usable_bytes(worker)) >= needed_bytes:
        return None
    return (
        f"The worker {worker.address} may use {progress.size(usable)} before Dask pauses it, and this job needs "
        f"{progress.size(needed_bytes)}. Restart it with a higher --memory-limit."
    )


def worker_budget_bytes() -> int:
    """The limit of the worker that runs this task, as `--memory` counts."""
    from distributed import get_worker

    return _usable_bytes(get_worker()) - _MAPPED_BYTES


def worker_threads() -> int:
    """Of the worker that runs this task."""
    from distributed import get_worker

    return int(get_worker().state.nthreads)


def _usable_bytes(worker: Any) -> int:
    from distributed.system import MEMORY_LIMIT

    memory = worker.memory_manager
    return int(memory.memory_limit * (memory.memory_pause_fraction or 1)) if memory.memory_limit else MEMORY_LIMIT


class _InTurn:
    """On a worker, a call that waits until those that are running leave room for it, or until it is alone."""

    def __init__(self, call: Callable[[], Any], task_bytes: int) -> None:
        self.call, self.task_bytes = call, task_bytes

    def __call__(self) -> Any:
        room = worker_budget_bytes() + _MAPPED_BYTES - _LIBRARY_BYTES - self.task_bytes
        with _turn:
            _turn.wait_for(lambda: not _running_bytes or sum(_running_bytes) <= room)
            _running_bytes.append(self.task_bytes)
        try:
            with library_threads(1):
                return self.call()
        finally:
            with _turn:
                _running_bytes.remove(self.task_bytes)
                _turn.notify_all()
