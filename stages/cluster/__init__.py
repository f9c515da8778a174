"""Fit centres on a sample of the embedding, then give every node to its nearest one."""

from functools import partial
from typing import Any

import numpy as np

from graphshoal.compute.clustering import kmeans
from graphshoal.compute.clustering.assignment import NOT_FINITE, Rows, Tally, assign, blended
from graphshoal.compute.clustering.choose_k import Edges, sweep
from graphshoal.compute.clustering.consensus import agreed_centres
from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.errors import CollapseError, InputError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.cluster import refine, starts
from graphshoal.stages.cluster.starts import Start
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.clusters import LEADS, Centres, answers, cluster_batches
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.handles import CLUSTERS_TABLE, EMBEDDINGS
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.export import write_parquet
from graphshoal.storage.run.results import ClusterResult

_FITTED, _FIT_FACTS = "fitted.npz", "fitted.json"
_SAMPLED_ENTRIES = 8192
_LEAST_SPREAD = 1e-4  # variance, as a share of the mean squared length


def run(context: Context) -> ClusterResult:
    out, embeddings = context.out, EMBEDDINGS.open(context)
    whole = starts.whole(context, embeddings)
    if not (out.has(_FITTED) and out.has(_FIT_FACTS)):
        fitted, found = _fit(context, embeddings, whole)
        out.save_arrays(_FITTED, {str(number): points for number, points in enumerate(fitted)})
        out.save_json(_FIT_FACTS, found)
    facts: dict[str, Any] = out.load_json(_FIT_FACTS)
    fitted = list(out.load_arrays(_FITTED).values())
    points = np.zeros((max(map(len, fitted)), embeddings.width), np.float32)
    if is_refined := refine.applies(context.shape, context.settings, facts["k"]):
        found = refine.run(context, embeddings, fitted)
        facts |= found | {"notes": facts["notes"] + found["notes"]}
    else:
        points[:, whole.columns] = fitted[0]
    centres = _assign_all(context, embeddings, points, is_refined)
    if not out.has(CLUSTERS_TABLE.name):
        with out.writing(CLUSTERS_TABLE.name) as path:
            write_parquet(path, cluster_batches(out, NODE_IDS.open(context)))
    facts |= {
        "k": int(np.count_nonzero(centres.sizes)),
        "inertia": float(centres.squares.sum()),
        "largest": int(centres.sizes.max()),
        "smallest": int(centres.sizes.min()),
    }
    return ClusterResult(**facts)


def _fit(context: Context, embeddings: Matrix, whole: Start) -> tuple[list[Rows], dict[str, Any]]:
    """The centres from each start, in its own columns."""
    asked, seed, n = context.settings.cluster, context.settings.seed, embeddings.blocks.rows
    least, most = asked.k_range
    if least > n:
        raise InputError(f"-k {asked.k} needs at least {least:,} nodes, but there are {n:,}. Lower it.")
    count = kmeans.sample_size(n, most, embeddings.width, asked.sample_rows)
    rows = to_float32(context.take(embeddings, sample_rows(n, count, key(seed, "cluster"))))
    _refuse_collapse(rows, least)
    gpu = kmeans.uses_gpu(context.resources.device)
    method = kmeans.KMeans(seed, asked.restarts, context.resources.threads, gpu)
    facts: dict[str, Any] = {"backend": kmeans.backend(gpu), "sample_rows": count, "notes": []}
    k, first = least, None
    if least < most:
        first, facts["curve"] = sweep(method, whole.view(rows), least, most, _sample_edges(context, embeddings, whole))
        k = len(first)
        at_the_end = "; that is the end of the range, so try a wider one" if k == most else ""
        facts["notes"].append(f"chose k={k} from {least}..{most}{at_the_end}")
    facts["k"], is_refined = k, refine.applies(context.shape, context.settings, k)

    def centres(start: Start) -> Rows:
        if start.voters and len(agreed := agreed_centres(method, start.view(rows), start.voters, k)) == k:
            return agreed
        return method.fit(start.view(rows), k, first if start.columns == whole.columns else None).centres

    fitted = list(map(centres, starts.starts(context, embeddings) if is_refined else [whole]))
    if (distinct := max(map(len, fitted))) < k:
        facts["notes"].append(f"{k} clusters were asked for, but nodes lie at only {distinct} distinct points")
    if count < n:
        facts["notes"].append(f"centres fitted on {count:,} of {n:,} nodes; every node is assigned")
    return fitted, facts


def _sample_edges(context: Context, embeddings: Matrix, whole: Start) -> Edges | None:
    if not context.shape.entries:
        return None
    graph = GRAPH.open(context)
    entries = sample_rows(graph.entries, _SAMPLED_ENTRIES, key(context.settings.seed, "entries"))
    ends, weights, passed = np.empty((2, len(entries)), np.int64), np.ones(len(entries), np.float32), 0
    for block in range(len(graph.blocks)):
        rows = graph.block(block, read_ahead=False)
        part = slice(*np.searchsorted(entries, [passed, passed + rows.offsets[-1]]))
        own = entries[part] - passed
        ends[0, part] = np.searchsorted(rows.offsets, own, side="right") - 1 + graph.blocks.span(block)[0]
        ends[1, part] = rows.neighbours[own]
        if graph.weighted:
            weights[part] = rows.weights[own] / graph.mean_weight
        passed += rows.offsets[-1]
    nodes, places = np.unique(ends, return_inverse=True)
    rows_of_ends = whole.view(context.take(embeddings, nodes))
    return Edges(rows_of_ends, places.reshape(ends.shape), weights, not context.shape.columns)


def _refuse_collapse(rows: Rows, k: int) -> None:
    origin = np.zeros((1, rows.shape[1]), np.float32)
    whole = Tally.of(rows, np.zeros(len(rows), np.int32), origin)
    mean_square = whole.squares[0] / len(rows)
    if not np.isfinite(mean_square):
        raise CollapseError(NOT_FINITE)
    if k > 1 and mean_square - np.square(whole.means).sum() <= _LEAST_SPREAD * mean_square:
        raise CollapseError(
            "The embedding puts all nodes at one point, so there are no clusters to find. Either nothing in "
            "the input tells nodes apart, or training collapsed: lower the learning rate and run again."
        )


def _assign_all(context: Context, embeddings: Matrix, points: Rows, is_refined: bool) -> Centres:
    """Refined nodes have their clusters already, so they are only added up, and the means become the points."""
    out, blocks = context.out, embeddings.blocks
    clusters, confidence = answers(out, blocks)
    # A task takes enough blocks that its tally, k rows of float64, is small beside them.
    step = -(-64 * len(points) // blocks.block_rows)
    groups = [range(len(blocks))[start : start + step] for start in range(0, len(blocks), step)]
    missing = set() if is_refined else {*clusters.missing(), *confidence.missing()}
    added_up, task_bytes = Centres.saved(out), _task_bytes(blocks.block_rows, *points.shape)
    work = [{block: block in missing for block in group} for group in groups if not added_up or missing & set(group)]
    task = partial(_assign_blocks, embeddings, clusters, confidence, points, context.threads_each(len(work)))
    whole = Tally.empty(*points.shape)
    for tally in context.map(task, work, "assign", task_bytes):
        whole.merge(tally)
    if not added_up:
        if is_refined:
            points = whole.means.astype(np.float32)
            whole.squares[...] = (whole.squares - whole.sizes * np.square(whole.means).sum(axis=1)).clip(0)
        Centres(points, whole.means, whole.sizes, whole.squares).save(out)
    centres = Centres.open(out)
    if is_refined:
        unsure, leads = confidence.missing(), Matrix.open(out, LEADS)
        threads = context.threads_each(len(unsure))
        blend = partial(_blend_block, embeddings, clusters, leads, confidence, centres.points, threads)
        context.each(blend, unsure, "confidence", task_bytes)
    return centres


def _assign_blocks(
    embeddings: Matrix, clusters: Matrix, confidence: Matrix, points: Rows, threads: int, is_missing: dict[int, bool]
) -> Tally:
    """Add up these blocks, and assign those that are missing."""
    tally = Tally.empty(*points.shape)
    for block in is_missing:
        rows = embeddings.view(block)
        if is_missing[block]:
            nearest, sure = assign(rows, points, threads)
            if nearest.min() < 0:
                raise CollapseError(NOT_FINITE)
            clusters.write(block, nearest[:, None])
            confidence.write(block, sure[:, None])
        else:
            nearest = clusters.read(block).ravel()
        tally.add(rows, nearest, points)
    if not np.isfinite(tally.squares).all():
        raise CollapseError(NOT_FINITE)
    return tally


def _blend_block(
    embeddings: Matrix, clusters: Matrix, leads: Matrix, confidence: Matrix, points: Rows, threads: int, block: int
) -> None:
    sure = blended(embeddings.view(block), points, clusters.read(block).ravel(), leads.read(block).ravel(), threads)
    confidence.write(block, sure[:, None])


def _task_bytes(block_rows: int, k: int, width: int) -> int:
    return 128 * block_rows + 36 * k * width + 2**20


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    k, width, n = min(settings.cluster.k_range[1], shape.nodes), embedding_width(shape, settings), shape.nodes
    sample = kmeans.sample_size(n, k, width, settings.cluster.sample_rows)
    fitting = sample * (10 * width + 64) + 96 * k * width + 32 * 2**20
    task = _task_bytes(min(settings.ingest.block_rows, n), k, width)
    # The tallies of a scheduler's workers come back together.
    tallies = 8 * k * width * (n // max(settings.ingest.block_rows, 64 * k) if resources.scheduler else 1)
    sweeps = refine.estimate(shape, settings, resources.threads)
    return Need(
        least_memory_bytes=max(fitting, task + tallies, sweeps.least_memory_bytes),
        ample_memory_bytes=max(
            fitting + resources.threads * (2**20 + 192 * k),
            resources.threads * task + tallies,
            sweeps.ample_memory_bytes,
        ),
        disk_bytes=24 * n + 16 * k * width,
        scratch_bytes=sweeps.scratch_bytes,
        seconds=0.2 + (n + 8 * sample) * width * (k + 100) / 8e10 / resources.threads + n / 1e7 + sweeps.seconds,
        backend=kmeans.backend(gpu := kmeans.uses_gpu(resources.device)),
        uses_gpu=gpu,
    )
