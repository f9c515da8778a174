"""Fit centres on a sample of the embedding, then give every node to its nearest one."""

from functools import partial

import numpy as np

from graphshoal.compute import kmeans
from graphshoal.compute.assignment import Rows, Tally, assign
from graphshoal.compute.choose_k import sweep
from graphshoal.compute.halves import to_single
from graphshoal.compute.randomness import key, sample_rows
from graphshoal.errors import CollapseError, InputError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context, Facts
from graphshoal.storage.clusters import ASSIGNMENTS, CONFIDENCE, TABLE, Centres, cluster_batches
from graphshoal.storage.export import write_parquet
from graphshoal.storage.ids import NodeIds
from graphshoal.storage.matrix import Matrix
from graphshoal.storage.store import Store

_FITTED, _FIT_FACTS, _TALLIES = "fitted.npz", "fitted.json", "tallies"
_PIECE_ROWS = 4096
_LEAST_SPREAD = 1e-4  # variance, as a share of the mean squared length
_NOT_FINITE = "The embedding has values that are not finite. Lower the learning rate and run again."


def run(context: Context) -> Facts:
    out, embeddings = context.out, Matrix.open(context.stores["embed"], "embeddings.zarr")
    if not (out.has(_FITTED) and out.has(_FIT_FACTS)):
        points, found = _fit(context, embeddings)
        out.save_arrays(_FITTED, {"points": points})
        out.save_json(_FIT_FACTS, found)
    centres = _assign_all(context, embeddings, out.load_arrays(_FITTED)["points"])
    if not out.has(TABLE):
        with out.writing(TABLE) as path:
            write_parquet(path, cluster_batches(out, NodeIds.open(context.stores["ingest"])))
    facts: Facts = out.load_json(_FIT_FACTS)
    return facts | {
        "k": int(np.count_nonzero(centres.sizes)),
        "inertia": float(centres.squares.sum()),
        "largest": int(centres.sizes.max()),
        "smallest": int(centres.sizes.min()),
    }


def _fit(context: Context, embeddings: Matrix) -> tuple[Rows, Facts]:
    asked, seed, n = context.settings.cluster, context.settings.seed, embeddings.blocks.rows
    least, most = asked.k_range
    if least > n:
        raise InputError(f"-k {asked.k} needs at least {least:,} nodes, but there are {n:,}. Lower it.")
    count = kmeans.sample_size(n, most, embeddings.width, asked.sample_rows)
    rows = to_single(embeddings.take(sample_rows(n, count, key(seed, "cluster"))))
    _refuse_collapse(rows, least)
    gpu = kmeans.uses_gpu(context.resources.device)
    method = kmeans.KMeans(seed, asked.restarts, context.resources.threads, gpu)
    facts: Facts = {"backend": kmeans.backend(gpu), "sample_rows": count, "notes": []}
    k, start = least, None
    if least < most:
        start, facts["curve"] = sweep(method, rows, least, most)
        k = len(start)
        facts["notes"].append(f"chose k={k} from {least}..{most}")
    points = method.fit(rows, k, start).centres
    if len(points) < k:
        facts["notes"].append(f"{k} clusters were asked for, but nodes lie at only {len(points)} distinct points")
    if count < n:
        facts["notes"].append(f"centres fitted on {count:,} of {n:,} nodes; every node is assigned")
    return points, facts


def _refuse_collapse(rows: Rows, k: int) -> None:
    origin = np.zeros((1, rows.shape[1]), np.float32)
    whole = Tally.of(rows, np.zeros(len(rows), np.int32), origin)
    mean_square = whole.squares[0] / len(rows)
    if not np.isfinite(mean_square):
        raise CollapseError(_NOT_FINITE)
    if k > 1 and mean_square - np.square(whole.means).sum() <= _LEAST_SPREAD * mean_square:
        raise CollapseError(
            "The embedding puts all nodes at one point, so there are no clusters to find. Either nothing in "
            "the input tells nodes apart, or training collapsed: lower the learning rate and run again."
        )


def _assign_all(context: Context, embeddings: Matrix, points: Rows) -> Centres:
    out, blocks = context.out, embeddings.blocks
    clusters = Matrix.create(out, ASSIGNMENTS, blocks, 1, np.int32)
    confidence = Matrix.create(out, CONFIDENCE, blocks, 1, np.float32)
    # A task takes enough blocks that its tally, k rows of float64, is small beside them.
    step = -(-64 * len(points) // blocks.block_rows)
    groups = [range(len(blocks))[start : start + step] for start in range(0, len(blocks), step)]
    missing, added_up = {*clusters.missing(), *confidence.missing()}, Centres.saved(out)
    unfinished = [group for group in groups if missing.intersection(group) or not (added_up or out.has(_tally(group)))]
    task = partial(_assign_blocks, embeddings, out, clusters, confidence)
    context.each(task, unfinished, "assign", _task_bytes(blocks.block_rows, *points.shape))
    if not added_up:
        whole = Tally.empty(*points.shape)
        for group in groups:
            for name, part in out.load_arrays(_tally(group)).items():
                getattr(whole, name)[...] += part
        Centres(points, whole.means, whole.sizes, whole.squares).save(out)
    out.remove(_TALLIES)
    return Centres.open(out)


def _tally(group: range) -> str:
    return f"{_TALLIES}/{group.start}.npz"


def _assign_blocks(embeddings: Matrix, out: Store, clusters: Matrix, confidence: Matrix, group: range) -> None:
    points = out.load_arrays(_FITTED)["points"]
    tally = Tally.empty(*points.shape)
    for block in group:
        stored = embeddings.read(block)
        nearest, sure = np.empty(len(stored), np.int32), np.empty(len(stored), np.float32)
        for start in range(0, len(stored), _PIECE_ROWS):
            piece = slice(start, start + _PIECE_ROWS)
            rows = to_single(stored[piece])
            if not np.isfinite(rows).all():
                raise CollapseError(_NOT_FINITE)
            nearest[piece], sure[piece] = assign(rows, points)
            tally.add(rows, nearest[piece], points)
        clusters.write(block, nearest[:, None])
        confidence.write(block, sure[:, None])
    out.save_arrays(_tally(group), tally._asdict())


def _task_bytes(block_rows: int, k: int, width: int) -> int:
    return block_rows * (2 * width + 16) + 24 * k * width + 24 * 2**20


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    k, width, n = min(settings.cluster.k_range[1], shape.nodes), 128, shape.nodes
    sample = kmeans.sample_size(n, k, width, settings.cluster.sample_rows)
    fitting = sample * (6 * width + 64) + 96 * k * width + 32 * 2**20
    task = _task_bytes(min(settings.ingest.block_rows, n), k, width)
    return Need(
        least_memory_bytes=max(fitting, task),
        ample_memory_bytes=max(fitting + resources.threads * 24 * 2**20, resources.threads * task),
        disk_bytes=22 * n + 16 * k * width,
        scratch_bytes=8 * k * width * (n // max(settings.ingest.block_rows, 64 * k) + 1),
        seconds=0.2 + (n + 8 * sample) * width * (k + 100) / 3e10 / resources.threads + n / 1e7,
        backend=kmeans.backend(kmeans.uses_gpu(resources.device)),
    )
