"""S3GC and SEG_SC as scikit-learn estimators. `fit` runs the staged pipeline in a temporary folder."""

import secrets
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from graphshoal import progress
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.devices import Device
from graphshoal.errors import InputError
from graphshoal.pipeline import runner
from graphshoal.pipeline.api.held_inputs import HeldInputs, features_and_graph, write_inputs
from graphshoal.pipeline.api.prediction import Predictor
from graphshoal.pipeline.api.runs import Run
from graphshoal.pipeline.api.summaries import summary_table
from graphshoal.pipeline.api.warm_start import HeldRun
from graphshoal.pipeline.jobs import make_job
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Job, Settings
from graphshoal.settings.inputs import Ingest, Repeats
from graphshoal.settings.summary import Summary
from graphshoal.storage.artifacts.clusters import cluster_ids
from graphshoal.storage.artifacts.handles import ASSIGNMENTS, CONFIDENCE, EMBEDDINGS
from graphshoal.storage.readers.networks import is_graph
from graphshoal.storage.run.folder import RunFolder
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
        X, graph = features_and_graph(X, graph)
        if graph is None and not (source_features is None and target_features is None):
            raise InputError(
                "source_features and target_features describe the two sides of a graph. Give it as graph=."
            )
        if graph is None and self._method == "s3gc":
            if cells:
                raise no_graph("The AnnData", "use SEGSC")
            raise InputError("S3GC needs a graph: fit(X, graph=A). For features alone, use SEGSC.")
        resources, job = Resources.resolve(self.memory, self.threads, self.device), self._job()
        settings = (cells.scaled(job) if cells else job).settings
        with spilling() as spill, progress.shown(self.verbose):
            given = write_inputs(
                self, X, graph, [source_features, target_features], cells.ids if cells else None, settings, spill
            )
            flags = settings.ingest.model_copy(update=_PLAIN_COLUMNS | {"bipartite": bool(given.sides)})
            plain = settings.model_copy(update={"ingest": flags, "summary": Summary()})
            job = Job(inputs=given.inputs, settings=self._warm_settings(plain, given, spill))
            folder = runner.run(spill.folder / "run", job, resources, until="levels", durable=False)
            self._predictor = Predictor.of(folder, given, settings.ingest)
            self._held = HeldRun.of(folder, given) if self.warm_start else None
            self._set_results(folder, given)
            self.summary_ = summary_table(folder, *given.in_run_order(), adata, resources, spill.folder / "summary")
        if not self.verbose:
            self._predictor.warn_of_unused_columns(job.settings)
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
        check_is_fitted(self)
        placed, prepared, links = self._predictor.place(self, X, graph, [source_features, target_features])
        if levels:
            return self._predictor.levels.place(placed.clusters, placed.embeddings, prepared, links)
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

    def _warm_settings(self, settings: Settings, given: HeldInputs, spill: Spill) -> Settings:
        """With `warm_start`, those of an update of the last fit."""
        if not (self.warm_start and hasattr(self, "_held")):
            return settings
        if self._held is None:
            raise InputError(
                "warm_start was off in the last fit, which kept nothing to start from. Set it before the first."
            )
        return self._held.restored(spill.folder / "earlier", given, settings)

    def _set_results(self, folder: RunFolder, given: HeldInputs) -> None:
        assigner, hierarchy, sides = self._predictor.assigner, self._predictor.levels.hierarchy, given.sides
        self.cluster_ids_: Labels = cluster_ids(folder.store("cluster"))
        self.labels_: Labels = self.cluster_ids_[ASSIGNMENTS.open(folder).read_all().ravel()[given.places]]
        self.changes_ = Run(folder.root).changes() if folder.job.settings.update.earlier else None
        self.levels_: Labels = hierarchy.columns(hierarchy.finest)
        self.chosen_level_ = folder.results.levels.chosen_level
        self.confidence_ = to_float32(CONFIDENCE.open(folder).read_all().ravel()[given.places])
        self.embedding_ = to_float32((assigner.embeddings or EMBEDDINGS.open(folder)).read_all())
        self.cluster_centers_ = assigner.centres
        self.n_clusters_: int = folder.results.cluster.k
        self.inertia_: float = folder.results.cluster.inertia
        self.node_types_ = np.array(sides.node_types, object)[sides.is_target.astype(np.intp)] if sides else None
        self.node_ids_ = given.nodes.names().to_numpy(zero_copy_only=False)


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
        check_is_fitted(self)
        return self._predictor.place(self, X, graph, [None, None])[0].embeddings

    def fit_transform(self, X: Any = None, y: Any = None, *, graph: Any = None) -> NDArray[np.float32]:
        return self.fit(X, y, graph=graph).embedding_.copy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])
