"""Replace the ids of all inputs by codes, in runs that fit in memory."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.graph.interning import Interner, flag, with_room
from graphshoal.compute.kernels.threads import Team
from graphshoal.resources import Resources
from graphshoal.storage.readers.cells import integers, text_buffers
from graphshoal.storage.scratch.id_runs import IdRuns, Ledger

T = TypeVar("T")
R = TypeVar("R")
Batch = tuple[list[pa.Array], NDArray[Any] | None]

LABELS, FEATURES, EDGES, TARGETS, SECOND_FEATURES, ROWS, COLUMNS, ROLE_SETS = (1 << bit for bit in range(8))
"""The roles that an id can have, as bits. The first end of an edge has `EDGES` and the second `TARGETS`. The last
two are for the rows and columns of a matrix between two kinds of node."""
FEATURE_BITS = FEATURES, SECOND_FEATURES

RUN_ROWS = 2**27
PART_ROWS = 2**21
LEAST_RUN_BYTES = 2**24
_READER_BYTES = 2**26
_MOST_AHEAD = 4
_NOT_DIRECT = 2**63
_SAVED_AT_ONCE_BYTES = 2**22
_NO_NODE = str(-(2**63))


class Column(NamedTuple):
    """One input's ids, and for edges their weights, which travel with them."""

    role: int
    estimate: int
    typed: bool
    """Whether the file declares the type of its ids."""
    batches: Callable[[], Iterator[Batch]]


class _Run:
    """Small integers are their own codes. Other integers, and text, go through a hash table."""

    def __init__(self, textual: bool, direct: bool) -> None:
        self.textual = textual
        self.interner = None if direct else Interner()
        self.roles = np.zeros(0, np.uint8)
        self.count = self.rows = 0

    def codes(self, ids: Any, role: int, team: Team) -> NDArray[np.int32]:
        codes: NDArray[np.int32]
        if self.interner is None:
            codes, count = ids.astype(np.int32), max(self.count, int(ids.max()) + 1)
        else:
            if self.textual:
                offsets: NDArray[Any]
                offsets, data = text_buffers(ids)
            else:
                offsets, data = np.arange(0, 8 * len(ids) + 1, 8), ids.astype(np.int64).view(np.uint8)
            codes, count = self.interner.codes(offsets.astype(np.int64), data, team), self.interner.count
        self.roles, self.count = with_room(self.roles, self.count, count), count
        flag(codes, role, self.roles)
        return codes

    def is_full(self, rows: int, direct: bool, budget_bytes: int) -> bool:
        if self.interner is None:
            return self.rows >= RUN_ROWS or not direct
        return self.rows >= RUN_ROWS or self.interner.peak_bytes(2 * rows) > budget_bytes

    def save(self, runs: IdRuns) -> None:
        runs.close_run(self.count, self._ordered(), pa.string() if self.textual else pa.int64())

    def _ordered(self) -> Iterator[pa.RecordBatch]:
        codes: NDArray[Any]
        if self.interner is None:
            for start in range(0, self.count, step := _SAVED_AT_ONCE_BYTES // 8):
                codes = start + np.flatnonzero(self.roles[start : start + step])
                yield pa.record_batch({"id": codes, "code": codes, "roles": self.roles[codes]})
            return
        offsets, data = self.interner.offsets[: self.count + 1], self.interner.data
        if self.textual:
            ids = pa.Array.from_buffers(pa.large_string(), self.count, [None, *map(pa.py_buffer, (offsets, data))])
        else:
            ids = pa.array(data[: offsets[-1]].view(np.int64))
        order: NDArray[Any] = self.interner.order() if self.textual else np.argsort(np.asarray(ids))
        for start in range(0, self.count, step := max(_SAVED_AT_ONCE_BYTES * self.count // ids.nbytes, 1)):
            codes = order[start : start + step]
            yield pa.record_batch({"id": ids.take(codes), "code": codes, "roles": self.roles[codes]})


def encode(runs: IdRuns, columns: list[Column], resources: Resources) -> None:
    """Go on from the last saved run. Labels must come last: they have no say in how nodes are numbered."""
    while not _encode(runs, columns, resources):
        runs.ledger = Ledger(textual=True)
        runs.save()
    runs.ledger.complete = True
    runs.save()


def _encode(runs: IdRuns, columns: list[Column], resources: Resources) -> bool:
    """False at the first id that is no integer, after which all ids have to be read again as text."""
    ledger, budget = runs.ledger, max(int(0.6 * (resources.spare_bytes() - _READER_BYTES)), LEAST_RUN_BYTES)
    direct_below = min(budget // 8, max(8 * sum(column.estimate for column in columns), 2**20), 2**31 - 1)
    run: _Run | None = None
    held: list[NDArray[np.int32]] = []

    def flush(role: int) -> None:
        if held:
            runs.add_part(role, np.concatenate(held, axis=1))
            held.clear()

    for column in columns:
        done = runs.rows(column.role)
        parse = partial(_parsed, role=column.role, textual=ledger.textual)
        with progress.bar("reading ids", column.estimate, "rows", done) as advance, Team(resources.threads) as team:
            for (arrays, weights), ids, largest in ahead(_after(column.batches(), done), parse, team.size):
                if column.typed and column.role != LABELS:
                    ledger.types = sorted({*ledger.types, *(str(array.type) for array in arrays)})
                if ids is None:
                    return False
                direct = largest < direct_below
                if run and run.is_full(len(arrays[0]), direct, budget):
                    flush(column.role)
                    run.save(runs)
                    direct, run = direct and run.interner is None, None
                run = run or _Run(ledger.textual, direct)
                codes = [run.codes(array, role, team) for array, role in zip(ids, (column.role, TARGETS), strict=False)]
                held.append(np.stack(codes if weights is None else [*codes, weights.astype("f4").view(np.int32)]))
                run.rows += len(arrays[0])
                advance(len(arrays[0]))
                if sum(part.shape[1] for part in held) >= min(PART_ROWS, budget // 128):
                    flush(column.role)
        flush(column.role)
    if run:
        run.save(runs)
    return True


def ahead(items: Iterator[T], work: Callable[[T], R], threads: int) -> Iterator[R]:
    """`map(work, items)`, with one thread reading the next few items and others working on them."""
    if threads == 1:
        yield from map(work, items)
        return
    team, reader = Team(min(threads, _MOST_AHEAD)), Team(1)

    def begin() -> Future[R] | None:
        return None if (item := next(items, None)) is None else team.submit(work, item)

    try:
        coming = deque(reader.submit(begin) for _ in range(team.size))
        while begun := coming.popleft().result():
            coming.append(reader.submit(begin))
            yield begun.result()
    finally:
        for pool in (reader, team):  # after an error the collector may get here, under threading's own lock
            pool.shutdown(wait=False, cancel_futures=True)


def _parsed(batch: Batch, role: int, textual: bool) -> tuple[Batch, list[Any] | None, int]:
    """The batch, its ids unless they should be integers and are not, and the largest if none is negative."""
    if textual:
        return batch, [array.cast(pa.string()) for array in batch[0]], _NOT_DIRECT
    ids = _as_integers(batch[0], role)
    if ids is None or any(values.min() < 0 for values in ids):
        return batch, ids, _NOT_DIRECT
    return batch, ids, max(int(values.max()) for values in ids)


def _after(batches: Iterator[Batch], skipped: int) -> Iterator[Batch]:
    for arrays, weights in batches:
        if skipped < len(arrays[0]):
            yield [array[skipped:] for array in arrays], None if weights is None else weights[skipped:]
        skipped = max(skipped - len(arrays[0]), 0)


def _as_integers(arrays: list[pa.Array], role: int) -> list[NDArray[Any]] | None:
    found = [values for array in arrays if (values := integers(array)) is not None]
    if len(found) == len(arrays):
        return found
    if role != LABELS:
        return None
    text = arrays[0].cast(pa.string())  # every node has an integer id, so the others match none
    plain = pc.match_substring_regex(text, r"^(0|-?[1-9]\d{0,18})$")
    wide = pc.if_else(plain, text, _NO_NODE).cast(pa.decimal128(20, 0))
    fits = pc.less_equal(pc.abs(wide), pa.scalar(2**63 - 1).cast(wide.type))
    return [np.asarray(pc.if_else(fits, text, _NO_NODE).cast(pa.int64()))]
