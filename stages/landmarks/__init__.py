"""Choose landmarks, describe every node by its nearest few (Z), and add up the landmark graph ZZᵀ."""

from functools import partial

import numpy as np

from graphshoal.compute.clustering import kmeans
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.compute.segsc import signals
from graphshoal.compute.segsc.landmarks import Sphere, choose, codes, usable_neighbours, weigh
from graphshoal.devices import Device
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.hops import hop_memory_bytes, hop_seconds
from graphshoal.stages.context import Context
from graphshoal.stages.landmarks import graph_rows
from graphshoal.storage.artifacts.handles import FEATURES
from graphshoal.storage.artifacts.landmark_codes import LANDMARK_GRAPH, LANDMARKS, Codes
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.results import LandmarksResult

_FACTS = "landmarks.json"
_SAMPLE_A_LANDMARK = 32
_SAMPLE_BYTES = 2**25
_PIECE_ROWS = 4096
_SEARCH_BYTES = 24 * 2**20  # FAISS's tile of distances


def run(context: Context) -> LandmarksResult:
    out, gpu = context.out, kmeans.uses_gpu(context.resources.device)
    if not (out.has(LANDMARKS) and out.has(_FACTS)) or _create_codes(context).missing():
        rows, source, hops = _rows(context)
        if not out.has(LANDMARKS):
            _save_landmarks(context, rows, source, gpu)
        described = _create_codes(context)
        task = partial(_describe_block, rows, described, context.resources.device)
        task_bytes = _task_bytes(rows.blocks.block_rows, rows.width, described.nearest.width)
        context.each(task, described.missing(), "nearest landmarks", task_bytes)
        out.save_json(_FACTS, {"source": source, "hops": hops})
    out.remove(graph_rows.SPREAD)
    saved = out.load_json(_FACTS)
    source, hops = saved["source"], saved["hops"]
    count = len(out.load_arrays(LANDMARKS)["landmarks"])
    if not out.has(LANDMARK_GRAPH):
        _save_graph(context, count)
    how = "k-means centres" if context.settings.landmarks.choice == "kmeans" else "random rows"
    note = f"{count:,} landmarks ({how}) from the {source}" + f", {hops} hops" * bool(hops)
    return LandmarksResult(backend=kmeans.backend(gpu), notes=[note], source=source, hops=hops, count=count)


def _rows(context: Context) -> tuple[Matrix, str, int]:
    """The rows to describe, what they are made from, and over how many hops."""
    if not context.results.features.width:
        spread, hops = graph_rows.spread_signals(context)
        return spread, "graph", hops
    features = FEATURES.open(context)
    if not context.shape.entries:
        return features, "features", 0
    spread, hops = graph_rows.spread_features(context, features)
    return spread, "graph and features", hops


def _save_landmarks(context: Context, rows: Matrix, source: str, gpu: bool) -> None:
    settings, seed, prepared = context.settings.landmarks, context.settings.seed, context.results.features
    chosen = sample_rows(rows.blocks.rows, _sample_size(settings.count, rows.width), key(seed, "landmarks"))
    sample = to_float32(rows.take(chosen))
    sphere = Sphere.fit(sample, prepared.text and prepared.reduced, recentre=source == "graph")
    sample = sphere.place(sample)
    landmarks = choose(sample, settings.count, settings.choice == "kmeans", seed, context.resources.threads, gpu)
    if len(landmarks) < 2:
        raise InputError(
            f"{context.inputs.features or context.inputs.edges}: all {len(sample):,} nodes that were looked at "
            "are alike, so there are no clusters to find. Check that this is the right file."
        )
    context.out.save_arrays(LANDMARKS, {"landmarks": landmarks, **sphere._asdict()})


def _sample_size(count: int, width: int) -> int:
    return max(min(_SAMPLE_A_LANDMARK * count, _SAMPLE_BYTES // (4 * width)), 4 * count)


def _create_codes(context: Context) -> Codes:
    count = len(context.out.load_arrays(LANDMARKS)["landmarks"])
    return Codes.create(context.out, context.blocks, usable_neighbours(context.settings.landmarks.neighbours, count))


def _describe_block(rows: Matrix, described: Codes, device: Device, block: int) -> None:
    fitted = described.nearest.store.load_arrays(LANDMARKS)
    landmarks = fitted.pop("landmarks")
    sphere, stored, gpu = Sphere(**fitted), rows.read(block), kmeans.uses_gpu(device)
    pieces = [
        weigh(sphere.place(to_float32(stored[start : start + _PIECE_ROWS])), landmarks, described.nearest.width, gpu)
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
    width = min(shape.columns, settings.features.most_width("segsc")) or signals.WIDTH
    count, block_rows = min(asked.count, n), min(settings.ingest.block_rows, n)
    sample = min(_sample_size(count, width), n)
    choosing = 16 * sample * width + 2 * block_rows * width + _SEARCH_BYTES
    adding = 8 * count**2 + 48 * block_rows * asked.neighbours + 40 * min(count**2, n * asked.neighbours**2)
    task = _task_bytes(block_rows, width, asked.neighbours)
    hops = (asked.hops or (graph_rows.FEATURE_HOPS if shape.columns else 16)) if shape.entries else 0
    least, ample = hop_memory_bytes(shape, settings, resources, width) if hops else (0, 0)
    searching = (n + 5 * sample) * count * (width + 64) / 4e10 / resources.threads
    return Need(
        least_memory_bytes=max(choosing, adding, task, least),
        ample_memory_bytes=max(choosing, adding, resources.threads * task, ample),
        disk_bytes=4 * asked.neighbours * (n + block_rows) + 4 * count * width + 600 * count,
        scratch_bytes=3 * 2 * (n + block_rows) * width if hops else 0,
        seconds=0.2 + searching + hops * hop_seconds(shape, resources, width),
        backend=kmeans.backend(gpu := kmeans.uses_gpu(resources.device)),
        uses_gpu=gpu,
    )
