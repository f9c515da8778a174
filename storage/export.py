"""Results by the user's ids, streamed to Parquet, CSV or npy."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.hierarchy import Hierarchy
from graphshoal.storage.artifacts.clusters import cluster_batches, cluster_ids
from graphshoal.storage.artifacts.handles import ASSIGNMENTS
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.artifacts.levels import level_batches
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.artifacts.summary import summary_batches, write_summary
from graphshoal.storage.run.store import Store

# What a spreadsheet would run. A plain signed number is no formula, and stays as typed.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]\d+(\.\d+)?$"
_VALUES_A_BATCH = 2**21

ANNOTATED = (".gexf", ".graphml", ".h5ad")
"""The formats that hold the data itself, with the clusters added."""


def export_clusters(path: Path, ids: NodeIds, cluster_store: Store, levels: Hierarchy | None) -> list[Path]:
    """A table has the levels, if the run has them, after the columns of clusters.parquet."""
    batches = cluster_batches(cluster_store, ids)
    if levels:
        batches = (
            pa.record_batch({name: part[name] for part in (batch, more) for name in part.column_names})
            for batch, more in zip(batches, level_batches(levels, ids), strict=True)
        )
    clusters, names = Matrix.open(cluster_store, ASSIGNMENTS.name), cluster_ids(cluster_store)
    return _export(path, ids, batches, lambda block: names[clusters.read(block).ravel()])


def export_levels(path: Path, ids: NodeIds, levels: Hierarchy) -> list[Path]:
    batches = level_batches(levels, ids)
    return _export(path, ids, batches, lambda block: levels.columns(levels.finest[slice(*ids.blocks.span(block))]))


def export_embeddings(path: Path, ids: NodeIds, matrix: Matrix) -> list[Path]:
    return _export(path, ids, embedding_batches(matrix, ids, as_list=path.suffix.lower() == ".parquet"), matrix.read)


def export_summary(path: Path, store: Store) -> list[Path]:
    if _suffix(path, ".parquet", ".csv") == ".csv":
        write_table(path, map(_flattened, summary_batches(store)))
    else:
        with replacing(path) as draft:
            write_summary(draft, summary_batches(store))
    return [path]


def _flattened(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Lists become one cell, with `|` between their values. Lists of records are left out."""
    import pyarrow.compute as pc

    columns = {}
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if not pa.types.is_list(column.type):
            columns[name] = column
        elif not pa.types.is_nested(column.type.value_type):
            columns[name] = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    return pa.record_batch(columns)


def _export(
    path: Path, ids: NodeIds, batches: Iterable[pa.RecordBatch], rows: Callable[[int], NDArray[Any]]
) -> list[Path]:
    """Write the batches as a table, or each block's rows as an npy file, and return the files written.

    An npy file has no place for ids, so they go beside it in row order, as NAME.ids.csv.
    """
    if _suffix(path, ".parquet", ".csv", ".npy", *ANNOTATED) != ".npy":
        write_table(path, batches)
        return [path]
    blocks, beside, first = range(len(ids.blocks)), ids_beside(path), rows(0)
    with replacing(path) as draft, draft.open("wb") as file:
        header = {"descr": first.dtype.str, "fortran_order": False, "shape": (ids.blocks.rows, *first.shape[1:])}
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(np.ascontiguousarray(rows(block)).data)
        write_table(beside, (pa.record_batch(ids.columns(block)) for block in blocks))
    return [path, beside]


def ids_beside(path: Path) -> Path:
    return path.with_suffix(".ids.csv")


def write_table(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    """Write at least one batch, in the format of the path's suffix. The file appears whole or not at all."""
    write = write_parquet if _suffix(path, ".parquet", ".csv") == ".parquet" else _write_csv
    with replacing(path) as draft:
        write(draft, iter(batches))


def write_parquet(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    first = next(batches)
    # Floats do not shrink, and nobody filters by a coordinate of the embedding.
    plain = [field.name for field in first.schema if not pa.types.is_nested(field.type)]
    packed = {name: "snappy" for name in plain if not pa.types.is_floating(first.schema.field(name).type)}
    with pq.ParquetWriter(
        path, first.schema, use_dictionary=["cluster", "node_type"], compression=packed, write_statistics=plain
    ) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def _write_csv(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    from pyarrow import csv

    first = next(batches)
    with csv.CSVWriter(str(path), first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(pa.record_batch([_as_text(column) for column in batch.columns], first.schema))


def _as_text(column: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    if column.type not in (pa.string(), pa.large_string()):
        return column
    runs = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER))
    return pc.if_else(runs, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def embedding_batches(matrix: Matrix, ids: NodeIds, as_list: bool) -> Iterator[pa.RecordBatch]:
    step = max(_VALUES_A_BATCH // matrix.width, 1)
    for block in range(len(matrix.blocks)):
        names, stored = pa.record_batch(ids.columns(block)), matrix.read(block)
        for start in range(0, len(stored), step):
            rows = stored[start : start + step].astype(np.float32)
            if as_list:
                columns = {"embedding": pa.FixedSizeListArray.from_arrays(rows.ravel(), matrix.width)}
            else:
                columns = {f"e{number}": column for number, column in enumerate(rows.T)}
            yield pa.record_batch({name: names[name][start : start + step] for name in names.column_names} | columns)


def _suffix(path: Path, *known: str) -> str:
    if path.suffix.lower() not in known:
        raise InputError(f"{path}: the ending picks the format. Use {' or '.join(known)}.")
    return path.suffix.lower()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
