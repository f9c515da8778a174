"""Features that are held in memory: arrays, tensors and data frames.

Types are told by the package that they come from, so none of those packages is imported or needed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from graphshoal.errors import InputError
from graphshoal.settings import Settings
from graphshoal.storage.readers.display_names import repeating_ids
from graphshoal.storage.readers.names import plain
from graphshoal.storage.readers.node_columns import open_node_table
from graphshoal.storage.scratch.spill import Spill

_ROWS_AT_ONCE = 4096  # so that they are turned within the cache
_INDEX = "__index_level_0__", "node_identifier"
"""What a pandas index is called while it competes with the columns. One with a name was made the id on purpose."""


def comes_from(value: Any, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def untensored(value: Any) -> Any:
    """A torch tensor as an array or a SciPy matrix; anything else as it is."""
    if not comes_from(value, "torch"):
        return value
    import torch

    tensor = value.detach().cpu()
    tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    if tensor.layout == torch.strided:
        return tensor.numpy()
    tensor = tensor.to_sparse_coo().coalesce()
    return sparse.coo_array((tensor.values().numpy(), tuple(tensor.indices().numpy())), shape=tuple(tensor.shape))


def as_table(value: Any, name: str) -> pa.Table | None:
    """A pandas frame, without its index, or anything that speaks Arrow; None for other types."""
    try:
        if comes_from(value, "pandas") and value.ndim == 2:
            columns = [_as_column(column) for _, column in value.items()]
            return pa.table(columns, names=list(map(str, value.columns)))
        return pa.table(value) if hasattr(value, "__arrow_c_stream__") and getattr(value, "ndim", 2) == 2 else None
    except pa.ArrowException as error:
        raise InputError(f"{name} has a column of mixed types ({error}). Convert it with astype(str).") from None


def _as_column(series: Any) -> pa.Array:
    """NaN is pandas' empty cell. Its intervals and periods go by their text."""
    if str(series.dtype).startswith("Sparse"):
        series = series.sparse.to_dense()
    if str(getattr(series.dtype, "categories", series).dtype).startswith(("interval", "period")):
        series = series.astype(str).where(series.notna(), None)
    return pa.array(series, from_pandas=True)


@dataclass(frozen=True)
class Frame:
    """How a table splits into ids and features."""

    id_column: str | None
    columns: tuple[str, ...]
    medians: tuple[float, ...]
    """Only for plain numbers without gaps, which are prepared as the same array would be. They fill later gaps."""
    label_column: str | None = None

    @classmethod
    def of(cls, table: pa.Table, original: Any, settings: Settings, edge_ids: set[str] | None, spill: Spill) -> "Frame":
        """The id and the label are told as they are in a file."""
        if not table.num_columns:
            raise InputError("X has no columns. Without features, leave X out.")
        if len(set(table.column_names)) < table.num_columns:
            raise InputError("X has two columns of the same name. Rename one.")
        head, index = table.slice(0, 2000), None
        is_named = comes_from(original, "pandas") and original.index.name is not None
        if (is_named or index_ids(original) is not None) and _INDEX[is_named] not in table.column_names:
            index = _INDEX[is_named]
            head = head.append_column(index, as_ids(original.index[: len(head)].tolist()))
        roles = open_node_table(spill.write("X", head), settings.ingest, edge_ids)
        asked = set(map(plain, settings.features.categories + settings.features.text))
        copies = repeating_ids(head, head[roles.id].to_pylist()) if roles.id in head.column_names else []
        taken = {
            roles.id,
            roles.label,
            roles.table.index,
            index,
            *(name for name in copies if plain(name) not in asked),
        }
        columns = tuple(name for name in roles.table.names if name not in taken)
        if not (columns or copies):
            raise InputError("X has only ids and labels. Without features, leave X out.")
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
        named = settings.features.ignore + settings.features.categories + settings.features.text
        numeric = (
            bool(columns)
            and not named
            and all(
                not column.null_count and any(kind(column.type) for kind in kinds)
                for column in table.select(columns).columns
            )
        )
        medians = np.median(as_matrix(head.select(columns)).astype(float), axis=0).tolist() if numeric else ()
        return cls(None if roles.id == index else roles.id, columns, tuple(medians), roles.label)

    def unused(self, layout: dict[str, Any], settings: Settings) -> list[str]:
        """A note on the columns that became no features, though nobody asked for that. `layout` lists the others."""
        used = {column["name"] for column in layout.get("table", ())} | set(self.columns if self.medians else ())
        asked = set(map(plain, (*settings.features.ignore, settings.ingest.label_column or "")))
        left = [name for name in (*self.columns, self.label_column) if name and name not in used]
        left = [name for name in left if plain(name) not in asked]
        return [f"X: not used: column {', '.join(left)}, as a label or as no usable feature"] if left else []

    def values(self, table: pa.Table) -> Any:
        if missing := [name for name in self.columns if name not in table.column_names]:
            raise InputError(f"X lacks the column {missing[0]!r}, which it had in fit.")
        if not self.columns:
            return None
        table = table.select(self.columns)
        if not self.medians:
            return table
        filled = [
            column.cast(pa.float64(), safe=False).fill_null(median) if column.null_count else column
            for column, median in zip(table.columns, self.medians, strict=True)
        ]
        return as_matrix(pa.table(filled, names=list(self.columns)))

    def ids(self, table: pa.Table, original: Any) -> pa.Array | None:
        """The id column, or else a pandas index other than 0..n-1."""
        if self.id_column in table.column_names:
            return table.column(self.id_column).combine_chunks()
        return index_ids(original)


def index_ids(frame: Any) -> pa.Array | None:
    if not comes_from(frame, "pandas") or np.array_equal(frame.index, np.arange(len(frame))):
        return None
    if isinstance(frame.index.dtype, np.dtype) and frame.index.dtype.kind == "i":
        return pa.array(frame.index.to_numpy(np.int64))
    return as_ids(frame.index.tolist())


def as_ids(nodes: list[Any]) -> pa.Array:
    """Whole numbers stay numbers; any other object goes by its text."""
    if all(isinstance(node, int | np.integer) and abs(int(node)) < 2**63 for node in nodes):
        return pa.array(list(map(int, nodes)), pa.int64())
    return pa.array(list(map(str, nodes)), pa.string())


def as_matrix(table: pa.Table) -> Any:
    columns = [column.to_numpy() for column in table.columns]
    rows = np.empty((len(table), len(columns)), np.result_type(*{column.dtype for column in columns}))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        rows[start : start + _ROWS_AT_ONCE] = np.array([column[start : start + _ROWS_AT_ONCE] for column in columns]).T
    return rows
