"""`graphshoal assign`: read the new nodes' files, and place the nodes within the memory budget.

Ids and edges are held in memory. Prepared features wait in a temporary file, and are placed a piece at a time.
"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.graph.new_nodes import NO_LINKS, Links
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.errors import InputError
from graphshoal.pipeline.api.alignment import Nodes, first_repeat, numbered_edges
from graphshoal.pipeline.api.inductive import Assigner, stacked
from graphshoal.pipeline.api.new_levels import level_assigner
from graphshoal.pipeline.api.pieces import Pieces, combined
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.settings.inputs import Ingest
from graphshoal.stages.features.apply import Preparer
from graphshoal.storage.artifacts.clusters import cluster_ids
from graphshoal.storage.artifacts.ids import NODE_IDS, NodeIds
from graphshoal.storage.artifacts.levels import level_columns
from graphshoal.storage.readers.cells import alike, integers
from graphshoal.storage.readers.edges import open_edges
from graphshoal.storage.readers.networks import Network
from graphshoal.storage.readers.node_types import side_named
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.results import IngestResult

_EDGE_BYTES = 36
_ID_BYTES = 100
"""The peak for an edge, and for an id beside three copies of its text. Most of the latter is a hash table."""
_READER_BYTES = 2**26
_AMPLE_PIECE_BYTES = 2**32


class _NewNodes(NamedTuple):
    ids: pa.Array
    file_rows: NDArray[np.intp]
    """The row of each in `prepared`, whose last row is zeros."""
    prepared: NDArray[np.float16]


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


def assign_files(folder: RunFolder, inputs: Inputs, flags: Ingest, resources: Resources) -> pa.RecordBatch:
    """New nodes are the ids in any file that the run does not have. Columns are as in the run, unless flagged."""
    assigner, known, ingested = Assigner.open(folder), NODE_IDS.open(folder), folder.results.ingest
    leveller, levels = level_assigner(folder) if folder.record("levels") else None, []
    chosen = flags.model_dump(exclude_defaults=True) | {"bipartite": bool(known.sources)}
    flags = folder.job.settings.ingest.model_copy(update=chosen)
    files = _feature_files(inputs, flags, assigner, ingested)
    _require_inputs(assigner, inputs.edges, next((source for source, _ in files if source), None))
    with library_threads(resources.threads), ExitStack() as stack:
        budget, sides, ends = _Budget(resources), list[_NewNodes](), []
        networks = _read_edges(inputs.edges, flags, assigner, known, budget) if inputs.edges else []
        linked = [network.ids.filter(rows < 0) for network, rows in networks]  # type: ignore[union-attr]
        linked = linked or [pa.array([], pa.int64())] * len(files)
        for side, (source, id_column) in enumerate(files):
            new = _NewNodes(linked[side], np.zeros(len(linked[side]), np.intp), np.zeros((1, 0), np.float16))
            if source:
                preparer, spool = (assigner.sides or [assigner])[side].preparer, stack.enter_context(TemporaryFile())
                new = _read_features(source, id_column, preparer, known, side, linked[side], spool, budget)
                if known.sources and ingested.role_of(0) == ingested.role_of(1):
                    new = _own_rows(new, known, side, linked)
                new = _with_bare(new, linked[side], inputs.edges, source)
            if networks:
                first = assigner.nodes + sum(len(each.ids) for each in sides)
                ends.append(numbered_edges(*networks[side], Nodes(len(new.ids), new.ids), first))
            sides.append(new)
        if not (count := sum(len(new.ids) for new in sides)):
            raise InputError(
                f"{next(source for source, _ in files if source)} has no new nodes: the run already has all of its ids."
            )
        links = Links(ends[0].sources, ends[-1].targets, ends[0].weights) if ends else NO_LINKS
        is_target = np.arange(count) >= len(sides[0].ids)
        del networks, linked
        pa.default_memory_pool().release_unused()
        # A node's score for a cluster takes half the memory of a value of its embedding.
        width = assigner.centres.shape[1] + bool(assigner.feature_model) * len(assigner.centres) // 2
        pieces, clusters, confidence = Pieces(links, assigner.nodes, count, width), [], []
        for held, own, among in pieces.within(min(resources.spare_bytes(), _AMPLE_PIECE_BYTES)):
            parts = np.split(held, [np.count_nonzero(~is_target[held])])
            parts[1] = parts[1] - len(sides[0].ids)
            both = stacked([new.prepared[new.file_rows[part]] for new, part in zip(sides, parts, strict=False)])
            rows = both if both.size else None
            edges_among = combined(among, ingested.repeats)
            placed = assigner.assign(len(held), rows, edges_among, resources.threads, is_target[held])
            if leveller:
                levels.append(leveller.place(placed.clusters, placed.embeddings, rows, edges_among)[own].copy())
            clusters.append(placed.clusters[own].copy())
            confidence.append(placed.confidence[own].copy())
            del placed, both, rows, edges_among
    answers = {
        "cluster": cluster_ids(folder.store("cluster"))[np.concatenate(clusters)],
        "confidence": np.concatenate(confidence),
    }
    answers |= level_columns(np.concatenate(levels)) if levels else {}
    types = {"node_type": known.types(known.sources * is_target)} if known.sources else {}
    return pa.record_batch({"node_id": _typed([new.ids for new in sides], known), **types, **answers})


def _feature_files(
    inputs: Inputs, flags: Ingest, assigner: Assigner, ingested: IngestResult
) -> list[tuple[str | None, str | None]]:
    """For each side, the new nodes' features and their id column. One kind of node is one side."""
    sources = [inputs.source_features, inputs.target_features]
    if not assigner.sides:
        if any(sources):
            raise InputError("The run has one kind of node, so give the new nodes' features as --features.")
        return [(inputs.features, flags.id_column or ingested.id_column)]
    roles = [ingested.role_of(side) if own.preparer else None for side, own in enumerate(assigner.sides)]
    if inputs.features:
        if len(set(roles) - {None}) != 1:
            raise InputError(
                "The run has no one table of features. Give --source-features, --target-features or neither."
            )
        sources = [source or (role and inputs.features) for source, role in zip(sources, roles, strict=True)]
    for source, role, name in zip(sources, roles, ingested.shape.node_types, strict=True):
        if source and not role:
            raise InputError(f"The run used no features of its {name} nodes, so leave out {source}.")
    columns = {file.role: file.id_column for file in ingested.feature_files}
    asked = flags.id_column if len(set(filter(None, sources))) == 1 else None
    return [(source, asked or columns.get(role or "")) for source, role in zip(sources, roles, strict=True)]


def _own_rows(new: _NewNodes, known: NodeIds, side: int, linked: list[pa.Array]) -> _NewNodes:
    """Of a table that describes both sides. A node that no edge names counts as a source."""
    is_target = Nodes(len(linked[1]), linked[1]).find(new.ids) >= 0
    is_own = (is_target == side) & (known.find(new.ids, 1 - side) < 0)
    return _NewNodes(new.ids.filter(is_own), new.file_rows[is_own], new.prepared)


def _with_bare(new: _NewNodes, linked: pa.Array, edges: str | None, features: str) -> _NewNodes:
    """Add the new nodes of the edges that have no features."""
    bare = linked.filter(Nodes(len(new.ids), new.ids).find(linked) < 0)
    if len(bare) and len(bare) == len(linked):
        raise InputError(
            f"No new node of {edges} has a row in {features}. The edges have new ids like "
            f"{linked[:3].to_pylist()}, and the features have {new.ids[:3].to_pylist()}."
        )
    if len(bare):
        progress.say(f"{len(bare):,} new nodes have no features, and are placed by their edges")
    file_rows = np.pad(new.file_rows, (0, len(bare)), constant_values=len(new.prepared) - 1)
    return _NewNodes(pa.concat_arrays(alike(new.ids, bare)), file_rows, new.prepared)


def _require_inputs(assigner: Assigner, edges: str | None, features: str | None) -> None:
    if assigner.encoder and (edges or not features):
        raise InputError("The run clustered features alone. Give the new nodes' --features, and no --edges.")
    if not assigner.preparer and (features or not edges):
        raise InputError("The run clustered a graph alone. Give the new nodes' --edges, and no --features.")
    if not (edges or (features and (assigner.encoder or assigner.smoothing))):
        raise InputError("Give the new nodes' --edges, and their --features if they have any.")


def _read_edges(
    source: str, flags: Ingest, assigner: Assigner, known: NodeIds, budget: _Budget
) -> list[tuple[Network, NDArray[Any]]]:
    """For each side, the edges, and for each of their ids the run's node or -1."""
    edges = open_edges(str(Path(source).expanduser()), flags)
    if known.sources and [side_named(name, known.node_types) for name in edges.node_types] == [1, 0]:
        first, second = edges.node_types  # the columns stand in the other order
        swapped = flags.model_copy(update={"source_column": second, "target_column": first})
        edges = open_edges(edges.source, swapped)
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
    sides = [network.side(0), network.side(1)] if known.sources else [network]
    sides[0] = replace(sides[0], edges=sides[0].edges._replace(weights=network.edges.weights))
    found = [known.find(own.ids, side) for side, own in enumerate(sides)]
    rows = np.concatenate(found)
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
    return list(zip(sides, found, strict=True))


def _read_features(
    source: str,
    id_column: str | None,
    preparer: Preparer | None,
    known: NodeIds,
    side: int,
    linked: pa.Array,
    spool: BinaryIO,
    budget: _Budget,
) -> _NewNodes:
    """The new nodes of one side that have features. `linked` are its new ids in the edges."""
    assert preparer
    parts, count, text_bytes = [], 0, 0
    for ids, rows in preparer.rows(Path(source).expanduser(), None if id_column == "none" else id_column):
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
        nodes = known.sources if known.sources and not side else known.blocks.rows - known.sources
        file_rows = np.arange(_known_rows_above(source, count, nodes, linked), count)
        return _NewNodes(Nodes(len(file_rows), None, nodes).names(), file_rows, prepared)
    ids = pa.concat_arrays(alike(*parts))
    if (twice := first_repeat(ids)) is not None:
        raise InputError(f"{source}, data row {twice + 1}: the id {ids[twice]} has a row already.")
    is_new = known.find(ids, side) < 0
    if not is_new.all():
        progress.say(f"{np.count_nonzero(~is_new):,} rows are of nodes that the run has; they keep their clusters")
    return _NewNodes(ids.filter(is_new), np.flatnonzero(is_new), prepared)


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


def _typed(ids: list[pa.Array], known: NodeIds) -> pa.Array:
    """Whole numbers where the run's ids are, and nothing of the new ones would be lost."""
    text = pa.concat_arrays([own.cast(pa.string()) for own in ids])
    return text if known.type == pa.string() or (numbers := integers(text)) is None else pa.array(numbers)
