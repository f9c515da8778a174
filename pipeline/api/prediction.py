"""What a fitted estimator keeps for `predict`, and how new nodes in memory are lined up with the fitted ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data

from graphshoal import progress
from graphshoal.compute.communities.new_nodes import LevelPlacer
from graphshoal.compute.graph.new_nodes import NO_LINKS, Links
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.errors import InputError
from graphshoal.pipeline.api import held_sides
from graphshoal.pipeline.api.alignment import Nodes, line_up
from graphshoal.pipeline.api.held_inputs import HeldInputs, features_and_graph
from graphshoal.pipeline.api.held_sides import Sides
from graphshoal.pipeline.api.inductive import Assigner, Assignments, stacked
from graphshoal.pipeline.api.new_levels import level_assigner
from graphshoal.pipeline.api.pieces import combined
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers.frames import Frame, as_matrix, as_table, index_ids
from graphshoal.storage.readers.networks import read_network
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.scratch.spill import spilling
from graphshoal.storage.single_cell.objects import HeldCells

Placed = tuple[Assignments, NDArray[Any] | None, Links]
"""With the new nodes' prepared features and their edges, which their levels need."""


@dataclass(frozen=True)
class Predictor:
    """All is in memory and in the user's order of nodes, so it outlives the run's folder and can be pickled."""

    assigner: Assigner
    levels: LevelPlacer
    nodes: Nodes
    frame: Frame | None
    sides: Sides | None
    flags: Ingest

    @classmethod
    def of(cls, folder: RunFolder, given: HeldInputs, flags: Ingest) -> "Predictor":
        levels, places = level_assigner(folder), given.places
        levels = replace(levels, hierarchy=replace(levels.hierarchy, finest=levels.hierarchy.finest[places]))
        return cls(Assigner.open(folder).held(places), levels, given.nodes, given.frame, given.sides, flags)

    def warn_of_unused_columns(self, settings: Settings) -> None:
        tables = [(self.frame, self.assigner)]
        if self.sides and self.sides.nodes:
            tables = list(zip(self.sides.frames, self.assigner.sides, strict=True))
        for frame, assigner in tables:
            if frame:
                progress.warn(frame.unused(assigner.preparer.layout if assigner.preparer else {}, settings))

    def place(self, estimator: Any, X: Any, graph: Any, of_sides: list[Any]) -> Placed:
        X, graph = features_and_graph(X, graph)
        if graph is None and not (self.assigner.encoder or self.assigner.smoothing):
            raise InputError("The estimator places new nodes by their edges. Give them as graph=.")
        threads = Resources.resolve(threads=estimator.threads).threads
        with library_threads(threads):
            if self.sides and self.sides.nodes:
                count, prepared, links, is_target = self._of_sides(self.sides, X, graph, of_sides)
            elif any(features is not None for features in of_sides):
                raise InputError("The estimator was fitted on one list of nodes, so give the new ones' features as X.")
            else:
                count, prepared, links, is_target = self._of_list(estimator, X, graph)
            if not count:
                raise InputError("graph has no new nodes. The clusters of the fitted ones are in labels_.")
            links = combined(links, self.flags.repeats)
            return self.assigner.assign(count, prepared, links, threads, is_target), prepared, links

    def _of_list(self, estimator: Any, X: Any, graph: Any) -> tuple[int, NDArray[Any] | None, Links, Any]:
        assigner, rows, prepared, links = self.assigner, None, None, NO_LINKS
        if graph is not None and assigner.encoder:
            raise InputError("The estimator was fitted without a graph, so it cannot use one now.")
        if X is not None and not hasattr(estimator, "n_features_in_"):
            raise InputError("The estimator was fitted without features, so it cannot use X now.")
        if X is not None or graph is None:
            X, rows = self._new_rows(estimator, X)
            prepared = _prepared(assigner, X, rows.count) if assigner.preparer else None
        if graph is not None:
            rows, links = self._new_links(graph, rows)
        assert rows
        is_target = held_sides.new_targets(self.sides, links, rows.count) if self.sides else None
        if is_target is not None and prepared is not None:  # each side's model scores the words in its own way
            both = stacked([_prepared(side, X, rows.count) for side in assigner.sides])
            prepared = both[np.arange(rows.count) + rows.count * is_target]
        return rows.count, prepared, links, is_target

    def _of_sides(
        self, sides: Sides, X: Any, graph: Any, given: list[Any]
    ) -> tuple[int, NDArray[Any] | None, Links, Any]:
        if X is not None:
            described = [side for side, own in enumerate(self.assigner.sides) if own.preparer]
            if len(described) != 1:
                raise InputError("Which side does X describe? Give it as source_features= or target_features=.")
            given[described[0]] = X
        with spilling() as spill:
            flags = self.flags.model_copy(update={"bipartite": True})
            network = read_network([] if graph is None else graph, flags, spill, len(sides.is_target), None)
            progress.warn(network.ignored)
            values, is_target, links = held_sides.new_of_sides(sides, network, given)
        prepared = stacked(list(map(_prepared, self.assigner.sides, values, np.bincount(is_target, minlength=2))))
        return len(is_target), prepared if prepared.size else None, links, is_target

    def _new_rows(self, estimator: Any, X: Any) -> tuple[Any, Nodes]:
        if cells := HeldCells.of(X):
            return self._new_rows(estimator, cells.features)[0], Nodes(len(cells.ids), cells.ids)
        table, frame = as_table(X, "X"), self.frame
        if frame and table is not None:
            return frame.values(table), Nodes(len(table), frame.ids(table, X))
        if frame and not frame.medians:
            raise InputError("The estimator was fitted on a table that is not all numbers. Give X as such a table.")
        values = validate_data(estimator, X if table is None else as_matrix(table), accept_sparse="csr", reset=False)
        return values, Nodes(values.shape[0], index_ids(X))

    def _new_links(self, graph: Any, rows: Nodes | None) -> tuple[Nodes, Links]:
        flags, known = self.flags.model_copy(update={"bipartite": None}) if self.sides else self.flags, self.nodes
        with spilling() as spill:
            network = read_network(graph, flags, spill, known.count, rows.count if rows else None)
        progress.warn(network.ignored)
        rows, links = line_up(network, known, rows)
        if network.nodes is None and 0 <= np.max(links[:2], initial=-1) < known.count:
            raise InputError(
                f"Every edge of graph is between fitted nodes. New nodes need new ids, or numbers from "
                f"{known.count}. The clusters of the fitted ones are in labels_."
            )
        return rows, links


def _prepared(side: Assigner, values: Any, count: int) -> NDArray[np.float16]:
    if values is None:
        return np.zeros((count, 0), np.float16)
    if not side.preparer:
        raise InputError("That side was fitted without features, so they cannot be used now.")
    return np.concatenate([part for _, part in side.preparer.rows(values)])
