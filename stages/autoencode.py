"""Solve the linear case on the landmark graph, then train the autoencoder on a sample of the rows of S."""

from dataclasses import replace

import numpy as np

from graphshoal import progress
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.compute.report.loss_curve import thinned
from graphshoal.compute.segsc import spectrum
from graphshoal.compute.segsc.landmarks import Sphere
from graphshoal.compute.segsc.model import MODEL, Model
from graphshoal.compute.segsc.training import BATCH_ROWS, Training, hidden_units, rounds
from graphshoal.errors import CollapseError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.landmark_codes import CODES, LANDMARK_GRAPH, LANDMARKS, Codes
from graphshoal.storage.run.results import AutoencodeResult

_FACTS, _CHECKPOINTS = "model.json", "checkpoints"
_SAMPLE_ROWS = 16384


def run(context: Context) -> AutoencodeResult:
    out = context.out
    if not (out.has(MODEL) and out.has(_FACTS)):
        # The matrices are too small to gain from threads, whose number would change the rounding.
        with library_threads(1):
            model, width, result = _solve_linear(context)
            if not _is_linear(context, width, len(model.landmarks)):
                model, result = _train(context, model, width, result)
        out.save_arrays(MODEL, model.to_arrays())
        out.save_json(_FACTS, result.model_dump(exclude_unset=True))
    out.remove(_CHECKPOINTS)
    return AutoencodeResult(**out.load_json(_FACTS))


def _is_linear(context: Context, width: int, landmarks: int) -> bool:
    """With a unit for every landmark there is nothing to compress, and denoising could only merge distinct rows."""
    return context.settings.autoencode.linear or width >= landmarks


def _solve_linear(context: Context) -> tuple[Model, int, AutoencodeResult]:
    """The model without layers, and the width that its embedding is to have."""
    settings, store = context.settings, context.store("landmarks")
    fitted, entries = store.load_arrays(LANDMARKS), store.load_arrays(LANDMARK_GRAPH)
    landmarks = fitted.pop("landmarks")
    graph = np.zeros((len(landmarks), len(landmarks)))
    graph[entries["rows"], entries["columns"]] = entries["weights"]
    least, most = spectrum.widths(settings)
    found = spectrum.decompose(graph, landmarks, most)
    width = spectrum.widest_gap(found, least, most)
    notes = [f"the spectrum's widest gap comes after {width} vectors"] if least < most else []
    if found.components > most:
        notes.append(
            f"the landmark graph has {found.components:,} components; a kernel between all landmarks joins them"
        )
    if 3 * least > len(landmarks) == settings.landmarks.count:
        notes.append("there are fewer than 3 landmarks a cluster; raise landmarks.count for finer clusters")
    is_linear = _is_linear(context, width, len(landmarks))
    if is_linear and not settings.autoencode.linear:
        notes.append(f"{len(landmarks):,} landmarks leave nothing to compress, so the embedding is the linear case's")
    basis = found.vectors[:, :width] if is_linear else spectrum.diffusion_basis(found, width)
    neighbours = Codes.open(store).nearest.width
    model = Model(Sphere(**fitted), landmarks, neighbours, basis, (), settings.autoencode.activation)
    return (
        model,
        width,
        AutoencodeResult(backend="SciPy (cpu)", notes=notes, width=model.width, pieces=found.components),
    )


def _train(context: Context, model: Model, width: int, linear: AutoencodeResult) -> tuple[Model, AutoencodeResult]:
    out, settings, seed = context.out, context.settings.autoencode, context.settings.seed
    device = "cuda" if context.resources.uses_cuda() else None
    chosen = sample_rows(context.shape.nodes, _SAMPLE_ROWS, key(seed, "autoencode"))
    rows = model.inputs(*CODES.open(context).take(chosen))
    schedule = rounds(settings)
    done = max((count for count in range(len(schedule) + 1) if out.has(_checkpoint(count))), default=0)
    training = Training.from_arrays(out.load_arrays(_checkpoint(done))) if done else Training()
    with progress.bar("autoencoder", len(schedule), "rounds", done) as advance:
        for count, now in enumerate(schedule[done:], done + 1):
            training.advance(now, rows, min(width, rows.shape[1]), settings, seed, device)
            if not np.isfinite(training.costs).all():
                raise CollapseError("The autoencoder's cost is not finite. Lower autoencode.learning_rate.")
            out.save_arrays(_checkpoint(count), training.to_arrays())
            out.remove(_checkpoint(count - 1))
            advance(1)
    model = replace(model, layers=training.layers)
    return model, AutoencodeResult(
        backend="SciPy, torch (cuda)" if device else "SciPy, NumPy (cpu)",
        notes=linear.notes,
        width=model.width,
        pieces=linear.pieces,
        loss=thinned(training.costs),
        units=[rows.shape[1], *(layer.weights.shape[1] for layer in training.layers)],
    )


def _checkpoint(rounds_done: int) -> str:
    return f"{_CHECKPOINTS}/{rounds_done}.npz"


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    asked, count = settings.autoencode, min(settings.landmarks.count, shape.nodes)
    inputs = min(spectrum.vectors_needed(spectrum.widths(settings)[1]), count)
    units, sample = hidden_units(inputs), min(_SAMPLE_ROWS, shape.nodes)
    steps = 0 if asked.linear else asked.steps
    training = 20 * sample * units + 64 * asked.layers * units * (units + BATCH_ROWS) + 8 * count**2
    memory = max(40 * count**2, training) + 16 * 2**20
    return Need(
        least_memory_bytes=memory,
        ample_memory_bytes=memory,
        disk_bytes=4 * (count * (inputs + settings.features.most_width("segsc")) + asked.layers * units**2),
        scratch_bytes=24 * asked.layers * units**2,
        seconds=0.1 + count**3 / 1e10 + steps * asked.layers * (3e-4 + units**2 / 2e7),
        uses_gpu=(cuda := not asked.linear and resources.uses_cuda()),
        uses_torch=cuda,
        backend="SciPy (cpu)" if asked.linear else "SciPy, torch (cuda)" if cuda else "SciPy, NumPy (cpu)",
    )
