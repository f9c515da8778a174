"""Write one page to explore the clusters: the largest of the summary, and a map of the nodes that it sampled."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import key
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.report.layout import layout
from graphshoal.compute.report.shown import ALL_NODES, SAMPLED_NODES, shown_clusters
from graphshoal.hierarchy import Hierarchy
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.handles import CHANGES_TABLE, REPORT
from graphshoal.storage.artifacts.levels import LEVELS
from graphshoal.storage.artifacts.summary import SHOWN_NODES, summary_batches
from graphshoal.storage.report import Report, page_template
from graphshoal.storage.report.data import Map
from graphshoal.storage.run.results import StageResult

_DRAWN_ENTRIES = 12_000
_LISTED = 20
_MOST_THREADS = 4  # for the map, whose size is bounded
_BACKEND = "Numba, SciPy, Jinja2"


def run(context: Context) -> StageResult:
    hierarchy, inputs, results = LEVELS.open(context), context.inputs, context.results
    shown = shown_clusters(hierarchy)
    chosen = results.levels.chosen_level - 1
    sizes = hierarchy.levels[chosen].sizes
    listed = np.argsort(-sizes, kind="stable")[: min(_LISTED, np.count_nonzero(sizes))]
    with library_threads(1), Team(min(context.resources.threads, _MOST_THREADS)) as team:
        reading = team.submit(_rows, context, hierarchy, [dict(enumerate(shown)), {chosen: listed}])
        template = team.submit(page_template)
        drawn = _map(context, hierarchy, shown, team)
        (clusters, largest), page = reading.result(), template.result()
    report = Report(
        title=inputs.dataset or PurePath(inputs.edges or inputs.features or "").name,
        method={"s3gc": "S3GC", "segsc": "SEG_SC"}[context.settings.method],
        shape=context.shape,
        results=results,
        losses={stage: getattr(results, stage).loss for stage in ("train", "autoencode") if stage in results},
        largest=sorted(largest.to_pylist(), key=lambda row: -row["size"]),
        clusters=clusters,
        changes=_changes(context, clusters) if "follow" in results else None,
        map=drawn,
    )
    context.out.put(REPORT.name, report.html(page))
    return StageResult(backend=_BACKEND)


def _rows(context: Context, hierarchy: Hierarchy, choices: list[dict[int, NDArray[Any]]]) -> list[pa.RecordBatch]:
    """For each choice of some clusters of some levels, their rows of the summary, in its own order."""
    levels = hierarchy.levels
    least = min(int(levels[at].sizes[own].min()) for choice in choices for at, own in choice.items() if len(own))
    keys = [np.concatenate([_keys(at + 1, levels[at].names(own)) for at, own in choice.items()]) for choice in choices]
    found = [[_among(batch, own) for own in keys] for batch in summary_batches(context.store("summary"), least)]
    return list(map(_joined, zip(*found, strict=True)))


def _changes(context: Context, clusters: pa.RecordBatch) -> pa.RecordBatch:
    keys = _keys(clusters["level"], clusters["cluster"])
    with pq.ParquetFile(context.store("follow").checked(CHANGES_TABLE.name)) as file:
        return _joined([_among(batch, keys) for batch in file.iter_batches()])


def _joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(pa.concat_arrays([batch.to_struct_array() for batch in batches]))


def _among(batch: pa.RecordBatch, keys: NDArray[np.int64]) -> pa.RecordBatch:
    return batch.filter(pa.array(np.isin(_keys(batch["level"], batch["cluster"]), keys)))


def _keys(levels: ArrayLike, clusters: ArrayLike) -> NDArray[np.int64]:
    return np.asarray(np.asarray(levels, np.int64) << 32 | np.asarray(clusters, np.int64))


def _map(context: Context, hierarchy: Hierarchy, shown: list[NDArray[np.intp]], team: Team) -> Map:
    columns, shape = SHOWN_NODES.open(context), context.shape
    nodes, edges = columns["node"].to_numpy(), None
    finest = hierarchy.finest[nodes]
    clusters = np.array([hierarchy.ancestors(level)[finest] for level in range(len(hierarchy))])
    if 0 < shape.entries <= _DRAWN_ENTRIES and len(nodes) == shape.nodes:
        offsets, neighbours, _ = GRAPH.open(context).read_whole(team.each)
        edges = sparse.csr_array((np.ones(len(neighbours), np.bool_), neighbours, offsets), (shape.nodes, shape.nodes))
    components = columns["components"].flatten().to_numpy().reshape(len(nodes), -1)
    places = layout(components, clusters, edges, key(context.settings.seed, "map"), team)
    homes, first = np.full(len(nodes), -1), 0
    for own, level in zip(shown, clusters, strict=True):
        is_shown = np.isin(level, own)
        homes[is_shown] = first + own.searchsorted(level[is_shown])
        first += len(own)
    pairs = np.empty((0, 2), np.int32) if edges is None else np.column_stack(sparse.triu(edges).coords)
    return Map(columns.drop_columns("components"), places, homes, pairs)


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    nodes = shape.nodes if shape.nodes <= ALL_NODES else 2 * SAMPLED_NODES
    held = 64 * 2**20 + 8 * shape.nodes + nodes * (1000 + 8 * shape.id_bytes)
    return Need(held, held, 2**18 + 100 * nodes, 0, 0.2 + nodes / 6e4, _BACKEND)
