"""What the runner hands to a stage, and how a stage spreads its blocks over threads or a cluster."""

import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from graphshoal import progress
from graphshoal.compute.kernels.threads import Team
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Settings
from graphshoal.shape import Shape
from graphshoal.storage.artifacts.matrix import Blocks, Matrix
from graphshoal.storage.run.results import Results
from graphshoal.storage.run.store import Store

if TYPE_CHECKING:
    from graphshoal.compute.s3gc.homophily import Homophily

T = TypeVar("T")
R = TypeVar("R")

TASKS_A_THREAD = 16
_whole_worker = threading.Lock()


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
    client: Any = None
    """A `distributed.Client`, when the run has a scheduler."""

    @property
    def shape(self) -> Shape:
        assert self.known_shape
        return self.known_shape

    def store(self, stage: str) -> Store:
        return self.stores[stage]

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.shape.nodes, min(self.settings.ingest.block_rows, self.shape.nodes))

    @property
    def homophily(self) -> "Homophily | None":
        """As the propagate stage measured it. None without features."""
        from graphshoal.compute.s3gc.homophily import Homophily

        found = self.results.propagate
        return None if found.agreement is None else Homophily(found.agreement, found.related, found.close, found.crude)

    def local(self) -> "Context":
        """For tasks that share this process's memory."""
        return replace(self, client=None)

    def map(self, task: Callable[[T], R], items: Sequence[T], label: str, task_bytes: int) -> Iterator[R]:
        """Run `task` on each item, on this machine's threads or on Dask's workers, and yield the results in order.

        A task is a `partial` of a module-level function, runs on one thread, may be repeated, and returns
        little. No more run at once than the budget has room for, at `task_bytes` each.
        """
        with ExitStack() as stack:
            advance = stack.enter_context(progress.bar(label, len(items), "blocks"))
            if self.client is None:
                workers = max(min(self.workers(task_bytes), len(items)), 1)
                stack.enter_context(threadpool_limits(self.resources.threads // workers))
                results = stack.enter_context(Team(workers)).stream(task, items, TASKS_A_THREAD)
            else:
                results = self._on_cluster(task, items, label)
            for result in results:
                advance(1)
                yield result

    def take(self, matrix: Matrix, ascending_rows: NDArray[Any]) -> NDArray[Any]:
        """`Matrix.take` on all of this machine's threads."""
        with Team(min(self.resources.threads, len(matrix.blocks))) as team:
            return matrix.take(ascending_rows, team.each)

    def workers(self, task_bytes: int) -> int:
        """How many tasks this machine has the threads and the memory for."""
        return max(min(self.resources.threads, self.resources.spare_bytes() // max(task_bytes, 1)), 1)

    def threads_each(self, tasks: int) -> int:
        """The threads that each of so many tasks may use, where they are too few to fill this machine."""
        return 1 if self.client else max(self.resources.threads // max(tasks, 1), 1)

    def _on_cluster(self, task: Callable[[T], R], items: Sequence[T], label: str) -> Iterator[R]:
        # Waves bound the results that wait for their turn.
        wave, name = max(sum(self.client.nthreads().values()), 1) * TASKS_A_THREAD, f"{label}-{uuid.uuid4().hex}"
        for start in range(0, len(items), wave):
            graph = {(name, i): (partial(task, item),) for i, item in enumerate(items[start : start + wave], start)}
            yield from self.client.get(graph, list(graph))

    def each(self, task: Callable[[T], object], items: Sequence[T], label: str, task_bytes: int) -> None:
        """`map`, for tasks that only write their blocks."""
        for _ in self.map(task, items, label, task_bytes):
            pass

    def spread(self, task: Callable[["Context", Sequence[T]], None], items: Sequence[T]) -> None:
        """For work that needs a machine's whole budget: each machine calls `task(its context, its share)`."""
        if self.client is None:
            task(self, items)
            return
        machines, local = max(len(self.client.nthreads()), 1), self.local()
        shares = [items[i::machines] for i in range(min(machines, len(items)))]
        self.client.gather([self.client.submit(partial(_alone, task, local, share), pure=False) for share in shares])


def _alone(task: Callable[[Context, Sequence[T]], None], context: Context, share: Sequence[T]) -> None:
    with _whole_worker:
        task(context, share)
