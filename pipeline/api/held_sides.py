"""The estimators on two kinds of node. The pipeline gets a matrix with a row for each source and a column for each
target, and its results are put back in the order of the user's nodes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.validation import check_array

from graphshoal.compute.graph.new_nodes import Links
from graphshoal.errors import InputError
from graphshoal.pipeline.api.alignment import Nodes, line_up
from graphshoal.pipeline.api.summaries import display_names
from graphshoal.settings import Inputs, Settings
from graphshoal.storage.readers.cells import alike
from graphshoal.storage.readers.frames import Frame, as_table, index_ids, untensored
from graphshoal.storage.readers.names import NONE, plain, require_on_a_side
from graphshoal.storage.readers.networks import Network
from graphshoal.storage.readers.node_types import question, side_named
from graphshoal.storage.scratch.spill import Spill
from graphshoal.wording import Flag

Mask = NDArray[np.bool_]
ROLES = "source_features", "target_features"


@dataclass(frozen=True)
class Sides:
    node_types: tuple[str, str]
    is_target: Mask
    """For each node, in the user's order."""
    nodes: tuple[Nodes, ...] = ()
    """Of each side, where each has ids of its own. Empty where all nodes were given as one list."""
    frames: tuple[Frame | None, ...] = ()
    names: pa.Array | None = None
    """The display names in their tables."""

    @property
    def order(self) -> NDArray[np.intp]:
        """The user's node at each of the pipeline's places."""
        return np.argsort(self.is_target, kind="stable")

    def adjacency(self, links: Links) -> Any:
        """From links that lead from sources to targets."""
        places = np.where(self.is_target, np.cumsum(self.is_target), np.cumsum(~self.is_target)) - 1
        weights = np.ones(len(links.sources), np.bool_) if links.weights is None else links.weights
        shape = np.count_nonzero(~self.is_target), np.count_nonzero(self.is_target)
        return sparse.coo_array((weights, (places[links.sources], places[links.targets])), shape=shape)


def has_own_ids(network: Network, asked: bool | None, given: list[Any], X: Any) -> bool:
    """Whether each side is lined up with its features apart. Otherwise all nodes are one list, as in a plain graph."""
    if network.sizes or any(each is not None for each in given):
        if asked is False:
            raise InputError("source_features and target_features are for two kinds of node, but bipartite is False.")
        return True
    if asked is False or network.positional:
        return False
    if network.shares_ids():
        if network.names_differ and not asked:
            raise question("graph", network.node_types)
        return bool(asked)
    linked = len(np.unique(np.concatenate(network.edges[:2])))
    is_named = (table := as_table(X, "X")) is not None and _named_side(network, table, X) is not None
    return bool(asked or network.names_differ) and (is_named or (hasattr(X, "shape") and X.shape[0] < linked))


def sides_of_list(network: Network, nodes: Nodes, links: Links, asked: bool | None) -> Sides | None:
    """The sides of one list of nodes, if the graph marks them or no node is at both ends."""
    if (
        asked is False
        or not len(links.sources)
        or (network.nodes is not None and network.is_target is None and not asked)
    ):
        return None
    is_source, is_target = np.zeros((2, nodes.count), np.bool_)
    is_source[links.sources] = is_target[links.targets] = True
    if (is_source & is_target).any():
        if asked:
            raise InputError(
                "bipartite=True, but graph does not show which node is of which kind. Give a matrix with a row for "
                "each source and a column for each target, a list of edges, or nodes with a `bipartite` attribute."
            )
        return None
    if network.is_target is not None and network.ids is not None:
        is_target[nodes.find(network.ids)] = network.is_target
    elif not (asked or (is_source | is_target).all()):  # nothing tells the side of a node without edges
        return None
    return Sides(network.node_types, is_target)


def write_sides(
    network: Network, X: Any, given: list[Any], settings: Settings, name_column: str | None, spill: Spill
) -> tuple[Inputs, Sides, Nodes]:
    """The inputs of the pipeline, the sides, and all nodes: the sources and then the targets."""
    given, inputs, frames, nodes, ends = _with_x(network, X, given), {}, [], [], []
    names, columns = [], list[str]()
    for side, (role, features) in enumerate(zip(ROLES, given, strict=True)):
        own, frame, rows = network.side(side), None, None
        if (table := as_table(features, role)) is not None:
            named = [name for name in table.column_names if side_named(name, network.node_types) == side]
            flags = settings.ingest.model_copy(update={"id_column": named[0]} if len(named) == 1 else {})
            frame = Frame.of(table, features, settings.model_copy(update={"ingest": flags}), own.sample_ids(), spill)
        if features is not None:
            values, rows = _rows(features, role, frame)
            inputs[role] = spill.write(role, values)
        found, links = line_up(own, Nodes(0), rows)
        columns += (own_columns := [] if table is None else table.column_names)
        is_there = name_column is not None and plain(name_column) in (*map(plain, own_columns), NONE)
        shown = display_names(table, frame, name_column if is_there else None)
        names.append(pa.nulls(found.count, pa.string()) if shown is None else shown)
        frames.append(frame)
        nodes.append(found)
        ends.append(links.sources)
    require_on_a_side(name_column, columns, Flag.NAME_COLUMN.value)
    sides = Sides(
        network.node_types, np.repeat([False, True], [each.count for each in nodes]), tuple(nodes), tuple(frames)
    )
    sides = replace(sides, names=shown if (shown := pa.concat_arrays(names)).null_count < len(shown) else None)
    edges = spill.write("graph", sides.adjacency(Links(ends[0], nodes[0].count + ends[1], network.edges.weights)))
    everyone = Nodes(len(sides.is_target), pa.concat_arrays(alike(*(each.names() for each in nodes))))
    return Inputs(edges=edges, **inputs), sides, everyone


def new_of_sides(sides: Sides, network: Network, given: list[Any]) -> tuple[list[Any], Mask, Links]:
    """Each side's new features or None; which new nodes are targets, after the sources; and their edges."""
    if network.sizes:  # a row for each new source
        added, columns = network.sizes
        if columns != sides.nodes[1].count:
            raise InputError(
                f"graph has {columns:,} columns, but needs one for each of {sides.nodes[1].count:,} targets."
            )
        edges = network.edges._replace(sources=network.edges.sources + sides.nodes[0].count)
        network = replace(network, edges=edges, sizes=(sides.nodes[0].count + added, columns))
    values, counts, ends, known = [], list[int](), [], len(sides.is_target)
    for side, (role, features) in enumerate(zip(ROLES, given, strict=True)):
        own, rows = (None, None) if features is None else _rows(features, role, sides.frames[side])
        new, links = line_up(network.side(side), sides.nodes[side], rows)
        is_new = links.sources >= sides.nodes[side].count
        first_new = known + sum(counts) - sides.nodes[side].count
        ends.append(links.sources + np.where(is_new, first_new, side * sides.nodes[0].count))
        values.append(own)
        counts.append(new.count)
    return values, np.repeat([False, True], counts), Links(ends[0], ends[1], network.edges.weights)


def new_targets(sides: Sides, links: Links, count: int) -> Mask:
    """In one list of nodes, a new one is of the other side than a fitted neighbour, or else of its column's."""
    known = len(sides.is_target)
    is_target = np.zeros(count, np.bool_)
    is_target[links.targets[links.targets >= known] - known] = True
    for own, other in (links[:2], links[1::-1]):
        chosen = (own >= known) & (other < known)
        is_target[own[chosen] - known] = ~sides.is_target[other[chosen]]
    return is_target


def _rows(features: Any, name: str, frame: Frame | None) -> tuple[Any, Nodes]:
    if frame and (table := as_table(features, name)) is not None:
        return frame.values(table), Nodes(len(table), frame.ids(table, features))
    values = check_array(untensored(features), accept_sparse="csr", input_name=name)
    return values, Nodes(values.shape[0], index_ids(features))


def _named_side(network: Network, table: pa.Table, X: Any) -> int | None:
    names = [*table.column_names, str(getattr(getattr(X, "index", None), "name", "") or "")]
    found = {side_named(name, network.node_types) for name in names} - {None}
    return found.pop() if len(found) == 1 else None


def _with_x(network: Network, X: Any, given: list[Any]) -> list[Any]:
    """X goes to the side that its id column names, or that has as many nodes as it has rows."""
    if X is None:
        return given
    table = as_table(X, "X")
    side = None if table is None else _named_side(network, table, X)
    if side is None:
        rows = len(table) if table is not None else np.shape(X)[0]
        sizes = network.sizes or [len(np.unique(ends)) for ends in network.edges[:2]]
        side = sizes.index(rows) if sizes.count(rows) == 1 else None
    if side is None or given[side] is not None:
        raise InputError("Which side of graph does X describe? Give it as source_features= or target_features=.")
    return [X, given[1]] if side == 0 else [given[0], X]
