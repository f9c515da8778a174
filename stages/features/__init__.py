"""Prepare the user's features: fit a scaling and a reduction on a sample of nodes, then apply them to all."""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from graphshoal.compute.features.preparation import Preparation
from graphshoal.compute.features.sampling import SAMPLE_VALUES, Sample, for_report
from graphshoal.compute.features.scaling import MOST_COLUMNS
from graphshoal.compute.features.words import Vocabulary, counted_groups
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import generator
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.stages.features.matrix import MatrixFeatures, MatrixReader
from graphshoal.storage.artifacts.handles import FEATURES
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.artifacts.prepared import PREPARATION_ARRAYS, PREPARATION_JSON, SPOOL, FeatureSample
from graphshoal.storage.artifacts.words import Words
from graphshoal.storage.readers.matrices import open_matrix
from graphshoal.storage.readers.sources import RowMatrix
from graphshoal.storage.run.results import FeaturesResult

if TYPE_CHECKING:
    from graphshoal.stages.features.table import TableFeatures, TableReader

_BACKEND = "Numba, SciPy"
_PIECE_BYTES = 48 * 2**20
_SCALINGS = {
    "tfidf": "counts, weighted by TF-IDF",
    "unit": "rows brought to unit length",
    "standard": "each column standardised",
    "none": "columns left on their common scale",
}


def run(context: Context) -> FeaturesResult:
    source, store = context.inputs.features, context.out
    if source is None:
        return FeaturesResult(backend="none", width=0)
    matrix = open_matrix(source, store.scratch())
    if matrix and matrix.are_components:
        chosen = context.settings.features.for_components()
        context = replace(context, settings=context.settings.model_copy(update={"features": chosen}))
    features = _open(context, source, matrix)
    if not (store.has(PREPARATION_ARRAYS) and store.has(PREPARATION_JSON) and FeatureSample.saved(store)):
        features.gather(list(range(len(context.blocks))))
        if not _fit(context, sample := features.sample()):
            store.remove(SPOOL)
            if not context.shape.entries:
                cause = f"{source}: no feature differs between the nodes, so there is nothing to cluster."
                raise InputError(" ".join([cause, *sample.notes]))
            note = "No feature differs between the nodes, so the graph alone is clustered."
            return FeaturesResult(backend=_BACKEND, width=0, notes=[*sample.notes, note])
        del sample

    result = FeaturesResult(**store.load_json(PREPARATION_JSON)["facts"])
    out = FEATURES.create(store, context.blocks, result.width)
    preparation = Preparation.from_arrays(store.load_arrays(PREPARATION_ARRAYS))
    vocabulary = Vocabulary(preparation.scalings, result.counted)
    words = Words.create(store, context.blocks, len(vocabulary)) if result.counted else None
    if missing := sorted({*out.missing(), *(words.missing() if words else ())}):
        features.gather(missing)
        task = partial(_prepare_block, features.reader(), preparation, out, vocabulary, words)
        task_bytes = (
            _task_bytes(out.blocks.block_rows, out.width)
            + features.decoding_bytes
            + bool(words) * _word_bytes(context.shape, context.settings)[0]
        )
        for block in context.map(task, missing, "features", task_bytes):
            store.remove(f"{SPOOL}/{block}")  # not in the task, which a cluster may run twice
    store.remove(SPOOL)
    return result


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    if not shape.columns:
        return Need(0, 0, 0, 0, 0.0, "none")
    most = settings.features.most_width(settings.method)
    width, columns = min(shape.columns, most), min(shape.columns, MOST_COLUMNS)
    rows = min(shape.nodes, settings.features.sample_rows)
    values = min(shape.values * rows // max(shape.nodes, 1), max(SAMPLE_VALUES, 120 * rows))
    reduced = shape.columns > most
    fit = 32 * 2**20 + 26 * values + reduced * 4 * (width + 32) * (rows + 2 * columns)
    held_words, stored_words = _word_bytes(shape, settings)
    task = _task_bytes(min(shape.nodes, settings.ingest.block_rows), width) + 4 * width * columns + held_words
    if shape.table_bytes:  # the sample's cells, Arrow's buffers, and the node of each row
        fit += 64 * 2**20 + min(2 * shape.table_bytes, 128 * 2**20) + 4 * shape.nodes
    tasks = min(resources.threads, -(-shape.nodes // settings.ingest.block_rows))
    is_sparse = shape.values < shape.nodes * shape.columns
    in_place = not (shape.packed or shape.table_bytes)  # the others are unpacked onto disk once
    seconds = shape.values * ((2.5e-9 + reduced * width * 2e-11) / tasks + (0 if in_place else 1.5e-8))
    seconds = 3e-8 * shape.table_bytes or seconds
    return Need(
        max(fit, task),
        max(fit + 4 * min(shape.table_bytes, 2**26), tasks * task),  # with room for a table's longer runs
        2 * width * (shape.nodes + settings.ingest.block_rows)
        + 4 * width * columns
        + 8 * min(values, 2**21)
        + stored_words,
        0 if in_place else shape.table_bytes or (8 if is_sparse else 4) * shape.values,
        0.1 + (1e-8 + 4e-8 * reduced) * values + seconds,
        _BACKEND,
    )


def _open(context: Context, source: str, matrix: RowMatrix | None) -> "MatrixFeatures | TableFeatures":
    if matrix:
        return MatrixFeatures(context, source, matrix)
    from graphshoal.stages.features.table import TableFeatures

    return TableFeatures(context, source)


def _fit(context: Context, sample: Sample) -> bool:
    """Fit and save the preparation. False where there is nothing to prepare."""
    settings, chosen = context.settings, context.settings.features
    if not sample.groups:
        return False
    unit_rows = chosen.unit_rows if chosen.unit_rows is not None or settings.method == "s3gc" else False
    # BLAS rounds differently with another number of threads, so the team shares out the work instead.
    with library_threads(1), Team(context.resources.threads) as team:
        preparation = Preparation.fit(
            sample.groups, chosen.most_width(settings.method), unit_rows,
            generator(settings.seed, "features", "directions"), team,
        )  # fmt: skip
    if not preparation.width:
        return False
    result = FeaturesResult(
        backend=_BACKEND,
        width=preparation.width,
        text=all(scaling.kind in ("tfidf", "unit") for scaling in compress(preparation.scalings, preparation.gains)),
        reduced=bool(preparation.basis.size),
        counted=counted_groups(sample.groups) if settings.method == "s3gc" else [],
        notes=[*sample.notes, *_notes(sample, preparation)],
    )
    FeatureSample(*for_report(sample, preparation.scalings)).save(context.out)
    context.out.save_arrays(PREPARATION_ARRAYS, preparation.arrays())
    context.out.save_json(PREPARATION_JSON, {"facts": result.model_dump(exclude_unset=True), **sample.layout})
    return True


def _notes(sample: Sample, preparation: Preparation) -> list[str]:
    notes = []
    for group, scaling in zip(sample.groups, preparation.scalings, strict=True):
        steps = [_SCALINGS[scaling.kind]]
        if len(scaling.kept) == MOST_COLUMNS < scaling.columns:
            steps.append(f"only the {MOST_COLUMNS:,} most used are kept")
        treated = {"long tails compressed": scaling.kept[scaling.knee > 0], "extreme values limited": scaling.extreme}
        for what, columns in treated.items():
            if len(columns):
                names = [*map(group.name, columns[:5].tolist()), *["..."] * (len(columns) > 5)]
                steps.append(f"{what} in {', '.join(names)}")
        if group.title:
            notes.append(f"{group.title}: {'; '.join(steps)}.")
    if preparation.basis.size:
        notes.append(
            f"{len(preparation.basis):,} columns reduced to {preparation.width} principal components, "
            f"fitted on {len(sample.rows):,} nodes."
        )
    return notes


def _prepare_block(
    reader: "MatrixReader | TableReader", preparation: Preparation, out: Matrix, vocabulary: Vocabulary,
    words: Words | None, block: int,
) -> int:  # fmt: skip
    (start, stop), pieces = out.blocks.span(block), []
    prepared = np.zeros((stop - start, out.width), np.float16)  # a node without features is an average one
    for places, groups in reader.groups(block):
        prepared[places] = preparation.apply(groups)
        if words:
            own = vocabulary.words(groups)
            pieces.append((np.arange(stop - start)[places], np.diff(own.indptr), own.indices.astype(np.uint16)))
    if not out.has(block):
        out.write(block, prepared)
    if words:
        words.write(block, pieces)
    return block


def _word_bytes(shape: Shape, settings: Settings) -> tuple[int, int]:
    """The most that the words take: of one block in memory, and of all on disk."""
    may_be_counts = settings.method == "s3gc" and (shape.table_bytes or shape.values < shape.nodes * shape.columns)
    stored = min(2 * shape.values, shape.table_bytes or 2**62) + 8 * shape.nodes if may_be_counts else 0
    return 2 * stored * min(settings.ingest.block_rows, shape.nodes) // max(shape.nodes, 1), stored


def _task_bytes(block_rows: int, width: int) -> int:
    return _PIECE_BYTES + 4 * block_rows * width
