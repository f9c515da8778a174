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
from graphshoal.storage.readers.arrays import FlatFile
from graphshoal.storage.readers.bundles import open_bundle
from graphshoal.storage.readers.cells import listed
from graphshoal.storage.readers.libsvm import is_libsvm, libsvm_labels
from graphshoal.storage.readers.matrices import open_matrix
from graphshoal.storage.readers.node_columns import NodeTable, open_label_table
from graphshoal.storage.readers.sources import files
from graphshoal.storage.single_cell.h5ad import Cells, is_h5ad
from graphshoal.wording import Flag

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

    def read(self, any_case: bool = True) -> tuple[list[NDArray[np.int32]], list[str]]:
        """The class of each row, in pieces, with -1 for unknown; and the name of each class.

        -1 is a class only beside 1, as in a binary problem.
        """
        seen: dict[float | str | None, int] = {None: 0}
        pieces = []
        for batch in self.values():
            if pa.types.is_nested(batch.type):
                raise InputError(f"{self.source}: the labels are lists, but a node has one. Name another column.")
            coded = pc.dictionary_encode(batch, null_encoding="encode")
            numbers = [seen.setdefault(_meaning(value), len(seen)) for value in listed(coded.dictionary)]
            if len(seen) > MOST_CLASSES + 1:
                raise InputError(
                    f"{self.source} has over {MOST_CLASSES:,} different labels. "
                    f"Name the classes with {Flag.LABEL_COLUMN}."
                )
            pieces.append(np.array(numbers, np.int32).take(coded.indices))
        spellings: dict[float | str, float | str] = {}
        key: Callable[[Any], Any] = _folded if any_case else lambda value: value
        for value in sorted((value for value in seen if value is not None), key=lambda v: (isinstance(v, str), v)):
            spellings.setdefault(key(value), value)
        known = [value for value in spellings.values() if value != -1 or set(spellings) == {-1, 1}]
        classes = {key(value): number for number, value in enumerate(known)}
        final = np.array([classes.get(key(value), -1) for value in seen], np.int32)
        for piece in pieces:
            piece[:] = final[piece]
        return pieces, [str(value) for value in known]


def open_labels(source: str, flags: Ingest, edge_ids: set[str] | None) -> Labels:
    if is_h5ad(source):
        cells = Cells.open(source)
        return Labels(source, cells.labels(flags.label_column), cells.count)
    if bundle := open_bundle(source):
        if (read := bundle.labels) is None:
            raise InputError(f"{source} holds no labels. Leave out --labels.")
        return Labels(source, lambda: _sliced(source, read()), bundle.nodes)
    if source.lower().endswith(".npy"):
        arrays = [array.transposed() if array.shape[0] == 1 else array for array in map(FlatFile.of_npy, files(source))]

        def stored() -> Iterator[pa.Array]:
            for array in arrays:
                pieces = array.pieces(0, array.shape[0], max(_BATCH_ROWS // max(array.shape[1], 1), 1))
                yield from (_column(source, piece) for piece in pieces)

        return Labels(source, stored, sum(array.shape[0] for array in arrays))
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


def _folded(value: Any) -> Any:
    """`Red` and `red` are one class. Single letters keep their case, as the classes of handwriting need."""
    return unicodedata.normalize("NFKC", value).casefold() if isinstance(value, str) and len(value) > 1 else value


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
