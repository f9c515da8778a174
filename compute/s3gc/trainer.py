"""The training loop of Algorithm 1, for every device and every placement of the rows."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.s3gc.rows import Tables
from graphshoal.errors import CollapseError


class Engine(Protocol):
    backend: str

    def train(self, tables: Tables, walks: NDArray[np.int32]) -> Iterator[float]:
        """Train on whole minibatches of walks over the tables' rows, and yield the mean loss of each."""

    def flush(self, tables: Tables) -> dict[str, NDArray[Any]]:
        """Bring the host's tables up to date, and return the weights that are being trained."""


def train(engine: Engine, tables: Tables, walks: NDArray[np.int32]) -> Iterator[float]:
    for loss in engine.train(tables, walks):
        if not math.isfinite(loss):
            raise CollapseError(
                "The training loss is no longer finite. Lower train.encoder_rate or train.identity_rate."
            )
        yield loss
