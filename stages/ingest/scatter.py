"""Cut the edges into segments, group each by block, and save it in buckets."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.graph import csr
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import InputError
from graphshoal.settings.inputs import Repeats
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.readers.sources import EdgeBatch
from graphshoal.storage.scratch.buckets import Buckets, Segment, Tally

SEGMENT_EDGES = 2**24
_SEGMENTS = 48
_AHEAD = 2


class Piece(NamedTuple):
    """Some edges, which the task that groups them fetches."""

    edges: int
    fill: Callable[[csr.Entries], None]
    """Writes a row each of sources, targets and perhaps the bits of float32 weights."""

    @classmethod
    def of(cls, batch: EdgeBatch) -> "Piece":
        def fill(into: csr.Entries) -> None:
            into[0], into[1] = batch[:2]
            if batch.weights is not None:
                into[csr.WEIGHT].view(np.float32)[:] = batch.weights

        return cls(len(batch.sources), fill)


class Stream(NamedTuple):
    """Edges between numbered nodes, checked, and always in the same order."""

    estimate: int
    weighted: bool
    repeats: Repeats
    after: Callable[[int], Generator[Piece, None, None]]
    """Streams all but the first so many edges."""
    release: Callable[[], None] = lambda: None
    """Called once the edges are no longer needed."""
    is_portable: bool = False
    """Whether the pieces hold no edges and can be pickled, so that a cluster's workers may read them."""


class _Buffers(list[NDArray[np.uint32]]):
    """Fresh pages cost more than the grouping does, so the tasks of one process use their buffers again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Buffers, ()

    def take(self, size: int) -> NDArray[np.uint32]:
        try:
            if len(buffer := self.pop()) >= size:
                return buffer
        except IndexError:
            pass
        return np.empty(size, np.uint32)


def segment_edges(edges: int, threads: int) -> int:
    """Each block's task opens a file of every segment, so a larger graph has larger ones."""
    return min(max(edges // max(_SEGMENTS, 2 * threads), 2**20), SEGMENT_EDGES)


def scatter(
    context: Context, blocks: Blocks, edges: Stream, buckets: Buckets, segments: list[Segment], missing: list[int]
) -> None:
    """Add the rest of the input to `segments`."""
    wanted = np.zeros(len(blocks), np.bool_)
    wanted[missing] = True
    with closing(edges.after(sum(segment.tally.edges for segment in segments))) as pieces:
        if first := next(pieces, None):  # the reader takes its memory
            _scatter(context, blocks, edges, buckets, segments, wanted, chain([first], pieces))


def _scatter(
    context: Context,
    blocks: Blocks,
    edges: Stream,
    buckets: Buckets,
    segments: list[Segment],
    wanted: NDArray[np.bool_],
    pieces: Iterator[Piece],
) -> None:
    threads = context.resources.threads
    size, edge_bytes = (
        segment_edges(edges.estimate, threads),
        4 * buckets.words * (3 + _AHEAD * (not edges.is_portable)),
    )
    fitting = context.resources.spare_bytes() // 2 // edge_bytes
    writers = max(min(threads, fitting // size), min(threads, 2))  # small segments make many files
    size = min(size, fitting // writers)
    task = partial(_save, buckets, blocks.block_rows, wanted, size, _Buffers())
    numbered = enumerate(_cut(pieces, size), len(segments))
    if edges.is_portable:
        segments += map(_saved, context.map(task, list(numbered), "reading edges", 2 * size * edge_bytes))
        return
    done = sum(segment.tally.edges for segment in segments)
    with Team(writers) as team, progress.bar("reading edges", edges.estimate, "edges", done) as advance:
        for segment in map(_saved, team.stream(task, numbered, _AHEAD)):
            segments.append(segment)
            advance(segment.tally.edges)


def _cut(pieces: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    """At most so many edges at a time, or one piece."""
    held, count = list[Piece](), 0
    for piece in pieces:
        if held and count + piece.edges > size:
            yield held
            held, count = [], 0
        held.append(piece)
        count += piece.edges
    if held:
        yield held


def _saved(answer: Segment | InputError) -> Segment:
    if isinstance(answer, InputError):
        raise answer
    return answer


def _save(
    buckets: Buckets,
    block_rows: int,
    wanted: NDArray[np.bool_],
    size: int,
    buffers: _Buffers,
    segment: tuple[int, list[Piece]],
) -> Segment | InputError:
    """A mistake in the input is returned, so that the user hears of the first one and not of the soonest."""
    (number, pieces), words, at = segment, buckets.words, 0
    count = sum(piece.edges for piece in pieces)
    buffer = buffers.take(3 * words * max(count, size))
    edges, room = buffer[: words * count].reshape(words, -1), buffer[words * count : 3 * words * count]
    try:
        for piece in pieces:
            piece.fill(edges[:, at : (at := at + piece.edges)])
        edges[csr.WEIGHT :] &= 2**31 - 1  # -0.0 has a bit set
        return buckets.write(number, _tally(edges), *csr.partition(edges, block_rows, wanted, room.reshape(-1, words)))
    except InputError as error:
        return error
    finally:
        buffers.append(buffer)


def _tally(edges: csr.Entries) -> Tally:
    links = edges[0] != edges[1]
    tally = Tally(len(links), len(links) - int(np.count_nonzero(links)))
    if len(edges) > csr.WEIGHT:
        weights = edges[csr.WEIGHT].view(np.float32)
        links &= weights > 0
        tally = tally._replace(
            weightless=tally.edges - tally.loops - int(np.count_nonzero(links)),
            lightest=float(weights.min(where=links, initial=tally.lightest)),
            heaviest=float(weights.max(where=links, initial=0)),
        )
    return tally
