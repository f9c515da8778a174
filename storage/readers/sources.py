"""What a reader makes of a user's file, whatever its format."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.paths import ends_in_wildcard, existing_files
from graphshoal.storage.readers.lakes import DELTA_LOG, current_files
from graphshoal.storage.run.folder import RunFolder, own_paths

BATCH_VALUES = 2**20
"""The most values in a batch of sparse rows, unless it is one row."""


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
    are_components: bool = False
    """The format says that the columns are principal components or the like."""


@dataclass(frozen=True)
class Bundle:
    """A file or folder that holds a whole data set. Its parts are opened only when they are asked for."""

    nodes: int
    edges: Callable[[], EdgeList] | None
    features: Callable[[], RowMatrix] | None
    labels: Callable[[], NDArray[np.int32]] | None
    """One class for each node, and -1 where it is unknown."""
    repeats_count: bool = False
    """False for the published data sets, which are simple graphs even where their files repeat an edge."""


def sparse_spans(offsets: NDArray[Any], rows: int) -> Iterator[tuple[int, int]]:
    """Cut CSR rows, however unevenly they are filled, into batches of at most so many rows and `BATCH_VALUES`."""
    start = 0
    while start < len(offsets) - 1:
        filled = offsets[start + 1 : start + rows + 1] - offsets[start]
        yield start, (start := start + max(int(np.searchsorted(filled, BATCH_VALUES, "right")), 1))


def files(source: str) -> list[Path]:
    """The files that a file name, a folder or a glob stands for, in a fixed order."""
    path = Path(source)
    if path.is_fifo() or path.is_char_device():
        raise InputError(f"{source} is a pipe, but inputs are read more than once. Save it to a file.")
    if not (found := matching_files(source)):
        raise InputError(f"{source}: {'the folder is empty' if path.is_dir() else 'no such file or folder'}.")
    return found if path.is_file() else current_files(source, found)


def matching_files(source: str) -> list[Path]:
    """A wildcard passes over what a run wrote, so that a run folder can lie among its inputs."""
    found = list(existing_files(source))
    if ends_in_wildcard(source):
        beside = {path.parts[:-1]: path for path in found}
        for folder in filter(RunFolder.exists, {up for one in beside.values() for up in one.parents}):
            own = own_paths(folder)
            found = [path for path in found if own.isdisjoint((path, *path.parents))]
    return found


def data_files(source: str) -> list[Path]:
    """The files of a source, without the markers and logs that Spark and file managers leave in a folder."""
    paths, typed = files(source), set(Path(source).parts)
    hidden = {part for part in set().union(*(path.parts for path in paths)) - typed if part[0] in "._"} | {DELTA_LOG}
    return [path for path in paths if hidden.isdisjoint(path.parts)] or paths


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn a library's complaint about a file into a message that names it."""
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(f"{path} cannot be read: {str(error)[:200]}. Check the file, or export it again.") from None
