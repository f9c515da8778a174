"""Describe every cluster of every level: its name, terms, members, nearest clusters and scores."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import generator, key, sample_rows
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.report.neighbours import most_linked
from graphshoal.compute.report.shown import ALL_NODES, SAMPLED_NODES, shown_clusters
from graphshoal.hierarchy import Hierarchy
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.stages.summary.members import Members, Naming
from graphshoal.stages.summary.naming import input_naming
from graphshoal.stages.summary.profiles import Profile, level_profiles
from graphshoal.stages.summary.rows import level_rows
from graphshoal.stages.summary.survey import Detail, Survey, sample_bytes, take_survey, task_bytes
from graphshoal.stages.summary.vocabulary import feature_count, vocabulary
from graphshoal.storage.artifacts.clusters import COMMONEST_LABELS
from graphshoal.storage.artifacts.handles import SUMMARY_TABLE
from graphshoal.storage.artifacts.levels import LEVELS
from graphshoal.storage.artifacts.prepared import FeatureSample
from graphshoal.storage.artifacts.summary import BATCH_ROWS, save_shown_nodes, write_summary
from graphshoal.storage.run.results import SummaryResult
from graphshoal.storage.single_cell.genes import stored_genes
from graphshoal.storage.single_cell.h5ad import is_h5ad

T = TypeVar("T")

_BACKEND = "Numba, SciPy, Arrow"
_LARGEST = 8
_MOST_THREADS = 4  # after the survey, where more would wait for the one that names and writes


def run(context: Context) -> SummaryResult:
    naming, notes = input_naming(context)
    genes, level = None, context.results.levels.chosen_level
    if is_h5ad(source := context.inputs.features):
        genes = stored_genes(str(source), partial(sample_rows, stream=key(context.settings.seed, "genes")))
    largest, confidence = list[tuple[int, int, str]](), 0.0

    def noted(batch: pa.RecordBatch) -> pa.RecordBatch:
        nonlocal largest, confidence
        if batch["level"][0].as_py() == level:
            sizes = batch["size"].to_numpy()
            rows = (
                batch.select(["cluster", "size", "name"]).take(np.argsort(-sizes, stable=True)[:_LARGEST]).to_pylist()
            )
            largest = sorted([*largest, *(tuple(row.values()) for row in rows)], key=lambda row: -row[1])[:_LARGEST]
            confidence += float(np.sum(sizes * batch["confidence"].to_numpy())) / context.shape.nodes
        return batch

    with context.out.writing(SUMMARY_TABLE.name) as path, closing(summarise(context, naming, genes)) as batches:
        write_summary(path, map(noted, batches))
    return SummaryResult(
        backend=_BACKEND, notes=notes, largest=largest, confidence=confidence, features=feature_count(context)
    )


def summarise(context: Context, naming: Naming, genes: FeatureSample | None) -> Generator[pa.RecordBatch, None, None]:
    """The rows of the summary. The nodes that the report shows are stored on the way."""
    hierarchy = LEVELS.open(context)
    found = take_survey(context, hierarchy)
    task = _terms_bytes(context.shape) + 16 * found.links.nnz + 32 * len(found.rates)
    with library_threads(1), Team(min(context.workers(task), _MOST_THREADS)) as team:
        # On one thread each waits until it is needed, so that the features are not held beside the survey.
        linking = _started(team, partial(most_linked, hierarchy, found.links, found.leading.items.shape[1]))
        wording = _started(team, partial(vocabulary, context, hierarchy, genes))
        profiles = level_profiles(hierarchy, found, has_edges=bool(context.shape.entries))
        shown = _shown_nodes(context, hierarchy, found, profiles)
        measures = _measures(shown, hierarchy, found)
        nearest = [profile.nearest or linked for profile, linked in zip(profiles, linking(), strict=True)]
        del found, linking
        members = Members(context.shape, _mentioned(context.shape.nodes, shown, profiles), naming)
        places = members.places(shown)
        texts = {"id": members.ids.take(places).cast(pa.string()), "name": members.names.take(places)}
        save_shown_nodes(context.out, pa.record_batch({"node": shown, **texts, **measures}))
        words, commonest = wording(), COMMONEST_LABELS.open(context) if context.shape.labelled else []
        for number in range(1, len(hierarchy) + 1):
            labels = _labels(context, *commonest[number - 1]) if context.shape.labelled else {}
            yield from level_rows(number, hierarchy, profiles.pop(0), nearest.pop(0), words, members, labels, team)


def _started(team: Team, task: Callable[[], T]) -> Callable[[], T]:
    return task if team.size == 1 else team.submit(task).result


def _mentioned(count: int, shown: NDArray[np.int32], profiles: list[Profile]) -> NDArray[np.bool_]:
    is_mentioned = np.zeros(count + 1, np.bool_)  # the last stands for -1
    is_mentioned[shown] = True
    for profile in profiles:
        for nodes in (profile.leading, profile.typical, *(leading for _, leading in profile.sides)):
            is_mentioned[nodes] = True
    return is_mentioned[:-1]


def _shown_nodes(context: Context, hierarchy: Hierarchy, found: Survey, profiles: list[Profile]) -> NDArray[np.int32]:
    """All nodes if they are few. Otherwise an even sample, and the leading members of the clusters on the page."""
    if context.shape.nodes <= ALL_NODES:
        return found.nodes
    draws = generator(context.settings.seed, "map").random(len(found.nodes), np.float32)
    even = found.nodes[draws * found.rates[hierarchy.finest[found.nodes]] < SAMPLED_NODES / context.shape.nodes]
    leading = (
        profile.leading[own, :2].ravel() for profile, own in zip(profiles, shown_clusters(hierarchy), strict=True)
    )
    nodes = np.unique(np.concatenate([even, *leading]))
    return nodes[nodes >= 0]


def _measures(nodes: NDArray[np.int32], hierarchy: Hierarchy, found: Survey) -> dict[str, pa.Array]:
    """A leading member that was not sampled stands at the mean of its cluster."""
    at, clusters = found.nodes.searchsorted(nodes).clip(max=len(found.nodes) - 1), hierarchy.finest[nodes]
    is_sampled, is_leading = found.nodes[at] == nodes, found.leading.items[clusters] == nodes[:, None]
    means = found.sums[clusters] / hierarchy.levels[-1].sizes[clusters, None].astype(np.float32)
    components = np.where(is_sampled[:, None], to_float32(found.components[at]), means)
    degrees = np.where(is_leading, found.leading.scores[clusters], 0).sum(axis=1) * bool(found.degrees.any())
    return {
        "degree": pa.array(np.where(is_sampled, found.degrees[at], degrees)),
        "components": pa.FixedSizeListArray.from_arrays(components.ravel(), components.shape[1]),
    }


def _labels(context: Context, classes: NDArray[Any], shares: NDArray[Any]) -> dict[str, pa.Array]:
    distinct, places = np.unique(classes, return_inverse=True)
    known = context.results.ingest.classes
    names = pa.array(
        [known[each] if each < len(known) else f"number {each}" for each in distinct.tolist()], pa.string()
    )
    return {"label": names.take(pa.array(places, mask=shares == 0)), "label_share": pa.array(shares, mask=shares == 0)}


def _terms_bytes(shape: Shape) -> int:
    return 64 * min(shape.values, 2**21)


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    """The finest level is not known beforehand. Its clusters seldom have under 32 nodes, unless the user says so."""
    clusters = min(max(settings.cluster.planned_k, shape.nodes // min(settings.levels.max_size or 32, 32)), shape.nodes)
    mentioned = min(2 * Detail.of(clusters).members * clusters, shape.nodes) * (16 + 2 * shape.id_bytes)
    surveying = sample_bytes(shape.nodes, shape.entries, clusters) + 140 * clusters
    rows = min(clusters, _MOST_THREADS * BATCH_ROWS) * (1000 + 30 * shape.id_bytes)
    writing = mentioned + 48 * clusters + rows + _terms_bytes(shape)
    held = 32 * 2**20 + 6 * shape.nodes + 100 * clusters + max(surveying, writing)
    task = task_bytes(min(settings.ingest.block_rows, shape.nodes))
    seconds = 0.1 + (shape.nodes / 1e7 + shape.entries / 1e9) / resources.threads + clusters / 2e5
    ample = held + max(resources.threads * task, task + _terms_bytes(shape) * (resources.threads > 1))
    return Need(held + task, ample, 80 * clusters + mentioned, 0, seconds, _BACKEND)
