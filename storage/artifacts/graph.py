"""The graph: a symmetric CSR without loops or repeats, in raw memory-mapped files for each block of nodes."""

import mmap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.storage.artifacts.handles import Readable
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.run.store import Store

_HEADER = "graph/header.json"


class Adjacency(NamedTuple):
    """The rows of consecutive nodes, read-only. Offsets start at 0, and each row's neighbours ascend."""

    offsets: NDArray[np.int64]
    neighbours: NDArray[np.int32]
    weights: NDArray[np.float32]
    """Empty in a graph without weights, even where every edge was repeated alike and its count is stored."""


def part_name(block: int, part: str) -> str:
    return f"graph/{block}.{part}"


def has_block(store: Store, block: int) -> bool:
    return all(store.has(part_name(block, part)) for part in Adjacency._fields)


def write_block(store: Store, block: int, rows: Adjacency) -> None:
    for part, values in rows._asdict().items():
        store.put(part_name(block, part), values)


def _mapping(values: NDArray[Any]) -> mmap.mmap | None:
    """None for an empty file."""
    mapping = getattr(values.base, "base", None)
    return mapping if isinstance(mapping, mmap.mmap) else None


def _ask_for(values: NDArray[Any], starts: NDArray[np.int64], stops: NDArray[np.int64]) -> None:
    """Have the disk read these stretches side by side, without waiting for it."""
    if mapping := _mapping(values):
        firsts = starts * values.itemsize // mmap.PAGESIZE * mmap.PAGESIZE
        for first, end in np.column_stack([firsts, stops * values.itemsize])[starts < stops].tolist():
            mapping.madvise(mmap.MADV_WILLNEED, first, end - first)


@dataclass(frozen=True)
class Graph:
    store: Store
    blocks: Blocks
    entries: int
    weighted: bool
    mean_weight: float

    def save_header(self) -> None:
        self.store.save_json(
            _HEADER,
            {
                "nodes": self.blocks.rows,
                "block_rows": self.blocks.block_rows,
                "entries": self.entries,
                "weighted": self.weighted,
                "mean_weight": self.mean_weight,
            },
        )

    @classmethod
    def open(cls, store: Store) -> "Graph":
        header = store.load_json(_HEADER)
        return cls(store, Blocks(header.pop("nodes"), header.pop("block_rows")), **header)

    def offsets(self, block: int) -> NDArray[np.int64]:
        return self.store.mapped(part_name(block, "offsets"), np.int64)

    def block(self, block: int, read_ahead: bool = True) -> Adjacency:
        """Map one block. Reading ahead turns the page faults of a pass over it into one sequential read."""
        rows = Adjacency(
            self.offsets(block),
            self.store.mapped(part_name(block, "neighbours"), np.int32),
            self.store.mapped(part_name(block, "weights"), np.float32)[: None if self.weighted else 0],
        )
        for values in rows:
            if mapping := _mapping(values):
                mapping.madvise(mmap.MADV_SEQUENTIAL if read_ahead else mmap.MADV_RANDOM)
        return rows

    def around(self, block: int, rows: NDArray[np.int64] | None) -> Adjacency:
        """Map one block, to read these of its rows or, with None, much of it in no order.

        Left to page faults, a disk would be asked for one page at a time.
        """
        mapped = self.block(block, read_ahead=rows is None)
        if rows is None:
            mapped.neighbours[:: mmap.PAGESIZE // 4].max(initial=0)
            return mapped
        _ask_for(mapped.offsets, rows, rows + 2)
        for values in mapped[1:]:
            _ask_for(values, mapped.offsets[rows], mapped.offsets[rows + 1])
        return mapped

    def read_whole(
        self, each: Callable[[Callable[[int], None], Iterable[int]], object], blocks: range | None = None
    ) -> Adjacency:
        """All rows, or those of consecutive blocks, in the caller's own memory.

        `each` runs a task for every block, on as many threads as it likes.
        """
        chosen = blocks or range(len(self.blocks))
        first_row, last_row = self.blocks.span(chosen[0])[0], self.blocks.span(chosen[-1])[1]
        firsts = np.cumsum([0, *(self.offsets(block)[-1] for block in chosen)])
        offsets, neighbours = np.zeros(last_row - first_row + 1, np.int64), np.empty(firsts[-1], np.int32)
        weights = np.empty(firsts[-1] * self.weighted, np.float32)

        def read(place: int) -> None:
            block, entries = chosen[place], slice(firsts[place], firsts[place + 1])
            start, stop = (row - first_row for row in self.blocks.span(block))
            np.add(self.offsets(block)[1:], firsts[place], out=offsets[start + 1 : stop + 1])
            self.store.read_into(part_name(block, "neighbours"), neighbours[entries])
            self.store.read_into(part_name(block, "weights"), weights[entries])

        each(read, range(len(chosen)))
        return Adjacency(offsets, neighbours, weights)

    def degrees(self, block: int) -> NDArray[np.float32]:
        """Each node's total edge weight, in units of the mean weight."""
        offsets = self.offsets(block)
        degrees = np.diff(offsets).astype(np.float32)
        if self.weighted and offsets[-1]:
            linked = degrees > 0
            sums = np.add.reduceat(self.block(block).weights, offsets[:-1][linked])
            degrees[linked] = sums / self.mean_weight
        return degrees


GRAPH = Readable("ingest", "graph", Graph.open)
