"""What a reader makes of a user's file, whatever its format."""

import glob
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError


class EdgeBatch(NamedTuple):
    sources: NDArray[np.integer]
    targets: NDArray[np.integer]
    weights: NDArray[np.floating] | None = None


@dataclass(frozen=True)
class EdgeList:
    """Edges between nodes that are numbered from 0, in any order and direction."""

    count: int
    weighted: bool
    batches: Callable[[int], Iterator[EdgeBatch]]
    """Streams all edges, at most so many at a time."""


@dataclass(frozen=True)
class RowMatrix:
    """Numbers whose row i belongs to node i."""

    shape: tuple[int, int]
    values: int
    """How many numbers are stored."""
    sparse: bool
    batches: Callable[[int], Iterator[Any]]
    """Streams all rows in order, at most so many at a time, as arrays or as SciPy CSR arrays."""
    names: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Bundle:
    """A file or folder that holds a whole data set. Its parts are opened only when they are asked for."""

    nodes: int
    edges: Callable[[], EdgeList] | None
    features: Callable[[], RowMatrix] | None
    labels: Callable[[], NDArray[np.int32]] | None
    """One class for each node, and -1 where it is unknown."""


def files(source: str) -> list[Path]:
    """The files that a file name, a folder or a glob stands for, in a fixed order."""
    path = Path(source)
    if path.is_fifo() or path.is_char_device():
        raise InputError(f"{source} is a pipe, but inputs are read more than once. Save it to a file.")
    roots = [path] if path.exists() else [Path(match) for match in glob.glob(source, recursive=True)]  # noqa: PTH207
    found = {file for root in roots for file in (root.rglob("*") if root.is_dir() else [root]) if file.is_file()}
    if not found:
        raise InputError(f"{source}: {'the folder is empty' if path.is_dir() else 'no such file or folder'}.")
    return sorted(found)
