"""The input with codes in place of its ids, on the way to node numbers.

Codes are given out in runs, each with as many distinct ids as fit in memory. A run's ids are saved in order, with
their codes, and its rows as parts. Merging the ids of all runs then numbers the nodes.
"""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.storage.run.store import Store

_FOLDER = "codes"
_LEDGER = f"{_FOLDER}/ledger.json"
_MERGED_AT_ONCE_BYTES = 2**21
_LEAST_STEP = 256
_BATCH_ROWS = 2**16


@dataclass
class Ledger:
    """What is saved so far."""

    runs: list[int] = field(default_factory=list)
    """How many codes each run has."""
    parts: list[tuple[int, int, int]] = field(default_factory=list)
    """The role, run and length of each."""
    textual: bool = False
    """Whether some id is no integer, which makes all ids text."""
    types: list[str] = field(default_factory=list)
    """The types that the files declare for their ids."""
    complete: bool = False


class IdRuns:
    def __init__(self, store: Store) -> None:
        self.store = replace(store, durable=False)  # short-lived, and hashed by a resumed run before it uses them
        self._appending = threading.Lock()
        self.ledger = Ledger(**store.load_json(_LEDGER)) if store.has(_LEDGER) else Ledger()
        saved = [*map(_run, range(len(self.ledger.runs))), *map(_part, range(len(self.ledger.parts)))]
        if not all(map(store.has, saved)):
            self.ledger = Ledger()

    def rows(self, role: int) -> int:
        return sum(length for part_role, _, length in self.ledger.parts if part_role == role)

    def new_part(self, role: int, rows: int) -> int:
        """The number of the open run's next part, which has to be written before the run is closed."""
        self.ledger.parts.append((role, len(self.ledger.runs), rows))
        return len(self.ledger.parts) - 1

    def write_part(self, part: int, codes: NDArray[np.int32]) -> None:
        """`codes` has a row for each column of the input."""
        self.store.put(_part(part), codes)

    def close_run(self, codes: int, batches: Iterable[pa.RecordBatch], id_type: pa.DataType) -> None:
        """Save the open run's `id`, `code` and `roles`, ordered by id, which makes its parts count."""
        schema = pa.schema({"id": id_type, "code": pa.int32(), "roles": pa.uint8()})
        with self.store.writing(_run(len(self.ledger.runs))) as path, pa.ipc.new_file(str(path), schema) as file:
            for batch in batches:
                file.write_batch(batch.cast(schema))
        self.ledger.runs.append(codes)
        self.save()

    def save(self) -> None:
        self.store.save_json(_LEDGER, asdict(self.ledger))

    def merged(self) -> Iterator[pa.RecordBatch]:
        """The rows of all runs by id, each with its `run`. No id is in two batches."""
        tables = {}
        for run in range(len(self.ledger.runs)):
            tables[run] = pa.ipc.open_file(pa.memory_map(str(self.store.checked(_run(run))))).read_all()
            self._numbers(run).write_bytes(b"")
        row_bytes = max((table.nbytes // len(table) for table in tables.values()), default=1)
        while tables := {run: table for run, table in tables.items() if len(table)}:
            step = max(_MERGED_AT_ONCE_BYTES // row_bytes // len(tables), _LEAST_STEP)
            last = min(table["id"][:step][-1].as_py() for table in tables.values())
            pieces = []
            for run, table in tables.items():
                cut = bisect_right(table["id"][:step], last, key=lambda value: value.as_py())
                pieces.append(table[:cut].append_column("run", [np.full(cut, run, np.int32)]))
                tables[run] = table[cut:]
            piece = pa.concat_tables(pieces).combine_chunks()
            yield from (piece.sort_by("id") if len(pieces) > 1 else piece).to_batches()

    def add_numbers(self, batch: pa.RecordBatch, nodes: NDArray[np.int32]) -> None:
        """Note the node, or -1, of each row that `merged` gave. `nodes` has a row for each side of the graph."""
        runs, pairs = np.asarray(batch["run"]), np.stack([np.asarray(batch["code"]), *nodes], axis=1)
        for run in range(first := runs.min(), (last := runs.max()) + 1):
            with self._appending, self._numbers(run).open("ab") as file:
                file.write((pairs if first == last else pairs.compress(runs == run, axis=0)).data)

    def parts(
        self, role: int, sides: int, skipped: int, each: Callable[[Callable[[int], None], range], object]
    ) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int32]]]:
        """The codes of each part after so many rows, with the node of each code of its run on each side.

        `each` shares work among threads.
        """
        loaded, nodes = -1, np.empty(0, np.int32)
        for number, (part_role, run, length) in enumerate(self.ledger.parts):
            if part_role != role:
                continue
            if skipped < length:
                if run != loaded:
                    loaded, nodes = run, np.empty((sides, self.ledger.runs[run]), np.int32)
                    each(partial(self._load_numbers, run, nodes), range(0, len(nodes[0]), _BATCH_ROWS))
                yield self.store.mapped(_part(number), np.int32).reshape(-1, length)[:, skipped:], nodes
            skipped = max(skipped - length, 0)

    def _load_numbers(self, run: int, nodes: NDArray[np.int32], first: int) -> None:
        width = 1 + len(nodes)
        pairs = np.fromfile(self._numbers(run), np.int32, width * _BATCH_ROWS, offset=4 * width * first)
        for side, own in enumerate(nodes):
            own[pairs[::width]] = pairs[1 + side :: width]

    def _numbers(self, run: int) -> Path:
        return self.store.scratch() / f"numbers-{run}"


def remove_runs(store: Store, each: Callable[[Callable[[str], None], list[str]], object]) -> None:
    """`each` shares the files among threads, since freeing their pages takes time."""
    each(store.remove, store.names(_FOLDER))
    store.remove(_FOLDER)


def _run(run: int) -> str:
    return f"{_FOLDER}/run-{run}.arrow"


def _part(part: int) -> str:
    return f"{_FOLDER}/part-{part}"
