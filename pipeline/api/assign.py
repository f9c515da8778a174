"""`graphshoal assign`: read the new nodes' files, and tell their ids from those that the run knows."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.graph.new_nodes import Links
from graphshoal.errors import InputError
from graphshoal.pipeline.api.inductive import Placer
from graphshoal.resources import Resources
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.artifacts.ids import NODE_IDS, NodeIds
from graphshoal.storage.readers.cells import integers
from graphshoal.storage.readers.edges import open_edges
from graphshoal.storage.run.folder import RunFolder

_TEXT = pa.string()


def assign_files(folder: RunFolder, edges: str | None, features: str | None, flags: Ingest) -> pa.RecordBatch:
    """New nodes are the ids in either file that the run does not have. Columns are as in the run, unless flagged."""
    placer, known = Placer.open(folder), NODE_IDS.open(folder)
    _require_inputs(placer, edges, features)
    flags = folder.job.settings.ingest.model_copy(update=flags.model_dump(exclude_defaults=True))
    ends, weights = _read_edges(edges, flags, placer) if edges else (pa.array([], _TEXT), None)
    mentioned = ends.unique()
    rows = known.find(mentioned)
    if edges and not (rows >= 0).any():
        examples = known.block(0)[:3].to_pylist()
        raise InputError(
            f"{edges} links to no node of the run. It has ids like {mentioned[:3].to_pylist()}, "
            f"and the run has ids like {examples}. Check --source-column and --target-column."
        )
    if edges and (rows >= 0).all():
        raise InputError(
            f"{edges} has no new nodes: every edge is between nodes of the run. New nodes need new ids, "
            f"or after a matrix the numbers from {placer.nodes}. If they have no edges, leave out --edges."
        )
    ids, prepared = mentioned.filter(rows < 0).sort(), None
    if features:
        id_column = flags.id_column or folder.results.ingest.id_column
        described, prepared = _read_features(features, id_column, placer, known, ids)
        bare = ids.filter(pc.invert(pc.is_in(ids, described)))
        if len(bare) and len(bare) == len(ids):
            raise InputError(
                f"No new node of {edges} has a row in {features}. The edges have new ids like "
                f"{ids[:3].to_pylist()}, and the features have {described[:3].to_pylist()}."
            )
        if len(bare):
            progress.say(f"{len(bare):,} new nodes have no features, and are placed by their edges")
        ids, prepared = pa.concat_arrays([described, bare]), np.pad(prepared, ((0, len(bare)), (0, 0)))
    if not len(ids):
        raise InputError(f"{features} has no new nodes: the run already has all of its ids.")
    rows = np.where(rows >= 0, rows, placer.nodes + _places(mentioned, ids))
    sources, targets = rows[_places(ends, mentioned)].reshape(2, -1)
    placed = placer.place(len(ids), prepared, Links(sources, targets, weights), Resources.resolve().threads)
    return pa.record_batch({"node_id": _typed(ids, known), "cluster": placed.clusters, "confidence": placed.confidence})


def _require_inputs(placer: Placer, edges: str | None, features: str | None) -> None:
    if placer.encoder and (edges or not features):
        raise InputError("The run clustered features alone. Give the new nodes' --features, and no --edges.")
    if not placer.preparer and (features or not edges):
        raise InputError("The run clustered a graph alone. Give the new nodes' --edges, and no --features.")
    if not (edges or (features and (placer.encoder or placer.smoothing))):
        raise InputError("Give the new nodes' --edges, and their --features if they have any.")


def _read_edges(source: str, flags: Ingest, placer: Placer) -> tuple[pa.Array, NDArray[Any] | None]:
    """All sources and then all targets, as text."""
    edges = open_edges(str(Path(source).expanduser()), flags)
    for note in edges.notes:
        progress.say(note)
    if edges.weighted and placer.mean_weight is None:
        progress.say("the run's graph has no weights, so these edges count equally too")
    if not (batches := list(edges.batches())):
        raise InputError(f"{source} holds no edges.")
    parts = [batch.sources for batch in batches] + [batch.targets for batch in batches]
    ends = pa.concat_arrays([part.cast(_TEXT) for part in parts])
    return ends, np.concatenate([np.asarray(batch.weights) for batch in batches]) if edges.weighted else None


def _read_features(
    source: str, id_column: str | None, placer: Placer, known: NodeIds, linked: pa.Array
) -> tuple[pa.Array, NDArray[Any]]:
    """The new nodes that have features, and their prepared rows. `linked` are the new ids of the edges."""
    assert placer.preparer
    batches = list(placer.preparer.rows(Path(source).expanduser(), None if id_column == "none" else id_column))
    if not batches:
        raise InputError(f"{source} holds no rows.")
    prepared = np.concatenate([rows for _, rows in batches])
    if batches[0][0] is None:
        return _numbered(source, prepared, known, linked)
    ids = pa.concat_arrays([ids.cast(_TEXT) for ids, _ in batches])
    if len(repeated := np.flatnonzero(_places(ids, ids) != np.arange(len(ids)))):
        raise InputError(f"{source}, data row {repeated[0] + 1}: the id {ids[repeated[0]]} has a row already.")
    is_new = known.find(ids) < 0
    if not is_new.all():
        progress.say(f"{np.count_nonzero(~is_new):,} rows are of nodes that the run has; they keep their clusters")
    return ids.filter(is_new), prepared[is_new]


def _numbered(source: str, prepared: NDArray[Any], known: NodeIds, linked: pa.Array) -> tuple[pa.Array, NDArray[Any]]:
    """Rows without ids are the nodes that follow the run's own, unless the edges show that they include those."""
    nodes = known.blocks.rows
    if len(linked):
        numbers = integers(linked)
        if numbers is None or numbers.min() < nodes or numbers.max() >= nodes + len(prepared):
            raise InputError(
                f"{source} has no ids, so its rows are the nodes {nodes} to {nodes + len(prepared) - 1}. But the "
                f"edges name others, among {linked[:2].to_pylist()} ... {linked[-1]}. Number the new nodes from "
                f"{nodes}, or use a table with an id column."
            )
        if numbers.max() < len(prepared):
            progress.say(f"the first {nodes:,} rows of {source} are taken to be the run's own nodes")
            prepared = prepared[nodes:]
    return pa.array(np.arange(nodes, nodes + len(prepared))).cast(_TEXT), prepared


def _places(ids: pa.Array, among: pa.Array) -> NDArray[np.int64]:
    return np.asarray(pc.index_in(ids, among).fill_null(-1), np.int64)


def _typed(ids: pa.Array, known: NodeIds) -> pa.Array:
    """Whole numbers where the run's ids are, and nothing of the new ones would be lost."""
    numbers = None if known.type == _TEXT else integers(ids)
    return ids if numbers is None else pa.array(numbers if numbers.dtype == np.uint64 else numbers.astype(np.int64))
