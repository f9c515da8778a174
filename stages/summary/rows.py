"""The rows of summary.parquet, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.compute.report.names import PARTS, Namer, listed
from graphshoal.compute.report.terms import Terms
from graphshoal.hierarchy import Hierarchy
from graphshoal.stages.summary.members import Members
from graphshoal.stages.summary.profiles import Profile
from graphshoal.stages.summary.vocabulary import Vocabulary
from graphshoal.storage.artifacts.summary import BATCH_ROWS

_TERMS = 8
_NAMING_SHARE, _NAMING_COVER = 0.1, 0.06
"""A term joins a name if it has this share of the best one's score, and this share of the members have it."""
_TELLING_SCORE = 0.25
"""Terms that score less together get leading members beside them, if those have more than a number."""


def level_rows(
    number: int,
    hierarchy: Hierarchy,
    profile: Profile,
    vocabulary: Vocabulary,
    members: Members,
    more: dict[str, pa.Array],
) -> Iterator[pa.RecordBatch]:
    """`number` counts from 1. `more` has further columns, with a value for each cluster."""
    level, above = hierarchy.levels[number - 1], hierarchy.levels[max(number - 2, 0)]
    terms, total = vocabulary.contrasts.terms(number - 1, _TERMS), level.volumes.sum()
    # Of two kinds of node, the one that has names leads: films say more than the numbers of their viewers.
    choices = [profile.leading if total else profile.typical, *(leading for _, leading in profile.sides)]
    chosen = max(choices, key=lambda nodes: round(members.worded_share(nodes[:1000]), 1))
    namer, has_words, cuts = Namer(), members.worded_share(chosen[:1000]) > 0.5, level.cuts
    present = np.flatnonzero(level.sizes).astype(np.int32)
    for own in np.split(present, range(BATCH_ROWS, len(present), BATCH_ROWS)):
        rows, volumes, nearest = terms.rows[own], level.volumes[own], profile.nearest.items[own]
        leading = np.where(chosen[own, :1] < 0, choices[0][own], chosen[own])
        parts = _name_parts(vocabulary, terms, rows, members, leading, has_words)
        smaller = np.minimum(volumes, total - volumes)
        leaving = cuts[own] / np.maximum(volumes, 1e-300)
        shares = np.maximum(profile.nearest.scores[own], 0) * leaving[:, None]
        yield pa.record_batch(
            {
                "level": np.full(len(own), number, np.int32),
                "cluster": level.names(own),
                "parent": pa.array(above.names(level.parents[own]), mask=np.full(len(own), number == 1)),
                "size": level.sizes[own],
                "name": namer.names(*parts, level.parents[own], level.names(own)),
                "terms": listed(vocabulary.texts, vocabulary.places(terms, rows)),
                **members.columns("typical", profile.typical[own]),
                **members.columns("best_connected", profile.leading[own, : None if total else 0]),
                "nearest": _lists(level.names(nearest), nearest >= 0),
                "nearest_shares": _lists(shares.astype(np.float32), (nearest >= 0) & bool(total)),
                "edges_inside": pa.array((1 - leaving).astype(np.float32), mask=volumes <= 0),
                "conductance": pa.array(
                    (cuts[own] / np.maximum(smaller, 1e-300)).clip(0, 1), pa.float64(), smaller <= 0
                ),
                "confidence": profile.confidence[own],
                "radius": profile.radius[own],
                **{title: values.take(own) for title, values in more.items()},
                **_sides(profile, members, own),
                "term_details": _details(vocabulary, terms, rows),
            }
        )


def _name_parts(
    vocabulary: Vocabulary, terms: Terms, rows: NDArray[np.int32], members: Members, leading: NDArray[np.int32],
    has_words: bool,
) -> tuple[pa.Array, NDArray[Any], NDArray[Any], NDArray[np.bool_]]:  # fmt: skip
    """A term is left out if it says little beside the best, or is a bare number while the members have names."""
    columns, scores = terms.columns[rows], terms.scores[rows].clip(0)
    kept = (columns >= 0) & (vocabulary.is_named[columns] | (not has_words))
    kept &= (terms.inside[rows] >= _NAMING_COVER) | ~vocabulary.flags[columns]
    kept &= scores >= _NAMING_SHARE * (scores * kept).max(axis=1, keepdims=True)
    first = np.argsort(~kept, stable=True)[:, :PARTS]
    places = np.take_along_axis(np.where(kept, vocabulary.places(terms, rows), -1), first, 1)
    is_telling = np.take_along_axis(scores * kept, first, 1).sum(axis=1) > _TELLING_SCORE * has_words
    own = members.places(leading[:, : PARTS if has_words else 1])
    names = members.names.take(own.clip(0).ravel())
    texts = pa.concat_arrays([vocabulary.texts, names if has_words else pc.utf8_replace_slice(names, 0, 0, "around ")])
    own = np.where(own < 0, -1, len(vocabulary.texts) + np.arange(own.size).reshape(own.shape))
    return texts, places, own, is_telling


def _sides(profile: Profile, members: Members, own: NDArray[np.int32]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for side, (sizes, leading) in zip(("source", "target"), profile.sides, strict=False):
        columns |= {f"{side}_size": sizes[own], **members.columns(f"{side}_best_connected", leading[own], False)}
    return columns


def _details(vocabulary: Vocabulary, terms: Terms, rows: NDArray[np.int32]) -> pa.Array:
    columns = terms.columns[rows]
    there = columns >= 0
    fields = {
        "feature": vocabulary.features.take(columns[there]),
        "is_share": pa.array(vocabulary.flags[columns[there]]),
        "inside": pa.array(terms.inside[rows][there]),
        "outside": pa.array(terms.outside[rows][there]),
    }
    values = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    return listed(values, np.where(there, there.cumsum().reshape(there.shape) - 1, -1))


def _lists(values: NDArray[Any], there: NDArray[np.bool_]) -> pa.Array:
    return listed(pa.array(values.ravel()), np.where(there, np.arange(values.size).reshape(values.shape), -1))
