"""Match the nodes with the earlier run's by id, compare their edges, and copy all that later stages need of it."""

import shutil
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.labels import singletons
from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.compute.segsc.model import MODEL
from graphshoal.compute.update.differences import changed_weights
from graphshoal.errors import DamageError, InputError
from graphshoal.hierarchy import Hierarchy, Labels, Level
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.cluster.candidates import COMMUNITIES_NAME
from graphshoal.stages.context import Context
from graphshoal.stages.update import fit, sketches
from graphshoal.storage.artifacts import carried
from graphshoal.storage.artifacts.clusters import CENTRES
from graphshoal.storage.artifacts.graph import GRAPH, Graph
from graphshoal.storage.artifacts.handles import (
    ASSIGNMENTS,
    CARRIED_EMBEDDINGS,
    CONFIDENCE,
    EMBEDDINGS,
    FEATURES,
    WORDS,
)
from graphshoal.storage.artifacts.ids import NODE_IDS, NodeIds
from graphshoal.storage.artifacts.levels import COMMUNITIES, COMMUNITY_MEANS, LEVELS, save_hierarchy
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.artifacts.prepared import FEATURE_SAMPLE, SAMPLE_FILES
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.predecessor import digest, open_predecessor
from graphshoal.storage.run.results import CarryResult
from graphshoal.storage.run.store import Store

_INHERITED = ("features", "propagate", "train", "landmarks", "autoencode", "embed", "cluster")
_BACKEND = "Arrow, Numba"


def run(context: Context) -> CarryResult:
    asked = context.settings.update
    assert asked.earlier
    earlier = open_predecessor(asked.earlier)
    if digest(earlier) != asked.digest:
        raise InputError(f"{earlier.root} has changed since this update began. Repeat `graphshoal run` to start anew.")
    try:
        return _carry(context, earlier)
    except DamageError as error:
        if not error.path.startswith(f"{earlier.root}/"):
            raise
        raise InputError(f"{error.path} is missing or damaged. Run `graphshoal resume {earlier.root}` first.") from None


def _carry(context: Context, earlier: RunFolder) -> CarryResult:
    out, results, is_update = context.out, earlier.results, "carry" in earlier.results
    _require_same_kind(context.shape, earlier)
    rows = _matched(NODE_IDS.open(earlier), NODE_IDS.open(context))
    successors = np.full(results.ingest.shape.nodes, -1, np.int32)
    successors[rows[rows >= 0]] = np.flatnonzero(rows >= 0)

    def aligned(values: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        found = values[rows]
        found[rows < 0] = fill
        return found

    hierarchy, chosen = _hierarchy(earlier)
    save_hierarchy(out, Hierarchy(aligned(hierarchy.finest, -1), hierarchy.levels))
    unchanged = [np.zeros(len(level), np.float32) for level in hierarchy.levels]
    carried.save_drifts(out, carried.load_drifts(earlier.store("follow")) if is_update else unchanged)
    nothing, state = np.zeros(len(rows), np.float32), carried.ROW_STATE.open(earlier) if is_update else None
    sketched, sampled, usual = state.sketches if state else nothing[:0], rows[:0], np.empty((0, 0), np.float16)
    if earlier.store("features").names(FEATURES.name):
        features, remaining = FEATURES.open(earlier), np.flatnonzero(successors >= 0)
        remaining = remaining[sample_rows(len(remaining), fit.SAMPLED_ROWS, key(context.settings.seed, "fit"))]
        sampled, usual = successors[remaining], features.take(remaining)
        sketched = sketched if state else sketches.sketches(context, features)
    carried.CarriedNodes(
        aligned(CONFIDENCE.open(earlier).read_all().ravel()),
        _changed(context, GRAPH.open(earlier), rows, successors) if context.shape.entries else nothing,
        aligned(state.stale) if state else nothing,
        aligned(sketched) if len(sketched) else sketched,
        CENTRES.open(earlier).points,
        sampled,
        usual,
    ).save(out)
    _copy_model(out, earlier, successors)
    source = EMBEDDINGS.open(earlier)
    target = CARRIED_EMBEDDINGS.create(out, context.blocks, source.width)
    task_bytes = 6 * context.blocks.block_rows * source.width
    context.local().each(partial(_copy_rows, source, target, rows), target.missing(), "embedding", task_bytes)

    level, shared = hierarchy.levels[chosen], int(np.count_nonzero(rows >= 0))
    first_modularity = results.evaluate.scores.get("modularity") if "evaluate" in results else None
    if level.volumes.any():
        first_modularity = null_model.modularity(level)
    own = {name: dict(results.stored[name]) for name in _INHERITED if name in results}
    return CarryResult(
        backend=_BACKEND,
        notes=[f"{shared:,} of the {len(rows):,} nodes were in the earlier run"],
        inherited=results.carry.inherited if is_update else own,
        chosen_level=chosen + 1,
        has_levels="levels" in results,
        next_ids=results.follow.next_ids if is_update else [len(level) for level in hierarchy.levels],
        first_modularity=results.carry.first_modularity if is_update else first_modularity,
        trained_share=shared / len(rows) * (results.carry.trained_share if is_update else 1),
    )


def _require_same_kind(shape: Shape, earlier: RunFolder) -> None:
    before = earlier.results.ingest.shape
    kinds = {
        "edges": (before.entries, shape.entries),
        "features": (before.columns * bool(earlier.results.features.width or shape.columns), shape.columns),
        "two kinds of node": (before.sources, shape.sources),
    }
    for what, (had, has) in kinds.items():
        if bool(had) != bool(has):
            said = f"had {what}, and this input has not" if had else f"did not have {what}, as this input has"
            raise InputError(f"The earlier run {said}. Give the same kind of input, or start a fresh run.")
    if shape.node_types != before.node_types == shape.node_types[::-1]:
        first, second = before.node_types
        raise InputError(
            f"The earlier run's edges led from {first} to {second}, and these lead the other way. Give "
            "--source-column and --target-column in the earlier order."
        )


def _matched(old: NodeIds, new: NodeIds) -> Labels:
    """For each node its earlier row, or -1. Ids of different types are compared as text."""
    if not (old.stored or new.stored or new.sources):
        return np.where((rows := singletons(new.blocks.rows)) < old.blocks.rows, rows, np.int32(-1))
    before, after = (pa.chunked_array(map(ids.block, range(len(ids.blocks))), ids.type) for ids in (old, new))
    if old.type != new.type or old.type == pa.string():
        before, after = before.cast(pa.large_string()), after.cast(pa.large_string())
    sides = [
        pc.index_in(after[: new.sources], before[: old.sources]),
        pc.add(pc.index_in(after[new.sources :], before[old.sources :]), old.sources),
    ]
    rows = np.concatenate([side.fill_null(-1).to_numpy() for side in sides], dtype=np.int32, casting="unsafe")
    if rows.max() < 0:
        raise InputError(
            f"No node is in the earlier run. It has ids like {before[:3].to_pylist()}, and this input has "
            f"{after[:3].to_pylist()}. Check the columns, or start a fresh run."
        )
    return rows


def _hierarchy(earlier: RunFolder) -> tuple[Hierarchy, int]:
    """The earlier levels, and the place of the clusters among them."""
    results = earlier.results
    if "levels" not in results:
        clusters = ASSIGNMENTS.open(earlier).read_all().ravel()
        zeros = np.zeros(len(sizes := CENTRES.open(earlier).sizes))
        return Hierarchy(clusters, (Level(np.zeros(len(sizes), np.int32), sizes, zeros, zeros),)), 0
    found, chosen = LEVELS.open(earlier), results.levels.chosen_level - 1
    if "communities" not in results:
        return found, chosen
    # Clusters that are one of the graph's own levels have its resolution, even after strays have joined one of them.
    levels, resolution = list(found.levels), 0.0
    if results.cluster.start == COMMUNITIES_NAME and not results.cluster.feature_share:
        nearest = min(COMMUNITIES.open(earlier).levels, key=lambda level: abs(level.entropy - levels[chosen].entropy))
        resolution = 0.0 if isinstance(earlier.job.settings.cluster.k, int) else nearest.resolution
    levels[chosen] = replace(levels[chosen], resolution=resolution)
    return Hierarchy(found.finest, tuple(levels)), chosen


def _changed(context: Context, old: Graph, rows: Labels, successors: Labels) -> NDArray[np.float32]:
    new = GRAPH.open(context)

    def of_block(block: int) -> NDArray[np.float32]:
        own, adjacency = rows[slice(*new.blocks.span(block))], tuple(new.block(block))
        changed = new.degrees(block) * np.float32(new.mean_weight if new.weighted else 1)
        places = np.flatnonzero(own >= 0).astype(np.int32)
        places = places[np.argsort(own[places], kind="stable")]
        cuts = old.blocks.cuts(own[places])
        for other in np.flatnonzero(np.diff(cuts)).tolist():
            part = places[cuts[other] : cuts[other + 1]]
            found, before = np.empty(len(part), np.float32), own[part] - np.int32(old.blocks.span(other)[0])
            changed_weights(tuple(old.block(other)), adjacency, before, part, successors, found)
            changed[part] = found
        return changed

    blocks = range(len(new.blocks))
    return np.concatenate(list(context.local().map(of_block, blocks, "compare edges", 64 * new.blocks.block_rows)))


def _copy_model(out: Store, earlier: RunFolder, successors: Labels) -> None:
    def copy(source: Store, name: str, target: str) -> None:
        with out.writing(target) as path:
            shutil.copyfile(source.checked(name), path)

    features = earlier.store("features")
    for name in features.names():
        if name.partition("/")[0] not in (FEATURES.name, WORDS.name, *SAMPLE_FILES):
            copy(features, name, f"{carried.PREPARED}/{name}")
    if sample := FEATURE_SAMPLE.open(earlier):
        nodes = successors[sample.rows]
        kept = np.argsort(nodes)[np.count_nonzero(nodes < 0) :]
        replace(sample, rows=nodes[kept].astype(np.int64), values=sample.values[kept]).save(out)
    if earlier.job.settings.method == "segsc":
        copy(earlier.store("carry" if "carry" in earlier.results else "autoencode"), MODEL, MODEL)
    if "levels" in earlier.results:
        COMMUNITY_MEANS.open(earlier).save(out)


def _copy_rows(source: Matrix, target: Matrix, rows: Labels, block: int) -> None:
    own = rows[slice(*target.blocks.span(block))]
    places = np.argsort(own, kind="stable")[np.count_nonzero(own < 0) :]
    found = np.zeros((len(own), target.width), np.float16)
    found[places] = source.take(own[places])
    target.write(block, found)


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    """The earlier run is taken to be of the same size."""
    n, width = shape.nodes, embedding_width(shape, settings)
    task = 6 * min(settings.ingest.block_rows, n) * width + 2**23
    least = n * (72 + 3 * shape.id_bytes) + task + 2**24
    seconds = 0.05 + n / 5e6 + (shape.entries / 2e8 + n * width / 3e8) / resources.threads
    rows = {CARRIED_EMBEDDINGS.name: 2 * n * width}
    return Need(least, least + resources.threads * task, 2 * n * width + 32 * n, 0, seconds, _BACKEND, rows)
