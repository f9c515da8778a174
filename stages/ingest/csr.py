"""Build the CSR: scatter the edges to buckets on disk, then sort each block's entries."""

import math
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial, reduce
from threading import Semaphore
from typing import BinaryIO, NamedTuple

import numpy as np

from graphshoal.compute.graph import csr
from graphshoal.compute.kernels.threads import Team
from graphshoal.settings.inputs import Repeats
from graphshoal.stages.context import Context
from graphshoal.stages.ingest.scatter import Stream, scatter
from graphshoal.storage.artifacts.graph import Graph, has_block, part_name
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.run.store import Store
from graphshoal.storage.scratch.buckets import Buckets, Segment, Share, Tally

MOST_BUCKETS = 32
SORT_ENTRIES = 2**24
_ONES_AT_ONCE = 2**20
_STRAY_REPEATS = 0.01
"""Repeats that add less than this share to the edges are not worth weights, which double the graph's size."""
_TALLY = "graph/tally.json"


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
        scatter(context, blocks, edges, buckets, segments, missing)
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


def _total(segments: list[Segment]) -> Tally:
    return reduce(Tally.plus, (segment.tally for segment in segments), Tally())


def _sort(
    context: Context, blocks: Blocks, buckets: Buckets, shares: list[Share], repeats: Repeats, weighted: bool
) -> None:
    entry_bytes = csr.sort_bytes(buckets.words)
    fitting = int(0.8 * context.resources.spare_bytes()) // context.resources.threads // entry_bytes
    largest = max(int(share.counts.sum()) for share in shares)
    capacity = max(min(fitting, SORT_ENTRIES, largest), 2**16)
    task = partial(_write_block, context.out, buckets, blocks, repeats, weighted, capacity)
    if context.is_distributed or not context.out.durable:
        written = context.map(partial(task, nullcontext()), shares, "sorting edges", capacity * entry_bytes)
    else:  # while one thread waits for the disk to sync its block, another takes its core
        workers = context.workers(capacity * entry_bytes)
        threads = min(2 * workers, len(shares))
        written = context.executor.on_threads(partial(task, Semaphore(workers)), shares, "sorting edges", threads)
    last = {share.block // buckets.bucket_blocks: share.block for share in shares}
    with Team(min(context.resources.threads, len(last))) as team:
        spent = [
            team.submit(buckets.spend, bucket)
            for block in written
            if last[bucket := block // buckets.bucket_blocks] == block
        ]
        for future in spent:
            future.result()


def _write_block(
    out: Store,
    buckets: Buckets,
    blocks: Blocks,
    repeats: Repeats,
    weighted: bool,
    capacity: int,
    core: AbstractContextManager[object],
    share: Share,
) -> int:
    """Where all of the block's weights are 1, their file stays empty."""
    start, stop = blocks.span(share.block)
    offsets, written = np.zeros(stop - start + 1, np.int64), 0
    with (
        out.writing(part_name(share.block, "neighbours")) as neighbours_path,
        out.writing(part_name(share.block, "weights")) as weights_path,
        neighbours_path.open("wb") as neighbours,
        weights_path.open("wb") as weights,
        core,
    ):
        pieces: Iterator[csr.Entries] = map(csr.sort, buckets.read(share, capacity))
        pieces = pieces if share.counts.sum() <= capacity else _merged(out, pieces, capacity)
        for found, values in csr.combine(pieces, repeats, weighted, start, offsets):
            neighbours.write(found.data)
            if values is not None:
                _fill_with_ones(weights, written)
                weights.write(values.data)
            written += len(found)
        del found, values  # the next task on this core needs the memory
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
