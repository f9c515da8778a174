"""How the nodes of a graph line up with rows of features, and with the nodes that a run already has."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.compute.graph.new_nodes import Links
from graphshoal.errors import InputError
from graphshoal.storage.readers.cells import alike
from graphshoal.storage.readers.edges import NamedEdges
from graphshoal.storage.readers.networks import Network


@dataclass(frozen=True)
class Nodes:
    """So many nodes, which go by `ids` or else by their numbers from `first`."""

    count: int
    ids: pa.Array | None = None
    first: int = 0

    def names(self) -> pa.Array:
        return pa.array(np.arange(self.first, self.first + self.count)) if self.ids is None else self.ids

    def find(self, ids: pa.Array) -> NDArray[np.int32]:
        return np.asarray(pc.index_in(*alike(ids, self.names())).fill_null(-1))


def numbered_edges(network: Network, known_rows: NDArray[Any], new: Nodes, first: int) -> Links:
    """The edges by node number, where the `new` nodes count from `first`. `known_rows` has -1 for a new id."""
    assert network.ids is not None
    others = network.ids.filter(known_rows < 0)
    if ((places := new.find(others)) < 0).any():
        raise InputError(
            f"graph names nodes that X has no row for, such as {others.filter(places < 0)[:3].to_pylist()}; "
            f"X has ids like {new.names()[:3].to_pylist()}. Add rows for them, with empty cells if need be."
        )
    numbers = known_rows.astype(np.int32)
    numbers[known_rows < 0] = first + places
    return Links(numbers[network.edges.sources], numbers[network.edges.targets], network.edges.weights)


def first_repeat(ids: pa.Array) -> int | None:
    codes = np.asarray(ids.dictionary_encode().indices)
    return next(iter(np.flatnonzero(codes != np.arange(len(ids))).tolist()), None)


def line_up(network: Network, known: Nodes, rows: Nodes | None) -> tuple[Nodes, Links]:
    """The nodes that follow the `known` ones, in the order of the `rows` of X, and the edges by node number."""
    links, first = Links(*network.edges), known.count
    if network.positional:
        assert network.nodes is not None
        if rows is not None and first + rows.count != network.nodes:
            raise InputError(f"X has {rows.count:,} rows, but graph has {network.nodes - first:,} nodes for them.")
        if rows is not None and is_shuffled(rows.ids, first):
            raise InputError(
                "X's ids are graph's row numbers, but in another order. Sort X by id if node i is the one with id i, "
                "or drop the ids, as with reset_index(drop=True), if it is row i."
            )
        return rows or Nodes(network.nodes - first), _within(links, network.nodes)
    if network.ids is None:
        if known.ids is None and (rows is None or rows.ids is None) and (found := rows or _numbered(links, first)):
            return found, _within(links, first + found.count)
        network = Network.of_batches([NamedEdges(pa.array(links.sources), pa.array(links.targets), links.weights)])
    if network.ids is None:  # there are no edges
        return rows or Nodes(0), links
    known_rows = known.find(network.ids)
    if rows is None or rows.ids is None:
        rows = _without_ids(network, network.ids.filter(known_rows < 0), known, rows)
    everyone = pa.concat_arrays(alike(known.names(), rows.names()))
    if (twice := first_repeat(everyone)) is not None:
        raise InputError(f"The id {everyone[twice]} stands for two nodes{', or was already fitted' * bool(first)}.")
    return rows, numbered_edges(network, known_rows, rows, first)


def is_shuffled(ids: pa.Array | None, first: int) -> bool:
    """Whether ids are the numbers from `first` on, out of order."""
    if ids is None or not pa.types.is_integer(ids.type):
        return False
    in_order = np.arange(first, first + len(ids))
    return np.array_equal(np.sort(ids), in_order) and not np.array_equal(ids, in_order)


def _without_ids(network: Network, others: pa.Array, known: Nodes, rows: Nodes | None) -> Nodes:
    """The new nodes where X gives them no ids: its rows' numbers, or else the graph's `others` in their order."""
    numbered = Nodes(len(others) if rows is None else rows.count, None, known.count)
    places = numbered.find(others)
    if known.ids is None and (places >= 0).all() and (rows is not None or (np.diff(places) > 0).all()):
        return numbered
    if rows is not None and (network.nodes is None or len(others) != rows.count):
        raise InputError(
            f"The {rows.count:,} rows of X cannot be matched with the {len(others):,} nodes of graph that need one, "
            f"such as {others[:3].to_pylist()}. Give X as a data frame whose index holds their ids."
        )
    if rows is not None and is_shuffled(others, known.count + 1):
        raise InputError(
            "graph numbers its nodes from 1, and holds them in another order. "
            "Give X as a data frame whose index holds their ids."
        )
    return Nodes(len(others), others)


def _numbered(links: Links, known: int) -> Nodes | None:
    """As in an npy file, edges number their new nodes up to the largest id if they use at least half of those."""
    count = max(known, *(int(ends.max(initial=-1)) + 1 for ends in links[:2])) - known
    if min(ends.min(initial=0) for ends in links[:2]) < 0 or count > 4 * len(links.sources):
        return None
    used = np.zeros(known + count, np.bool_)
    used[links.sources] = used[links.targets] = True
    return Nodes(count) if 2 * np.count_nonzero(used[known:]) >= count else None


def _within(links: Links, nodes: int) -> Links:
    for ends in links[:2]:
        if len(ends) and not 0 <= ends.min() <= ends.max() < nodes:
            bad = np.argmax((ends < 0) | (ends >= nodes))
            raise InputError(f"graph, edge {bad}: there is no node {ends[bad]}, only 0 to {nodes - 1}.")
    return links
