"""Write the clusters that `follow` found, as a fresh run's cluster stage would."""

import numpy as np

from graphshoal.compute.embedding_width import embedding_width
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.cluster import centres
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.carried import CONFIDENCES, FOLLOWED_LEVELS
from graphshoal.storage.artifacts.clusters import MODEL, answers, cluster_batches, save_cluster_ids
from graphshoal.storage.artifacts.handles import CLUSTERS_TABLE
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.export import write_parquet
from graphshoal.storage.run.results import ClusterResult

_BACKEND = "numba"


def run(context: Context) -> ClusterResult:
    out, followed, hierarchy = context.out, context.store("follow"), FOLLOWED_LEVELS.open(context)
    chosen, model = context.results.follow.chosen_level - 1, followed.load_arrays(MODEL)
    level, values = (
        hierarchy.levels[chosen],
        (hierarchy.labels(chosen), followed.load_arrays(CONFIDENCES)["confidence"]),
    )
    for matrix, column in zip(answers(out, context.blocks), values, strict=True):
        for block in matrix.missing():
            matrix.write(block, column[slice(*context.blocks.span(block)), None])
    save_cluster_ids(out, level.names(np.arange(len(level), dtype=np.int32)))
    points = model.pop("points", None)
    found = centres.of_clusters(context, level.sizes) if points is None else centres.of_points(context, points, 1)
    found.save(out)
    out.save_arrays(MODEL, model)
    with out.writing(CLUSTERS_TABLE.name) as path:
        write_parquet(path, cluster_batches(out, NODE_IDS.open(context)))
    return ClusterResult(
        **context.results.cluster.model_dump(include={"sample_rows", "has_structure", "feature_share", "explanation"}),
        backend=_BACKEND,
        k=len(level),
        inertia=float(found.squares.sum()),
        largest=int(level.sizes.max()),
        smallest=int(level.sizes.min()),
        start="the earlier run",
        has_model=bool(model),
    )


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    n, width = shape.nodes, embedding_width(shape, settings)
    k = min(centres.most_centres(settings), n // 4)
    task = centres.task_bytes(min(settings.ingest.block_rows, n), k, width)
    held = 16 * n + 24 * k * width
    seconds = 0.05 + n / 1e7 + n * width / 5e8 / resources.threads
    return Need(
        held + task, held + resources.threads * task, (16 + shape.id_bytes) * n + 16 * k * width, 0, seconds, _BACKEND
    )
