"""A thread pool for kernels that release the GIL. Whole blocks go through the stage's executor instead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from graphshoal.compute.kernels.pools import own_limit, set_own_limit
from graphshoal.wording import names_parameters

T = TypeVar("T")
R = TypeVar("R")


def _inherit(limit: int | None, is_estimator: bool) -> None:
    set_own_limit(limit)
    names_parameters.set(is_estimator)


class Team(ThreadPoolExecutor):
    """Threads that last as long as a `with` block, and keep to the `library_threads` of the thread that made them."""

    def __init__(self, size: int) -> None:
        super().__init__(size, initializer=_inherit, initargs=(own_limit(), names_parameters.get()))
        self.size = size

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(map(function, items) if self.size == 1 else self.map(function, items))

    def stream(self, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
        """The results in order, while later items are worked on. No more than `ahead` a thread wait for their turn."""
        if self.size == 1:
            yield from map(function, items)
            return
        waiting = deque[Future[R]]()
        for item in items:
            waiting.append(self.submit(function, item))
            if len(waiting) == ahead * self.size:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def split(self, function: Callable[..., R], count: int, *args: Any, least: int = 1) -> list[R]:
        """Call `function(start, stop, *args)` on even shares of range(count), none shorter than `least`."""
        parts = max(min(self.size, count // least), 1)
        cuts = [count * part // parts for part in range(parts + 1)]
        others = [self.submit(function, cuts[part], cuts[part + 1], *args) for part in range(1, parts)]
        return [function(cuts[0], cuts[1], *args), *(other.result() for other in others)]

    def __exit__(self, *_: object) -> None:
        self.shutdown(cancel_futures=True)
