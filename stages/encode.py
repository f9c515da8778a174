"""SEG_SC's `embed`: stream every node's landmark weights through the encoder."""

from functools import partial

from graphshoal.compute.kernels.float16 import to_float16
from graphshoal.compute.segsc import spectrum
from graphshoal.compute.segsc.model import MODEL, PIECE_ROWS, Model
from graphshoal.compute.segsc.training import hidden_units
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.handles import EMBEDDINGS
from graphshoal.storage.artifacts.landmark_codes import CODES, Codes
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.results import EmbedResult
from graphshoal.storage.run.store import Store

_BACKEND = "SciPy, NumPy (cpu)"


def run(context: Context) -> EmbedResult:
    width = context.results.autoencode.width
    embeddings = EMBEDDINGS.create(context.out, context.blocks, width)
    task = partial(_encode_block, context.store("autoencode"), CODES.open(context), embeddings)
    context.each(task, embeddings.missing(), "encode", _task_bytes(context.shape, context.settings, width))
    return EmbedResult(backend=_BACKEND)


def _encode_block(fitted: Store, described: Codes, embeddings: Matrix, block: int) -> None:
    model = Model.from_arrays(fitted.load_arrays(MODEL))
    embeddings.write(block, to_float16(model.encode(*described.read(block))))


def _task_bytes(shape: Shape, settings: Settings, width: int) -> int:
    block_rows, units = min(settings.ingest.block_rows, shape.nodes), hidden_units(spectrum.vectors_needed(width))
    return block_rows * (8 * width + 4 * settings.landmarks.neighbours) + 24 * units * (PIECE_ROWS + units) + 2**23


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    width = spectrum.widths(settings)[1]
    task, units = _task_bytes(shape, settings, width), hidden_units(spectrum.vectors_needed(width))
    return Need(
        least_memory_bytes=task,
        ample_memory_bytes=resources.threads * task,
        disk_bytes=2 * width * (shape.nodes + min(settings.ingest.block_rows, shape.nodes)),
        scratch_bytes=0,
        seconds=0.05 + shape.nodes * settings.autoencode.layers * units * (units + 128) / 4e10 / resources.threads,
        backend=_BACKEND,
    )
