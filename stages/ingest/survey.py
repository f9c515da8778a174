"""Open the inputs, and learn from their headers what the job is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.settings import Inputs
from graphshoal.settings.inputs import Ingest
from graphshoal.shape import Shape
from graphshoal.stages.ingest.node_count import estimate_nodes
from graphshoal.storage.readers.cells import integers
from graphshoal.storage.readers.edges import Edges, open_edges
from graphshoal.storage.readers.labels import Labels, open_labels
from graphshoal.storage.readers.matrices import SeekableMatrix, open_matrix
from graphshoal.storage.readers.node_columns import NodeTable, beside_labels, open_node_table
from graphshoal.storage.readers.sources import RowMatrix, files
from graphshoal.wording import Flag

MOST_NODES = 2**31 - 1
MOST_EDGES = 2**38
MOST_BLOCKS = 2**18
_COLUMNS_OF_A_TEXT = 256


class Size(NamedTuple):
    nodes: int
    source: str
    stated: bool = True
    """False where it is only the largest id of the edges."""


@dataclass(frozen=True)
class Survey:
    inputs: Inputs
    edges: Edges | None
    matrix: RowMatrix | None
    features: NodeTable | None
    labels: Labels | None

    @classmethod
    def open(cls, inputs: Inputs, flags: Ingest) -> "Survey":
        edges = open_edges(inputs.edges, flags) if inputs.edges else None
        matrix = open_matrix(inputs.features) if inputs.features else None
        needs_sample = edges and (inputs.labels or (inputs.features and not matrix))
        edge_ids = edges.sample() if edges and needs_sample else None
        features = labels = None
        if inputs.features and not matrix:
            features = open_node_table(inputs.features, flags, edge_ids, inputs.labels not in (None, inputs.features))
        if features and features.label and inputs.labels in (None, inputs.features):
            labels = Labels.of_table(features)
        elif inputs.labels:
            labels = open_labels(inputs.labels, flags, edge_ids)
            features = beside_labels(features, labels.table, flags) if features and labels.table else features
        elif flags.label_column not in (None, "none") and not inputs.dataset:
            raise InputError(f"{Flag.LABEL_COLUMN} needs a table as --labels or --features, and there is none.")
        survey = cls(inputs, edges, matrix, features, labels)
        for size in survey._stated_sizes():
            require_limits(size.nodes, size.source, flags.block_rows)
        if edges and edges.estimate > MOST_EDGES:
            raise InputError(f"{edges.source} has about {edges.estimate:,} edges. The limit is {MOST_EDGES:,}.")
        return survey

    def size(self) -> Size | None:
        """How many nodes there are, if they are numbered from 0; None if they go by their ids. May read a file."""
        sizes = self._stated_sizes()
        if self.features and not self.features.id:
            table = self.features.table
            sizes.insert(0, Size(sum(map(len, table.batches(table.names[:1]))), f"{table.source} (no id column)"))
        for size in sizes[1:]:
            if size.nodes != sizes[0].nodes:
                raise InputError(
                    f"{sizes[0].source} has {sizes[0].nodes:,} rows, but {size.source} has {size.nodes:,}. "
                    "Both need one row for each node."
                )
        if sizes or self.features or not self.edges:
            return sizes[0] if sizes else None
        if (labels := self.labels) and not (labels.table and labels.table.id):
            return Size(sum(map(len, labels.values())) if labels.table else labels.rows, labels.source)
        return _dense_size(self.edges) if self.edges.table and self.edges.table.is_array else None

    def shape(self, nodes: int, entries: int, weighted: bool, labelled: int) -> Shape:
        columns = self.matrix.shape[1] if self.matrix else _columns(self.features) if self.features else 0
        values = self.matrix.values if self.matrix else nodes * columns
        sources = filter(None, (self.inputs.edges, self.inputs.features, self.inputs.labels))
        input_bytes = sum(path.stat().st_size for path in {path for source in sources for path in files(source)})
        sample = self.features.table.sample if self.features else None
        table_bytes = nodes * sample.nbytes // len(sample) if sample else 0
        packed = self.matrix is not None and not isinstance(self.matrix, SeekableMatrix)
        return Shape(
            nodes, entries, weighted, columns, values, labelled, input_bytes, table_bytes, packed, self._id_bytes()
        )

    def _id_bytes(self) -> int:
        """What an id takes when it is stored: text with its offset, or an integer."""
        if self.features and self.features.id:
            ids = set(map(str, self.features.table.head(self.features.id).to_pylist()))
        else:
            ids = self.edges.sample() if self.edges and self.edges.table else set()
        return 8 if all(map(str.isdecimal, ids)) else 4 + sum(len(text.encode()) for text in ids) // len(ids)

    def guess(self) -> Shape:
        edges, labels = self.edges, self.labels
        if sizes := self._stated_sizes():
            nodes = sizes[0].nodes
        elif self.features:
            nodes = self.features.table.estimate_rows()
        else:
            assert edges
            nodes = labels.rows if labels and not labels.table else _guess_nodes(edges)
        entries, weighted = (2 * edges.estimate, edges.weighted) if edges else (0, False)
        return self.shape(max(nodes, 1), entries, weighted, min(labels.rows, nodes) if labels else 0)

    def ignored(self) -> list[str]:
        """Notes on the columns and rows that are not used, as far as the files have been read."""
        parts = self.edges, self.features, self.labels and self.labels.table
        skipped = [note for part in parts if part and part.table for note in part.table.skipped()]
        return list(dict.fromkeys([*(self.edges.ignored if self.edges else ()), *skipped]))

    def _stated_sizes(self) -> list[Size]:
        sizes = [Size(self.matrix.shape[0], str(self.inputs.features))] if self.matrix else []
        if self.edges and self.edges.nodes is not None:
            sizes.append(Size(self.edges.nodes, self.edges.source))
        return sizes


def require_limits(nodes: int, source: str, block_rows: int = 2**20) -> None:
    if not nodes:
        raise InputError(f"{source} holds no rows.")
    if nodes > MOST_NODES:
        raise InputError(f"{source} has {nodes:,} nodes or more. The limit is {MOST_NODES:,}.")
    if nodes > MOST_BLOCKS * block_rows:
        raise InputError(f"{source} has {nodes:,} nodes: over {MOST_BLOCKS:,} blocks. Raise ingest.block_rows.")


def _columns(features: NodeTable) -> int:
    """About how many columns of numbers the table becomes."""
    table, width = features.table, 0
    for name in table.names:
        column = table.head(name).drop_null()
        if name in (features.id, features.label) or not len(column):
            continue
        if isinstance(column[0], pa.ListScalar):
            width += len(column[0])
        elif pa.types.is_string(column.type) and table.numbers(column[:64]) is None:
            width += min(len(column.unique()), _COLUMNS_OF_A_TEXT)
        else:
            width += 1
    return width


def _guess_nodes(edges: Edges) -> int:
    ids = edges.sample()
    largest = max((int(text) if text.isdecimal() and len(text) < 11 else MOST_NODES for text in ids), default=0)
    return max(len(ids), largest + 1) if largest < 2 * edges.estimate else estimate_nodes(edges)


def _dense_size(edges: Edges) -> Size | None:
    """An array of edges numbers its nodes from 0 to its largest id, as long as it uses at least half of those."""
    from graphshoal.compute.graph.csr import mark

    limit = min(4 * edges.estimate, MOST_NODES)
    used, largest = np.zeros(limit // 8 + 1, np.uint8), -1
    for batch in edges.batches():
        for ids in batch[:2]:
            values = integers(ids) if pa.types.is_integer(ids.type) else None
            if values is None or values.min() < 0 or (largest := max(largest, int(values.max()))) >= limit:
                return None
            mark(values.astype(np.int64), used)
    count = int(np.bitwise_count(used[: largest // 8 + 1]).sum())
    return Size(largest + 1, edges.source, stated=False) if 2 * count > largest >= 0 else None
