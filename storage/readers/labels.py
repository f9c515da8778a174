"""Labels from any format, numbered in the order of their values."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers.bundles import open_bundle
from graphshoal.storage.readers.libsvm import is_libsvm, libsvm_labels
from graphshoal.storage.readers.matrices import open_matrix
from graphshoal.storage.readers.npy import load_array
from graphshoal.storage.readers.roles import NodeTable, open_label_table
from graphshoal.storage.readers.sources import files

MOST_CLASSES = 2**16
_BATCH_ROWS = 2**20
_UNKNOWN = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "\\n", "<na>"})


@dataclass(frozen=True)
class Labels:
    source: str
    values: Callable[[], Iterator[pa.Array]]
    rows: int
    """An estimate for a table."""
    table: NodeTable | None = None

    @classmethod
    def of_table(cls, nodes: NodeTable) -> "Labels":
        def values() -> Iterator[pa.Array]:
            return (batch.column(0) for batch in nodes.table.batches([str(nodes.label)]))

        return cls(nodes.table.source, values, nodes.table.estimate_rows(), nodes)

    def read(self) -> tuple[list[NDArray[np.int32]], list[str]]:
        """The class of each row, in pieces, with -1 for unknown; and the name of each class."""
        seen: dict[float | str | None, int] = {None: 0}
        pieces = []
        for batch in self.values():
            if pa.types.is_nested(batch.type):
                raise InputError(f"{self.source}: the labels are lists, but a node has one. Name another column.")
            coded = pc.dictionary_encode(batch, null_encoding="encode")
            numbers = [seen.setdefault(_meaning(value), len(seen)) for value in coded.dictionary.to_pylist()]
            if len(seen) > MOST_CLASSES + 1:
                raise InputError(
                    f"{self.source} has over {MOST_CLASSES:,} different labels. Name the classes with --label-column."
                )
            pieces.append(np.array(numbers, np.int32).take(coded.indices))
        known = [value for value in seen if value is not None]
        if set(known) == {-1, 1}:
            known = [-1, 1]  # the two classes of a binary problem
        else:
            known = sorted((value for value in known if value != -1), key=lambda v: (isinstance(v, str), v))
        final = np.full(len(seen), -1, np.int32)
        final[[seen[value] for value in known]] = np.arange(len(known))
        for piece in pieces:
            piece[:] = final[piece]
        return pieces, [str(value) for value in known]


def open_labels(source: str, flags: Ingest, edge_ids: set[str] | None) -> Labels:
    if bundle := open_bundle(source):
        if (read := bundle.labels) is None:
            raise InputError(f"{source} holds no labels. Leave out --labels.")
        return Labels(source, lambda: _sliced(source, read()), bundle.nodes)
    if source.lower().endswith(".npy"):
        arrays = [load_array(path) for path in files(source)]
        arrays = [array.reshape(-1) if array.ndim == 0 or len(array) == 1 else array for array in arrays]
        return Labels(source, lambda: (p for array in arrays for p in _sliced(source, array)), sum(map(len, arrays)))
    if is_libsvm(source):
        classes = libsvm_labels(source)
        return Labels(source, lambda: _sliced(source, classes), len(classes))
    if matrix := open_matrix(source):
        rows = max(_BATCH_ROWS // matrix.shape[1], 1)

        def values() -> Iterator[pa.Array]:
            return (_column(source, batch.toarray() if matrix.sparse else batch) for batch in matrix.batches(rows))

        return Labels(source, values, matrix.shape[0])
    return Labels.of_table(open_label_table(source, flags, edge_ids))


def _sliced(source: str, array: NDArray[Any]) -> Iterator[pa.Array]:
    rows = max(_BATCH_ROWS // max(array[:1].size, 1), 1)
    return (_column(source, array[start : start + rows]) for start in range(0, len(array), rows))


def _column(source: str, rows: NDArray[Any]) -> pa.Array:
    """One label a row, from a single column or from a 0/1 column for each class."""
    rows = rows.reshape(len(rows), -1)
    if rows.dtype.kind not in "biufUS" or (rows.shape[1] > 1 and not np.isin(rows, (0, 1)).all()):
        raise InputError(f"{source} has {rows.shape[1]} {rows.dtype} values a row, but needs one label for each node.")
    if rows.shape[1] > 1:
        return pa.array(rows.argmax(axis=1), mask=np.count_nonzero(rows, axis=1) != 1)
    kinds: dict[str, Any] = {"f": np.float64, "S": np.str_}
    return pa.array(rows[:, 0].astype(kinds.get(rows.dtype.kind, rows.dtype.newbyteorder("="))))


def _meaning(value: Any) -> float | str | None:
    """`1`, `1.0` and "1" are one class, however the file was saved."""
    text = unicodedata.normalize("NFC", str(value).strip())
    if value is None or text.casefold() in _UNKNOWN:
        return None
    whole, _, fraction = text.partition(".")
    is_whole = whole.removeprefix("-").isdecimal() and len(whole) < 20 and not fraction.strip("0")
    if is_whole and str(int(whole)) == whole:
        return int(whole)
    return text
