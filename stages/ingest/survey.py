"""Open the inputs, and learn from their headers what the job is."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.settings.inputs import Ingest
from graphshoal.shape import Shape
from graphshoal.stages.ingest.coding import FEATURE_BITS
from graphshoal.stages.ingest.feature_files import FeatureFile, open_feature_files
from graphshoal.stages.ingest.node_count import estimate_nodes
from graphshoal.storage.readers.cells import integers
from graphshoal.storage.readers.edges import Edges, NamedEdges, open_edges
from graphshoal.storage.readers.labels import Labels, open_labels
from graphshoal.storage.readers.matrices import SeekableMatrix
from graphshoal.storage.readers.node_columns import NodeTable, beside_labels
from graphshoal.storage.readers.node_types import question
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
    feature_files: list[FeatureFile]
    labels: Labels | None

    @property
    def matrix(self) -> RowMatrix | None:
        return self.feature_files[0].matrix if self.feature_files else None

    @property
    def features(self) -> NodeTable | None:
        return self.feature_files[0].table if self.feature_files else None

    @classmethod
    def open(cls, inputs: Inputs, flags: Ingest) -> "Survey":
        if inputs.source_features or inputs.target_features:
            flags = flags.model_copy(update={"bipartite": True})
        edges = open_edges(inputs.edges, flags) if inputs.edges else None
        if edges and edges.names_differ and edges.sample(0) & edges.sample(1):
            raise question(edges.source, edges.node_types)
        found, labels = open_feature_files(inputs, flags, edges), None
        labelled = [
            file.table for file in found if file.table and file.table.label and inputs.labels in (None, file.source)
        ]
        if labelled:
            labels = Labels.of_table(labelled[0])
        elif inputs.labels:
            labels = open_labels(inputs.labels, flags, edges.sample() if edges else None)
            for place, file in enumerate(found):
                if file.table and labels.table:
                    found[place] = replace(file, table=beside_labels(file.table, labels.table, flags))
        elif flags.label_column not in (None, "none") and not inputs.dataset:
            raise InputError(f"{Flag.LABEL_COLUMN} needs a table as --labels or --features, and there is none.")
        survey = cls(inputs, edges, found, labels)
        if edges and edges.sizes:
            require_limits(sum(edges.sizes) * all(edges.sizes), edges.source, flags.block_rows)
        for size in survey._stated_sizes():
            require_limits(size.nodes, size.source, flags.block_rows)
        if edges and edges.estimate > MOST_EDGES:
            raise InputError(f"{edges.source} has about {edges.estimate:,} edges. The limit is {MOST_EDGES:,}.")
        return survey

    def label_role(self) -> int | None:
        """That of the file of features which holds the labels too, if one does."""
        roles = zip(FEATURE_BITS, self.feature_files, strict=False)
        return next(
            (role for role, file in roles if file.table and self.labels and file.table is self.labels.table), None
        )

    def size(self, resources: Resources) -> Size | None:
        """How many nodes there are, if they are numbered from 0; None if they go by their ids. May read a file."""
        if self.edges and self.edges.is_bipartite:
            return None
        sizes = self._stated_sizes()
        if self.features and not self.features.id:
            sizes.insert(0, Size(self.feature_files[0].positions or 0, f"{self.features.table.source} (no id column)"))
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
        return _dense_size(self.edges, resources) if self.edges.table and self.edges.table.is_array else None

    def shape(self, nodes: int, entries: int, weighted: bool, labelled: int) -> Shape:
        matrices = [file.matrix for file in self.feature_files if file.matrix]
        tables = [file.table for file in self.feature_files if file.table]
        columns = sum(map(_columns, tables))
        values = nodes * columns + sum(matrix.values for matrix in matrices)
        columns += sum(matrix.shape[1] for matrix in matrices)
        sources = self.inputs.sources().values()
        input_bytes = sum(path.stat().st_size for path in {path for source in sources for path in files(source)})
        table_bytes = max((nodes * each.table.sample.nbytes // len(each.table.sample) for each in tables), default=0)
        packed = not all(isinstance(matrix, SeekableMatrix) for matrix in matrices)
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
        if edges and (edges.is_bipartite or edges.names_differ):
            described = [_rows(file) for file in self.feature_files]
            nodes = sum(edges.sizes) if edges.sizes else max(estimate_nodes(edges, True), sum(described))
        elif sizes := self._stated_sizes():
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
        parts = self.edges, *(file.table for file in self.feature_files), self.labels and self.labels.table
        skipped = [note for part in parts if part and part.table for note in part.table.skipped()]
        return list(dict.fromkeys([*(self.edges.ignored if self.edges else ()), *skipped]))

    def _stated_sizes(self) -> list[Size]:
        sizes = [Size(self.matrix.shape[0], self.feature_files[0].source)] if self.matrix else []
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


def _rows(file: FeatureFile) -> int:
    return file.table.table.estimate_rows() if file.table else file.positions or 0


def _guess_nodes(edges: Edges) -> int:
    ids = edges.sample()
    largest = max((int(text) if text.isdecimal() and len(text) < 11 else MOST_NODES for text in ids), default=0)
    return max(len(ids), largest + 1) if largest < 2 * edges.estimate else estimate_nodes(edges)


def _dense_size(edges: Edges, resources: Resources) -> Size | None:
    """An array of edges numbers its nodes from 0 to its largest id, as long as it uses at least half of those.

    If it uses them all and none in both columns, it has two kinds of node, which go by their ids.
    """
    from graphshoal.compute.graph.csr import mark
    from graphshoal.stages.ingest.reading import reading_team

    limit = min(4 * edges.estimate, MOST_NODES)
    used, largest = np.zeros((2, limit // 8 + 1), np.uint8), -1

    def marked(batch: NamedEdges) -> int:
        """The largest id, or the limit."""
        most = -1
        for ids, own in zip(batch[:2], used, strict=True):
            values = integers(ids) if pa.types.is_integer(ids.type) else None
            if values is None or values.min() < 0 or (most := max(most, int(values.max()))) >= limit:
                return limit
            mark(values.astype(np.int32), own)
        return most

    with reading_team(resources) as (_, readers):
        for most in readers.stream(marked, edges.batches(readers)):
            if (largest := max(largest, most)) == limit:
                return None
    first, second = used[:, : largest // 8 + 1]
    count = int(np.bitwise_count(first | second).sum())
    if edges.is_bipartite is None and count == largest + 1 and not (first & second).any():
        return None
    return Size(largest + 1, edges.source, stated=False) if 2 * count > largest >= 0 else None
