"""Results put back beside the data: in an AnnData's `obs`, or on the nodes of a graph file."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.storage import staging
from graphshoal.storage.artifacts.clusters import cluster_batches
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.artifacts.levels import LEVELS, level_batches, level_columns
from graphshoal.storage.export import replacing
from graphshoal.storage.graph_files import writing
from graphshoal.storage.paths import existing_files
from graphshoal.storage.readers.display_names import name_column
from graphshoal.storage.readers.tables import open_table
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.single_cell import obs
from graphshoal.storage.single_cell.h5ad import is_h5ad


def annotate(adata: Any, result: Any, key: str = obs.KEY) -> None:
    """Add the clusters of a fitted estimator or of a `Run` to `adata.obs`, by the cells' names.

    The columns are `key`, `key_confidence`, and `key_level_1` to `key_level_L`.
    """
    if hasattr(result, "labels_"):
        found = {"node_id": result.node_ids_, "cluster": result.labels_, "confidence": result.confidence_}
        obs.annotate(adata, pa.table(found | level_columns(result.levels_)), key)
    elif hasattr(result, "path"):
        obs.annotate(adata, _results(RunFolder.open(result.path).published()), key)
    else:
        raise InputError(f"annotate takes a fitted estimator or a Run, and this {type(result).__name__} is neither.")


def export_annotated(folder: RunFolder, path: Path, what: str) -> list[Path]:
    if what == "embeddings":
        raise InputError(f"{path} holds the clusters and their levels. Export embeddings to .parquet, .csv or .npy.")
    shape, suffix = folder.results.ingest.shape, path.suffix.lower()
    if suffix in writing.SUFFIXES:
        writing.require_size(shape.nodes, shape.entries // 2)
    with replacing(path) as draft, staging.temporary(Resources.resolve()) as stage:
        if suffix in writing.SUFFIXES:
            graph = GRAPH.open(folder) if shape.entries else None
            writing.write_graph(draft, suffix, _results(folder), _captions(folder, stage), graph)
        elif source := next(filter(is_h5ad, (_input(folder, role, stage) for role in ("edges", "features"))), None):
            obs.write_annotated(Path(source), draft, _results(folder))
        else:
            raise InputError(
                f"{path} would be a copy of the run's .h5ad input with the clusters added, but there is no such file. "
                "For an AnnData in memory, call graphshoal.annotate."
            )
    return [path]


def _results(folder: RunFolder) -> pa.Table:
    folder.require("cluster")
    ids = NODE_IDS.open(folder)
    table = pa.Table.from_batches(cluster_batches(folder.store("cluster"), ids))
    if not folder.record("levels"):
        return table
    levels = pa.Table.from_batches(level_batches(LEVELS.open(folder), ids))
    return pa.table(dict(zip(table.column_names + levels.column_names, table.columns + levels.columns, strict=True)))


def _input(folder: RunFolder, role: str, stage: staging.Staging) -> str | None:
    """The file that the run read, or else one made afresh from its source."""
    read = folder.target.data.inputs.get(role) if folder.target.data else None
    if read is None or any(existing_files(read)):
        return read
    return stage.local(folder.job.inputs, roles=[role]).sources().get(role)


def _captions(folder: RunFolder, stage: staging.Staging) -> pa.Array | None:
    """Each node's name, where a node table has a column of names."""
    known, found = NODE_IDS.open(folder), list[pa.Array]()
    rows = np.full(known.blocks.rows, -1)
    files, wanted = folder.results.ingest.feature_files, folder.job.settings.summary.name_column
    for file in files:
        if not file.id_column:
            continue
        try:
            table = open_table(str(_input(folder, file.role, stage)), (file.id_column,), file.has_header)
            if not (column := name_column(table, wanted, (file.id_column, file.label_column), len(files) > 1)):
                continue
            ids = pa.concat_arrays([piece.cast(pa.string()) for piece in table.id_batches(file.id_column)])
            captions = pa.concat_arrays([batch.column(0).cast(pa.string()) for batch in table.batches([column])])
        except (InputError, pa.ArrowException) as error:
            progress.warn([f"The nodes are shown by their ids, since their names cannot be read: {error}"])
            continue
        for side in known.sides_of(file.first, file.stop):
            nodes = known.find(ids, side)
            rows[nodes[nodes >= 0]] = sum(len(part) for part in found) + np.flatnonzero(nodes >= 0)
        found.append(captions)
    return pa.concat_arrays(found).take(pa.array(rows, mask=rows < 0)) if found else None
