"""Products of Â with a stored matrix, within the memory budget.

A hop is one such product. Â is never stored. A slab holds all rows of as many columns as fit in memory, and the hop
sweeps the CSR (reads it once, in order) for each slab, as one Dask task a block. Where all columns fit twice, hops
pass their rows on in memory. Columns do not mix, and every hop is rounded to float16, so the result is the same
under any budget.
"""

import math
import resource
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.graph.spmm import degree_scales, neighbour_sums, scale_rows
from graphshoal.compute.kernels.float16 import bits, frozen, sum_of_squares
from graphshoal.compute.kernels.simd import LANES, aligned, padded
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import Adjacency, Graph
from graphshoal.storage.artifacts.matrix import Blocks, Matrix
from graphshoal.storage.run.store import Store

T = TypeVar("T")
R = TypeVar("R")
Float16Rows = NDArray[np.float16]
Term = tuple[float, Matrix]
Join = Callable[[float, int, Float16Rows, Float16Rows], None]
"""`join(gain, block, rows, out)` fills a block of the target, from that block of the sum and the sum's `unit_gain`."""

SECONDS_AT_RISK = 90.0
"""A hop is stored if a crash at its end would otherwise lose more work than this."""

_TASK_BYTES_A_VALUE = 10
_SAMPLED_BLOCKS = 8
_PIECES_A_THREAD = 4
_LEAST_PIECE = 2**17  # entries and rows
_SLOW_WRITE_BYTES = 2**20
_ENTRIES_A_SECOND = 1.4e8  # on one thread, at 64 columns
_NO_TERM = frozen(np.empty((0, 0), np.float16))


@dataclass(frozen=True)
class Hop:
    """target = gain Â source + the sum of the terms, passed through `join` if there is one."""

    graph: Graph
    symmetric: bool
    own_weight: float
    gain: float
    source: Matrix
    terms: tuple[Term, ...]
    target: Matrix
    join: Join | None = None

    def scales(self, rows: Adjacency) -> NDArray[np.float32]:
        return degree_scales(rows.offsets, rows.weights, self.graph.mean_weight, self.own_weight, self.symmetric)


def unit_gain(matrix: Matrix) -> float:
    """The factor that makes the rows' mean squared length 1, judged from a few blocks."""
    return _gain(matrix.blocks, (sum_of_squares(matrix.view(block)) for block in _sampled(matrix.blocks)))


def _sampled(blocks: Blocks) -> list[int]:
    return sorted({round(place) for place in np.linspace(0, len(blocks) - 1, _SAMPLED_BLOCKS).tolist()})


def _gain(blocks: Blocks, squares: Iterable[float]) -> float:
    total, rows = sum(squares), sum(stop - start for start, stop in map(blocks.span, _sampled(blocks)))
    return math.sqrt(rows / total) if total else 1.0


def hop_memory_bytes(
    shape: Shape, settings: Settings, resources: Resources, width: int, beside: int = 0
) -> tuple[int, int]:
    """The least that hops need, and the most that they take. A join adds columns `beside` the sum's."""
    task = _task_bytes(min(settings.ingest.block_rows, shape.nodes), width, beside)
    return 2 * LANES * shape.nodes + task, 4 * padded(width) * shape.nodes + resources.threads * task


def hop_seconds(shape: Shape, resources: Resources, width: int) -> float:
    return _seconds(shape.entries, shape.nodes, resources.threads, width)


def _seconds(entries: int, nodes: int, threads: int, width: int) -> float:
    return (entries + 30 * nodes) * max(width, 32) / 64 / (_ENTRIES_A_SECOND * math.pow(threads, 0.8))


def _task_bytes(block_rows: int, width: int, beside: int) -> int:
    return block_rows * (_TASK_BYTES_A_VALUE * padded(width) + 6 * beside)


def store_share(hop: Hop, context: Context, blocks: Sequence[int]) -> None:
    Sweeper(context, [hop]).store(hop, blocks)


def _maps(hops: Sequence[Hop], room: int) -> tuple[Callable[[int], Adjacency], Callable[[Matrix, int], Float16Rows]]:
    """How the graph's and the terms' blocks are mapped.

    Mapping and unmapping stall every thread of the process, so a map lasts from hop to hop where its pages have room
    to stay, and where the file that it holds open can be spared.
    """
    graph, terms = hops[0].graph, {matrix for hop in hops[:-1] for _, matrix in hop.terms}
    size = 4 * graph.entries * (1 + graph.weighted) + 8 * graph.blocks.rows + sum(matrix.nbytes for matrix in terms)
    files = (len(Adjacency._fields) + len(terms)) * len(graph.blocks)
    if len(hops) == 1 or size > room or 2 * files > resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
        return graph.block, Matrix.view
    lasting = cache(Matrix.view)
    return cache(graph.block), lambda matrix, block: lasting(matrix, block) if matrix in terms else matrix.view(block)


class Sweeper:
    """Runs hops on one machine, and reuses its slabs and buffers from one hop to the next."""

    def __init__(self, context: Context, hops: Sequence[Hop]) -> None:
        self.last, self.blocks, self.width = hops[-1], hops[0].source.blocks, hops[0].source.width
        self.executor = context.executor
        nodes, width, resources = self.blocks.rows, padded(self.width), context.resources
        task_bytes = _task_bytes(self.blocks.block_rows, width, self.last.target.width - self.width)
        spare = resources.spare_bytes()
        room = spare - min(resources.threads * task_bytes, max(spare // 4, task_bytes))
        slabs = -(-width // max(room // (2 * nodes) // LANES * LANES, LANES))
        self.slab = aligned(nodes, padded(-(-width // slabs)), np.float16)
        # Even the last hop goes to a second slab if its blocks are too few to share out whole, or so few that a
        # join's sample would be most of them.
        few = max(_PIECES_A_THREAD * (resources.threads - 1), 2 * _SAMPLED_BLOCKS if self.last.join else 0)
        self.is_small = len(self.blocks) < few
        is_held = (len(hops) > 1 or self.is_small) and room >= 4 * nodes * width
        self.result = aligned(nodes, width, np.float16) if is_held else None
        self.workers = max(min(resources.threads, (spare - self.slab.nbytes * (1 + is_held)) // task_bytes), 1)
        self.cores, self.buffers = threading.Semaphore(self.workers), list[Float16Rows]()
        self.adjacency, self.view = _maps(hops, room - 4 * nodes * width)
        self.is_loaded, self.stored_at = False, time.monotonic()
        self.hop_seconds = _seconds(self.last.graph.entries, nodes, self.workers, width)

    def advance(self, hop: Hop) -> bool:
        """Do the next hop, and say whether it was stored."""
        started = time.monotonic()
        is_due = started - self.stored_at + self.hop_seconds > SECONDS_AT_RISK
        if self.result is None or is_due or (hop is self.last and not self.is_small):
            if hop is self.last:
                self.result = None  # the page cache fills these freed pages faster than it would untouched ones
            self.store(hop, hop.target.missing())
            self.is_loaded, self.stored_at = False, time.monotonic()
            self.hop_seconds = self.stored_at - started
            return True
        result = self.result
        self._load(hop, self.slab, 0)
        work = (hop.graph.entries + self.blocks.rows) // _LEAST_PIECE
        parts = max(-(-min(work, _PIECES_A_THREAD * self.workers) // len(self.blocks)), 1)
        pieces = list(product(range(len(self.blocks)), range(parts)))
        self._each(partial(self._hold, hop, result, parts), pieces, "Â in memory")
        if hop is self.last:
            del self.slab
            self._write(hop, hop.target.missing(), lambda block, _: result[slice(*self.blocks.span(block))])
            return True
        self.slab, self.result, self.is_loaded = result, self.slab, True
        self.hop_seconds = time.monotonic() - started
        return False

    def store(self, hop: Hop, blocks: Sequence[int]) -> None:
        """The columns of earlier slabs wait in scratch files until the last slab completes the block."""
        step, nodes, width = self.slab.shape[1], self.blocks.rows, padded(self.width)
        *earlier, final = range(0, width, step)
        waiting = Store(hop.target.store.scratch() / uuid.uuid4().hex, durable=False)
        sampled = _sampled(self.blocks) if hop.join else []

        def set_aside(first: int, block: int) -> None:
            rows = self._take_buffer()
            waiting.put(f"{block}/{first}", self._multiply(hop, self.slab, first, block, rows))
            self.buffers.append(rows)

        def complete(block: int, buffer: Float16Rows) -> Float16Rows:
            rows = self._multiply(hop, slab, final, block, buffer)
            if not earlier:
                return rows
            parts = [waiting.mapped(f"{block}/{first}", np.float16).reshape(-1, step) for first in earlier]
            if block not in sampled:
                waiting.remove(str(block))
            return np.hstack([*parts, rows])

        for first in earlier:
            self._load(hop, self.slab, first)
            self._each(partial(set_aside, first), sorted({*blocks, *sampled}), f"Â into {hop.target.name}")
        slab = _shaped(self.slab, nodes, width - final)
        self._load(hop, slab, final)
        self._write(hop, blocks, complete)
        waiting.remove("")

    def _write(self, hop: Hop, blocks: Sequence[int], rows_of: Callable[[int, Float16Rows], Float16Rows]) -> None:
        """`rows_of(block, buffer)` gives the finished rows, with their padding."""

        def measure(block: int) -> float:
            squares = sum_of_squares(rows_of(block, buffer := self._take_buffer()))
            self.buffers.append(buffer)
            return squares

        def write(block: int) -> None:
            with self.cores:
                rows = rows_of(block, buffer := self._take_buffer())[:, : self.width]
                if hop.join:
                    spent, buffer = buffer, self._take_buffer()
                    sums, rows = rows, _shaped(buffer, len(rows), hop.target.width)
                    hop.join(gain, block, sums, rows)
                    self.buffers.append(spent)
            hop.target.write(block, rows)
            self.buffers.append(buffer)

        gain = _gain(self.blocks, self._each(measure, _sampled(self.blocks), "measure rows")) if hop.join else 1.0
        # While one thread waits for the disk to sync its block, another takes its core.
        waits = hop.target.store.durable and 2 * self.blocks.block_rows * hop.target.width >= _SLOW_WRITE_BYTES
        self._each(write, blocks, f"Â into {hop.target.name}", self.workers * (1 + waits))

    def _each(self, task: Callable[[T], R], items: Sequence[T], label: str, threads: int = 0) -> list[R]:
        return list(self.executor.on_threads(task, items, label, max(min(threads or self.workers, len(items)), 1)))

    def _take_buffer(self) -> Float16Rows:
        """Buffers are used again, because a fresh one costs page faults, which threads take in turn."""
        try:
            return self.buffers.pop()
        except IndexError:
            return aligned(self.blocks.block_rows, max(padded(self.width), self.last.target.width), np.float16)

    def _load(self, hop: Hop, slab: Float16Rows, first: int) -> None:
        def load(block: int) -> None:
            into = slab[slice(*self.blocks.span(block))]
            _read_columns(hop.source, block, first, into)
            if hop.symmetric:
                scale_rows(frozen(into), hop.scales(self.adjacency(block)), bits(into), 0)

        if not self.is_loaded:
            self._each(load, range(len(self.blocks)), "load rows")

    def _multiply(self, hop: Hop, slab: Float16Rows, first: int, block: int, buffer: Float16Rows) -> Float16Rows:
        start, stop = self.blocks.span(block)
        out = _shaped(buffer, stop - start, slab.shape[1])
        self._product(hop, slab, first, block, self.adjacency(block), 0, out)
        return out

    def _hold(self, hop: Hop, result: Float16Rows, parts: int, piece: tuple[int, int]) -> None:
        """Multiply one of a block's `parts` into `result`, and leave it as `_load` would if a hop follows."""
        block, part = piece
        rows, start = self.adjacency(block), self.blocks.span(block)[0]
        count = len(rows.offsets) - 1
        low, high = count * part // parts, count * (part + 1) // parts
        out = result[start + low : start + high]
        scales = self._product(hop, self.slab, 0, block, rows._replace(offsets=rows.offsets[low : high + 1]), low, out)
        if hop.symmetric and hop is not self.last:
            scale_rows(frozen(out), scales, bits(out), 0)

    def _product(
        self, hop: Hop, slab: Float16Rows, first: int, block: int, rows: Adjacency, skipped: int, out: Float16Rows
    ) -> NDArray[np.float32]:
        """Fill `out` for the block's rows from `skipped` on and columns from `first` on, and return their scales."""
        count = max(len(hop.terms), 2)  # Numba compiles the kernel again for each number of terms
        weights, terms, columns = np.zeros(count, np.float32), [_NO_TERM] * count, np.zeros(count, np.int64)
        for number, (weight, matrix) in enumerate(hop.terms):
            term, weights[number], columns[number] = (
                self.view(matrix, block)[skipped : skipped + len(out)],
                weight,
                first,
            )
            if matrix.width % LANES:
                term, columns[number] = _copy_columns(term, first, np.empty_like(out)), 0
            terms[number] = frozen(term)
        scales = hop.scales(rows)
        neighbour_sums(
            *rows, hop.graph.mean_weight, bits(slab), hop.source.blocks.span(block)[0] + skipped, hop.own_weight,
            np.float32(hop.gain) * scales, weights, tuple(terms), columns, bits(out),
        )  # fmt: skip
        return scales


def _shaped(buffer: Float16Rows, rows: int, width: int) -> Float16Rows:
    return buffer.reshape(-1)[: rows * width].reshape(rows, width)


def _read_columns(matrix: Matrix, block: int, first: int, into: Float16Rows) -> None:
    if into.shape[1] == matrix.width:
        matrix.read(block, into)
    else:
        _copy_columns(matrix.view(block), first, into)


def _copy_columns(source: Float16Rows, first: int, into: Float16Rows) -> Float16Rows:
    rows = source[:, first : first + into.shape[1]]
    into[:, : rows.shape[1]], into[:, rows.shape[1] :] = rows, 0
    return into
