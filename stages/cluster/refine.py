"""The second half of S3GC's cluster stage: the block model improves k-means' starts on the graph, and one is kept."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphshoal.compute.clustering import blockmodel, projection, selection
from graphshoal.compute.clustering.blockmodel import MOST_CLUSTERS, Rows
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.threads import Team
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.cluster.starts import Start, agreement, starts
from graphshoal.stages.cluster.trial import (
    CACHED_ROWS,
    PIECE_ROWS,
    SAMPLE_ENTRIES,
    SAMPLE_ROWS,
    Sample,
    State,
    Traits,
    Trial,
)
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import BLOCK_MODEL, refined_answers
from graphshoal.storage.artifacts.handles import FEATURES
from graphshoal.storage.artifacts.matrix import Matrix

_SWEEPS = 2, 100
_HEAT = 20  # sweeps after which the starts are compared
_WORK = 1e10  # operations for each start; a graph that needs more gets fewer sweeps
_STATES, _FACTS = "refining", "refined.json"


def applies(shape: Shape, settings: Settings, k: int) -> bool:
    return settings.method == "s3gc" and settings.cluster.sweeps != 0 and shape.entries > 0 and 1 < k <= MOST_CLUSTERS


def _sweep_work(shape: Shape, k: int) -> float:
    return 20 * shape.entries + shape.nodes * (1000 + k * min(max(16, 2 * k), 64))


def _affordable(shape: Shape, k: int) -> int:
    return int(np.clip(_WORK / _sweep_work(shape, k), *_SWEEPS))


def run(context: Context, embeddings: Matrix, centres: Sequence[Rows]) -> dict[str, Any]:
    """Write every node's cluster and lead, given the centres that k-means found from each start."""
    out = context.out
    is_written = not any(part.missing() for part in refined_answers(out, context.blocks))
    if not (is_written and out.has(_FACTS) and out.has(BLOCK_MODEL)):
        with Team(_workers(context, max(map(len, centres)))) as team, library_threads(1):
            out.save_json(_FACTS, _refine(context, _trials(context, team, embeddings, centres)))
    out.remove(_STATES)
    facts: dict[str, Any] = out.load_json(_FACTS)
    return facts


def _trials(context: Context, team: Team, embeddings: Matrix, centres: Sequence[Rows]) -> list[Trial]:
    k, sample, shared = max(map(len, centres)), Sample(context), dict[int, Traits]()

    def traits(start: Start) -> Traits:
        if start.seen.start not in shared:
            own = [FEATURES.open(context)] if start.adds_own else []
            shared[start.seen.start] = Traits.fit([embeddings, *own], start.seen, k, sample, team)
        return shared[start.seen.start]

    return [
        Trial(context, team, sample, traits(start), start, points, f"{_STATES}/{number}")
        for number, (start, points) in enumerate(zip(starts(context, embeddings), centres, strict=True))
        if len(points) == k
    ]


def _refine(context: Context, trials: list[Trial]) -> dict[str, Any]:
    affordable = _affordable(context.shape, len(trials[0].points))
    sweeps = context.settings.cluster.sweeps or affordable
    best, savings = _judge(context, trials, sweeps, is_large=affordable == _SWEEPS[0])
    state = best.advance(sweeps)
    _write(context, best, state)
    done = f"refined the clusters on the graph in {state.sweeps} sweep{'s' * (state.sweeps > 1)}"
    return {
        "start": best.start.name,
        "model": best.kind,
        "traits": [matrix.name for matrix in best.traits.matrices],
        "sweeps": state.sweeps,
        "savings_nats": {name: round(nats, 4) for name, nats in savings.items()},
        "notes": [f"{done if state.sweeps else 'kept the clusters of k-means'}, starting from {best.start.name}"],
    }


def _judge(context: Context, trials: list[Trial], sweeps: int, is_large: bool) -> tuple[Trial, dict[str, float]]:
    """The trial to keep, and the nats that each saves. On a large graph, starts are compared unrefined."""
    if (found := agreement(context)) is None or len(trials) == 1:
        return trials[0], {}
    heat = 0 if is_large else min(sweeps, _HEAT)
    if found.related:
        rivals = [trial.judged(heat) for trial in trials]
        savings = selection.savings(rivals)
    else:  # refined, even noise would seem to have clusters
        rivals = [trials[0].judged(heat), trials[1].judged(0)]
        savings = selection.unrelated_savings(*rivals)
    best = selection.most_efficient(rivals) if found.close else int(np.argmax(savings))
    named = {trial.start.name: nats for trial, nats in zip(trials, savings, strict=True)}
    winner, counts = trials[best], rivals[best]
    is_narrow = projection.is_narrow(context.results.propagate.width)
    if found.related and not found.close:
        refined = winner.judged(sweeps) if is_large else counts
        if is_narrow or refined.repeats_a_feature:
            wary = trials[0].again("wary")
            return wary if selection.wary_wins(wary.judged(heat or sweeps), refined, is_narrow) else winner, named
    hears_features = found.related or best > 0
    return winner.again("broad") if hears_features and selection.edges_are_weak(counts) else winner, named


def _write(context: Context, trial: Trial, state: State) -> None:
    """Clusters are numbered from the largest down."""
    order = np.argsort(-blockmodel.cluster_sizes(state.beliefs, len(state.least)), kind="stable")
    numbers = np.argsort(order).astype(np.int32)
    context.out.save_arrays(BLOCK_MODEL, blockmodel.pack(trial.model(state).renumbered(order), trial.traits.lens))
    clusters, leads = refined_answers(context.out, context.blocks)

    def write(block: int) -> None:
        beliefs = state.beliefs[slice(*context.blocks.span(block)), None]
        clusters.write(block, numbers[blockmodel.clusters_of(beliefs)])
        leads.write(block, blockmodel.leads_of(beliefs))

    trial.team.each(write, sorted({*clusters.missing(), *leads.missing()}))


def _task_bytes(k: int) -> int:
    return 48 * k * k + 16 * PIECE_ROWS * (k // 4 + 128)


def _state_bytes(shape: Shape) -> int:
    sample = 1024 * min(shape.nodes, SAMPLE_ROWS) + 48 * min(shape.entries, SAMPLE_ENTRIES)
    return 4 * shape.nodes + 512 * min(shape.nodes, CACHED_ROWS) + sample


def _workers(context: Context, k: int) -> int:
    spare = context.resources.spare_bytes() - _state_bytes(context.shape)
    return max(min(context.resources.threads, spare // _task_bytes(k)), 1)


def estimate(shape: Shape, settings: Settings, threads: int) -> Need:
    least, most = settings.cluster.k_range
    if least > (k := min(most, shape.nodes, MOST_CLUSTERS)) or not applies(shape, settings, k):
        return Need(0, 0, 0, 0, 0, "")
    state, task = _state_bytes(shape), _task_bytes(k)
    passes = 1 + (settings.cluster.sweeps or _affordable(shape, k))
    seconds = passes * _sweep_work(shape, k) / 1.4e10 / threads
    return Need(state + task, state + threads * task, 0, 12 * shape.nodes, seconds, "numba")
