"""Write what an estimator's `fit` was given as the files of a run, which knows the nodes only by their places."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.utils.validation import validate_data

from graphshoal import progress
from graphshoal.compute.graph.new_nodes import Links
from graphshoal.pipeline.api import held_sides
from graphshoal.pipeline.api.alignment import Nodes, is_shuffled, line_up
from graphshoal.pipeline.api.held_sides import Sides
from graphshoal.pipeline.api.summaries import display_names
from graphshoal.settings import Inputs, Settings
from graphshoal.storage.readers.frames import Frame, as_table, untensored
from graphshoal.storage.readers.networks import is_data, is_graph, read_network
from graphshoal.storage.scratch.spill import Spill
from graphshoal.storage.single_cell.objects import HeldCells
from graphshoal.storage.single_cell.parts import no_graph


@dataclass(frozen=True)
class HeldInputs:
    inputs: Inputs
    nodes: Nodes
    """In the user's order, like `names`."""
    names: pa.Array | None
    frame: Frame | None
    sides: Sides | None

    @property
    def places(self) -> Any:
        """The index that puts the run's rows in the user's order."""
        return np.argsort(self.sides.order) if self.sides else slice(None)

    def in_run_order(self) -> tuple[pa.Array, pa.Array | None]:
        """The nodes' ids and display names."""
        if not self.sides:
            return self.nodes.names(), self.names
        order = self.sides.order
        return self.nodes.names().take(order), None if self.names is None else self.names.take(order)


def features_and_graph(X: Any, graph: Any) -> tuple[Any, Any]:
    """A graph object may stand in the place of X, and PyTorch Geometric's brings its features along."""
    if graph is None and is_graph(X):
        X, graph = getattr(X, "x", None) if is_data(X) else None, X
    if (cells := HeldCells.of(graph)) and (graph := cells.graph) is None:
        raise no_graph("The AnnData", "leave graph= out")
    return untensored(X), graph


def write_inputs(
    estimator: Any, X: Any, graph: Any, of_sides: list[Any], ids: pa.Array | None, settings: Settings, spill: Spill
) -> HeldInputs:
    """Also sets the estimator's `n_features_in_` and `feature_names_in_`, as scikit-learn asks."""
    for name in ("n_features_in_", "feature_names_in_"):
        estimator.__dict__.pop(name, None)
    table, nodes, frame, edges = as_table(X, "X"), None, None, None
    if table is None and (X is not None or graph is None):
        X = validate_data(estimator, X, accept_sparse="csr", ensure_min_samples=2)
    count = None if X is None else (X if table is None else table).shape[0]
    network = None if graph is None else read_network(graph, settings.ingest, spill, 0, count)
    sides, asked, wanted = None, settings.ingest.bipartite, estimator.name_column or settings.summary.name_column
    if network and held_sides.has_own_ids(network, asked, of_sides, X):
        progress.warn(network.ignored)
        inputs, sides, nodes = held_sides.write_sides(network, X, of_sides, settings, wanted, spill)
        return HeldInputs(inputs, nodes, sides.names, None, sides)
    if table is not None:
        frame = Frame.of(table, X, settings, network.sample_ids() if network else None, spill)
        X, nodes = frame.values(table), Nodes(len(table), frame.ids(table, X))
        estimator.n_features_in_, estimator.feature_names_in_ = len(frame.columns), np.array(frame.columns, object)
    elif count or ids is not None:
        nodes = Nodes(count or len(ids or ()), ids)
    if network:
        progress.warn(network.ignored)
        if nodes and nodes.ids is None and is_shuffled(network.ids, 0):
            progress.warn(["graph: the order of its nodes is not used. Node i has row i of X and of labels_"])
        nodes, links = line_up(network, Nodes(0), nodes)
        sides = held_sides.sides_of_list(network, nodes, links, asked)
        edges = spill.write("graph", sides.adjacency(links) if sides else _adjacency(links, nodes.count))
        if sides and X is not None:
            X = X.take(sides.order) if isinstance(X, pa.Table) else X[sides.order]
    assert nodes
    inputs = Inputs(edges=edges, features=None if X is None else spill.write("X", X))
    return HeldInputs(inputs, nodes, display_names(table, frame, wanted), frame, sides)


def _adjacency(links: Links, nodes: int) -> Any:
    weights = np.ones(len(links.sources), np.bool_) if links.weights is None else links.weights
    return sparse.coo_array((weights, links[:2]), shape=(nodes, nodes))
