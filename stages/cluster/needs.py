"""The cluster stage's estimate of memory, disk and time."""

from graphshoal.compute.clustering import kmeans
from graphshoal.compute.clustering.blockmodel import MOST_FULL_CLUSTERS
from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.features.words import MOST_WORDS as MOST_VOCABULARY
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.swept_graph import search_bytes
from graphshoal.stages.cluster import candidates, centres, refine, sample

_OPERATIONS_A_SECOND = 4e10


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    n, width, threads = shape.nodes, embedding_width(shape, settings), resources.threads
    k, is_plain = min(settings.cluster.planned_k, n), sample.is_plain(shape, settings)
    is_searched = not isinstance(settings.cluster.k, int)
    is_refined = settings.method == "s3gc" and not is_plain
    points = k if is_plain else min(k, kmeans.MOST_CENTRES)
    nodes = sample.node_count(shape, settings, width)
    fitted = min(nodes, candidates.fitted_rows(shape, points)) if is_refined else nodes
    rows, evidence = _sample_bytes(shape, settings, nodes, is_refined)
    choosing = rows + evidence + fitted * (7 * width + 64) + 32 * points * width + is_searched * 2**24

    kept = min(centres.most_centres(settings), n // 4) if settings.cluster.k == "auto" and not is_plain else points
    task = centres.task_bytes(min(settings.ingest.block_rows, n), kept, width)
    # The tallies of a scheduler's workers come back together.
    tallies = 24 * kept * width * (1 + bool(resources.scheduler) * (n // max(settings.ingest.block_rows, 64 * kept)))
    least, ample = max(choosing, task + tallies), max(choosing + threads * 2**23, threads * task + tallies)

    fits = 1 if not is_refined or k > MOST_FULL_CLUSTERS else 5 if shape.columns else 2
    work: float = fits * fitted * width * min(points, (512 * points) ** 0.5) * (150 if is_searched else 70)
    work += n * width * (points + 150) + n * 4000
    if not is_plain:
        resizes = is_refined and candidates.resizes_communities(shape, k)
        sweeping = evidence + 26 * n
        least = max(least, max(choosing, evidence + resizes * search_bytes(shape)) + 10 * n)
        least = max(least, sweeping + refine.task_bytes(k))
        ample = max(ample, least + resizes * shape.graph_bytes, sweeping + threads * refine.task_bytes(k))
        work += is_refined * 4 * refine.most_sweeps(shape, settings, k) * refine.sweep_work(shape, k)
        work += resizes * 1000 * shape.entries
    return Need(
        least_memory_bytes=least,
        ample_memory_bytes=ample,
        disk_bytes=(16 + shape.id_bytes) * n + 16 * points * width + 16 * k,
        scratch_bytes=0 if is_plain else 16 * n,
        seconds=0.2 + work / _OPERATIONS_A_SECOND / threads,
        backend=kmeans.backend(gpu := kmeans.uses_gpu(resources.device)),
        uses_gpu=gpu,
    )


def _sample_bytes(shape: Shape, settings: Settings, nodes: int, is_refined: bool) -> tuple[int, int]:
    """Of its rows as they are stored, and of its evidence with a model fitted to it."""
    columns = min(shape.columns, settings.features.most_width(settings.method))
    entries = sample.entry_count(shape, nodes)
    evidence = 16 * columns * (nodes if entries else min(nodes, sample.table_rows(settings))) + 96 * entries + 2**24
    if is_refined and (shape.table_bytes or shape.values < shape.nodes * shape.columns):
        vocabulary = MOST_VOCABULARY if shape.table_bytes else min(shape.columns, MOST_VOCABULARY)
        evidence += 24 * min(shape.values * nodes // shape.nodes, sample.MOST_WORDS)
        evidence += 8 * vocabulary * min(settings.cluster.planned_k + 16, MOST_FULL_CLUSTERS)
    return 2 * (embedding_width(shape, settings) + columns) * min(shape.nodes, nodes + entries), evidence
