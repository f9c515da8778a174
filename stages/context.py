"""What the runner hands to a stage, and how a stage spreads its blocks over threads or a cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from graphshoal.compute.kernels.threads import Team
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Settings
from graphshoal.shape import Shape
from graphshoal.stages.blockwise.executor import Executor
from graphshoal.stages.blockwise.workers import worker_budget_bytes, worker_threads
from graphshoal.storage.artifacts.matrix import Blocks, Matrix
from graphshoal.storage.run.results import Results
from graphshoal.storage.run.store import Store

T = TypeVar("T")
R = TypeVar("R")

_WHOLE_WORKER_BYTES = 2**62


@dataclass(frozen=True)
class Context:
    inputs: Inputs
    """With a data set's name resolved to its files."""
    settings: Settings
    resources: Resources
    out: Store
    """This stage's own files, with whatever an earlier process finished."""
    stores: Mapping[str, Store]
    """The files of the stages that this one declares as its `needs`."""
    results: Results
    """Their results."""
    known_shape: Shape | None = None
    """None during ingest, which finds it."""
    executor: Executor = field(default_factory=Executor)
    is_local: bool = False
    """Whether tasks stay in this process even if the run has a scheduler."""
    earlier: Results | None = None
    """Where a finished stage is rebuilt, the result that it had."""

    @property
    def is_distributed(self) -> bool:
        return self.executor.workers is not None and not self.is_local

    @property
    def shape(self) -> Shape:
        assert self.known_shape
        return self.known_shape

    def store(self, stage: str) -> Store:
        return self.stores[stage]

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.shape.nodes, min(self.settings.ingest.block_rows, self.shape.nodes))

    def local(self) -> "Context":
        """For tasks that share this process's memory."""
        return replace(self, is_local=True)

    def map(self, task: Callable[[T], R], items: Sequence[T], label: str, task_bytes: int) -> Iterator[R]:
        """Run `task` on each item, through Dask on this machine or a cluster, and yield the results in order.

        A task is a `partial` of a module-level function, runs on one thread, may be repeated, and returns
        little. No more run at once than the budget has room for, at `task_bytes` each.
        """
        if self.is_distributed:
            return self.executor.on_workers(task, items, label, task_bytes)
        workers = max(min(self.workers(task_bytes), len(items)), 1)
        return self.executor.on_threads(task, items, label, workers, self.resources.threads // workers)

    def take(self, matrix: Matrix, ascending_rows: NDArray[Any]) -> NDArray[Any]:
        """`Matrix.take` on all of this machine's threads."""
        with Team(min(self.resources.threads, len(matrix.blocks))) as team:
            return matrix.take(ascending_rows, team.each)

    def workers(self, task_bytes: int) -> int:
        """How many tasks this machine has the threads and the memory for."""
        return max(min(self.resources.threads, self.resources.spare_bytes() // max(task_bytes, 1)), 1)

    def threads_each(self, tasks: int) -> int:
        """The threads that each of so many tasks may use, where they are too few to fill this machine."""
        return 1 if self.is_distributed else max(self.resources.threads // max(tasks, 1), 1)

    def each(self, task: Callable[[T], object], items: Sequence[T], label: str, task_bytes: int) -> None:
        """`map`, for tasks that only write their blocks."""
        for _ in self.map(task, items, label, task_bytes):
            pass

    def spread(self, task: Callable[["Context", Sequence[T]], None], items: Sequence[T], label: str) -> None:
        """For work that needs a machine's whole budget: each machine calls `task(its context, its share)`."""
        if not (self.is_distributed and self.executor.workers):
            task(self, items)
            return
        machines = max(self.executor.workers.count(), 1)
        shares = [items[i::machines] for i in range(min(machines, len(items)))]
        self.each(partial(_on_worker, task, replace(self, executor=Executor())), shares, label, _WHOLE_WORKER_BYTES)


def _on_worker(task: Callable[[Context, Sequence[T]], None], context: Context, share: Sequence[T]) -> None:
    budget = min(context.resources.memory_bytes, worker_budget_bytes())
    task(replace(context, resources=replace(context.resources, memory_bytes=budget, threads=worker_threads())), share)
