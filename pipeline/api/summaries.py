"""An estimator's summary. Its run knows the nodes only by number, so their ids and names are supplied here."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.stages.context import Context
from graphshoal.stages.summary import summarise
from graphshoal.storage.readers.display_names import as_names, usual_name_column
from graphshoal.storage.readers.frames import Frame
from graphshoal.storage.readers.names import NONE, plain
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.store import Store
from graphshoal.storage.single_cell.genes import held_genes
from graphshoal.wording import Flag


def display_names(table: pa.Table | None, frame: Frame | None, wanted: str | None) -> pa.Array | None:
    """One for each row of X, if it has a column of them."""
    column = None
    if wanted not in (None, NONE):
        alike = [name for name in (table.column_names if table else ()) if plain(name) == plain(str(wanted))]
        if not alike:
            raise InputError(f"X has no column {wanted!r}, which {Flag.NAME_COLUMN.value} names.")
        column = wanted if wanted in alike else alike[0]
    elif table and frame and wanted is None:
        column = usual_name_column(table, (frame.id_column, frame.label_column))
    return as_names(table[column].combine_chunks()) if table and column else None


def summary_table(
    folder: RunFolder, ids: pa.Array, names: pa.Array | None, adata: Any, resources: Resources, scratch: Path
) -> pa.Table:
    def naming(nodes: NDArray[np.int32]) -> tuple[pa.Array, pa.Array | None]:
        return ids.take(nodes), None if names is None else names.take(pa.array(nodes, mask=nodes >= len(names)))

    stores, results = {stage: folder.store(stage) for stage in folder.finished()}, folder.results
    out = Store(scratch, durable=False)
    context = Context(folder.job.inputs, folder.job.settings, resources, out, stores, results, results.ingest.shape)
    choose = partial(sample_rows, stream=key(context.settings.seed, "genes"))
    genes = None if adata is None else held_genes(adata, choose)
    with context.executor:
        return pa.Table.from_batches(summarise(context, naming, genes))
