"""The partitions that the score chooses among: k-means on views of the embedding, and the graph's own communities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering import kmeans
from graphshoal.compute.clustering.assignment import NOT_FINITE, Labels, Rows, assign
from graphshoal.compute.clustering.blockmodel import MOST_FULL_CLUSTERS
from graphshoal.compute.clustering.evidence import Gains, Partition, Totals
from graphshoal.compute.communities.labels import compact, count, sums
from graphshoal.compute.communities.resize import to_k
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.lengths import unit
from graphshoal.compute.kernels.randomness import generator, key
from graphshoal.errors import CollapseError
from graphshoal.hierarchy import Hierarchy
from graphshoal.shape import Shape
from graphshoal.stages.blockwise.swept_graph import swept_graph
from graphshoal.stages.cluster.sample import Mask, Sample, is_plain
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.handles import EMBEDDINGS, FEATURES, NodeMatrix

COMMUNITIES_NAME = "the graph's communities"
_PIECE_ROWS = 8192
_MOST_RESIZED_ENTRIES = 2**23
_DAMPING = 0.6  # of the smoothed features beside the learned columns, which hold them too
_EDGE_DISCOUNT, _FEATURE_DISCOUNT, _SMOOTHED_DISCOUNT = 0.2, 0.15, 0.1
_MOST_DISCOUNTED = 8  # times the labels' cost, which bounds the noise that they can hold


class View(NamedTuple):
    """What k-means is run on."""

    name: str
    matrix: NodeMatrix = EMBEDDINGS
    columns: tuple[int, int | None] = (0, None)
    is_unit: bool = False
    sees_strays: bool = True
    damped_from: int | None = None
    """The first of the columns that count less."""
    edge_discount: float = 0
    feature_discount: float = 0

    def of(self, stored: NDArray[Any]) -> NDArray[Any]:
        rows = stored[:, slice(*self.columns)]
        if self.damped_from is not None:
            rows = to_float32(rows)
            rows[:, self.damped_from :] *= _DAMPING
        return unit(to_float32(rows)) if self.is_unit else rows

    def nearest(self, stored: NDArray[Any], centres: Rows, threads: int = 1) -> tuple[Labels, Rows]:
        pieces = range(0, len(stored), step := _PIECE_ROWS * threads)
        found = [assign(self.of(stored[start : start + step]), centres, threads) for start in pieces]
        clusters, margins = map(np.concatenate, zip(*found, strict=True))
        if clusters.min() < 0:
            raise CollapseError(NOT_FINITE)
        return clusters, margins


@dataclass(frozen=True)
class Candidate:
    name: str
    k: int
    gains: Gains
    view: View | None = None
    centres: Rows | None = None
    communities: Callable[[], Labels] | None = None
    """All nodes' labels, where it has no view. Strays have -1."""

    @property
    def discounted(self) -> Gains:
        """A partition that was fitted closely to a source has learned some of its noise, so that gain counts less."""
        shares = (self.view.edge_discount, self.view.feature_discount) if self.view else (_EDGE_DISCOUNT, 0)
        most = _MOST_DISCOUNTED * self.gains.entropy
        edges, features = (gain - share * min(gain, most) for gain, share in zip(self.gains[:2], shares, strict=True))
        return self.gains._replace(edges=edges, features=features)


def find_strays(hierarchy: Hierarchy, k: int) -> Mask | None:
    """Isolated nodes, and components with fewer nodes than the square root of the largest one's.

    None if there are none, or if the other nodes are too few for k clusters.
    """
    top = hierarchy.levels[0]
    is_whole = top.cuts == 0
    largest = max(top.sizes[~is_whole].sum(), top.sizes.max())
    is_stray = is_whole & (np.square(top.sizes) < largest)
    if not is_stray.any() or top.sizes[~is_stray].sum() < k:
        return None
    return np.asarray(is_stray[hierarchy.ancestors(0)][hierarchy.finest])


def views(context: Context) -> list[View]:
    """The first is the whole embedding."""
    has_features = context.results.features.width > 0
    whole = View("the embedding", sees_strays=has_features)
    if context.settings.method == "segsc" or is_plain(context.shape, context.settings):
        return [whole]
    split = context.results.embed.learned_width
    learned = View("the learned columns", columns=(0, split or None), edge_discount=_EDGE_DISCOUNT / 5 * has_features)
    directions = learned._replace(name="the learned columns' directions", is_unit=True, sees_strays=False)
    own = [View("the features", FEATURES, feature_discount=_FEATURE_DISCOUNT)] * has_features
    if not (has_features and context.settings.embed.keep_features):
        return [whole, directions, *own]
    smoothed = View("the smoothed features", columns=(split, None), feature_discount=_SMOOTHED_DISCOUNT)
    return [
        whole._replace(damped_from=split),
        learned,
        directions,
        smoothed,
        smoothed._replace(name="the smoothed features' directions", is_unit=True),
        *own,
    ]


def fitted_rows(shape: Shape, k: int) -> int:
    """Without features there are fewer views, so each can take more."""
    return max(16384 if shape.columns else 49152, 32 * k)


def resizes_communities(shape: Shape, k: int) -> bool:
    """It takes several sweeps, which on a large graph are worth it only for more clusters than k-means does well."""
    return k > MOST_FULL_CLUSTERS or shape.entries <= _MOST_RESIZED_ENTRIES


class Pool:
    """Makes candidates, and keeps them."""

    def __init__(self, context: Context, sample: Sample, hierarchy: Hierarchy | None, strays: Mask | None) -> None:
        self.context, self.sample, self.views, self.found = context, sample, views(context), list[Candidate]()
        self._hierarchy, self._strays = hierarchy if context.settings.method == "s3gc" else None, strays
        self.gpu = kmeans.uses_gpu(context.resources.device)

    def is_in_pieces(self) -> bool:
        """Whether the graph is several components, strays apart. Those are clusters, however sparse they are."""
        if not self._hierarchy or (top := self._hierarchy.levels[0]).cuts.any():
            return False
        return bool(np.count_nonzero(np.square(top.sizes) >= max(top.sizes.max(), 2)) > 1)

    def supported_levels(self) -> list[int]:
        """The number of communities of each level that shortens the graph's description."""
        return [len(level) for level in self._hierarchy.levels if level.evidence > 0] if self._hierarchy else []

    def add_all(self, k: int) -> None:
        """Every kind of candidate, with k clusters."""
        restarts, seed = self.context.settings.cluster.restarts, self.context.settings.seed
        if len(self.views) == 1:
            self._add_kmeans(self.views[0], k, seed, restarts, len(self.sample.nodes))
        elif k <= kmeans.MOST_CENTRES:
            for view in self.views if k <= MOST_FULL_CLUSTERS else self.views[:1]:
                self._add_kmeans(view, k, key(seed, view.name), -(-restarts // 2), fitted_rows(self.context.shape, k))
        if self._hierarchy and resizes_communities(self.context.shape, k):
            self._add_resized(self._hierarchy, k)

    def add_quick(self, view: View, k: int) -> Candidate:
        return self._add_kmeans(
            view, k, key(self.context.settings.seed, "quick"), 3 if k <= 12 else 1, max(4096, 32 * k)
        )

    def add_levels(self, least: int, most: int) -> None:
        """Those with a number of clusters in this range."""
        if not (hierarchy := self._hierarchy):
            return
        is_stray = np.zeros(len(hierarchy.levels[-1]), bool)
        if self._strays is not None:
            is_stray[hierarchy.finest[self._strays]] = True
        for number, level in enumerate(hierarchy.levels):
            ancestors = np.where(is_stray, -1, hierarchy.ancestors(number))
            kept, numbers = np.flatnonzero(sums(ancestors)), compact(ancestors)
            if least <= len(kept) <= most:
                totals = Totals(level.sizes[kept], level.volumes[kept])
                gains = self._gains(numbers[hierarchy.finest[self.sample.reached]], len(kept), totals)
                labels = partial(numbers.__getitem__, hierarchy.finest)
                self.found.append(Candidate(COMMUNITIES_NAME, len(kept), gains, communities=labels))

    def _add_kmeans(self, view: View, k: int, seed: int, restarts: int, rows: int) -> Candidate:
        sample, threads = self.sample, self.context.resources.threads
        stored, linked = sample.rows(view.matrix), sample.own[sample.is_linked]
        own = sample.own if view.sees_strays else linked
        fitted = to_float32(view.of(stored[kmeans.thinned(own, rows, generator(seed, "rows"))]))
        centres = kmeans.KMeans(seed, restarts, threads, self.gpu).fit(fitted, min(k, len(fitted))).centres
        labels = view.nearest(stored, centres, threads)[0]
        if len(own) > len(linked) and not sums(labels[linked], length=len(centres)).all():  # strays took a centre
            return self._add_kmeans(view._replace(sees_strays=False), k, seed, restarts, rows)
        gains = self._gains(labels, len(centres))
        self.found.append(Candidate(view.name, len(centres), gains, view, centres))
        return self.found[-1]

    def _add_resized(self, hierarchy: Hierarchy, k: int) -> None:
        self.sample.release_rows()
        with swept_graph(self.context) as graph:
            labels = to_k(graph, hierarchy, k, self.context.settings.seed)
            totals = Totals(sums(labels), sums(labels, graph.degrees))
        if self._strays is not None and sums(labels[~self._strays], length=count(labels)).all():
            labels[self._strays] = -1
        gains = self._gains(labels[self.sample.reached], count(labels), totals)
        self.found.append(Candidate(COMMUNITIES_NAME, count(labels), gains, communities=lambda: labels))

    def _gains(self, labels: Labels, k: int, totals: Totals | None = None) -> Gains:
        """Nodes without a label count with the largest cluster, as they will in the result."""
        if totals:
            labels = np.where(labels < 0, np.int32(totals.sizes.argmax()), labels)
        return Partition(self.sample.judged, labels, k, totals if k > MOST_FULL_CLUSTERS else None).gains()
