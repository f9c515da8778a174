"""The files of features: one for all nodes, or one for each of two kinds of node."""

from dataclasses import dataclass, replace
from functools import cached_property

from graphshoal.errors import InputError
from graphshoal.settings import Inputs
from graphshoal.settings.inputs import FEATURE_ROLES, Ingest
from graphshoal.storage.readers import names
from graphshoal.storage.readers.edges import Edges
from graphshoal.storage.readers.matrices import open_matrix
from graphshoal.storage.readers.node_columns import NodeTable, open_node_table
from graphshoal.storage.readers.node_types import side_named
from graphshoal.storage.readers.sources import RowMatrix
from graphshoal.storage.readers.tables import open_table


@dataclass(frozen=True)
class FeatureFile:
    role: str
    source: str
    matrix: RowMatrix | None
    table: NodeTable | None
    side: int | None
    """0 for the sources and 1 for the targets, where its flag or its id column says so."""

    @cached_property
    def positions(self) -> int | None:
        """Its number of rows, if row i is node i. May read the file."""
        if not self.table:
            return self.matrix.shape[0] if self.matrix else None
        return None if self.table.id else sum(map(len, self.table.table.batches(self.table.table.names[:1])))


def open_feature_files(inputs: Inputs, flags: Ingest, edges: Edges | None) -> list[FeatureFile]:
    given, found = {role: source for role, source in inputs.sources().items() if role in FEATURE_ROLES}, []
    for role, source in given.items():
        side, table = FEATURE_ROLES[role], None
        if not (matrix := open_matrix(source)):
            own_flags, side = flags_of_side(source, flags, edges, side)
            labels_apart = inputs.labels not in (None, source) or len(given) > 1
            table = open_node_table(source, own_flags, edges.sample(side) if edges else None, labels_apart)
        found.append(FeatureFile(role, source, matrix, table, side))
    if len(found) > 1 and found[0].role == "features":
        if found[0].side == found[1].side:
            raise InputError(f"{found[0].source} and {found[1].source} describe the same side. Join them into one.")
        found[0] = replace(found[0], side=1 - (found[1].side or 0))
    return found


def flags_of_side(source: str, flags: Ingest, edges: Edges | None, side: int | None) -> tuple[Ingest, int | None]:
    """Where there may be two kinds of node, a table's id is its column that is named like one of the edges'."""
    if not edges or not (edges.is_bipartite or edges.names_differ):
        return flags, side
    columns = open_table(source, (flags.id_column, flags.label_column)).names
    asked = [name for name in columns if flags.id_column and names.plain(name) == names.plain(flags.id_column)]
    named = [(name, own) for name in asked or columns if (own := side_named(name, edges.node_types)) is not None]
    named = [(name, own) for name, own in named if side in (None, own)]
    if len(named) != 1 or (flags.id_column and not asked and side is None):
        return flags, side
    return flags.model_copy(update={"id_column": named[0][0]}), named[0][1]
