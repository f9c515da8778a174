"""The nodes' ids, with their display names where the node table is at hand."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.stages.context import Context
from graphshoal.stages.summary.rows import Naming
from graphshoal.storage.artifacts.handles import FEATURE_ROWS
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.readers.display_names import name_column, read_names
from graphshoal.storage.readers.tables import open_table


def input_naming(context: Context) -> tuple[Naming, list[str]]:
    """Also returns notes on where the names come from."""
    ids, ingested, source = NODE_IDS.open(context), context.results.ingest, context.inputs.features
    column, notes = None, []
    if ingested.has_header is not None and source:
        table = open_table(source, header=ingested.has_header)
        column = name_column(table, context.settings.summary.name_column, (ingested.id_column, ingested.label_column))
        notes = [f"Nodes are named by column {column}."] * bool(column)
    elif ingested.has_header is None:
        name_column(None, context.settings.summary.name_column, ())
    else:
        notes = ["The node table is gone or has changed, so nodes are shown by their ids."]

    def naming(nodes: NDArray[np.int32]) -> tuple[pa.Array, pa.Array | None]:
        if column is None:
            return ids.take(nodes), None
        rows = FEATURE_ROWS.open(context).take(nodes).ravel() if ingested.id_column else nodes
        return ids.take(nodes), read_names(table, column, rows)

    return naming, notes
