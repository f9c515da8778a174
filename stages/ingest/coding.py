"""Replace the ids of all inputs by codes, in runs that fit in memory."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.graph.csr import mark
from graphshoal.compute.graph.interning import MOST_CODES, Interner
from graphshoal.compute.kernels.threads import Team
from graphshoal.resources import Resources
from graphshoal.stages.ingest.reading import reading_team
from graphshoal.storage.readers.cells import integers, text_buffers
from graphshoal.storage.readers.pieces import Readers
from graphshoal.storage.scratch.id_runs import IdRuns, Ledger

Batch = tuple[list[pa.Array], NDArray[Any] | None]

LABELS, FEATURES, EDGES, TARGETS, SECOND_FEATURES, ROWS, COLUMNS, ROLE_SETS = (1 << bit for bit in range(8))
"""The roles that an id can have, as bits. The first end of an edge has `EDGES` and the second `TARGETS`. The last
two are for the rows and columns of a matrix between two kinds of node."""
FEATURE_BITS = FEATURES, SECOND_FEATURES

RUN_ROWS = 2**27
LEAST_RUN_BYTES = 2**24
_READER_BYTES = 2**26
_PART_BYTES = 2**23
_SIGN = np.int64(-(2**63))
_NOT_DIRECT = 2**63
_SAVED_AT_ONCE_BYTES = 2**21
_NO_NODE = str(-(2**63))


class Column(NamedTuple):
    """One input's ids, and for edges their weights, which travel with them."""

    role: int
    estimate: int
    typed: bool
    """Whether the file declares the type of its ids."""
    batches: Callable[[Readers], Iterator[Batch]]


class _Parsed(NamedTuple):
    ids: list[Any]
    """Empty if they should be integers and are not."""
    weights: NDArray[Any] | None
    rows: int
    size_bytes: int
    largest: int
    """`_NOT_DIRECT` unless all ids are integers from 0."""
    types: list[pa.DataType]


class _Run:
    """Small integers are their own codes. Other integers, and text, go through a hash table.

    The rows are coded and saved a part at a time, on the team's threads.
    """

    def __init__(self, runs: IdRuns, team: Team, direct: bool, most_codes: int, budget_bytes: int) -> None:
        self.runs, self.team, self.most_codes, self.budget_bytes = runs, team, most_codes, budget_bytes
        self.interner = None if direct else Interner()
        self.marks: dict[int, NDArray[np.uint8]] = {}
        """For each role, a bit for each code. Pages that no code reaches take no memory."""
        self.count = self.rows = 0
        self.held: list[_Parsed] = []
        self.pending: deque[tuple[int, Future[None]]] = deque()

    def add(self, role: int, batch: _Parsed) -> None:
        self.held.append(batch)
        self.rows += batch.rows
        self.count = self.count if self.interner else max(self.count, batch.largest + 1)
        if sum(batch.size_bytes for batch in self.held) >= min(_PART_BYTES, self.budget_bytes // 16):
            self._send(role)

    def finish(self, role: int) -> None:
        """Wait until all rows so far are saved."""
        self._send(role)
        while self.pending:
            self.pending.popleft()[1].result()

    def is_full(self, role: int, rows: int, direct: bool) -> bool:
        if self.interner is None or self.rows >= RUN_ROWS:
            return self.rows >= RUN_ROWS or not direct
        if self._has_room(rows + sum(batch.rows for batch in self.held) + sum(count for count, _ in self.pending)):
            return False
        self.finish(role)
        return not self._has_room(rows)

    def save(self) -> None:
        textual, interner = self.runs.ledger.textual, self.interner
        count = interner.count if interner else self.count
        order = interner.order(self.team) if interner else None
        roles = np.zeros(count, np.uint8)
        for role, bits in self.marks.items():
            roles |= np.unpackbits(bits, count=count, bitorder="little") * np.uint8(role)
        size_bytes = 8 * count + (int(interner.offsets[count]) if interner else 0)
        step = max(_SAVED_AT_ONCE_BYTES * count // size_bytes, 1)

        def ordered(start: int) -> pa.RecordBatch:
            codes: NDArray[Any]
            if interner is None or order is None:
                ids = codes = start + np.flatnonzero(roles[start : start + step])
            elif textual:
                buffers = [None, pa.py_buffer(interner.offsets), pa.py_buffer(interner.data)]
                codes = order[start : start + step]
                ids = pa.Array.from_buffers(pa.large_string(), count, buffers).take(codes).cast(pa.string())
            else:
                codes = order[start : start + step]
                ids = interner.data[: 8 * count].view(">i8")[codes].astype(np.int64) ^ _SIGN
            return pa.record_batch({"id": ids, "code": codes.astype(np.int32), "roles": roles[codes]})

        batches = self.team.stream(ordered, range(0, count, step), 1)
        self.runs.close_run(count, batches, pa.string() if textual else pa.int64())

    def _has_room(self, rows: int) -> bool:
        assert self.interner
        fits = self.interner.peak_bytes(2 * rows) <= self.budget_bytes
        return fits and self.interner.count + 2 * rows <= self.most_codes

    def _send(self, role: int) -> None:
        if not (batches := self.held):
            return
        roles, rows, self.held = (role, TARGETS)[: len(batches[0].ids)], sum(batch.rows for batch in batches), []
        for own in set(roles) - self.marks.keys():
            self.marks[own] = np.zeros(self.most_codes // 8 + 1, np.uint8)
        self.pending.append((rows, self.team.submit(self._code, self.runs.new_part(role, rows), roles, batches)))
        if len(self.pending) > self.team.size - (self.team.size == 1):
            self.pending.popleft()[1].result()

    def _code(self, part: int, roles: tuple[int, ...], batches: list[_Parsed]) -> None:
        weighted, cuts = batches[0].weights is not None, np.cumsum([0, *(batch.rows for batch in batches)])
        codes = np.empty((len(roles) + weighted, cuts[-1]), np.int32)
        for batch, (start, stop) in zip(batches, pairwise(cuts), strict=True):
            for ids, role, out in zip(batch.ids, roles, codes[:, start:stop], strict=False):
                if self.interner is None:
                    out[:] = ids
                elif self.runs.ledger.textual:
                    self.interner.codes(*text_buffers(ids), out)
                else:  # these bytes are in the order of the numbers
                    data = (ids.astype(np.int64) ^ _SIGN).astype(">i8").view(np.uint8)
                    self.interner.codes(np.arange(0, len(data) + 1, 8), data, out)
                mark(out, self.marks[role])
            if weighted:
                codes[-1, start:stop].view(np.float32)[:] = batch.weights
        self.runs.write_part(part, codes)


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
    with reading_team(resources, not columns[0].typed) as (team, readers):
        for column in columns:
            done, role = runs.rows(column.role), column.role
            parse = partial(_parsed, role=role, textual=ledger.textual)
            with progress.bar("reading ids", column.estimate, "rows", done) as advance:
                for batch in readers.stream(parse, _after(column.batches(readers), done)):
                    if column.typed and role != LABELS:
                        ledger.types = sorted({*ledger.types, *map(str, batch.types)})
                    if not batch.ids:
                        return False
                    direct = batch.largest < direct_below
                    if run and run.is_full(role, batch.rows, direct):
                        run.finish(role)
                        run.save()
                        direct, run = direct and run.interner is None, None
                    most_codes = direct_below if direct else min(max(budget // 8, 2 * batch.rows), MOST_CODES)
                    run = run or _Run(runs, team, direct, most_codes, budget)
                    run.add(role, batch)
                    advance(batch.rows)
            if run:
                run.finish(role)
        if run:
            run.save()
    return True


def _parsed(batch: Batch, role: int, textual: bool) -> _Parsed:
    arrays, weights = batch
    ids = [array.cast(pa.string()) for array in arrays] if textual else _as_integers(arrays, role) or []
    is_direct = not textual and len(ids) > 0 and all(values.min() >= 0 for values in ids)
    largest = max(int(values.max()) for values in ids) if is_direct else _NOT_DIRECT
    size_bytes = sum(values.nbytes for values in ids)
    return _Parsed(ids, weights, len(arrays[0]), size_bytes, largest, [array.type for array in arrays])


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
