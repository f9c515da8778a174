"""Graphs that are held in memory: matrices, edge lists, and the objects of NetworkX, igraph and PyTorch Geometric."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers import names
from graphshoal.storage.readers.adjacency import is_biadjacency, is_dense, require_two_sides
from graphshoal.storage.readers.cells import alike, integers
from graphshoal.storage.readers.edges import (
    Edges,
    NamedEdges,
    checked_weights,
    open_edges,
    require_weights,
    unused_note,
)
from graphshoal.storage.readers.frames import as_ids, as_table, comes_from, index_ids, untensored
from graphshoal.storage.readers.node_types import UNNAMED
from graphshoal.storage.readers.sources import EdgeBatch
from graphshoal.storage.scratch.spill import Spill
from graphshoal.wording import Flag

_NO_EDGES = EdgeBatch(np.empty(0, np.int32), np.empty(0, np.int32))


@dataclass(frozen=True)
class Network:
    edges: EdgeBatch
    """Places in `ids`, or without ids the nodes' numbers."""
    ids: pa.Array | None = None
    nodes: int | None = None
    """Stated by a matrix or a graph object, whose nodes then have an order; an edge list has neither."""
    positional: bool = False
    """Whether the numbers are rows of X even where X has ids."""
    ignored: tuple[str, ...] = ()
    """Notes on what the object holds but the graph does not use."""
    sizes: tuple[int, int] | None = None
    """Of a matrix between two kinds of node, whose sources and targets are each numbered from 0."""
    node_types: tuple[str, str] = UNNAMED
    names_differ: bool = False
    is_target: NDArray[np.bool_] | None = None
    """For each node of a graph object that marks two kinds. Its edges then lead from sources to targets."""

    def shares_ids(self) -> bool:
        return bool(np.isin(self.edges.sources, self.edges.targets).any())

    def side(self, side: int) -> "Network":
        """The nodes of the sources (0) or the targets (1), with that end of each edge as a loop."""
        ends = (self.edges.sources, self.edges.targets)[side]
        if self.sizes:
            return Network(EdgeBatch(ends, ends), None, self.sizes[side], True)
        if self.ids is None:
            return Network(EdgeBatch(ends, ends))
        is_own = np.zeros(len(self.ids), np.bool_) if self.is_target is None else self.is_target == side
        is_own[ends] = True
        ends, ids = (np.cumsum(is_own, dtype=np.int32) - np.int32(1))[ends], self.ids.filter(is_own)
        return Network(EdgeBatch(ends, ends), ids, None if self.is_target is None else len(ids))

    def sample_ids(self) -> set[str] | None:
        if self.positional:
            return None
        ids = pa.array(np.concatenate([ends[:5000] for ends in self.edges[:2]])) if self.ids is None else self.ids
        return set(map(str, ids[:100_000].to_pylist()))

    @classmethod
    def of_file(
        cls, edges: Edges, require_room: Callable[[int, int], None] = lambda ids, text_bytes: None
    ) -> "Network":
        is_text = bool(edges.table and edges.table.text)
        batches = (NamedEdges(_compact(a, is_text), _compact(b, is_text), c) for a, b, c in edges.batches())
        network = cls.of_batches(batches, require_room)
        ignored = *edges.ignored, *(edges.table.skipped() if edges.table else ())
        return replace(network, ignored=ignored, node_types=edges.node_types, names_differ=edges.names_differ)

    @classmethod
    def of_batches(
        cls, batches: Iterable[NamedEdges], require_room: Callable[[int, int], None] = lambda ids, text_bytes: None
    ) -> "Network":
        """With the ids in ascending order, as in a run. `require_room` is told how many have been met, and their size.

        Ids are replaced by codes as they come, so that the text of each is held only once.
        """
        ids, waiting, codes, weights = pa.array([], pa.int64()), list[pa.Array](), list[NDArray[Any]](), []
        for batch in chain(batches, [None]):
            if batch and len(batch.sources):
                waiting += batch[:2]
                weights += [] if batch.weights is None else [batch.weights.astype(np.float32)]
            if waiting and (batch is None or sum(map(len, waiting)) > len(ids) // 2):
                require_room(len(ids), ids.nbytes)
                coded = pa.chunked_array(alike(ids, *waiting)).dictionary_encode()
                indices = [np.asarray(chunk.indices) for chunk in coded.chunks]
                ids, codes, waiting = coded.chunks[-1].dictionary, codes + indices[-len(waiting) :], []
        if not codes:
            return cls(_NO_EDGES)
        require_room(len(ids), ids.nbytes)
        order, ranks = pc.sort_indices(ids), np.empty(len(ids), np.int32)
        ranks[np.asarray(order)] = np.arange(len(ranks))
        sources, targets = (np.concatenate([ranks[part] for part in codes[end::2]]) for end in range(2))
        return cls(EdgeBatch(sources, targets, np.concatenate(weights) if weights else None), ids.take(order))


def is_data(value: Any) -> bool:
    """PyTorch Geometric's `Data`."""
    return hasattr(value, "edge_index") and hasattr(value, "num_nodes")


def is_graph(value: Any) -> bool:
    return is_data(value) or _is_networkx(value) or comes_from(value, "igraph")


def read_network(graph: Any, flags: Ingest, spill: Spill, known: int, count: int | None) -> Network:
    """`known` nodes have been fitted, and `count` more are the rows of X."""
    if is_data(graph):
        ends, weights = untensored(graph.edge_index), untensored(getattr(graph, "edge_weight", None))
        ignored = unused_note("attribute", ["edge_attr"] * (getattr(graph, "edge_attr", None) is not None), "weight")
        network = Network(EdgeBatch(ends[0], ends[1], weights), None, int(graph.num_nodes), True, ignored)
    elif _is_networkx(graph):
        network = _of_networkx(graph, flags)
    elif comes_from(graph, "igraph"):
        ids = as_ids(graph.vs["name"]) if "name" in graph.vs.attributes() else None
        attributes = graph.es.attributes(), [name for name in graph.vs.attributes() if name != "name"]
        network = _of_object(graph.get_edgelist(), ids, graph.vcount(), *attributes, graph.es.__getitem__, flags)
    elif comes_from(graph, "pandas") and graph.ndim == 2 and len(graph) > 2 and graph.index.equals(graph.columns):
        network = replace(_of_matrix(graph.to_numpy(np.float64), 0, None), ids=index_ids(graph), positional=False)
    elif (table := as_table(_with_ends_as_columns(graph), "graph")) is not None:
        return Network.of_file(open_edges(spill.write("graph", table), flags))
    else:
        values, is_listed = _as_array(graph)
        if 0 in values.shape:
            return Network(_NO_EDGES)
        if not is_listed and _is_biadjacency(values, flags, known):
            entries = sparse.coo_array(values if sparse.issparse(values) else values.astype(np.float32, copy=False))
            network = Network(EdgeBatch(entries.row, entries.col, entries.data), positional=True, sizes=values.shape)
            if not flags.bipartite:
                require_two_sides("graph", values.shape, network.edges)
        elif is_listed or not _is_adjacency(values, known, count):
            return _of_edge_array(values, is_listed, flags, spill)
        else:
            network = _of_matrix(values, known, count)
    sources, targets, weights = network.edges
    if weights is not None and flags.weight_column == names.NONE:  # a stored zero is still no edge
        sources, targets, weights = sources[weights != 0], targets[weights != 0], None
    require_weights("graph", weights is not None, flags)
    if weights is not None:
        weights = checked_weights(weights, flags.min_weight, "graph, edge {}".format)
        weights = weights if weights.dtype.kind == "b" else weights.astype(np.float32, copy=False)
    return replace(network, edges=EdgeBatch(sources, targets, weights))


def _with_ends_as_columns(graph: Any) -> Any:
    """pandas' `groupby` and `value_counts` leave the ends in the index. The values of such a series are weights."""
    if not comes_from(graph, "pandas") or not all(isinstance(name, str) for name in graph.index.names):
        return graph
    frame = graph.to_frame("weight") if graph.ndim == 1 and graph.index.nlevels == 2 else graph
    may_be_ends = frame.index.nlevels > 1 or names.is_of_nodes(frame.index.name)
    if frame.ndim == 2 and may_be_ends and not names.has_ends(columns := list(map(str, frame.columns))):
        return frame.reset_index([name for name in frame.index.names if name not in columns])
    return graph


def _is_networkx(value: Any) -> bool:
    """A graph, and not one of its views of edges."""
    return comes_from(value, "networkx") and hasattr(value, "edges")


def _of_networkx(graph: Any, flags: Ingest) -> Network:
    places, edges = {node: place for place, node in enumerate(graph)}, list(graph.edges(data=True))
    on_edges, on_nodes = ({key for *_, data in items for key in data} for items in (edges, graph.nodes(data=True)))

    def values(name: str) -> list[Any]:
        return [data.get(name) for *_, data in edges]

    ends = [(places[a], places[b]) for a, b, _ in edges]
    marks = [str(mark) for _, mark in graph.nodes(data="bipartite")] if flags.bipartite is not False else []
    is_target = np.array(marks) == max(marks) if len(set(marks)) == 2 and "None" not in marks else None
    if is_target is not None and all(is_target[a] != is_target[b] for a, b in ends):
        ends, on_nodes = [(b, a) if is_target[a] else (a, b) for a, b in ends], on_nodes - {"bipartite"}
    else:
        is_target = None
    attributes = sorted(map(str, on_edges)), sorted(map(str, on_nodes))
    network = _of_object(ends, as_ids(list(places)), len(places), *attributes, values, flags)
    return replace(network, is_target=is_target)


def _of_object(
    ends: list[tuple[int, int]],
    ids: pa.Array | None,
    nodes: int,
    on_edges: list[str],
    on_nodes: list[str],
    values: Callable[[str], list[Any]],
    flags: Ingest,
) -> Network:
    """The weight is found among the edges' attributes as among a file's columns. An edge that lacks it weighs 1."""
    weight, weights = names.weight_among(on_edges), None
    if asked := flags.weight_column:
        alike = [name for name in on_edges if names.plain(name) == names.plain(asked)]
        weight = asked if asked in on_edges else alike[0] if alike else None
        if not weight and asked != names.NONE:
            raise InputError(
                f"graph's edges have no attribute {asked!r}, only {on_edges}. Correct {Flag.WEIGHT_COLUMN}."
            )
    if weight:
        try:
            weights = np.array([1 if value is None else value for value in values(weight)], np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"graph: the weights in {weight!r} are not all numbers ({error}).") from None
    ignored = unused_note("attribute", [name for name in on_edges if name != weight], weight)
    if on_nodes:
        ignored += (f"nodes: not used: attribute {', '.join(on_nodes)} (features are given as X)",)
    sources, targets = np.array(ends, np.int64).reshape(-1, 2).T
    return Network(EdgeBatch(sources, targets, weights), ids, nodes, ids is None, ignored)


def _as_array(graph: Any) -> tuple[Any, bool]:
    """Also whether it is a list of tuples, in which each is one edge however few there are."""
    if sparse.issparse(graph := untensored(graph)) or isinstance(graph, np.ndarray):
        return graph if sparse.issparse(graph) else np.asarray(graph), False
    if (isinstance(graph, str | Mapping) and not comes_from(graph, "networkx")) or not isinstance(graph, Iterable):
        raise InputError(
            f"graph is a {type(graph).__name__}, not a matrix, a list of edges or a graph object. "
            "For files, use graphshoal.run."
        )
    if comes_from(graph, "networkx") and callable(graph):  # uncalled, a MultiGraph's view adds each edge's key
        graph = graph()
    edges = graph if isinstance(graph, Sequence) else list(graph)
    if isinstance(edges, list) and edges and isinstance(edges[0], tuple) and len(edges[0]) in (2, 3):
        if bad := [at for at, edge in enumerate(edges) if len(edge) != len(edges[0]) or isinstance(edge[-1], dict)]:
            raise InputError(f"graph, edge {bad[0]}: {edges[bad[0]]}. Give all as (a, b), or all as (a, b, weight).")
        return np.asarray(edges), True
    return np.asarray(edges), False


def _of_edge_array(values: NDArray[Any], is_listed: bool, flags: Ingest, spill: Spill) -> Network:
    """As in an npy file, whole numbers are the nodes' numbers."""
    values = values.astype(str) if values.dtype == object else values
    if values.dtype.kind == "i" and values.ndim == 2 and values.shape[1 if is_listed else np.argmin(values.shape)] == 2:
        require_weights("graph", False, flags)
        ends = values.astype(np.result_type(values.dtype, np.int32), copy=False)
        return Network(EdgeBatch(*(ends.T if ends.shape[1] == 2 else ends)))
    is_triples = is_listed and values.shape[1] == 3
    saved = spill.write("graph", pa.table(list(values.T), ["0", "1", "2"]) if is_triples else values)
    network = Network.of_file(open_edges(saved, flags))
    if network.ids is None or network.ids.type != pa.int64():
        return network
    numbers, (sources, targets, weights) = np.asarray(network.ids), network.edges
    return Network(EdgeBatch(numbers[sources], numbers[targets], weights), ignored=network.ignored)


def _is_biadjacency(values: Any, flags: Ingest, known: int) -> bool:
    if values.ndim != 2 or flags.bipartite is False:
        return False
    is_rectangular = not known and values.shape[0] != values.shape[1]
    return bool(flags.bipartite or is_rectangular) and (sparse.issparse(values) or is_biadjacency(values[:64]))


def _is_adjacency(values: Any, known: int, count: int | None) -> bool:
    if sparse.issparse(values):
        return True
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        return False
    if min(values.shape) > 3 or is_dense(values.shape, values):
        return True
    # With 2 or 3 rows it could be an edge list too, so X must confirm the shape.
    return count is not None and values.shape[1] > 2 and _stated_nodes(values.shape, known, count) == known + count


def _stated_nodes(shape: tuple[int, int], known: int, count: int | None) -> int | None:
    """How many nodes a matrix is about. Its rows are all nodes, or only the new ones."""
    rows, columns = shape
    if known and columns in (known, known + rows) and count in (None, rows):
        return known + rows
    return rows if rows == columns else None


def _of_matrix(matrix: Any, known: int, count: int | None) -> Network:
    if matrix.ndim != 2 or (nodes := _stated_nodes(matrix.shape, known, count)) is None:
        wanted = f"has a row for each new node and a column for each of the {known:,} known ones" if known else ""
        raise InputError(f"graph has shape {matrix.shape}, but an adjacency matrix {wanted or 'is square'}.")
    entries = sparse.coo_array(matrix if sparse.issparse(matrix) else matrix.astype(np.float32, copy=False))
    return Network(EdgeBatch(entries.row + (nodes - matrix.shape[0]), entries.col, entries.data), None, nodes, True)


def _compact(ids: pa.Array, is_text: bool) -> pa.Array:
    """As signed integers, where a file's ids are such."""
    numbers = integers(ids) if is_text or pa.types.is_integer(ids.type) else None
    return ids if numbers is None else pa.array(numbers.astype(np.int64, copy=False))
