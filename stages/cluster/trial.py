"""One start of k-means on its way through the block model's sweeps, and the sample that starts are judged on."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.clustering import blockmodel
from graphshoal.compute.clustering.assignment import NOT_FINITE, assign
from graphshoal.compute.clustering.blockmodel import (
    MOST_CLUSTERS,
    Beliefs,
    Counts,
    Kind,
    Model,
    Rows,
    believed,
    clusters_of,
)
from graphshoal.compute.clustering.projection import Lens
from graphshoal.compute.kernels.float16 import frozen, to_float32
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import CollapseError
from graphshoal.stages.blockwise.graph_sample import sampled_rows
from graphshoal.stages.cluster.starts import Start
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH, Adjacency
from graphshoal.storage.artifacts.matrix import Matrix

SAMPLE_ROWS, SAMPLE_ENTRIES = 32768, 2**20
CACHED_ROWS, _CACHED_WIDTH = 2**18, 64
PIECE_ROWS = 8192

_LEAST_SAMPLE_ROWS, _MOST_NEIGHBOURS = 2048, 512
_SETTLED = 1e-3  # the share of nodes that moved in two sweeps; over one, pairs of neighbours swap for ever
_LEAST_SHARE = 0.1  # of its first size, that a cluster keeps


class Sample:
    """Some nodes with their edges: all of them on a small graph."""

    def __init__(self, context: Context) -> None:
        shape, self.graph = context.shape, GRAPH.open(context)
        count = int(np.clip(SAMPLE_ENTRIES * shape.nodes // shape.entries, _LEAST_SAMPLE_ROWS, SAMPLE_ROWS))
        self.nodes = sample_rows(shape.nodes, count, key(context.settings.seed, "refine"))
        self.rows = sampled_rows(self.graph, self.nodes, _MOST_NEIGHBOURS)

    @cached_property
    def reached(self) -> NDArray[Any]:
        """The nodes and their neighbours, ascending."""
        is_reached = np.zeros(self.graph.blocks.rows, bool)
        is_reached[self.nodes] = is_reached[self.rows.neighbours] = True
        return np.flatnonzero(is_reached)


@dataclass
class Traits:
    """The block model's features. Starts that see the same columns share them."""

    matrices: list[Matrix]
    lens: Lens
    of_sample: Rows
    _cache: dict[tuple[int, int], Rows] = field(default_factory=dict)

    @classmethod
    def fit(cls, matrices: list[Matrix], columns: slice, k: int, sample: Sample, team: Team) -> "Traits":
        taken = [matrix.take(sample.nodes, team.each) for matrix in matrices]
        if not np.isfinite(to_float32(taken[0])).all():
            raise CollapseError(NOT_FINITE)
        lens = Lens.fit(columns, k, *taken)
        return cls(matrices, lens, lens.project(*taken))

    def of(self, block: int, piece: slice, stored: list[NDArray[Any]]) -> Rows:
        if (rows := self._cache.get((block, piece.start))) is None:
            rows = self.lens.project(*(values[piece] for values in stored))
            if self.matrices[0].blocks.rows * max(rows.shape[1], _CACHED_WIDTH) <= CACHED_ROWS * _CACHED_WIDTH:
                self._cache[block, piece.start] = rows
        return rows


@dataclass(frozen=True)
class State:
    beliefs: Beliefs
    earlier: Beliefs
    """Those of a sweep before. The next sweep overwrites them."""
    counts: Counts
    least: NDArray[np.int64]
    sweeps: int = 0
    settled: bool = False


@dataclass
class Trial:
    """Its state lies in the store, so that only one is in memory."""

    context: Context
    team: Team
    sample: Sample
    traits: Traits
    start: Start
    points: Rows
    name: str
    kind: Kind = "plain"

    def judged(self, sweeps: int) -> Counts:
        """The sample's counts after this many sweeps. With none, the other nodes need no clusters.

        They are kept, since a resumed run may find the state further on.
        """
        out, name = self.context.out, f"{self.name}.after{sweeps}"
        if not out.has(name):
            is_swept = sweeps and self.start.refined
            beliefs = self.advance(sweeps).beliefs if is_swept else self._place(self.sample.reached)
            out.save_arrays(name, self._counts(beliefs)._asdict())
        return Counts(**out.load_arrays(name))

    def advance(self, sweeps: int) -> State:
        """The state after this many sweeps, or after fewer if it settles."""
        out, is_large = self.context.out, self.context.shape.nodes > CACHED_ROWS
        state = self._load() if out.has(self.name) else self._begin()
        if not self.start.refined or state.settled or state.sweeps >= sweeps:
            return state
        with progress.bar("refine", sweeps, "sweeps", state.sweeps) as count:
            while state.sweeps < sweeps and not state.settled:
                state = self._step(state)
                if is_large or state.settled or state.sweeps == sweeps:
                    self._save(state)
                count(1)
        return state

    def again(self, kind: Kind) -> "Trial":
        """From the same start, under another kind of model."""
        traits = self.traits
        if kind == "broad":
            traits = Traits.fit(traits.matrices, self.start.seen, MOST_CLUSTERS, self.sample, self.team)
        return replace(self, traits=traits, name=f"{self.name}.{kind}", kind=kind)

    def model(self, state: State) -> Model:
        return Model.fit(state.counts, self.kind)

    def _counts(self, beliefs: Beliefs) -> Counts:
        clusters = clusters_of(beliefs[self.sample.nodes])
        edges = self.sample.rows
        sure = believed(clusters_of(beliefs[edges.neighbours]))
        own = Adjacency(edges.offsets, frozen(np.arange(len(sure), dtype=np.int32)), edges.weights)
        return blockmodel.count(len(self.points), own, self.traits.of_sample, clusters, sure)

    def _place(self, nodes: NDArray[Any] | None = None) -> Beliefs:
        """Those nodes, or all, at their nearest centres."""
        blocks, embeddings = self.context.blocks, self.traits.matrices[0]
        beliefs, cuts = np.zeros(blocks.rows, np.uint16), None if nodes is None else blocks.cuts(nodes)

        def place(block: int) -> None:
            stored, (first, stop) = embeddings.view(block), blocks.span(block)
            wanted = np.arange(first, stop) if nodes is None or cuts is None else nodes[cuts[block] : cuts[block + 1]]
            for start in range(0, len(wanted), PIECE_ROWS):
                some = wanted[start : start + PIECE_ROWS]
                rows = stored[start : start + PIECE_ROWS] if nodes is None else stored[some - first]
                clusters, margins = assign(rows[:, self.start.columns], self.points)
                if clusters.min() < 0:
                    raise CollapseError(NOT_FINITE)
                beliefs[some] = believed(clusters, 1.0 if self.start.refined else margins)

        self.team.each(place, range(len(blocks)))
        return beliefs

    def _begin(self) -> State:
        beliefs = self._place()
        least = np.ceil(_LEAST_SHARE * blockmodel.cluster_sizes(beliefs, len(self.points))).astype(np.int64)
        return State(beliefs, beliefs.copy(), self._counts(beliefs), least)

    def _step(self, state: State) -> State:
        blocks, model, beliefs = self.context.blocks, self.model(state), state.earlier

        def visit(block: int) -> tuple[Counts, int]:
            (first, stop), (offsets, *entries) = blocks.span(block), self.sample.graph.block(block)
            stored, own = [matrix.view(block) for matrix in self.traits.matrices], beliefs[first:stop]
            counts, moved = Counts.empty(*state.counts.sums.shape), 0
            for start in range(0, len(own), PIECE_ROWS):
                piece = slice(start, start + PIECE_ROWS)
                features = self.traits.of(block, piece, stored)
                chosen, added = blockmodel.sweep(model, (offsets[start:], *entries), features, state.beliefs)
                moved += int(np.count_nonzero(clusters_of(chosen ^ own[piece])))
                own[piece] = chosen
                counts.add(added)
            return counts, moved

        total, moved = Counts.empty(*state.counts.sums.shape), 0
        for counts, changed in self.team.stream(visit, range(len(blocks)), ahead=2):
            total.add(counts)
            moved += changed
        blockmodel.keep_alive(state.beliefs, beliefs, state.least)
        return State(beliefs, state.beliefs, total, state.least, state.sweeps + 1, moved <= _SETTLED * len(beliefs))

    def _save(self, state: State) -> None:
        arrays = {name: np.asarray(value) for name, value in vars(state).items() if name != "counts"}
        self.context.out.save_arrays(self.name, arrays | state.counts._asdict())

    def _load(self) -> State:
        saved = self.context.out.load_arrays(self.name)
        counts = Counts(*(saved[name] for name in Counts._fields))
        sweeps, settled = int(saved["sweeps"]), bool(saved["settled"])
        return State(saved["beliefs"], saved["earlier"], counts, saved["least"], sweeps, settled)
