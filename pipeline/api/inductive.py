"""Place new nodes in a finished run's clusters: the one path behind `assign` and `predict`.

Known nodes keep their clusters. Only the neighbours' embeddings and clusters are read, so `clean` does no harm.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import assign as nearest_centres
from graphshoal.compute.clustering.blockmodel import BlockModel, Decider, believed
from graphshoal.compute.clustering.feature_model import FeatureModel
from graphshoal.compute.clustering.released_model import ReleasedModel
from graphshoal.compute.clustering.score import UNSUPPORTED_CONFIDENCE
from graphshoal.compute.graph.new_nodes import Links, Neighbourhood, Rows
from graphshoal.compute.kernels.float16 import to_float16, to_float32
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.segsc import model as segsc
from graphshoal.errors import InputError
from graphshoal.stages.blockwise.inferred_rows import Smoothing, inferred_rows
from graphshoal.stages.features.apply import Preparer
from graphshoal.storage.artifacts.clusters import CENTRES, MODEL, RELEASED_MODEL, TARGET_SIDE
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.handles import ASSIGNMENTS, EMBEDDINGS, FEATURES
from graphshoal.storage.run.folder import RunFolder

_SWEEPS = 5
_PIECE_ROWS = 8 * segsc.PIECE_ROWS


class NodeRows(Protocol):
    def take(self, ascending_rows: NDArray[Any]) -> NDArray[Any]: ...

    def read_all(self) -> NDArray[Any]: ...


@dataclass(frozen=True)
class HeldRows:
    values: NDArray[Any]

    def take(self, ascending_rows: NDArray[Any]) -> NDArray[Any]:
        return self.values.take(ascending_rows, axis=0)

    def read_all(self) -> NDArray[Any]:
        return self.values


class Assignments(NamedTuple):
    clusters: NDArray[np.int32]
    confidence: NDArray[np.float32]
    embeddings: Rows


@dataclass(frozen=True)
class Assigner:
    method: str
    nodes: int
    centres: Rows
    preparer: Preparer | None
    encoder: segsc.Model | None = None
    """SEG_SC's model of a run on features alone, which needs none of the fields below."""
    embeddings: NodeRows | None = None
    clusters: NodeRows | None = None
    mean_weight: float | None = None
    """None for a graph without weights."""
    smoothing: Smoothing | None = None
    model: BlockModel | None = None
    feature_model: FeatureModel | None = None
    """None where the clusters rest on the edges alone."""
    released_model: ReleasedModel | None = None
    confidence_factor: float = 1
    sides: tuple["Assigner", ...] = ()
    """With two kinds of node, each has its own `preparer`, `model` and `feature_model` here."""

    @classmethod
    def open(cls, folder: RunFolder) -> "Assigner":
        nodes, found = folder.results.ingest.shape.nodes, folder.results.cluster
        has_features, settings = folder.results.features.width > 0, folder.job.settings
        preparer = Preparer.open(folder.store("features")) if has_features else None
        factor = 1 if found.has_structure else UNSUPPORTED_CONFIDENCE
        assigner = cls(settings.method, nodes, CENTRES.open(folder).points, preparer, confidence_factor=factor)
        if settings.method == "segsc" and folder.results.landmarks.source == "features":
            arrays = folder.store("carry" if settings.update.earlier else "autoencode").load_arrays(segsc.MODEL)
            return replace(assigner, encoder=segsc.Model.from_arrays(arrays))
        graph = GRAPH.open(folder)
        if folder.results.ingest.shape.sources:
            assigner = replace(assigner, sides=tuple(assigner._of_side(folder, side) for side in (0, 1)))
        elif found.traits:
            released = ReleasedModel(folder.store("cluster").load_arrays(RELEASED_MODEL), FEATURES.name in found.traits)
            assigner = replace(assigner, model=released.edges, released_model=released)
        elif found.has_model:
            assigner = assigner._with_model(folder.store("cluster").load_arrays(MODEL))
        return replace(
            assigner,
            embeddings=EMBEDDINGS.open(folder),
            clusters=ASSIGNMENTS.open(folder),
            mean_weight=graph.mean_weight if graph.weighted else None,
            smoothing=Smoothing.of(settings, folder.results),
        )

    def _of_side(self, folder: RunFolder, side: int) -> "Assigner":
        preparers = Preparer.each(folder.store("features")) if self.preparer else {}
        own = replace(self, preparer=preparers.get(folder.results.ingest.role_of(side) or ""))
        if not folder.results.cluster.has_model:
            return own
        arrays, prefix = folder.store("cluster").load_arrays(MODEL), TARGET_SIDE * side
        return own._with_model({name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)})

    def _with_model(self, arrays: dict[str, NDArray[Any]]) -> "Assigner":
        model = BlockModel(arrays["log_shares"], arrays["votes"], float(arrays["correlation"]))
        if "slopes" not in arrays or not self.preparer:
            return replace(self, model=model)
        features = FeatureModel(arrays["slopes"], arrays["intercepts"], arrays["word_scores"])
        preparer = replace(self.preparer, word_scores=features.word_scores if len(features.word_scores) else None)
        return replace(self, model=model, feature_model=features, preparer=preparer)

    def held(self, places: Any = slice(None)) -> "Assigner":
        """The same in memory, so that it outlives the folder and can be pickled. `places` reorders the nodes."""
        if not (self.embeddings and self.clusters):
            return self
        return replace(
            self,
            embeddings=HeldRows(self.embeddings.read_all()[places]),
            clusters=HeldRows(self.clusters.read_all()[places]),
        )

    def assign(
        self,
        count: int,
        prepared: NDArray[Any] | None,
        links: Links,
        threads: int,
        is_target: NDArray[np.bool_] | None = None,
    ) -> Assignments:
        """`links` number the new nodes from `self.nodes`. A zero row of `prepared` stands for no features."""
        if self.encoder:
            if prepared is None:
                raise InputError("The run clustered features alone, so new nodes need their features.")
            pieces = np.split(prepared, range(_PIECE_ROWS, count, _PIECE_ROWS))
            with library_threads(1), Team(min(threads, len(pieces))) as team:
                return Assignments(*map(np.concatenate, zip(*team.each(self._encode, pieces), strict=True)))
        if links.weights is not None:
            links = links._replace(weights=links.weights / self.mean_weight if self.mean_weight else links.weights > 0)
        around = Neighbourhood.of(links, self.nodes, count)
        width = self.preparer.width if self.preparer else 0
        own = np.zeros((count, width), np.float32) if prepared is None else to_float32(prepared[:, :width])
        assert self.embeddings and self.clusters
        reached = around.reached()
        means = around.extend(to_float32(self.embeddings.take(around.known)))
        embeddings = inferred_rows(self.method, self.smoothing, self.centres, means, reached, own)
        clusters, confidence = nearest_centres(embeddings, self.centres)
        sides = self.sides or (self,)
        if models := [side.model for side in sides if side.model]:
            scores = [side._feature_scores(embeddings, own, prepared) for side in sides]
            start = np.concatenate([self.clusters.take(around.known).ravel(), clusters])
            clusters, confidence = _refine(models, around, scores, start, is_target)
        if self.released_model:
            confidence = self.released_model.confidence(embeddings, self.centres, clusters, confidence)
        has_features = (
            any(side.feature_model for side in sides) if models and not self.released_model else self.smoothing
        )
        strays = ~reached & ~(own.any(axis=1) & bool(has_features))
        clusters[strays], confidence[strays] = 0, 0  # the largest cluster
        return Assignments(clusters, self.confidence_factor * confidence, embeddings)

    def _feature_scores(self, embeddings: Rows, own: Rows, prepared: NDArray[Any] | None) -> Rows | None:
        if not (self.feature_model and prepared is not None):
            return self.released_model.scores(embeddings, own) if self.released_model else None
        scores: Rows = self.feature_model.scores(own, None) * own.any(axis=1, keepdims=True)
        scores += prepared[:, own.shape[1] :] if prepared.shape[1] > own.shape[1] else 0
        return scores

    def _encode(self, prepared: NDArray[Any]) -> Assignments:
        assert self.encoder
        embeddings = to_float32(to_float16(self.encoder.embed(prepared)))  # rounded as the run's own were
        clusters, margins = nearest_centres(embeddings, self.centres)
        return Assignments(clusters, self.confidence_factor * margins, embeddings)


def stacked(parts: list[NDArray[np.float16]]) -> NDArray[np.float16]:
    """Prepared rows of two sides, of which one may lack the words' scores or have no columns at all."""
    width = max(part.shape[1] for part in parts)
    return np.concatenate([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])


def _refine(
    models: list[BlockModel],
    around: Neighbourhood,
    scores: list[Rows | None],
    start: NDArray[np.int32],
    is_target: NDArray[np.bool_] | None,
) -> tuple[NDArray[np.int32], Rows]:
    """The step that gave known nodes their clusters, repeated while new neighbours change each other."""
    rows, old, beliefs = around.adjacency, len(around.known), believed(start)
    offsets, entries = rows.indptr.astype(np.int64), (rows.indices.astype(np.int32), rows.data)
    pieces = [slice(first, first + _PIECE_ROWS) for first in range(0, rows.shape[0], _PIECE_ROWS)]

    def decide(decider: Decider, said: Rows | None) -> list[NDArray[Any]]:
        found = [
            decider.decide((offsets[own.start : own.stop + 1], *entries), beliefs, None if said is None else said[own])
            for own in pieces
        ]
        return list(map(np.concatenate, zip(*found, strict=True)))

    deciders = [model.decider() for model in models]
    for _ in range(_SWEEPS):
        (clusters, leads), *others = map(decide, deciders, scores)
        for of_targets, their_leads in others:
            clusters[is_target], leads[is_target] = of_targets[is_target], their_leads[is_target]
        clusters = np.where(clusters < 0, start[old:], clusters)
        if np.array_equal(chosen := believed(clusters, leads), beliefs[old:]):
            break
        beliefs[old:] = chosen
    return clusters, leads
