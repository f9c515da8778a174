"""The second half of S3GC's cluster stage: k-means starts, improved on the graph, of which one is kept.

The embedding has learned columns and then smoothed features. Each start weighs the two in its own way, and the
block model of `compute.blockmodel` improves it in sweeps over the graph and says which explains the data best.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from graphshoal import progress
from graphshoal.compute import blockmodel
from graphshoal.compute.assignment import NOT_FINITE, assign
from graphshoal.compute.blockmodel import Counts, Labels, Lens, Model, Rows
from graphshoal.compute.halves import to_single
from graphshoal.compute.randomness import key, sample_rows
from graphshoal.compute.s3gc.agreement import Agreement
from graphshoal.compute.threads import Team
from graphshoal.errors import CollapseError
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context, Facts
from graphshoal.storage.clusters import BLOCK_MODEL, refined_answers
from graphshoal.storage.graph import Graph
from graphshoal.storage.matrix import Matrix

_MOST_CLUSTERS = 512  # the model has k x k parameters
_SWEEPS = 2, 100
_WORK = 1e10  # operations for each start; a graph that needs more gets fewer sweeps
_SETTLED = 1e-3  # the share of nodes that moved in two sweeps; over one, pairs of neighbours swap for ever
_LEAST_SHARE = 0.1  # of its first size, that a cluster keeps
_QUIET = 0.6  # the weight of the learned columns in the start that leans on the features
_SAMPLE_ROWS = 32768
_CACHED_ROWS = 2**18
_PIECE_ROWS = 4096
_STATES, _FACTS = "refining", "refined.json"


@dataclass(frozen=True)
class Start:
    name: str
    scales: Rows
    """For each column of the embedding."""
    seen: slice
    """The columns that the block model takes for features."""
    own: Matrix | None = None
    """The nodes' own features, if it adds them."""
    refined: bool = True

    @property
    def columns(self) -> slice:
        used = np.flatnonzero(self.scales)
        return slice(used[0], used[-1] + 1)

    def view(self, stored: NDArray[Any]) -> Rows:
        rows = to_single(stored[:, self.columns])
        return rows if (self.scales[self.columns] == 1).all() else rows * self.scales[self.columns]


def applies(shape: Shape, settings: Settings) -> bool:
    least, most = settings.cluster.k_range
    is_wanted = settings.method == "s3gc" and settings.cluster.sweeps != 0
    return is_wanted and shape.entries > 0 and least > 1 and most <= _MOST_CLUSTERS


def _agreement(context: Context) -> Agreement | None:
    """None unless the embedding has smoothed features."""
    return Agreement.recorded(context.facts.get("propagate", {})) if context.settings.embed.keep_features else None


def whole(context: Context, embeddings: Matrix) -> Start:
    """The embedding as it is, less any features that have nothing to do with the graph."""
    is_split = (agreement := _agreement(context)) and not agreement.related
    width = context.facts["embed"]["learned_width"] if is_split else embeddings.width
    scales = (np.arange(embeddings.width) < width).astype(np.float32)
    return Start("the graph" if is_split else "the embedding", scales, slice(0, width))


def starts(context: Context, embeddings: Matrix) -> list[Start]:
    if (agreement := _agreement(context)) is None:
        return [whole(context, embeddings)]
    smoothed = slice(context.facts["embed"]["learned_width"], embeddings.width)
    learned = (np.arange(embeddings.width) < smoothed.start).astype(np.float32)
    if not agreement.related:
        return [whole(context, embeddings), Start("the features", 1 - learned, smoothed, refined=False)]
    if agreement.close:
        weightings = {"the embedding": np.ones_like(learned), "more of the features": 1 - (1 - _QUIET) * learned}
    else:
        weightings = {"the learned columns": learned, "the smoothed features": 1 - learned}
    own = Matrix.open(context.stores["features"], "features.zarr")
    return [Start(name, scales, smoothed, own) for name, scales in weightings.items()]


def _sweep_work(shape: Shape, k: int) -> float:
    return 20 * shape.entries + shape.nodes * (1000 + k * min(max(16, 2 * k), 64))


def _affordable(shape: Shape, k: int) -> int:
    return int(np.clip(_WORK / _sweep_work(shape, k), *_SWEEPS))


def run(context: Context, embeddings: Matrix, centres: Sequence[Rows]) -> Facts:
    """Write every node's cluster and lead, given the centres that k-means found from each start."""
    out = context.out
    is_written = not any(part.missing() for part in refined_answers(out, context.blocks))
    if not (is_written and out.has(_FACTS) and out.has(BLOCK_MODEL)):
        out.save_json(_FACTS, _choose(context, embeddings, centres))
    out.remove(_STATES)
    facts: Facts = out.load_json(_FACTS)
    return facts


def _choose(context: Context, embeddings: Matrix, centres: Sequence[Rows]) -> Facts:
    k = max(map(len, centres))
    with Team(_workers(context)) as team:
        trials = [
            Trial(context, team, embeddings, start, points, f"{_STATES}/{number}.npz")
            for number, (start, points) in enumerate(zip(starts(context, embeddings), centres, strict=True))
            if len(points) == k
        ]
        sweeps = context.settings.cluster.sweeps or _affordable(context.shape, k)
        # On a large graph the starts are compared as they are, and only the better is refined.
        heat = sweeps if _affordable(context.shape, k) > _SWEEPS[0] else 0
        with threadpool_limits(1):
            savings = _judge(context, [trial.advance(heat).counts for trial in trials])
            best = trials[int(np.argmax(savings))]
            if _is_suspect(context, best.advance(heat).counts):
                alone = Start("the graph", trials[0].start.scales, trials[0].start.columns)
                rival = Trial(context, team, embeddings, alone, trials[0].points, f"{_STATES}/alone.npz")
                if blockmodel.edges_overrule(rival.advance(heat).counts, best.advance(heat).counts):
                    best = rival
            state = best.advance(sweeps)
    _write(context, state, best.lens)
    note = f"refined the clusters on the graph in {state.sweeps} sweeps" if state.sweeps else "kept k-means' clusters"
    return {
        "start": best.start.name,
        "traits": [matrix.name for matrix in best.traits],
        "sweeps": state.sweeps,
        "savings_nats": {trial.start.name: round(nats, 4) for trial, nats in zip(trials, savings, strict=True)},
        "notes": [f"{note}, starting from {best.start.name}"],
    }


def _is_suspect(context: Context, counts: Counts) -> bool:
    """A Gaussian's likelihood has no bound on features with few values, so such a winner needs the edges' support."""
    agreement = _agreement(context)
    return agreement is not None and agreement.related and not agreement.close and counts.repeats_a_feature


def _judge(context: Context, rivals: list[Counts]) -> list[float]:
    if len(rivals) == 1 or context.facts["propagate"]["related"]:
        return blockmodel.savings(rivals)
    # The two have nothing in common, so each answers for its own view. The features are heard only if the
    # graph's clusters do not pay for their labels.
    graph, features = rivals
    return [graph.edge_nats() - graph.label_nats, min(features.feature_nats - features.label_nats, 0)]


@dataclass(frozen=True)
class State:
    labels: Labels
    earlier: Labels
    """The labels a sweep before. The next sweep overwrites them."""
    leads: NDArray[np.float16]
    counts: Counts
    least: NDArray[np.int64]
    sweeps: int = 0
    settled: bool = False


@dataclass
class Trial:
    """One start on its way. Its state lies in the store, so that only one is in memory."""

    context: Context
    team: Team
    embeddings: Matrix
    start: Start
    points: Rows
    name: str
    _cache: dict[int, Rows] = field(default_factory=dict)

    @property
    def traits(self) -> list[Matrix]:
        return [self.embeddings, self.start.own] if self.start.own else [self.embeddings]

    @cached_property
    def lens(self) -> Lens:
        sample = sample_rows(self.context.shape.nodes, _SAMPLE_ROWS, key(self.context.settings.seed, "refine"))
        return Lens.fit(self.start.seen, len(self.points), *(matrix.take(sample) for matrix in self.traits))

    def advance(self, sweeps: int) -> State:
        """The state after this many sweeps, or after fewer if it settles."""
        out, is_large = self.context.out, self.context.shape.nodes > _CACHED_ROWS
        state = self._load() if out.has(self.name) else self._save(self._begin())
        if not self.start.refined or state.settled or state.sweeps >= sweeps:
            return state
        with progress.bar("refine", sweeps, "sweeps", state.sweeps) as count:
            while state.sweeps < sweeps and not state.settled:
                state = self._step(state)
                if is_large or state.settled or state.sweeps == sweeps:
                    self._save(state)
                count(1)
        return state

    def _begin(self) -> State:
        blocks, k = self.context.blocks, len(self.points)
        labels, leads = np.empty(blocks.rows, np.int16), np.empty(blocks.rows, np.float16)

        def place(block: int) -> None:
            stored, first = self.embeddings.read(block), blocks.span(block)[0]
            for start in range(0, len(stored), _PIECE_ROWS):
                rows = self.start.view(stored[start : start + _PIECE_ROWS])
                span = slice(first + start, first + start + len(rows))
                labels[span], leads[span] = assign(rows, self.points)

        self.team.each(place, range(len(blocks)))
        if labels.min() < 0:
            raise CollapseError(NOT_FINITE)
        least = np.ceil(_LEAST_SHARE * blockmodel.cluster_sizes(labels, k)).astype(np.int64)
        return State(labels, labels.copy(), leads, self._sweep(None, labels, lambda *_: 0)[0], least)

    def _step(self, state: State) -> State:
        labels = state.earlier

        def keep(span: slice, chosen: Labels, leads: Rows) -> int:
            moved = int(np.count_nonzero(chosen != labels[span]))
            labels[span], state.leads[span] = chosen, leads
            return moved

        counts, moved = self._sweep(Model.fit(state.counts), state.labels, keep)
        blockmodel.keep_alive(state.labels, labels, state.leads, state.least)
        is_settled = moved <= _SETTLED * len(labels)
        return State(labels, state.labels, state.leads, counts, state.least, state.sweeps + 1, is_settled)

    def _sweep(
        self, model: Model | None, labels: Labels, keep: Callable[[slice, Labels, Rows], int]
    ) -> tuple[Counts, int]:
        blocks, graph, k = self.context.blocks, Graph.open(self.context.stores["ingest"]), len(self.points)
        lens = self.lens

        def visit(block: int) -> tuple[Counts, int]:
            first, stop = blocks.span(block)
            if (features := self._cache.get(block)) is None:
                features = lens.project(*(matrix.read(block) for matrix in self.traits))
                if blocks.rows <= _CACHED_ROWS:
                    self._cache[block] = features
            chosen, leads, counts = blockmodel.sweep(model, k, graph.block(block), features, labels, first)
            return counts, keep(slice(first, stop), chosen, leads)

        total, moved = Counts.empty(k, lens.axes.shape[1]), 0
        wave = 4 * self.team.size  # bounds the counts that wait to be added in order
        for first in range(0, len(blocks), wave):
            for counts, changed in self.team.each(visit, range(len(blocks))[first : first + wave]):
                total.add(counts)
                moved += changed
        return total, moved

    def _save(self, state: State) -> State:
        arrays = {name: np.asarray(value) for name, value in vars(state).items() if name != "counts"}
        self.context.out.save_arrays(self.name, arrays | state.counts._asdict())
        return state

    def _load(self) -> State:
        saved = self.context.out.load_arrays(self.name)
        counts = Counts(*(saved[name] for name in Counts._fields))
        return State(
            saved["labels"],
            saved["earlier"],
            saved["leads"],
            counts,
            saved["least"],
            int(saved["sweeps"]),
            bool(saved["settled"]),
        )


def _write(context: Context, state: State, lens: Lens) -> None:
    """Clusters are numbered from the largest down."""
    sizes = blockmodel.cluster_sizes(state.labels, len(state.least))
    order = np.argsort(-sizes, kind="stable")
    numbers = np.argsort(order).astype(np.int32)
    context.out.save_arrays(BLOCK_MODEL, blockmodel.pack(Model.fit(state.counts).renumbered(order), lens))
    clusters, leads = refined_answers(context.out, context.blocks)
    for block in sorted({*clusters.missing(), *leads.missing()}):
        span = slice(*context.blocks.span(block))
        clusters.write(block, numbers[state.labels[span], None])
        leads.write(block, state.leads[span, None])


def _task_bytes(block_rows: int, k: int) -> int:
    return block_rows * 1024 + 40 * k * k + 16 * _PIECE_ROWS * (k + 128)


def _state_bytes(nodes: int) -> int:
    return 6 * nodes + 512 * min(nodes, _CACHED_ROWS) + 1024 * min(nodes, _SAMPLE_ROWS)


def _workers(context: Context) -> int:
    spare = context.resources.spare_bytes() - _state_bytes(context.shape.nodes)
    task = _task_bytes(context.blocks.block_rows, context.settings.cluster.k_range[1])
    return max(min(context.resources.threads, spare // task), 1)


def estimate(shape: Shape, settings: Settings, threads: int) -> Need:
    if not applies(shape, settings):
        return Need(0, 0, 0, 0, 0, "")
    k = min(settings.cluster.k_range[1], shape.nodes)
    state, task = _state_bytes(shape.nodes), _task_bytes(min(settings.ingest.block_rows, shape.nodes), k)
    passes = 4 + (settings.cluster.sweeps or _affordable(shape, k))
    seconds = passes * _sweep_work(shape, k) / 4e9 / threads
    return Need(state + task, state + threads * task, 0, 18 * shape.nodes, seconds, "numba")
