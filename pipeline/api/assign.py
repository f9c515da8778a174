"""`graphshoal assign`: read the new nodes' files, and place the nodes within the memory budget.

Ids and edges are held in memory. Prepared features wait in a temporary file, and are placed a piece at a time.
"""

import tempfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.graph.new_nodes import NO_LINKS
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.errors import InputError
from graphshoal.pipeline.api.alignment import Nodes, first_repeat, numbered_edges
from graphshoal.pipeline.api.inductive import Assigner
from graphshoal.pipeline.api.new_levels import level_assigner
from graphshoal.pipeline.api.pieces import Pieces, combined
from graphshoal.resources import Resources
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.artifacts.ids import NODE_IDS, NodeIds
from graphshoal.storage.artifacts.levels import level_columns
from graphshoal.storage.readers.cells import alike, integers
from graphshoal.storage.readers.edges import open_edges
from graphshoal.storage.readers.networks import Network
from graphshoal.storage.run.folder import RunFolder

_EDGE_BYTES = 36
_ID_BYTES = 100
"""The peak for an edge, and for an id beside three copies of its text. Most of the latter is a hash table."""
_READER_BYTES = 2**26
_AMPLE_PIECE_BYTES = 2**32


class _Budget:
    """Refuses before the ids and edges that are held outgrow the memory."""

    def __init__(self, resources: Resources) -> None:
        self.resources, self.spare_bytes = resources, resources.spare_bytes()
        self.edges = self.ids_bytes = 0

    def require(self, ids: int = 0, text_bytes: int = 0) -> None:
        self.ids_bytes = max(self.ids_bytes, _ID_BYTES * ids + 3 * text_bytes)
        if (lacking := _READER_BYTES + _EDGE_BYTES * self.edges + self.ids_bytes - self.spare_bytes) > 0:
            raise InputError(
                f"The new nodes' ids and edges need at least {progress.size(lacking)} more than the budget of "
                f"{progress.size(self.resources.memory_bytes)}: about {_EDGE_BYTES} bytes an edge and "
                f"{_ID_BYTES + 50} an id. Raise --memory, or assign the nodes in several parts."
            )


def assign_files(
    folder: RunFolder, edges: str | None, features: str | None, flags: Ingest, resources: Resources
) -> pa.RecordBatch:
    """New nodes are the ids in either file that the run does not have. Columns are as in the run, unless flagged."""
    assigner, known, ingested = Assigner.open(folder), NODE_IDS.open(folder), folder.results.ingest
    _require_inputs(assigner, edges, features)
    leveller, levels = level_assigner(folder) if folder.record("levels") else None, []
    flags = folder.job.settings.ingest.model_copy(update=flags.model_dump(exclude_defaults=True))
    with library_threads(resources.threads), tempfile.TemporaryFile() as spool:
        budget, ids, links = _Budget(resources), pa.array([], pa.int64()), NO_LINKS
        if edges:
            network, known_rows = _read_edges(edges, flags, assigner, known, budget)
            ids = network.ids.filter(known_rows < 0)  # type: ignore[union-attr]
        if features:
            id_column = flags.id_column or ingested.id_column
            described, file_rows, prepared = _read_features(features, id_column, assigner, known, ids, spool, budget)
            bare = ids.filter(Nodes(len(described), described).find(ids) < 0)
            if len(bare) and len(bare) == len(ids):
                raise InputError(
                    f"No new node of {edges} has a row in {features}. The edges have new ids like "
                    f"{ids[:3].to_pylist()}, and the features have {described[:3].to_pylist()}."
                )
            if len(bare):
                progress.say(f"{len(bare):,} new nodes have no features, and are placed by their edges")
            ids = pa.concat_arrays(alike(described, bare))
            file_rows = np.pad(file_rows, (0, len(bare)), constant_values=len(prepared) - 1)
        if not len(ids):
            raise InputError(f"{features} has no new nodes: the run already has all of its ids.")
        if edges:
            links = numbered_edges(network, known_rows, Nodes(len(ids), ids), assigner.nodes)
            del network
        pa.default_memory_pool().release_unused()
        # A node's score for a cluster takes half the memory of a value of its embedding.
        width = assigner.centres.shape[1] + bool(assigner.feature_model) * len(assigner.centres) // 2
        pieces, clusters, confidence = Pieces(links, assigner.nodes, len(ids), width), [], []
        for held, own, among in pieces.within(min(resources.spare_bytes(), _AMPLE_PIECE_BYTES)):
            rows = prepared[file_rows[held]] if features else None
            edges_among = combined(among, ingested.repeats)
            placed = assigner.assign(len(held), rows, edges_among, resources.threads)
            if leveller:
                levels.append(leveller.place(placed.clusters, placed.embeddings, rows, edges_among)[own].copy())
            clusters.append(placed.clusters[own].copy())
            confidence.append(placed.confidence[own].copy())
            del placed, rows, edges_among
    answers = {"cluster": np.concatenate(clusters), "confidence": np.concatenate(confidence)}
    answers |= level_columns(np.concatenate(levels)) if levels else {}
    return pa.record_batch({"node_id": _typed(ids, known), **answers})


def _require_inputs(assigner: Assigner, edges: str | None, features: str | None) -> None:
    if assigner.encoder and (edges or not features):
        raise InputError("The run clustered features alone. Give the new nodes' --features, and no --edges.")
    if not assigner.preparer and (features or not edges):
        raise InputError("The run clustered a graph alone. Give the new nodes' --edges, and no --features.")
    if not (edges or (features and (assigner.encoder or assigner.smoothing))):
        raise InputError("Give the new nodes' --edges, and their --features if they have any.")


def _read_edges(
    source: str, flags: Ingest, assigner: Assigner, known: NodeIds, budget: _Budget
) -> tuple[Network, NDArray[Any]]:
    """The edges, and for each of their ids the run's node or -1."""
    edges = open_edges(str(Path(source).expanduser()), flags)
    budget.edges = edges.estimate
    budget.require()
    network = Network.of_file(edges, budget.require)
    if network.ids is None:
        raise InputError(f"{source} holds no edges.")
    for note in edges.notes:
        progress.say(note)
    progress.warn(network.ignored)
    if edges.weighted and assigner.mean_weight is None:
        progress.say("the run's graph has no weights, so these edges count equally too")
    rows = known.find(network.ids)
    if not (rows >= 0).any():
        raise InputError(
            f"{source} links to no node of the run. It has ids like {network.ids[:3].to_pylist()}, "
            f"and the run has ids like {known.block(0)[:3].to_pylist()}. Check --source-column and --target-column."
        )
    if (rows >= 0).all():
        raise InputError(
            f"{source} has no new nodes: every edge is between nodes of the run. New nodes need new ids, "
            f"or after a matrix the numbers from {assigner.nodes}. If they have no edges, leave out --edges."
        )
    return network, rows


def _read_features(
    source: str,
    id_column: str | None,
    assigner: Assigner,
    known: NodeIds,
    linked: pa.Array,
    spool: BinaryIO,
    budget: _Budget,
) -> tuple[pa.Array, NDArray[np.intp], NDArray[np.float16]]:
    """The new nodes that have features, the row of each, and all prepared rows with a last one of zeros.

    `linked` are the new ids of the edges.
    """
    assert assigner.preparer
    parts, count, text_bytes = [], 0, 0
    for ids, rows in assigner.preparer.rows(Path(source).expanduser(), None if id_column == "none" else id_column):
        spool.write(np.ascontiguousarray(rows).data)
        parts += [] if ids is None else [ids]
        count, text_bytes = count + len(rows), text_bytes + (0 if ids is None else ids.nbytes)
        budget.require(count, text_bytes)
    if not count:
        raise InputError(f"{source} holds no rows.")
    spool.write(np.zeros_like(rows[0]).data)
    spool.flush()
    prepared = np.asarray(np.memmap(spool, np.float16, "r")).reshape(count + 1, -1)
    if not parts:
        file_rows = np.arange(_known_rows_above(source, count, known.blocks.rows, linked), count)
        return Nodes(len(file_rows), None, known.blocks.rows).names(), file_rows, prepared
    ids = pa.concat_arrays(alike(*parts))
    if (twice := first_repeat(ids)) is not None:
        raise InputError(f"{source}, data row {twice + 1}: the id {ids[twice]} has a row already.")
    is_new = known.find(ids) < 0
    if not is_new.all():
        progress.say(f"{np.count_nonzero(~is_new):,} rows are of nodes that the run has; they keep their clusters")
    return ids.filter(is_new), np.flatnonzero(is_new), prepared


def _known_rows_above(source: str, count: int, nodes: int, linked: pa.Array) -> int:
    """Rows without ids are the nodes that follow the run's own, unless the edges show that they include those."""
    if not len(linked):
        return 0
    numbers = integers(linked.cast(pa.string()) if linked.type == pa.large_string() else linked)
    if numbers is None or numbers.min() < nodes or numbers.max() >= nodes + count:
        raise InputError(
            f"{source} has no ids, so its rows are the nodes {nodes} to {nodes + count - 1}. But the "
            f"edges name others, among {linked[:2].to_pylist()} ... {linked[-1]}. Number the new nodes from "
            f"{nodes}, or use a table with an id column."
        )
    if numbers.max() >= count:
        return 0
    progress.say(f"the first {nodes:,} rows of {source} are taken to be the run's own nodes")
    return nodes


def _typed(ids: pa.Array, known: NodeIds) -> pa.Array:
    """Whole numbers where the run's ids are, and nothing of the new ones would be lost."""
    text = ids.cast(pa.string())
    return text if known.type == pa.string() or (numbers := integers(text)) is None else pa.array(numbers)
