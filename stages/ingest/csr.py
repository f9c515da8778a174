"""Build the CSR: scatter the edges to buckets on disk, then sort each block's entries."""

import math
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial, reduce
from itertools import chain, cycle
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.graph import csr
from graphshoal.compute.kernels.threads import Team
from graphshoal.settings.inputs import Repeats
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import Graph, has_block, part_name
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.readers.sources import EdgeBatch
from graphshoal.storage.run.store import Store
from graphshoal.storage.scratch.buckets import Buckets, Segment, Share, Tally

MOST_BUCKETS = 32
SEGMENT_EDGES = 2**24
SORT_ENTRIES = 2**24
_SEGMENTS = 48
_ONES_AT_ONCE = 2**20
_STRAY_REPEATS = 0.01
"""Repeats that add less than this share to the edges are not worth weights, which double the graph's size."""
_TALLY = "graph/tally.json"


class Stream(NamedTuple):
    """Edges between numbered nodes, checked, and always in the same order."""

    estimate: int
    weighted: bool
    repeats: Repeats
    after: Callable[[int], Iterator[EdgeBatch]]
    """Streams all but the first so many edges."""
    release: Callable[[], None] = lambda: None
    """Called once the edges are no longer needed."""


class _Counts(NamedTuple):
    """Of one block."""

    entries: int
    isolated: int
    weight: float
    extremes: set[float]
    """Its lightest and its heaviest weight."""
    has_weights: bool


class Built(NamedTuple):
    graph: Graph
    tally: Tally
    isolated: int


def build(context: Context, blocks: Blocks, edges: Stream) -> Built:
    """Build the blocks that are missing. The input is read again only as far as their buckets are gone."""
    out = context.out
    missing = [block for block in range(len(blocks)) if not has_block(out, block)]
    count = min(math.isqrt(edges.estimate >> 20) + 1, MOST_BUCKETS)
    buckets, segments = Buckets.resume(out, 2 + edges.weighted, -(-len(blocks) // count), missing)
    tally = Tally(*out.load_json(_TALLY)) if out.has(_TALLY) else None
    if tally is None or (missing and _total(segments).edges < tally.edges):
        _scatter(context, blocks, edges, buckets, segments, missing)
        tally = _total(segments)
        out.save_json(_TALLY, tally)
    edges.release()
    has_weights = tally.lightest < tally.heaviest and edges.repeats != "once"
    if missing and segments:
        _sort(context, blocks, buckets, buckets.shares(segments, missing), edges.repeats, has_weights)
    buckets.remove()
    if not tally.edges:
        return Built(Graph(out, blocks, 0, False, 1.0), tally, blocks.rows)

    unsized = Graph(out, blocks, 0, True, 1.0)
    counts = list(context.map(partial(_count, unsized), range(len(blocks)), "counting", 32 * blocks.block_rows))
    entries, isolated, weight = map(sum, zip(*(block[:3] for block in counts), strict=True))
    are_strays = edges.repeats == "auto" and not has_weights and weight < (1 + _STRAY_REPEATS) * entries
    weighted = has_weights or (not are_strays and len(set().union(*(block.extremes for block in counts))) > 1)
    if weighted or are_strays:  # either all blocks have weights or none
        odd = [number for number, block in enumerate(counts) if block.entries and block.has_weights != weighted]
        context.each(partial(_reset_weights, unsized, weighted), odd, "weights", 4 * _ONES_AT_ONCE)
    graph = Graph(out, blocks, entries, weighted, weight / entries if weighted else 1.0)
    graph.save_header()
    return Built(graph, tally, isolated)


def segment_edges(edges: int) -> int:
    """Each block's task opens a file of every segment, so a larger graph has larger ones."""
    return min(max(edges // _SEGMENTS, 2**20), SEGMENT_EDGES)


def _total(segments: list[Segment]) -> Tally:
    return reduce(Tally.plus, (segment.tally for segment in segments), Tally())


def _scatter(
    context: Context, blocks: Blocks, edges: Stream, buckets: Buckets, segments: list[Segment], missing: list[int]
) -> None:
    """Add the rest of the input to `segments`. This thread reads while others group and write."""
    wanted = np.zeros(len(blocks), np.bool_)
    wanted[missing] = True
    done = _total(segments).edges
    batches = edges.after(done)
    batches = chain([first] if (first := next(batches, None)) else [], batches)  # the reader takes its memory
    threads, size = context.resources.threads, segment_edges(edges.estimate)
    fitting = context.resources.spare_bytes() // 2 // (4 * buckets.words)
    writers = max(min(threads, fitting // (3 * size)), min(threads, 2))  # small segments make many files
    size = max(min(size, fitting // (3 * writers + 1)), 2**16)
    # Fresh pages cost more than the grouping does, so buffers are used again.
    buffers = [np.empty((buckets.words, size), np.uint32) for _ in range(writers + (threads > 1))]
    rooms = [np.empty((2 * size, buckets.words), np.uint32) for _ in range(writers)]
    pending: deque[Future[Segment]] = deque()
    with Team(writers) as team, progress.bar("reading edges", edges.estimate, "edges", done) as advance:
        for number, segment in enumerate(_cut(batches, cycle(buffers)), len(segments)):
            pending.append(team.submit(_save, buckets, blocks.block_rows, wanted, rooms, number, segment))
            advance(segment.shape[1])
            if len(pending) == len(buffers):
                segments.append(pending.popleft().result())
        segments.extend(future.result() for future in pending)


def _cut(batches: Iterator[EdgeBatch], buffers: Iterator[csr.Entries]) -> Iterator[csr.Entries]:
    segment, filled = next(buffers), 0
    size = segment.shape[1]
    for sources, targets, weights in batches:
        start = 0
        while start < len(sources):
            count = min(len(sources) - start, size - filled)
            into, part = segment[:, filled : filled + count], slice(start, start + count)
            into[0], into[1] = sources[part], targets[part]
            if weights is not None:
                np.abs(weights[part], out=into[csr.WEIGHT].view(np.float32))  # -0.0 has a bit set
            start, filled = start + count, filled + count
            if filled == size:
                yield segment
                segment, filled = next(buffers), 0
    if filled:
        yield segment[:, :filled]


def _save(
    buckets: Buckets,
    block_rows: int,
    wanted: NDArray[np.bool_],
    rooms: list[csr.Entries],
    number: int,
    edges: csr.Entries,
) -> Segment:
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
    room = rooms.pop()
    try:
        return buckets.write(number, tally, *csr.partition(edges, block_rows, wanted, room))
    finally:
        rooms.append(room)


def _sort(
    context: Context, blocks: Blocks, buckets: Buckets, shares: list[Share], repeats: Repeats, weighted: bool
) -> None:
    entry_bytes = csr.sort_bytes(buckets.words)
    fitting = int(0.8 * context.resources.spare_bytes()) // context.resources.threads // entry_bytes
    largest = max(int(share.counts.sum()) for share in shares)
    capacity = max(min(fitting, SORT_ENTRIES, largest), 2**16)
    task = partial(_write_block, context.out, buckets, blocks, repeats, weighted, capacity)
    last = {share.block // buckets.bucket_blocks: share.block for share in shares}
    for block in context.map(task, shares, "sorting edges", capacity * entry_bytes):
        if last[bucket := block // buckets.bucket_blocks] == block:
            buckets.spend(bucket)


def _write_block(
    out: Store, buckets: Buckets, blocks: Blocks, repeats: Repeats, weighted: bool, capacity: int, share: Share
) -> int:
    """Where all of the block's weights are 1, their file stays empty."""
    start, stop = blocks.span(share.block)
    offsets, written = np.zeros(stop - start + 1, np.int64), 0
    with (
        out.writing(part_name(share.block, "neighbours")) as neighbours_path,
        out.writing(part_name(share.block, "weights")) as weights_path,
        neighbours_path.open("wb") as neighbours,
        weights_path.open("wb") as weights,
    ):
        pieces: Iterator[csr.Entries] = map(csr.sort, buckets.read(share, capacity))
        pieces = pieces if share.counts.sum() <= capacity else _merged(out, pieces, capacity)
        for found, values in csr.combine(pieces, repeats, weighted, start, offsets):
            neighbours.write(found.data)
            if values is not None:
                _fill_with_ones(weights, written)
                weights.write(values.data)
            written += len(found)
        _fill_with_ones(weights, written if weights.tell() else 0)
    out.put(part_name(share.block, "offsets"), np.maximum.accumulate(offsets))
    return share.block


def _fill_with_ones(file: BinaryIO, count: int) -> None:
    for start in range(file.tell() // 4, count, _ONES_AT_ONCE):
        file.write(np.ones(min(count - start, _ONES_AT_ONCE), np.float32).data)


def _reset_weights(graph: Graph, weighted: bool, block: int) -> None:
    with graph.store.writing(part_name(block, "weights")) as path, path.open("wb") as file:
        _fill_with_ones(file, int(graph.offsets(block)[-1]) * weighted)


def _merged(out: Store, pieces: Iterator[csr.Entries], capacity: int) -> Iterator[csr.Entries]:
    """An external sort, for a block that holds a hub or the head of a list that is ordered by degree."""
    with ExitStack() as stack:
        path = out.scratch() / uuid.uuid4().hex
        stack.callback(path.unlink)
        with path.open("wb") as file:
            shapes = [piece.shape for piece in pieces if file.write(piece.data)]
        saved = np.asarray(np.memmap(path, np.uint32, "r")).reshape(-1, shapes[0][1])
        yield from csr.merge(np.split(saved, np.cumsum([rows for rows, _ in shapes])), capacity)


def _count(graph: Graph, block: int) -> _Counts:
    offsets, _, weights = graph.block(block)
    entries, isolated = int(offsets[-1]), int(np.count_nonzero(np.diff(offsets) == 0))
    if not len(weights):
        return _Counts(entries, isolated, entries, {1.0} if entries else set(), False)
    extremes = {float(weights.min()), float(weights.max())}
    return _Counts(entries, isolated, float(weights.sum(dtype=np.float64)), extremes, True)
