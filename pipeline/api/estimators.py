"""S3GC and SEG_SC as scikit-learn estimators. `fit` runs the staged pipeline in a temporary folder."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from graphshoal import progress
from graphshoal.compute.graph.new_nodes import NO_LINKS, Links
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.devices import Device
from graphshoal.errors import InputError
from graphshoal.pipeline import runner
from graphshoal.pipeline.api import held_sides
from graphshoal.pipeline.api.alignment import Nodes, is_shuffled, line_up
from graphshoal.pipeline.api.held_sides import Sides
from graphshoal.pipeline.api.inductive import Assigner, Assignments, stacked
from graphshoal.pipeline.api.new_levels import level_assigner
from graphshoal.pipeline.api.pieces import combined
from graphshoal.pipeline.api.runs import Run
from graphshoal.pipeline.api.summaries import display_names, summary_table
from graphshoal.pipeline.api.warm_start import HeldRun
from graphshoal.pipeline.jobs import make_job
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Job, Settings
from graphshoal.settings.inputs import Ingest, Repeats
from graphshoal.settings.summary import Summary
from graphshoal.storage.artifacts.clusters import answers, cluster_ids
from graphshoal.storage.artifacts.handles import EMBEDDINGS
from graphshoal.storage.readers.frames import Frame, as_matrix, as_table, index_ids, untensored
from graphshoal.storage.readers.networks import is_data, is_graph, read_network
from graphshoal.storage.scratch.spill import Spill, spilling
from graphshoal.storage.single_cell.objects import HeldCells
from graphshoal.storage.single_cell.parts import no_graph

Labels = NDArray[np.int32]

_FLAGS = (
    "id_column",
    "label_column",
    "source_column",
    "target_column",
    "weight_column",
    "repeats",
    "min_weight",
    "bipartite",
)
# The estimator has already taken ids, labels and light edges out of what it hands to the pipeline.
_PLAIN_COLUMNS = Ingest(id_column="none", label_column="none").model_dump(exclude={"block_rows", "repeats"})


class _Estimator(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    _method: ClassVar[str]
    _held: HeldRun | None

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        max_size: int | None = None,
        id_column: str | None = None,
        label_column: str | None = None,
        name_column: str | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        weight_column: str | None = None,
        repeats: Repeats | None = None,
        min_weight: float | None = None,
        bipartite: bool | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        memory: str | int | None = None,
        threads: int | None = None,
        device: Device = "auto",
        verbose: bool = False,
        warm_start: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.id_column = id_column
        self.label_column = label_column
        self.name_column = name_column
        self.source_column = source_column
        self.target_column = target_column
        self.weight_column = weight_column
        self.repeats = repeats
        self.min_weight = min_weight
        self.bipartite = bipartite
        self.max_size = max_size
        self.settings = settings
        self.random_state = random_state
        self.memory = memory
        self.threads = threads
        self.device = device
        self.verbose = verbose
        self.warm_start = warm_start

    def fit(
        self,
        X: Any = None,
        y: Any = None,
        *,
        graph: Any = None,
        source_features: Any = None,
        target_features: Any = None,
    ) -> Self:
        """Cluster the rows of `X`, the nodes of `graph`, or both together. `y` is ignored.

        Each of two kinds of node may have features of its own.
        """
        if sparse.issparse(y) or is_graph(y):
            raise InputError("The second argument is y, which is ignored. Give the graph by name: fit(X, graph=A).")
        adata = None
        if cells := HeldCells.of(X):
            adata = X if cells.are_components else None
            X, graph = cells.features, cells.graph if graph is None else graph
        X, graph = _split(X, graph)
        if graph is None and not (source_features is None and target_features is None):
            raise InputError(
                "source_features and target_features describe the two sides of a graph. Give it as graph=."
            )
        if graph is None and self._method == "s3gc":
            if cells:
                raise no_graph("The AnnData", "use SEGSC")
            raise InputError("S3GC needs a graph: fit(X, graph=A). For features alone, use SEGSC.")
        resources = Resources.resolve(self.memory, self.threads, self.device)
        job = self._job()
        job = cells.scaled(job) if cells else job
        flags = job.settings.ingest
        with spilling() as spill, progress.shown(self.verbose):
            given, wanted = [source_features, target_features], self.name_column or job.settings.summary.name_column
            inputs, nodes, frame, sides = self._write_inputs(
                X, graph, given, cells.ids if cells else None, job.settings, spill
            )
            names = sides.names if sides and sides.nodes else display_names(as_table(X, "X"), frame, wanted)
            order = sides.order if sides else None
            places = slice(None) if order is None else np.argsort(order)
            settings = job.settings.model_copy(
                update={
                    "ingest": flags.model_copy(update=_PLAIN_COLUMNS | {"bipartite": bool(sides)}),
                    "summary": Summary(),
                }
            )
            job = Job(inputs=inputs, settings=self._warm_settings(settings, nodes, sides, spill))
            folder = runner.run(spill.folder / "run", job, resources, until="levels", durable=False)
            embeddings = EMBEDDINGS.open(folder)
            clusters, confidence = answers(folder.store("cluster"), embeddings.blocks)
            self._assigner, self._nodes, self._frame, self._flags = (
                Assigner.open(folder).held(places),
                nodes,
                frame,
                flags,
            )
            self._sides = sides
            self._held = HeldRun.of(folder, nodes, sides) if self.warm_start else None
            self.cluster_ids_: Labels = cluster_ids(folder.store("cluster"))
            self.labels_: Labels = self.cluster_ids_[clusters.read_all().ravel()[places]]
            self.changes_ = Run(folder.root).changes() if job.settings.update.earlier else None
            levels = level_assigner(folder)
            self._levels = replace(levels, hierarchy=replace(levels.hierarchy, finest=levels.hierarchy.finest[places]))
            self.levels_: Labels = self._levels.hierarchy.columns(self._levels.hierarchy.finest)
            self.chosen_level_ = folder.results.levels.chosen_level
            self.confidence_ = to_float32(confidence.read_all().ravel()[places])
            self.embedding_ = to_float32((self._assigner.embeddings or embeddings).read_all())
            self.cluster_centers_ = self._assigner.centres
            self.n_clusters_: int = folder.results.cluster.k
            self.inertia_: float = folder.results.cluster.inertia
            ids = nodes.names().take(order) if sides else nodes.names()
            names = names.take(order) if sides and names is not None else names
            self.summary_ = summary_table(folder, ids, names, adata, resources, spill.folder / "summary")
            self.node_types_ = np.array(sides.node_types, object)[sides.is_target.astype(np.intp)] if sides else None
            self.node_ids_ = nodes.names().to_numpy(zero_copy_only=False)
        tables = (
            zip(sides.frames, self._assigner.sides, strict=True) if sides and sides.nodes else [(frame, self._assigner)]
        )
        for own, assigner in tables:
            if own and not self.verbose:
                progress.warn(own.unused(assigner.preparer.layout if assigner.preparer else {}, job.settings))
        return self

    def fit_predict(self, X: Any = None, y: Any = None, *, graph: Any = None, **features: Any) -> Labels:
        return self.fit(X, y, graph=graph, **features).labels_

    def predict(
        self,
        X: Any = None,
        *,
        graph: Any = None,
        levels: bool = False,
        source_features: Any = None,
        target_features: Any = None,
    ) -> Labels:
        """The clusters of new nodes, from their features and their edges. Nothing that was fitted changes.

        After n fitted nodes, the rows of `X` are the nodes n, n + 1, ..., unless they have ids. `graph` is their
        edges, a matrix with a row for each of them and a column for each fitted node, or the whole grown graph.
        With `levels`, each node gets a row as in `levels_`.

        With two kinds of node, the new sources come before the new targets, and a matrix has a row for each new source.
        """
        placed, prepared, links = self._place(X, graph, [source_features, target_features])
        if levels:
            return self._levels.place(placed.clusters, placed.embeddings, prepared, links)
        return self.cluster_ids_[placed.clusters]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _job(self) -> Job:
        """The checked settings. The files come later, and are named here only so that either method is allowed."""
        seed = self.random_state
        if isinstance(seed, np.random.RandomState | np.random.Generator):
            seed = int.from_bytes(seed.bytes(7))
        chosen = {
            "method": self._method,
            "cluster.k": self.n_clusters,
            "seed": secrets.randbits(63) if seed is None else seed,  # NumPy's global state is left alone
        }
        given = dict(self.settings or {})
        if chosen.keys() & given or "k" in given.get("cluster", ()):
            raise InputError("The class, n_clusters and random_state set method, cluster.k and seed, not settings.")
        flags = {f"ingest.{name}": value for name in _FLAGS if (value := getattr(self, name)) is not None}
        if self.max_size is not None:
            chosen["levels.max_size"] = self.max_size
        return make_job(Inputs(edges="graph"), None, given | flags | chosen)

    def _warm_settings(self, settings: Settings, nodes: Nodes, sides: Sides | None, spill: Spill) -> Settings:
        """With `warm_start`, those of an update of the last fit."""
        if not (self.warm_start and hasattr(self, "_held")):
            return settings
        if self._held is None:
            raise InputError(
                "warm_start was off in the last fit, which kept nothing to start from. Set it before the first."
            )
        return self._held.restored(spill.folder / "earlier", nodes, sides, settings)

    def _write_inputs(
        self, X: Any, graph: Any, given: list[Any], ids: pa.Array | None, settings: Settings, spill: Spill
    ) -> tuple[Inputs, Nodes, Frame | None, Sides | None]:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        table, nodes, frame, edges = as_table(X, "X"), None, None, None
        if table is None and (X is not None or graph is None):
            X = validate_data(self, X, accept_sparse="csr", ensure_min_samples=2)
        count = None if X is None else (X if table is None else table).shape[0]
        network = None if graph is None else read_network(graph, settings.ingest, spill, 0, count)
        sides, asked = None, settings.ingest.bipartite
        if network and held_sides.has_own_ids(network, asked, given, X):
            progress.warn(network.ignored)
            wanted = self.name_column or settings.summary.name_column
            inputs, sides, nodes = held_sides.write_sides(network, X, given, settings, wanted, spill)
            return inputs, nodes, None, sides
        if table is not None:
            frame = Frame.of(table, X, settings, network.sample_ids() if network else None, spill)
            X, nodes = frame.values(table), Nodes(len(table), frame.ids(table, X))
            self.n_features_in_, self.feature_names_in_ = len(frame.columns), np.array(frame.columns, object)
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
        return Inputs(edges=edges, features=None if X is None else spill.write("X", X)), nodes, frame, sides

    def _place(
        self, X: Any, graph: Any, given: Sequence[Any] = (None, None)
    ) -> tuple[Assignments, NDArray[Any] | None, Links]:
        check_is_fitted(self)
        X, graph = _split(X, graph)
        if self._sides and self._sides.nodes:
            return self._place_sides(self._sides, X, graph, list(given))
        if any(features is not None for features in given):
            raise InputError("The estimator was fitted on one list of nodes, so give the new ones' features as X.")
        assigner, known, rows, prepared, links = self._assigner, self._nodes, None, None, NO_LINKS
        if graph is not None and assigner.encoder:
            raise InputError("The estimator was fitted without a graph, so it cannot use one now.")
        if graph is None and not (assigner.encoder or assigner.smoothing):
            raise InputError("The estimator places new nodes by their edges. Give them as graph=.")
        if X is not None and not hasattr(self, "n_features_in_"):
            raise InputError("The estimator was fitted without features, so it cannot use X now.")
        with library_threads(Resources.resolve(threads=self.threads).threads):
            if X is not None or graph is None:
                X, rows = self._new_rows(X)
                prepared = (
                    np.concatenate([part for _, part in assigner.preparer.rows(X)]) if assigner.preparer else None
                )
            if graph is not None:
                flags = self._flags.model_copy(update={"bipartite": None}) if self._sides else self._flags
                with spilling() as spill:
                    network = read_network(graph, flags, spill, known.count, rows.count if rows else None)
                progress.warn(network.ignored)
                rows, links = line_up(network, known, rows)
                if network.nodes is None and 0 <= np.max(links[:2], initial=-1) < known.count:
                    raise InputError(
                        f"Every edge of graph is between fitted nodes. New nodes need new ids, or numbers from "
                        f"{known.count}. The clusters of the fitted ones are in labels_."
                    )
            assert rows
            if not rows.count:
                raise InputError("graph has no new nodes. The clusters of the fitted ones are in labels_.")
            links = combined(links, self._flags.repeats)
            threads = Resources.resolve(threads=self.threads).threads
            is_target = held_sides.new_targets(self._sides, links, rows.count) if self._sides else None
            if is_target is not None and prepared is not None:  # each side's model scores the words in its own way
                both = stacked([_prepared(side, X, rows.count) for side in assigner.sides])
                prepared = both[np.arange(rows.count) + rows.count * is_target]
            return assigner.assign(rows.count, prepared, links, threads, is_target), prepared, links

    def _place_sides(
        self, sides: Sides, X: Any, graph: Any, given: list[Any]
    ) -> tuple[Assignments, NDArray[Any] | None, Links]:
        assigner, threads = self._assigner, Resources.resolve(threads=self.threads).threads
        described = [side for side, own in enumerate(assigner.sides) if own.preparer]
        if X is not None:
            if len(described) != 1:
                raise InputError("Which side does X describe? Give it as source_features= or target_features=.")
            given[described[0]] = X
        if graph is None and not assigner.smoothing:
            raise InputError("The estimator places new nodes by their edges. Give them as graph=.")
        with library_threads(threads), spilling() as spill:
            flags = self._flags.model_copy(update={"bipartite": True})
            network = read_network([] if graph is None else graph, flags, spill, len(sides.is_target), None)
            progress.warn(network.ignored)
            values, is_target, links = held_sides.new_of_sides(sides, network, given)
            if not len(is_target):
                raise InputError("graph has no new nodes. The clusters of the fitted ones are in labels_.")
            prepared = stacked(list(map(_prepared, assigner.sides, values, np.bincount(is_target, minlength=2))))
            rows, links = prepared if prepared.size else None, combined(links, flags.repeats)
            return assigner.assign(len(is_target), rows, links, threads, is_target), rows, links

    def _new_rows(self, X: Any) -> tuple[Any, Nodes]:
        if cells := HeldCells.of(X):
            return self._new_rows(cells.features)[0], Nodes(len(cells.ids), cells.ids)
        table, frame = as_table(X, "X"), self._frame
        if frame and table is not None:
            return frame.values(table), Nodes(len(table), frame.ids(table, X))
        if frame and not frame.medians:
            raise InputError("The estimator was fitted on a table that is not all numbers. Give X as such a table.")
        values = validate_data(self, X if table is None else as_matrix(table), accept_sparse="csr", reset=False)
        return values, Nodes(values.shape[0], index_ids(X))


class S3GC(_Estimator):
    """Cluster the nodes of a graph by their edges and their features (Devvrit et al., 2022).

    `n_clusters` is a number, "auto" or a range such as "5..20". `settings` has the dotted keys of the command
    line's `--set`. `memory`, `threads` and `device` are its resources.

    Fitting sets `labels_`, `confidence_`, `embedding_` and `node_ids_`, each with a row for every node, and
    `cluster_centers_`, `n_clusters_` and `inertia_`. `levels_` has a column for each nested level, the coarsest first,
    and `labels_` is level number `chosen_level_`, counted from 1. With `max_size`, no cluster of the finest level has
    more nodes than that. `summary_` is an Arrow table with each cluster's name, terms and typical members.
    `node_types_` has each node's type where there are two, and is None otherwise.

    With `warm_start`, each later fit updates the last: clusters keep their ids, which `cluster_ids_` lists in the
    order of the centres, and `changes_` says what became of each.

    >>> edges = [(a, b) for first in (0, 10) for a in range(first, first + 10) for b in range(first, a)]
    >>> model = S3GC(n_clusters=2).fit(graph=[*edges, (0, 10)])
    >>> np.bincount(model.labels_).tolist()
    [10, 10]
    >>> model.predict(graph=[(20, 11), (20, 12)]).item() == model.labels_.item(11)
    True
    """

    _method = "s3gc"


class SEGSC(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """Landmark spectral clustering with a deep autoencoder, for a table, a graph or both.

    Its parameters and attributes are those of `S3GC`.

    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, n_features=5, centers=3, random_state=1)
    >>> model = SEGSC(n_clusters=3).fit(X)
    >>> np.bincount(model.predict(X)).tolist()
    [100, 100, 100]
    """

    _method = "segsc"

    def transform(self, X: Any = None, *, graph: Any = None) -> NDArray[np.float32]:
        """New rows in the space of `embedding_`."""
        return self._place(X, graph)[0].embeddings

    def fit_transform(self, X: Any = None, y: Any = None, *, graph: Any = None) -> NDArray[np.float32]:
        return self.fit(X, y, graph=graph).embedding_.copy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])


def _prepared(side: Assigner, values: Any, count: int) -> NDArray[np.float16]:
    if values is None:
        return np.zeros((count, 0), np.float16)
    if not side.preparer:
        raise InputError("That side was fitted without features, so they cannot be used now.")
    return np.concatenate([part for _, part in side.preparer.rows(values)])


def _split(X: Any, graph: Any) -> tuple[Any, Any]:
    """A graph object may stand in the place of X, and PyTorch Geometric's brings its features along."""
    if graph is None and is_graph(X):
        X, graph = getattr(X, "x", None) if is_data(X) else None, X
    if (cells := HeldCells.of(graph)) and (graph := cells.graph) is None:
        raise no_graph("The AnnData", "leave graph= out")
    return untensored(X), graph


def _adjacency(links: Links, nodes: int) -> Any:
    weights = np.ones(len(links.sources), np.bool_) if links.weights is None else links.weights
    return sparse.coo_array((weights, links[:2]), shape=(nodes, nodes))
