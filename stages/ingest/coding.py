"""Replace the ids of all inputs by codes, in runs that fit in memory."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.interning import Interner, flag, with_room
from graphshoal.compute.threads import Team
from graphshoal.resources import Resources
from graphshoal.storage.id_runs import IdRuns
from graphshoal.storage.readers.cells import integers, text_buffers

T = TypeVar("T")

LABELS, FEATURES, EDGES = 1, 2, 4
"""The roles that an id can have, as bits."""

RUN_ROWS = 2**27
PART_ROWS = 2**21
_SAVED_AT_ONCE = 2**16
_NO_NODE = str(-(2**63))


class Column(NamedTuple):
    """One input's ids, and for edges their weights, which travel with them."""

    role: int
    estimate: int
    typed: bool
    """Whether the file declares the type of its ids."""
    batches: Callable[[], Iterator[tuple[list[pa.Array], NDArray[Any] | None]]]


class _Run:
    """Small integers are their own codes. Other integers, and text, go through a hash table."""

    def __init__(self, textual: bool, direct: bool) -> None:
        self.textual = textual
        self.interner = None if direct else Interner()
        self.roles = np.zeros(0, np.uint8)
        self.count = self.rows = 0

    def codes(self, ids: Any, role: int) -> NDArray[np.int32]:
        if self.interner is None:
            codes, count = ids.astype(np.int32), max(self.count, int(ids.max()) + 1)
        else:
            if self.textual:
                offsets, data = text_buffers(ids)
            else:
                offsets, data = np.arange(0, 8 * len(ids) + 1, 8), ids.astype(np.int64).view(np.uint8)
            codes, count = self.interner.codes(offsets.astype(np.int64), data), self.interner.count
        self.roles, self.count = with_room(self.roles, self.count, count), count
        flag(codes, role, self.roles)
        return np.asarray(codes)

    def save(self, runs: IdRuns) -> None:
        spans = ((start, min(start + _SAVED_AT_ONCE, self.count)) for start in range(0, self.count, _SAVED_AT_ONCE))
        runs.close_run(self.count, (self._batch(*span) for span in spans), pa.string() if self.textual else pa.int64())

    def _batch(self, start: int, stop: int) -> pa.RecordBatch:
        ids = codes = start + np.flatnonzero(self.roles[start:stop])
        if self.interner and self.textual:
            offsets = self.interner.offsets[start : stop + 1]
            buffers = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(self.interner.data[offsets[0] :])]
            ids = pa.Array.from_buffers(pa.large_string(), len(codes), buffers)
        elif self.interner:
            ids = self.interner.data[8 * start : 8 * stop].view(np.int64)
        return pa.record_batch({"id": ids, "code": codes, "roles": self.roles[codes]})


def encode(runs: IdRuns, columns: list[Column], resources: Resources) -> None:
    """Go on from the last saved run. Labels must come last: they have no say in how nodes are numbered."""
    ledger, budget = runs.ledger, max(resources.spare_bytes() // 2, 2**23)
    direct_below = min(budget // 8, max(8 * sum(column.estimate for column in columns), 2**20), 2**31 - 1)
    run: _Run | None = None
    for column in columns:
        done, held = runs.rows(column.role), list[NDArray[np.int32]]()

        def flush(role: int = column.role, held: list[NDArray[np.int32]] = held) -> None:
            if held:
                runs.add_part(role, np.concatenate(held, axis=1))
                held.clear()

        with progress.bar("reading ids", column.estimate, "rows", done) as advance:
            for arrays, weights in ahead(_after(column.batches(), done), resources.threads):
                if column.typed and column.role != LABELS:
                    ledger.types = sorted({*ledger.types, *(str(array.type) for array in arrays)})
                ids = None if ledger.textual else _as_integers(arrays, column.role)
                textual = ids is None
                direct = ids is not None and all(a.min() >= 0 and a.max() < direct_below for a in ids)
                rows = len(arrays[0])
                if run and (
                    run.textual != textual
                    or run.rows >= RUN_ROWS
                    or (run.interner.peak_bytes(2 * rows) > budget if run.interner else not direct)
                ):
                    flush()
                    run.save(runs)
                    direct, run = direct and run.interner is None, None
                run, ledger.textual = run or _Run(textual, direct), textual
                codes = [run.codes(array, column.role) for array in ids or [a.cast(pa.string()) for a in arrays]]
                held.append(np.stack(codes if weights is None else [*codes, weights.astype("f4").view(np.int32)]))
                run.rows += rows
                advance(rows)
                if sum(part.shape[1] for part in held) >= min(PART_ROWS, budget // 64):
                    flush()
        flush()
    if run:
        run.save(runs)
    ledger.complete = True
    runs.save()


def ahead(items: Iterator[T], threads: int) -> Iterator[T]:
    """The same items, each read by another thread while the one before it is in use."""
    if threads == 1:
        yield from items
        return
    with Team(1) as team:
        coming = team.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = team.submit(next, items, None)
            yield item


def _after(
    batches: Iterator[tuple[list[pa.Array], NDArray[Any] | None]], skipped: int
) -> Iterator[tuple[list[pa.Array], NDArray[Any] | None]]:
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
