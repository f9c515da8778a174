"""Graphs that are held in memory, and how their nodes line up with the rows of X."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.graph.new_nodes import NO_LINKS, Links
from graphshoal.errors import InputError
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers.adjacency import is_dense
from graphshoal.storage.readers.edges import HEAVIEST, open_edges
from graphshoal.storage.readers.frames import as_ids, as_table, comes_from, index_ids, untensored
from graphshoal.storage.readers.roles import NONE
from graphshoal.storage.scratch.spill import Spill


@dataclass(frozen=True)
class Network:
    links: Links
    """Places in `names`, or without names the nodes' numbers."""
    names: pa.Array | None = None
    nodes: int | None = None
    """Stated by a matrix or a graph object, whose nodes then have an order; an edge list has neither."""
    positional: bool = False
    """Whether the numbers are rows of X even where X has ids."""


def is_data(value: Any) -> bool:
    """PyTorch Geometric's `Data`."""
    return hasattr(value, "edge_index") and hasattr(value, "num_nodes")


def is_graph(value: Any) -> bool:
    return is_data(value) or _is_networkx(value) or comes_from(value, "igraph")


def _is_networkx(value: Any) -> bool:
    """A graph, and not one of its views of edges."""
    return comes_from(value, "networkx") and hasattr(value, "edges")


def read_network(graph: Any, flags: Ingest, spill: Spill, known: int, count: int | None) -> Network:
    """`known` nodes have been fitted, and `count` more are the rows of X."""
    weight = flags.weight_column or "weight"
    weights: NDArray[Any] | None
    if is_data(graph):
        sources, targets = untensored(graph.edge_index)
        links = Links(sources, targets, untensored(getattr(graph, "edge_weight", None)))
        network = Network(links, nodes=int(graph.num_nodes), positional=True)
    elif _is_networkx(graph):
        places = {node: place for place, node in enumerate(graph)}
        ends = [(places[a], places[b], value) for a, b, value in graph.edges(data=weight, default=1)]
        sources, targets, weights = np.array(ends, np.float64).reshape(-1, 3).T
        links = Links(sources.astype(np.int64), targets.astype(np.int64), weights)
        network = Network(links, as_ids(list(places)), len(places))
    elif comes_from(graph, "igraph"):
        sources, targets = np.array(graph.get_edgelist(), np.int64).reshape(-1, 2).T
        weights = np.array(graph.es[weight], np.float64) if weight in graph.es.attributes() else None
        names = as_ids(graph.vs["name"]) if "name" in graph.vs.attributes() else None
        network = Network(Links(sources, targets, weights), names, graph.vcount(), positional=names is None)
    elif comes_from(graph, "pandas") and graph.ndim == 2 and len(graph) > 2 and graph.index.equals(graph.columns):
        names = index_ids(graph)
        network = replace(_adjacency(graph.to_numpy(np.float64), 0, None), names=names, positional=False)
    elif (table := as_table(graph, "graph")) is not None:
        return _edge_list(spill.write("graph", table), flags)
    else:
        values, listed = _as_array(graph)
        if 0 in values.shape:
            return Network(NO_LINKS)
        if listed or not _is_adjacency(values, known, count):
            if (listed or values.dtype.kind in "OU") and values.ndim == 2 and values.shape[1] == 3:
                values = pa.table(
                    list((values.astype(str) if values.dtype == object else values).T),
                    names=["source", "target", "weight"],
                )
            elif values.dtype == object:
                values = values.astype(str)
            elif values.dtype.kind == "i" and values.ndim == 2 and 2 in values.shape:
                ends = values.astype(np.result_type(values.dtype, np.int32), copy=False)
                return Network(Links(*(ends.T if ends.shape[1] == 2 else ends)))
            return _edge_list(spill.write("graph", values), flags)
        network = _adjacency(values, known, count)
    sources, targets, weights = network.links
    if weights is not None:
        if flags.weight_column == NONE:
            sources, targets, weights = sources[weights != 0], targets[weights != 0], None
        elif len(bad := np.flatnonzero(~((weights >= 0) & (weights <= np.float64(HEAVIEST))))):
            raise InputError(f"graph, edge {bad[0]}: the weight {weights[bad[0]]} is not from 0 to {HEAVIEST:g}.")
        elif weights.dtype.kind != "b":
            weights = weights.astype(np.float32, copy=False)
    return Network(Links(sources, targets, weights), network.names, network.nodes, network.positional)


def _as_array(graph: Any) -> tuple[Any, bool]:
    """Also whether it is a list of tuples, in which each is one edge however few there are."""
    if sparse.issparse(graph := untensored(graph)) or isinstance(graph, np.ndarray):
        return graph if sparse.issparse(graph) else np.asarray(graph), False
    if (isinstance(graph, str | Mapping) and not comes_from(graph, "networkx")) or not isinstance(graph, Iterable):
        raise InputError(
            f"graph is a {type(graph).__name__}, not a matrix, a list of edges or a graph object. "
            "For files, use graphshoal.run."
        )
    edges = graph if isinstance(graph, Sequence) else list(graph)
    if isinstance(edges, list) and edges and isinstance(edges[0], tuple) and len(edges[0]) in (2, 3):
        if bad := [at for at, edge in enumerate(edges) if len(edge) != len(edges[0]) or isinstance(edge[-1], dict)]:
            raise InputError(f"graph, edge {bad[0]}: {edges[bad[0]]}. Give all as (a, b), or all as (a, b, weight).")
        return np.asarray(edges), True
    return np.asarray(edges), False


def _is_adjacency(values: Any, known: int, count: int | None) -> bool:
    if sparse.issparse(values):
        return True
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        return False
    if min(values.shape) > 3 or is_dense(values):
        return True
    # With 2 or 3 rows it could be an edge list too, so X must confirm the shape.
    return count is not None and values.shape[1] > 2 and _stated(values.shape, known, count) == known + count


def _stated(shape: tuple[int, int], known: int, count: int | None) -> int | None:
    """How many nodes a matrix is about. Its rows are all nodes, or only the new ones."""
    rows, columns = shape
    if known and columns in (known, known + rows) and count in (None, rows):
        return known + rows
    return rows if rows == columns else None


def _adjacency(matrix: Any, known: int, count: int | None) -> Network:
    if matrix.ndim != 2 or (nodes := _stated(matrix.shape, known, count)) is None:
        wanted = f"has a row for each new node and a column for each of the {known:,} known ones" if known else ""
        raise InputError(f"graph has shape {matrix.shape}, but an adjacency matrix {wanted or 'is square'}.")
    entries = sparse.coo_array(matrix if sparse.issparse(matrix) else matrix.astype(np.float32, copy=False))
    return Network(Links(entries.row + (nodes - matrix.shape[0]), entries.col, entries.data), None, nodes, True)


def _edge_list(source: str, flags: Ingest) -> Network:
    batches = list(open_edges(source, flags).batches())
    if not batches:
        return Network(NO_LINKS)
    parts = [batch.sources for batch in batches] + [batch.targets for batch in batches]
    is_numbered = all(pa.types.is_integer(part.type) and pc.max(part).as_py() < 2**63 for part in parts)
    ends = pa.concat_arrays([part.cast(pa.int64() if is_numbered else pa.large_string()) for part in parts])
    weights = None if batches[0].weights is None else np.concatenate([np.asarray(b.weights) for b in batches])
    if not is_numbered:
        return _named(ends, weights)
    sources, targets = np.asarray(ends).reshape(2, -1)
    return Network(Links(sources, targets, weights))


def _named(ends: pa.Array, weights: NDArray[Any] | None) -> Network:
    """`ends` has all sources and then all targets."""
    low, high = (end.as_py() for end in pc.min_max(ends).values()) if ends.type == pa.int64() else (None, None)
    if low is not None and high is not None and high - low < 2 * len(ends):  # a table is quicker than hashing
        codes, used = np.asarray(ends) - low, np.zeros(high - low + 1, np.bool_)
        used[codes] = True
        names, ranks = pa.array(np.flatnonzero(used) + low), np.cumsum(used, dtype=np.int32) - 1
    else:
        coded = ends.dictionary_encode()
        order, ranks = pc.sort_indices(coded.dictionary), np.empty(len(coded.dictionary), np.int32)
        ranks[np.asarray(order)] = np.arange(len(ranks))
        names, codes = coded.dictionary.take(order), np.asarray(coded.indices)
    sources, targets = ranks[codes].reshape(2, -1)
    return Network(Links(sources, targets, weights), names)


@dataclass(frozen=True)
class Nodes:
    """So many nodes, which go by `ids` or else by their numbers."""

    count: int
    ids: pa.Array | None = None

    def names(self, first: int = 0) -> pa.Array:
        return pa.array(np.arange(first, first + self.count)) if self.ids is None else self.ids


def line_up(network: Network, known: Nodes, rows: Nodes | None) -> tuple[Nodes, Links]:
    """The nodes that follow the `known` ones, in the order of the `rows` of X, and the edges by node number."""
    links, names = network.links, network.names
    is_named = known.ids is not None or (rows is not None and rows.ids is not None)
    if network.positional:
        assert network.nodes is not None
        if rows and known.count + rows.count != network.nodes:
            raise InputError(
                f"X has {rows.count:,} rows, but graph has {network.nodes - known.count:,} nodes for them."
            )
        if rows and _is_shuffled(rows.ids, known.count):
            raise InputError(
                "X's ids are graph's row numbers, but in another order. Sort X by id if node i is the one with id i, "
                "or drop the ids, as with reset_index(drop=True), if it is row i."
            )
        rows = rows or Nodes(network.nodes - known.count)
        return rows, _within(links, known.count + rows.count)
    if names is None:
        if not is_named and (rows := rows or _numbered(links, known.count)):
            return rows, _within(links, known.count + rows.count)
        return line_up(_named(pa.array(np.concatenate(links[:2], dtype=np.int64)), links.weights), known, rows)
    others = names.filter(_find(names, known.names()) < 0)
    if rows is None or rows.ids is None:
        count = rows.count if rows else len(others)
        is_numbered = known.ids is None and (_find(others, Nodes(count).names(known.count)) >= 0).all()
        if not is_numbered and rows and (network.nodes is None or len(others) != count):
            raise InputError(
                f"The {count:,} rows of X cannot be matched with the {len(others):,} nodes of graph that need one, "
                f"such as {others[:3].to_pylist()}. Give X as a data frame whose index holds their ids."
            )
        if rows and _is_shuffled(others, known.count + 1):
            raise InputError(
                "graph numbers its nodes from 1, and holds them in another order. "
                "Give X as a data frame whose index holds their ids."
            )
        rows = Nodes(count, None if is_numbered else others)
    everyone = pa.concat_arrays(_alike(known.names(), rows.names(known.count)))
    if len(everyone.unique()) < len(everyone):
        repeats = pc.value_counts(everyone)
        twice = repeats.field("values").filter(pc.greater(repeats.field("counts"), 1))[0]
        raise InputError(f"The id {twice} stands for two nodes{', or was already fitted' * bool(known.count)}.")
    if ((places := _find(names, everyone)) < 0).any():
        raise InputError(
            f"graph names nodes that X has no row for, such as {names.filter(places < 0)[:3].to_pylist()}; "
            f"X has ids like {rows.names()[:3].to_pylist()}. Add rows for them, with empty cells if need be."
        )
    return rows, Links(places[links.sources], places[links.targets], links.weights)


def _is_shuffled(ids: pa.Array | None, first: int) -> bool:
    """Whether ids are the numbers from `first` on, out of order."""
    if ids is None or not pa.types.is_integer(ids.type):
        return False
    in_order = np.arange(first, first + len(ids))
    return np.array_equal(np.sort(ids), in_order) and not np.array_equal(ids, in_order)


def _numbered(links: Links, known: int) -> Nodes | None:
    """As in a file, edges number their new nodes up to the largest id if they use at least half of those."""
    count = max(known, *(int(ends.max(initial=-1)) + 1 for ends in links[:2])) - known
    if min(ends.min(initial=0) for ends in links[:2]) < 0 or count > 4 * len(links.sources):
        return None
    used = np.zeros(known + count, np.bool_)
    used[links.sources] = used[links.targets] = True
    return Nodes(count) if 2 * np.count_nonzero(used[known:]) >= count else None


def _alike(*parts: pa.Array) -> list[pa.Array]:
    """Ids are compared as text, which for whole numbers is the same as comparing those."""
    kind = pa.int64() if all(pa.types.is_signed_integer(part.type) for part in parts) else pa.large_string()
    return [part.cast(kind) for part in parts]


def _find(ids: pa.Array, among: pa.Array) -> NDArray[np.int32]:
    return np.asarray(pc.index_in(*_alike(ids, among)).fill_null(-1))


def _within(links: Links, nodes: int) -> Links:
    for ends in links[:2]:
        if len(ends) and not 0 <= ends.min() <= ends.max() < nodes:
            bad = np.argmax((ends < 0) | (ends >= nodes))
            raise InputError(f"graph, edge {bad}: there is no node {ends[bad]}, only 0 to {nodes - 1}.")
    return links
