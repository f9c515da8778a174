"""Place new nodes in a finished run's clusters: the one path behind `assign` and `predict`.

Known nodes keep their clusters. Only the neighbours' embeddings and clusters are read, so `clean` does no harm.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering import blockmodel
from graphshoal.compute.clustering.assignment import assign, blended
from graphshoal.compute.clustering.projection import Lens
from graphshoal.compute.graph.new_nodes import Links, Neighbourhood, Rows
from graphshoal.compute.kernels.float16 import frozen, to_float16, to_float32
from graphshoal.compute.kernels.lengths import unit
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.segsc import model as segsc
from graphshoal.errors import InputError
from graphshoal.stages.features.apply import Preparer
from graphshoal.storage.artifacts.clusters import BLOCK_MODEL, CENTRES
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


class Placed(NamedTuple):
    clusters: NDArray[np.int32]
    confidence: NDArray[np.float32]
    embeddings: Rows


class Smoothing(NamedTuple):
    """The last columns of S3GC's embedding are `gain` times the features, averaged over some hops."""

    first_column: int
    gain: float
    own_share: float


class Refinement(NamedTuple):
    model: blockmodel.Model
    lens: Lens
    traits: list[str]


@dataclass(frozen=True)
class Placer:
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
    refinement: Refinement | None = None

    @classmethod
    def open(cls, folder: RunFolder) -> "Placer":
        nodes, found = folder.results.ingest.shape.nodes, folder.results.cluster
        has_features, settings = folder.results.features.width > 0, folder.job.settings
        preparer = Preparer.open(folder.store("features")) if has_features else None
        placer = cls(settings.method, nodes, CENTRES.open(folder).points, preparer)
        if settings.method == "segsc" and folder.results.landmarks.source == "features":
            return replace(placer, encoder=segsc.Model.from_arrays(folder.store("autoencode").load_arrays(segsc.MODEL)))
        graph, smoothing, refinement = GRAPH.open(folder), None, None
        if settings.method == "s3gc" and has_features and settings.embed.keep_features:
            spread = folder.results.propagate
            weights = spread.hop_weights
            gain = spread.diffused_scale * sum(weights)
            smoothing = Smoothing(folder.results.embed.learned_width, gain, weights[0] / sum(weights))
        if found.traits:
            refinement = Refinement(*blockmodel.unpack(folder.store("cluster").load_arrays(BLOCK_MODEL)), found.traits)
        return replace(
            placer,
            embeddings=EMBEDDINGS.open(folder),
            clusters=ASSIGNMENTS.open(folder),
            mean_weight=graph.mean_weight if graph.weighted else None,
            smoothing=smoothing,
            refinement=refinement,
        )

    def held(self) -> "Placer":
        """The same in memory, so that it outlives the folder and can be pickled."""
        if not (self.embeddings and self.clusters):
            return self
        return replace(
            self, embeddings=HeldRows(self.embeddings.read_all()), clusters=HeldRows(self.clusters.read_all())
        )

    def place(self, count: int, prepared: NDArray[Any] | None, links: Links, threads: int) -> Placed:
        """`links` number the new nodes from `self.nodes`. A zero row of `prepared` stands for no features."""
        if self.encoder:
            if prepared is None:
                raise InputError("The run clustered features alone, so new nodes need their features.")
            pieces = np.split(prepared, range(_PIECE_ROWS, count, _PIECE_ROWS))
            with library_threads(1), Team(min(threads, len(pieces))) as team:
                return Placed(*map(np.concatenate, zip(*team.each(self._encode, pieces), strict=True)))
        if links.weights is not None:
            links = links._replace(weights=links.weights / self.mean_weight if self.mean_weight else links.weights > 0)
        around = Neighbourhood.of(links, self.nodes, count)
        width = self.centres.shape[1] - self.smoothing.first_column if self.smoothing else 0
        own = to_float32(prepared) if self.smoothing and prepared is not None else np.zeros((count, width), np.float32)
        assert self.embeddings and self.clusters
        reached = around.reached()
        embeddings = self._embed(around.extend(to_float32(self.embeddings.take(around.known))), reached, own)
        clusters, confidence = assign(embeddings, self.centres)
        if self.refinement:
            parts = {FEATURES.name: own, EMBEDDINGS.name: embeddings}
            start = np.concatenate([self.clusters.take(around.known).ravel(), clusters])
            clusters, leads = _refine(self.refinement, around, parts, blockmodel.believed(start))
            confidence = blended(embeddings, self.centres, clusters, leads)
        unknown = ~reached & ~own.any(axis=1)
        clusters[unknown], confidence[unknown] = 0, 0  # the largest cluster
        return Placed(clusters, confidence, embeddings)

    def _encode(self, prepared: NDArray[Any]) -> Placed:
        assert self.encoder
        embeddings = to_float32(to_float16(self.encoder.embed(prepared)))  # rounded as the run's own were
        return Placed(*assign(embeddings, self.centres), embeddings)

    def _embed(self, rows: Rows, reached: NDArray[np.bool_], own: Rows) -> Rows:
        """From the mean of each node's neighbours, which also stands in for the row of I that it lacks."""
        if self.smoothing is None:
            return unit(rows) if self.method == "segsc" else rows
        first, gain, own_share = self.smoothing
        shares = np.where(reached, own_share, 1).astype(np.float32)[:, None]
        rows[:, first:] = (1 - shares) * rows[:, first:] + shares * gain * own
        alike = assign(rows[~reached, first:], np.ascontiguousarray(self.centres[:, first:]))[0]
        rows[~reached, :first] = self.centres[alike, :first]
        return rows


def _refine(
    refinement: Refinement, around: Neighbourhood, parts: dict[str, Rows], beliefs: blockmodel.Beliefs
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """The step that gave known nodes their clusters, repeated while new neighbours change each other."""
    model, lens, traits = refinement
    rows, old = around.adjacency, len(around.known)
    seen = lens.project(*(parts[name] for name in traits))
    adjacency = frozen(rows.indptr.astype(np.int64)), frozen(rows.indices.astype(np.int32)), frozen(rows.data)
    for _ in range(_SWEEPS):
        chosen = blockmodel.sweep(model, adjacency, seen, beliefs)[0]
        if np.array_equal(chosen, beliefs[old:]):
            break
        beliefs[old:] = chosen
    return blockmodel.clusters_of(chosen).astype(np.int32), blockmodel.leads_of(chosen)
