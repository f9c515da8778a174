"""summary.parquet, and the sample of nodes that the report shows."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from graphshoal.storage.artifacts.handles import SUMMARY_TABLE, Readable
from graphshoal.storage.run.store import Store

BATCH_ROWS = 8192

_SHOWN_NODES = "shown_nodes.arrow"


def write_summary(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    first = next(batches)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False, write_statistics=["level", "size"]) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def summary_batches(store: Store, least_size: int = 0) -> Iterator[pa.RecordBatch]:
    """All rows in order, or at least those of the clusters that have `least_size` nodes."""
    with pq.ParquetFile(store.checked(SUMMARY_TABLE.name)) as file:
        size = file.schema_arrow.get_field_index("size")
        for group in range(file.num_row_groups):
            if file.metadata.row_group(group).column(size).statistics.max >= least_size:
                yield from file.read_row_group(group, use_threads=False).to_batches()


def save_shown_nodes(store: Store, nodes: pa.RecordBatch) -> None:
    with store.writing(_SHOWN_NODES) as path, pa.ipc.new_file(str(path), nodes.schema) as file:
        file.write_batch(nodes)


def _load_shown_nodes(store: Store) -> pa.RecordBatch:
    with pa.ipc.open_file(str(store.checked(_SHOWN_NODES))) as file:
        return file.get_batch(0)


SHOWN_NODES = Readable("summary", _SHOWN_NODES, _load_shown_nodes)
"""`node`, its `id`, `name` and `degree`, and the leading principal `components` of its embedding."""
