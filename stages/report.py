"""Describe the clusters in one page, from one pass over the embedding and a sample of the features."""

from functools import partial
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.report import profiles
from graphshoal.compute.report.layout import layout
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import CENTRES, PROFILES, Centres
from graphshoal.storage.artifacts.handles import ASSIGNMENTS, CONFIDENCE, EMBEDDINGS, REPORT
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.artifacts.prepared import FEATURE_SAMPLE
from graphshoal.storage.report import Card, Patch, Report, Trait
from graphshoal.storage.run.results import StageResult

# These bound the page's size, whatever the graph and k.
_CARDS, _MAP_NODES, _MEMBERS, _TRAITS, _NEAREST = 200, 3000, 5, 5, 3
_PIECE_ROWS = 1024
_MOST_THREADS = 4  # for the map, whose size is fixed
_BACKEND = "Numba, SciPy, Jinja2"


class _Survey(NamedTuple):
    """What a pass over the embedding keeps, of one block or of all."""

    typical: NDArray[np.float64]
    """Three rows: node, cluster and squared distance to its centre."""
    confidence: NDArray[np.float64]
    """Summed for each cluster that has a card."""
    map_rows: NDArray[np.float32]
    map_clusters: NDArray[np.int32]


def run(context: Context) -> StageResult:
    centres, inputs, results = CENTRES.open(context), context.inputs, context.results
    stream = key(context.settings.seed, "map")
    survey = _survey(context, centres.points[:_CARDS], sample_rows(context.shape.nodes, _MAP_NODES, stream))
    with library_threads(1), Team(min(context.resources.threads, _MOST_THREADS)) as team:
        written = team.submit(_cards, context, centres, survey)
        places, cards = layout(survey.map_rows, stream, team), written.result()
    report = Report(
        title=inputs.dataset or PurePath(inputs.edges or inputs.features or "").name,
        method={"s3gc": "S3GC", "segsc": "SEG_SC"}[context.settings.method],
        shape=context.shape,
        results=results,
        losses={"train": results.train.loss} if "train" in results else {"autoencode": results.autoencode.loss},
        cards=cards,
        patches=_patches(places, survey.map_clusters),
    )
    context.out.put(REPORT.name, report.html())
    return StageResult(backend=_BACKEND)


def _survey(context: Context, points: NDArray[np.float32], map_nodes: NDArray[np.int64]) -> _Survey:
    embeddings, answers = EMBEDDINGS.open(context), (ASSIGNMENTS.open(context), CONFIDENCE.open(context))
    task, blocks = partial(_survey_block, embeddings, *answers, points, map_nodes), embeddings.blocks
    typical, confidence, rows, clusters = np.empty((3, 0)), np.zeros(len(points)), [], []
    for part in context.map(task, range(len(blocks)), "survey", _task_bytes(blocks.block_rows, embeddings.width)):
        typical = np.hstack([typical, part.typical])
        typical = typical[:, profiles.most_central(typical[1], typical[2], _MEMBERS)]
        confidence += part.confidence
        rows.append(part.map_rows)
        clusters.append(part.map_clusters)
    return _Survey(typical, confidence, np.concatenate(rows), np.concatenate(clusters))


def _survey_block(
    embeddings: Matrix,
    clusters: Matrix,
    confidence: Matrix,
    points: NDArray[np.float32],
    map_nodes: NDArray[np.int64],
    block: int,
) -> _Survey:
    stored, numbers, (first, stop) = embeddings.view(block), clusters.read(block).ravel(), embeddings.blocks.span(block)
    shown = np.flatnonzero(numbers < len(points))
    squares = np.empty(len(stored), np.float32)
    for start in range(0, len(stored), _PIECE_ROWS):
        piece = slice(start, start + _PIECE_ROWS)
        profiles.square_gaps(to_float32(stored[piece]), numbers[piece], points, squares[piece])
    squares = squares[shown]
    best = profiles.most_central(numbers[shown], squares, _MEMBERS)
    mapped = map_nodes[slice(*np.searchsorted(map_nodes, [first, stop]))] - first
    return _Survey(
        np.array([shown[best] + first, numbers[shown[best]], squares[best]], np.float64),
        np.bincount(numbers[shown], confidence.read(block)[shown, 0], len(points)).astype(np.float64),
        to_float32(stored[mapped]),
        numbers[mapped],
    )


def _patches(places: NDArray[np.float64], numbers: NDArray[np.int32]) -> list[Patch]:
    patches = []
    for number in np.unique(numbers).tolist():
        own = places[numbers == number]
        middle = own[np.square(own - np.median(own, axis=0)).sum(axis=1).argmin()]
        patches.append(Patch(number, own.tolist(), middle.tolist()))
    return patches


def _cards(context: Context, centres: Centres, survey: _Survey) -> list[Card]:
    scored, names = PROFILES.open(context), context.results.ingest.classes
    shown, cards = len(survey.confidence), []
    members, traits = _members(context, survey.typical, shown), _traits(context, shown)
    for number, size in enumerate(centres.sizes[:shown].tolist()):
        volume, label, label_share = scored.volumes[number], scored.labels[number], scored.label_shares[number]
        cards.append(
            Card(
                number,
                size,
                radius=np.sqrt(centres.squares[number] / max(size, 1)),
                confidence=survey.confidence[number] / max(size, 1),
                edges_inside=scored.inside[number] / volume if volume else None,
                label=(names[label] if label < len(names) else f"number {label}", label_share) if label_share else None,
                members=members[number],
                traits=traits[number],
                nearest=profiles.nearest_clusters(centres.means, number, _NEAREST),
            )
        )
    return cards


def _members(context: Context, typical: NDArray[np.float64], shown: int) -> list[list[str]]:
    nodes, numbers = typical[:2].astype(np.int64)
    ascending = np.sort(nodes)
    ids = dict(zip(ascending, NODE_IDS.open(context).take(ascending).to_pylist(), strict=True))
    return [[str(ids[node]) for node in nodes[numbers == number]] for number in range(shown)]


def _traits(context: Context, shown: int) -> list[list[Trait]]:
    sample = FEATURE_SAMPLE.open(context)
    if sample is None:
        return [[] for _ in range(shown)]
    flags = np.array(sample.kinds) == "flag"
    clusters = ASSIGNMENTS.open(context).take(sample.rows).ravel()
    found = profiles.contrasts(sample.values, flags, clusters, shown, _TRAITS)
    return [[Trait(sample.names[column], flags[column], *means) for column, *means in best] for best in found]


def _task_bytes(block_rows: int, width: int) -> int:
    return block_rows * 80 + 16 * _PIECE_ROWS * width


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    k, width = min(settings.cluster.planned_k, shape.nodes), embedding_width(shape, settings)
    task = _task_bytes(min(settings.ingest.block_rows, shape.nodes), width)
    held = 56 * 2**20 + 48 * min(shape.values, 2**21) + 16 * width * (k + _MAP_NODES)
    seconds = 0.2 + shape.nodes * width / 2e9 / resources.threads
    return Need(held + task, held + resources.threads * task, 2**20, 0, seconds, _BACKEND)
