"""The input with codes in place of its ids, on the way to node numbers.

Codes are given out in runs, each with as many distinct ids as fit in memory. A run's ids are saved with their
codes, and its rows as parts. Sorting the ids of all runs together then numbers the nodes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.errors import GraphshoalError
from graphshoal.storage.store import Store

_FOLDER = "codes"
_LEDGER = f"{_FOLDER}/ledger.json"
_SORTED_AT_ONCE_BYTES = 2**23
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
        self.store = store
        self.ledger = Ledger(**store.load_json(_LEDGER)) if store.has(_LEDGER) else Ledger()
        saved = [*map(_run, range(len(self.ledger.runs))), *map(_part, range(len(self.ledger.parts)))]
        if not all(map(store.has, saved)):
            self.ledger = Ledger()

    def rows(self, role: int) -> int:
        return sum(length for part_role, _, length in self.ledger.parts if part_role == role)

    def add_part(self, role: int, codes: NDArray[np.int32]) -> None:
        """Save rows of the open run. `codes` has a row for each column of the input."""
        self.store.put(_part(len(self.ledger.parts)), codes)
        self.ledger.parts.append((role, len(self.ledger.runs), codes.shape[1]))

    def close_run(self, codes: int, batches: Iterable[pa.RecordBatch], id_type: pa.DataType) -> None:
        """Save the open run's `id`, `code` and `roles`, which makes its parts count."""
        schema = pa.schema({"id": id_type, "code": pa.int32(), "roles": pa.uint8()})
        with self.store.writing(_run(len(self.ledger.runs))) as path, pa.ipc.new_file(str(path), schema) as file:
            for batch in batches:
                file.write_batch(batch.cast(schema))
        self.ledger.runs.append(codes)
        self.save()

    def save(self) -> None:
        self.store.save_json(_LEDGER, asdict(self.ledger))

    def sorted_ids(self, memory_bytes: int, threads: int) -> Iterator[pa.RecordBatch]:
        """The rows of all runs by id, each with its `run`."""
        id_type = pa.string() if self.ledger.textual else pa.int64()
        schema = pa.schema({"id": id_type, "code": pa.int32(), "roles": pa.uint8(), "run": pa.int32()})
        paths = [self.store.checked(_run(run)) for run in range(len(self.ledger.runs))]
        for run in range(len(paths)):
            self._numbers(run).write_bytes(b"")

        def batches() -> Iterator[pa.RecordBatch]:
            for run, path in enumerate(paths):
                file = pa.ipc.open_file(pa.memory_map(str(path)))
                for batch in map(file.get_batch, range(file.num_record_batches)):
                    yield batch.append_column("run", pa.array(np.full(len(batch), run, np.int32))).cast(schema)

        if sum(path.stat().st_size for path in paths) <= _SORTED_AT_ONCE_BYTES:
            yield from pa.Table.from_batches(batches(), schema).sort_by("id").to_batches(_BATCH_ROWS)
            return
        import duckdb

        config: dict[str, Any] = {
            "memory_limit": f"{memory_bytes}B",
            "threads": threads,
            "temp_directory": str(self.store.scratch() / "sort"),
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=config) as database:
                database.execute("SET enable_progress_bar = false")
                rows = database.from_arrow(pa.RecordBatchReader.from_batches(schema, batches()))
                yield from rows.order("id").to_arrow_reader(_BATCH_ROWS)
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise GraphshoalError(
                f"Sorting the ids ran out of memory or disk ({str(error).splitlines()[0]}). Make room, and resume."
            ) from None

    def add_numbers(self, batch: pa.RecordBatch, nodes: NDArray[np.int32]) -> None:
        """Note the node, or -1, of each row that `sorted_ids` gave."""
        runs, pairs = np.asarray(batch["run"]), np.stack([np.asarray(batch["code"]), nodes], axis=1)
        for run in np.flatnonzero(np.bincount(runs)).tolist():
            with self._numbers(run).open("ab") as file:
                file.write(pairs.compress(runs == run, axis=0).data)

    def parts(self, role: int, skipped: int = 0) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int32]]]:
        """The codes of each part after so many rows, with the node of each code of its run."""
        loaded, nodes = -1, np.empty(0, np.int32)
        for number, (part_role, run, length) in enumerate(self.ledger.parts):
            if part_role != role:
                continue
            if skipped < length:
                if run != loaded:
                    loaded, nodes = run, np.empty(self.ledger.runs[run], np.int32)
                    with self._numbers(run).open("rb") as file:
                        while len(pairs := np.fromfile(file, np.int32, 2 * _BATCH_ROWS)):
                            nodes[pairs[::2]] = pairs[1::2]
                yield self.store.mapped(_part(number), np.int32).reshape(-1, length)[:, skipped:], nodes
            skipped = max(skipped - length, 0)

    def _numbers(self, run: int) -> Path:
        return self.store.scratch() / f"numbers-{run}"


def remove_runs(store: Store) -> None:
    store.remove(_FOLDER)


def _run(run: int) -> str:
    return f"{_FOLDER}/run-{run}.arrow"


def _part(part: int) -> str:
    return f"{_FOLDER}/part-{part}"
