"""Choose landmarks, describe every node by its nearest few (Z), and add up the landmark graph ZZᵀ."""

from functools import partial

import numpy as np

from graphshoal.compute import kmeans
from graphshoal.compute.halves import to_single
from graphshoal.compute.randomness import generator, key, sample_rows
from graphshoal.compute.segsc.landmarks import Sphere, choose, codes, weigh
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context, Facts
from graphshoal.storage.landmark_codes import LANDMARK_GRAPH, LANDMARKS, Codes
from graphshoal.storage.matrix import Matrix

_SAMPLE_A_LANDMARK = 32
_SAMPLE_BYTES = 2**25
_PIECE_ROWS = 4096
_SEARCH_BYTES = 24 * 2**20  # FAISS's tile of distances


def run(context: Context) -> Facts:
    out, settings = context.out, context.settings.landmarks
    gpu = kmeans.uses_gpu(context.resources.device)
    source = "features"
    if not out.has(LANDMARKS) or _create_codes(context).missing():
        _describe(context, Matrix.open(context.stores["features"], "features.zarr"), gpu)
    count = len(out.load_arrays(LANDMARKS)["landmarks"])
    if not out.has(LANDMARK_GRAPH):
        _save_graph(context, count)
    how = "k-means centres" if settings.choice == "kmeans" else "random rows"
    return {
        "backend": kmeans.backend(gpu),
        "source": source,
        "count": count,
        "notes": [f"{count:,} landmarks ({how}) from the {source}"],
    }


def _describe(context: Context, rows: Matrix, gpu: bool) -> None:
    if not context.out.has(LANDMARKS):
        _save_landmarks(context, rows, gpu)
    described = _create_codes(context)
    task = partial(_describe_block, rows, described, gpu and context.client is None)
    task_bytes = _task_bytes(rows.blocks.block_rows, rows.width, described.nearest.width)
    context.each(task, described.missing(), "nearest landmarks", task_bytes)


def _save_landmarks(context: Context, rows: Matrix, gpu: bool) -> None:
    settings, seed, prepared = context.settings.landmarks, context.settings.seed, context.facts["features"]
    chosen = sample_rows(rows.blocks.rows, _sample_size(settings.count, rows.width), key(seed, "landmarks"))
    sample = to_single(rows.take(chosen))
    sphere = Sphere.fit(sample, topics=bool(prepared.get("text") and prepared.get("reduced")))
    sample = sphere.place(sample)
    landmarks = choose(sample, settings.count, settings.choice == "kmeans", generator(seed, "choice"), gpu)
    if len(landmarks) < 2:
        raise InputError(
            f"{context.inputs.features or context.inputs.edges}: all {len(sample):,} rows that were looked at "
            "are alike, so there are no clusters to find. Give columns that differ between rows."
        )
    context.out.save_arrays(LANDMARKS, {"landmarks": landmarks, **sphere._asdict()})


def _sample_size(count: int, width: int) -> int:
    return max(min(_SAMPLE_A_LANDMARK * count, _SAMPLE_BYTES // (4 * width)), 4 * count)


def _create_codes(context: Context) -> Codes:
    count = len(context.out.load_arrays(LANDMARKS)["landmarks"])
    return Codes.create(context.out, context.blocks, min(context.settings.landmarks.neighbours, count))


def _describe_block(rows: Matrix, described: Codes, gpu: bool, block: int) -> None:
    fitted = described.nearest.store.load_arrays(LANDMARKS)
    landmarks = fitted.pop("landmarks")
    sphere, stored = Sphere(**fitted), rows.read(block)
    pieces = [
        weigh(sphere.place(to_single(stored[start : start + _PIECE_ROWS])), landmarks, described.nearest.width, gpu)
        for start in range(0, len(stored), _PIECE_ROWS)
    ]
    described.write(block, *map(np.concatenate, zip(*pieces, strict=True)))


def _save_graph(context: Context, count: int) -> None:
    graph = np.zeros((count, count))
    described = Codes.open(context.out)
    for block in range(len(context.blocks)):
        z = codes(*described.read(block), count).astype(np.float64)
        part = (z.T @ z).tocoo()
        graph[part.coords] += part.data
    rows, columns = np.nonzero(graph)
    context.out.save_arrays(
        LANDMARK_GRAPH,
        {"rows": rows.astype(np.uint16), "columns": columns.astype(np.uint16), "weights": graph[rows, columns]},
    )


def _task_bytes(block_rows: int, width: int, neighbours: int) -> int:
    return block_rows * (2 * width + 12 * neighbours) + _PIECE_ROWS * (12 * width + 32 * neighbours) + _SEARCH_BYTES


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    n, asked = shape.nodes, settings.landmarks
    width = max(min(shape.columns, settings.features.most_width("segsc")), 1)
    count, block_rows = min(asked.count, n), min(settings.ingest.block_rows, n)
    sample = min(_sample_size(count, width), n)
    choosing = 16 * sample * width + 2 * block_rows * width + _SEARCH_BYTES
    adding = 8 * count**2 + 48 * block_rows * asked.neighbours + 40 * min(count**2, n * asked.neighbours**2)
    task = _task_bytes(block_rows, width, asked.neighbours)
    return Need(
        least_memory_bytes=max(choosing, adding, task),
        ample_memory_bytes=max(choosing, adding, resources.threads * task),
        disk_bytes=4 * asked.neighbours * (n + block_rows) + 4 * count * width + 600 * count,
        scratch_bytes=0,
        seconds=0.2 + (n + 5 * sample) * count * (width + 64) / 4e10 / resources.threads,
        backend=kmeans.backend(kmeans.uses_gpu(resources.device)),
    )
