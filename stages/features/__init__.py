"""Prepare the user's features: fit a scaling and a reduction on a sample of nodes, then apply them to all."""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from graphshoal.compute.features.preparation import Preparation
from graphshoal.compute.features.sampling import SAMPLE_VALUES, Sample, for_report
from graphshoal.compute.features.scaling import MOST_COLUMNS
from graphshoal.compute.features.words import counted_groups
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import generator
from graphshoal.compute.kernels.threads import Team
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context
from graphshoal.stages.features.apply import Preparer
from graphshoal.stages.features.matrix import MatrixFeatures, MatrixReader
from graphshoal.storage.artifacts.handles import FEATURES
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.artifacts.prepared import PREPARATION_JSON, SPOOL, FeatureSample, preparation_names
from graphshoal.storage.artifacts.words import Words
from graphshoal.storage.readers.matrices import open_matrix
from graphshoal.storage.readers.names import NAMING, require_on_a_side
from graphshoal.storage.run.results import FeaturesResult, SideFeatures
from graphshoal.storage.run.store import Store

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
    store, given = context.out, context.inputs.sources()
    files = {
        file.role: _open(context, file, given[file.role])
        for file in context.results.ingest.feature_files
        if file.role in given
    }
    if not files:
        return FeaturesResult(backend="none", width=0)
    if len(files) > 1:
        columns = [name for file in files.values() if not isinstance(file, MatrixFeatures) for name in file.names]
        for key in NAMING:
            for wanted in getattr(context.settings.features, key):
                require_on_a_side(wanted, columns, f"features.{key}")
    if not (result := _saved(store) or _fit(context, files)).width:
        store.remove(SPOOL)
        if not context.shape.entries:
            cause = f"{given['features']}: no feature differs between the nodes, so there is nothing to cluster."
            raise InputError(" ".join([cause, *result.notes]))
        note = "No feature differs between the nodes, so the graph alone is clustered."
        return FeaturesResult(backend=_BACKEND, width=0, notes=[*result.notes, note])

    preparers, out = Preparer.each(store), FEATURES.create(store, context.blocks, result.width)
    vocabulary = max(len(preparer.vocabulary) for preparer in preparers.values())
    words = Words.create(store, context.blocks, vocabulary) if result.counted else None
    if missing := sorted({*out.missing(), *(words.missing() if words else ())}):
        for role in preparers:
            files[role].gather(missing)
        readers = [(files[role].reader(preparer.layout), preparer) for role, preparer in preparers.items()]
        task_bytes = (
            _task_bytes(out.blocks.block_rows, out.width)
            + max(features.decoding_bytes for features in files.values())
            + bool(words) * _word_bytes(context.shape, context.settings)[0]
        )
        for block in context.map(partial(_prepare_block, readers, out, words), missing, "features", task_bytes):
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


def _open(context: Context, file: SideFeatures, source: str) -> "MatrixFeatures | TableFeatures":
    spool = f"{SPOOL}/{file.role}" if context.shape.sources else SPOOL
    if matrix := open_matrix(source, context.out.scratch()):
        if matrix.are_components:
            chosen = context.settings.features.for_components()
            context = replace(context, settings=context.settings.model_copy(update={"features": chosen}))
        return MatrixFeatures(context, file, source, matrix, spool)
    from graphshoal.stages.features.table import TableFeatures

    return TableFeatures(context, file, source, spool)


def _saved(store: Store) -> FeaturesResult | None:
    if not (store.has(PREPARATION_JSON) and FeatureSample.saved(store)):
        return None
    result = FeaturesResult(**store.load_json(PREPARATION_JSON)["facts"])
    names = [name for place in range(len(result.roles)) for name in preparation_names(place)]
    return result if all(map(store.has, names)) else None


def _fit(context: Context, files: "dict[str, MatrixFeatures | TableFeatures]") -> FeaturesResult:
    """Fit and save a preparation for each file. Two files share the width, and each gets columns of its own."""
    settings, notes, fitted = context.settings, [], {}
    width = max(settings.features.most_width(settings.method) // len(files), 1)
    for role, features in files.items():
        features.gather(list(range(len(context.blocks))))
        sample, unit_rows = features.sample(), features.context.settings.features.unit_rows
        notes += sample.notes
        if not sample.groups:
            continue
        # BLAS rounds differently with another number of threads, so the team shares out the work instead.
        with library_threads(1), Team(context.resources.threads) as team:
            preparation = Preparation.fit(
                sample.groups, width, unit_rows if unit_rows is not None or settings.method == "s3gc" else False,
                generator(settings.seed, "features", "directions"), team,
            )  # fmt: skip
        if preparation.width:
            notes += _notes(sample, preparation)
            counted = counted_groups(sample.groups) if settings.method == "s3gc" else []
            fitted[role] = preparation, sample.layout, counted, FeatureSample(*for_report(sample, preparation.scalings))
        del sample
    if not fitted:
        return FeaturesResult(backend=_BACKEND, width=0, notes=notes)
    preparations, layouts, counted_each, samples = zip(*fitted.values(), strict=True)
    kinds = {scaling.kind for each in preparations for scaling in compress(each.scalings, each.gains)}
    result = FeaturesResult(
        backend=_BACKEND,
        width=sum(each.width for each in preparations),
        text=kinds <= {"tfidf", "unit"},
        reduced=any(each.basis.size for each in preparations),
        counted=[is_counted for counted in counted_each for is_counted in counted],
        notes=notes,
    )
    if context.shape.sources:
        result = result.model_copy(update={"roles": list(fitted)})
    FeatureSample.joined(samples).save(context.out)
    for place in reversed(range(len(fitted))):
        (arrays, json), facts = preparation_names(place), result.model_dump(exclude_unset=True)
        own = {"counted": counted_each[place], "first_column": place * preparations[0].width} if samples[1:] else {}
        context.out.save_arrays(arrays, preparations[place].arrays())
        context.out.save_json(json, {"facts": facts, **layouts[place], **own})
    return result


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
    readers: "list[tuple[MatrixReader | TableReader, Preparer]]", out: Matrix, words: Words | None, block: int
) -> int:
    (start, stop), pieces = out.blocks.span(block), []
    prepared = np.zeros((stop - start, out.width), np.float16)  # a node without features is an average one
    for reader, preparer in readers:
        for places, groups in reader.groups(start, stop):
            prepared[places, preparer.columns] = preparer.preparation.apply(groups)
            if preparer.vocabulary.counted:
                own = preparer.vocabulary.words(groups)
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
