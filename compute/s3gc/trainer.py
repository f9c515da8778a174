"""The training loop of Algorithm 1, for every device and every placement of the rows."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from numpy.typing import NDArray

from graphshoal.compute.s3gc.batches import Batch
from graphshoal.compute.s3gc.rows import Tables
from graphshoal.errors import CollapseError


class Engine(Protocol):
    backend: str
    depth: int
    """How many minibatches may be under way when the next is gathered: the bound on the staleness of I."""

    def launch(self, tables: Tables, batch: Batch, lane: int) -> None:
        """Gather the rows and start the step."""

    def finish(self, tables: Tables, batch: Batch, lane: int) -> float:
        """Wait for the step, write I back and return the loss."""

    def flush(self, tables: Tables) -> dict[str, NDArray[Any]]:
        """Bring the host's tables up to date, and return the weights that are being trained."""


def train(engine: Engine, tables: Tables, batches: Iterable[Batch]) -> Iterator[float]:
    """Yield the loss of each minibatch.

    One thread gathers and writes back in turn, on all cores, while the device works on the minibatches between.
    So nothing races, and a write-back adds to the current row: a stale gradient loses no other update.
    """
    under_way: deque[tuple[Batch, int]] = deque()
    for number, batch in enumerate(batches):
        under_way.append((batch, number % (engine.depth + 1)))
        engine.launch(tables, *under_way[-1])
        if len(under_way) > engine.depth:
            yield _finite(engine.finish(tables, *under_way.popleft()))
    while under_way:
        yield _finite(engine.finish(tables, *under_way.popleft()))


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise CollapseError("The training loss is no longer finite. Lower train.encoder_rate or train.identity_rate.")
    return loss
