"""The nodes' ids, with their display names where a node table is at hand."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.stages.context import Context
from graphshoal.stages.summary.members import Naming
from graphshoal.storage.artifacts.handles import FEATURE_ROWS
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.readers.display_names import check_name_column, name_column, read_names
from graphshoal.storage.readers.tables import open_table


def input_naming(context: Context) -> tuple[Naming, list[str]]:
    """Also returns notes on where the names come from."""
    files, wanted = context.results.ingest.feature_files, context.settings.summary.name_column
    files, sources = [file for file in files if file.has_header is not None], context.inputs.sources()
    opened = [(file, open_table(sources[file.role], header=file.has_header)) for file in files if file.role in sources]
    tables, notes = [], []
    if len(opened) < len(files):
        notes.append("A node table is gone or has changed, so its nodes are shown by their ids.")
    else:
        check_name_column([table for _, table in opened], wanted)
    for file, table in opened:
        if column := name_column(table, wanted, (file.id_column, file.label_column), len(files) > 1):
            tables.append((file, table, column))
            notes.append(f"Nodes are named by column {column}.")

    def naming(nodes: NDArray[np.int32]) -> tuple[pa.Array, pa.Array | None]:
        names = pa.nulls(len(nodes), pa.string()) if tables else None
        for file, table, column in tables:
            start, stop = nodes.searchsorted([file.first, file.stop]).tolist()
            own = nodes[start:stop]
            rows = FEATURE_ROWS.open(context).take(own).ravel() if file.id_column else own - file.first
            assert names is not None
            names = pa.concat_arrays([names[:start], read_names(table, column, rows), names[stop:]])
        return NODE_IDS.open(context).take(nodes), names

    return naming, notes
