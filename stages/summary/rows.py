"""The rows of summary.parquet, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.compute.report.names import PARTS, cluster_names, listed, name_parts
from graphshoal.compute.report.terms import Terms
from graphshoal.hierarchy import Hierarchy, Level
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
    places = vocabulary.places(terms)
    names, cuts = _names(level, profile, vocabulary, terms, members, has_edges=bool(total)), level.cuts
    present = np.flatnonzero(level.sizes).astype(np.int32)
    for own in np.split(present, range(BATCH_ROWS, len(present), BATCH_ROWS)):
        rows, volumes, nearest = terms.rows[own], level.volumes[own], profile.nearest.items[own]
        smaller = np.minimum(volumes, total - volumes)
        leaving = cuts[own] / np.maximum(volumes, 1e-300)
        shares = np.maximum(profile.nearest.scores[own], 0) * leaving[:, None]
        yield pa.record_batch(
            {
                "level": np.full(len(own), number, np.int32),
                "cluster": level.names(own),
                "parent": pa.array(above.names(level.parents[own]), mask=np.full(len(own), number == 1)),
                "size": level.sizes[own],
                "name": names.take(own),
                "terms": listed(vocabulary.texts, places[rows]),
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


def _names(
    level: Level, profile: Profile, vocabulary: Vocabulary, terms: Terms, members: Members, has_edges: bool
) -> pa.Array:
    """A term is left out if it says little beside the best, or is a bare number while the members have names."""
    places, scores = vocabulary.places(terms), terms.scores.clip(0)
    # Of two kinds of node, the one that has names leads: films say more than the numbers of their viewers.
    choices = [profile.leading if has_edges else profile.typical, *(leading for _, leading in profile.sides)]
    chosen = max(choices, key=lambda nodes: round(members.worded_share(nodes[:1000, :PARTS]), 1))
    chosen, has_words = (
        np.where(chosen[:, :1] < 0, choices[0], chosen)[:, :PARTS],
        members.worded_share(chosen[:1000]) > 0.5,
    )
    kept = (places >= 0) & (vocabulary.is_named[terms.columns] | (not has_words))
    kept &= (terms.inside >= _NAMING_COVER) | ~vocabulary.flags[terms.columns]
    kept &= scores >= _NAMING_SHARE * (scores * kept).max(axis=1, keepdims=True)
    first = np.argsort(~kept, stable=True)[:, :PARTS]
    places, scores, kept = (np.take_along_axis(values, first, 1) for values in (places, scores, kept))
    is_telling = (scores * kept).sum(axis=1) > _TELLING_SCORE * has_words
    used, leading = np.unique(members.places(chosen), return_inverse=True)
    leading = np.where(used[leading] < 0, -1, leading + len(vocabulary.texts)).astype(np.int32)
    texts = name_parts(pa.concat_arrays([vocabulary.texts, members.names.take(used.clip(0))]))
    return cluster_names(texts, np.where(kept, places, -1)[terms.rows], leading, is_telling[terms.rows], level)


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
