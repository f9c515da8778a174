"""Describe the clusters in one page, from samples and one pass over the assignments."""

from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute import portraits
from graphshoal.compute.halves import to_single
from graphshoal.compute.layout import layout
from graphshoal.compute.randomness import key, sample_rows
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context, Facts
from graphshoal.storage.clusters import ASSIGNMENTS, CONFIDENCE, Centres, Profiles
from graphshoal.storage.ids import NodeIds
from graphshoal.storage.matrix import Matrix
from graphshoal.storage.prepared import FeatureSample
from graphshoal.storage.report import PAGE, Card, Patch, Report, Trait

# These bound the page's size, whatever the graph and k.
_CARDS, _MAP_NODES, _MEMBERS, _TRAITS, _NEAREST = 200, 3000, 5, 5, 3
_BACKEND = "jinja2"


def run(context: Context) -> Facts:
    clusters, inputs = Matrix.open(context.stores["cluster"], ASSIGNMENTS), context.inputs
    report = Report(
        title=inputs.dataset or PurePath(inputs.edges or inputs.features or "").name,
        method={"s3gc": "S3GC", "segsc": "SEG_SC"}[context.settings.method],
        shape=context.shape,
        facts=context.facts,
        cards=_cards(context, clusters),
        patches=_patches(context, clusters),
    )
    context.out.put(PAGE, report.html())
    return {"backend": _BACKEND}


def _patches(context: Context, clusters: Matrix) -> list[Patch]:
    stream = key(context.settings.seed, "map")
    nodes = sample_rows(context.shape.nodes, _MAP_NODES, stream)
    places = layout(to_single(Matrix.open(context.stores["embed"], "embeddings.zarr").take(nodes)), stream)
    numbers, patches = clusters.take(nodes).ravel(), []
    for number in np.unique(numbers).tolist():
        own = places[numbers == number]
        middle = own[np.square(own - np.median(own, axis=0)).sum(axis=1).argmin()]
        patches.append(Patch(number, own.tolist(), middle.tolist()))
    return patches


def _cards(context: Context, clusters: Matrix) -> list[Card]:
    centres, profiles = Centres.open(context.stores["cluster"]), Profiles.open(context.stores["evaluate"])
    shown, names = min(len(centres.sizes), _CARDS), context.facts["ingest"].get("classes")
    members, confidence = _members(context, clusters, shown)
    traits, cards = _traits(context, clusters, shown), []
    for number, size in enumerate(centres.sizes[:shown].tolist()):
        volume, label, label_share = profiles.volumes[number], profiles.labels[number], profiles.label_shares[number]
        cards.append(
            Card(
                number,
                size,
                radius=np.sqrt(centres.squares[number] / max(size, 1)),
                confidence=confidence[number] / max(size, 1),
                edges_inside=profiles.inside[number] / volume if volume else None,
                label=(names[label] if names else f"number {label}", label_share) if label_share else None,
                members=members[number],
                traits=traits[number],
                nearest=portraits.nearest_clusters(centres.means, number, _NEAREST),
            )
        )
    return cards


def _members(context: Context, clusters: Matrix, shown: int) -> tuple[list[list[str]], NDArray[Any]]:
    """Each cluster's most confident members, and the sum of all its members' confidence."""
    task = partial(_leaders, clusters, Matrix.open(context.stores["cluster"], CONFIDENCE), shown)
    kept, sums = np.empty((3, 0)), np.zeros(shown)
    for leaders, part in context.map(task, range(len(clusters.blocks)), "members", 64 * clusters.blocks.block_rows):
        kept = np.hstack([kept, leaders])
        kept = kept[:, portraits.most_confident(kept[1], kept[2], _MEMBERS)]
        sums += part
    nodes = kept[0].astype(np.int64)
    ascending = np.sort(nodes)
    ids = dict(zip(ascending, NodeIds.open(context.stores["ingest"]).take(ascending).to_pylist(), strict=True))
    return [[str(ids[node]) for node in nodes[kept[1] == number]] for number in range(shown)], sums


def _leaders(clusters: Matrix, confidence: Matrix, shown: int, block: int) -> tuple[NDArray[Any], NDArray[Any]]:
    numbers = clusters.read(block).ravel()
    rows = np.flatnonzero(numbers < shown)
    numbers, sure = numbers[rows], confidence.read(block).ravel()[rows]
    best = portraits.most_confident(numbers, sure, _MEMBERS)
    leaders = np.array([rows[best] + clusters.blocks.span(block)[0], numbers[best], sure[best]], np.float64)
    return leaders, np.bincount(numbers, sure, shown)


def _traits(context: Context, clusters: Matrix, shown: int) -> list[list[Trait]]:
    sample = FeatureSample.open(context.stores["features"])
    if sample is None:
        return [[] for _ in range(shown)]
    flags = np.array(sample.kinds) == "flag"
    found = portraits.contrasts(sample.values, flags, clusters.take(sample.rows).ravel(), shown, _TRAITS)
    return [[Trait(sample.names[column], flags[column], *means) for column, *means in best] for best in found]


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    block = 400 * min(settings.ingest.block_rows, shape.nodes)
    least = block + 24 * 2**20 + 48 * min(shape.values, 2**21) + 2048 * min(settings.cluster.k_range[1], shape.nodes)
    return Need(least, least + resources.threads * block // 4, 2**20, 0, 0.3 + shape.nodes / 3e6, _BACKEND)
