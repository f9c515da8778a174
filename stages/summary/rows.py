"""The rows of summary.parquet, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.report.names import PARTS, Namer, listed, lists
from graphshoal.compute.report.ranking import Ranking
from graphshoal.compute.report.terms import Terms
from graphshoal.hierarchy import Hierarchy
from graphshoal.stages.summary.members import Members
from graphshoal.stages.summary.profiles import Profile
from graphshoal.stages.summary.vocabulary import Vocabulary
from graphshoal.storage.artifacts.summary import BATCH_ROWS

_TERMS = 8
_NAMING_SHARE, _NAMING_COVER = 0.1, 0.06
"""A term joins a name if it has this share of the best one's score, and this share of the members have it."""
_NAMING_SCORE, _TELLING_SCORE = 0.025, 0.25
"""Where members' names are words, a term must score the first, and terms that together score less than the second
get leading members beside them."""
_ECHO = 0.1
"""What a term counts for in a name where it only comes with the first, as `code` does with `source`."""

_Parts = tuple[pa.Array, NDArray[Any], NDArray[Any], NDArray[np.bool_]]


def level_rows(
    number: int, hierarchy: Hierarchy, profile: Profile, neighbours: Ranking, vocabulary: Vocabulary,
    members: Members, more: dict[str, pa.Array], team: Team,
) -> Iterator[pa.RecordBatch]:  # fmt: skip
    """`number` counts from 1. `more` has further columns, with a value for each cluster."""
    level, above = hierarchy.levels[number - 1], hierarchy.levels[max(number - 2, 0)]
    terms, total = vocabulary.contrasts.terms(number - 1, _TERMS), level.volumes.sum()
    # Of two kinds of node, the one that has names leads: films say more than the numbers of their viewers.
    choices = [profile.leading if total else profile.typical, *(leading for _, leading in profile.sides)]
    worded = [round(members.worded_share(nodes[:200]), 1) for nodes in choices]
    chosen, has_words, cuts = choices[np.argmax(worded)], max(worded) > 0.5 and not vocabulary.of_cells, level.cuts

    def described(own: NDArray[np.int32]) -> tuple[NDArray[np.int32], _Parts, dict[str, Any]]:
        rows, volumes, nearest = terms.rows[own], level.volumes[own], neighbours.items[own]
        leading = np.where(chosen[own, :1] < 0, choices[0][own], chosen[own])
        smaller = np.minimum(volumes, total - volumes)
        leaving = cuts[own] / np.maximum(volumes, 1e-300)
        shares, is_linked = neighbours.scores[own].clip(0) * leaving[:, None], (nearest >= 0) & bool(total)
        columns = {
            "level": np.full(len(own), number, np.int32),
            "cluster": level.names(own),
            "parent": pa.array(above.names(level.parents[own]), mask=np.full(len(own), number == 1)),
            "size": level.sizes[own],
            "name": None,
            "terms": listed(vocabulary.texts, vocabulary.places(terms, rows)),
            **members.columns("typical", profile.typical[own]),
            **members.columns("best_connected", profile.leading[own, : None if total else 0]),
            "nearest": lists(pa.array(level.names(nearest[nearest >= 0])), nearest >= 0),
            "nearest_shares": lists(pa.array(shares[is_linked].astype(np.float32)), is_linked),
            "edges_inside": pa.array((1 - leaving).astype(np.float32), mask=volumes <= 0),
            "conductance": pa.array((cuts[own] / np.maximum(smaller, 1e-300)).clip(0, 1), pa.float64(), smaller <= 0),
            "confidence": profile.confidence[own],
            "radius": profile.radius[own],
            **{title: values.take(own) for title, values in more.items()},
            **_sides(profile, members, own),
            "term_details": _details(vocabulary, terms, rows),
        }
        return own, _name_parts(vocabulary, terms, rows, members, leading, has_words), columns

    namer, present = Namer(), np.flatnonzero(level.sizes).astype(np.int32)
    batches = np.split(present, range(BATCH_ROWS, len(present), BATCH_ROWS))
    for own, parts, columns in team.stream(described, batches, 1):
        yield pa.record_batch(columns | {"name": namer.names(*parts, level.parents[own], level.names(own))})


def _name_parts(
    vocabulary: Vocabulary, terms: Terms, rows: NDArray[np.int32], members: Members, leading: NDArray[np.int32],
    has_words: bool,
) -> _Parts:  # fmt: skip
    """A term is left out if it says little beside the best, or is a bare number while the members have names."""
    columns, scores = terms.columns[rows], terms.scores[rows].clip(0)
    kept = (columns >= 0) & ((vocabulary.is_named[columns] & (scores >= _NAMING_SCORE)) | (not has_words))
    kept &= (terms.inside[rows] >= _NAMING_COVER) | ~vocabulary.flags[columns]
    kept &= scores >= _NAMING_SHARE * (scores * kept).max(axis=1, keepdims=True)
    first = np.argsort(-scores * kept * (_ECHO + terms.apart[rows]), stable=True)[:, :PARTS]
    places = np.take_along_axis(np.where(kept, vocabulary.places(terms, rows), -1), first, 1)
    is_telling = np.take_along_axis(scores * kept, first, 1).sum(axis=1) > _TELLING_SCORE * has_words
    if has_words:  # more or less of one number does not say what a cluster is
        is_telling &= (kept.sum(axis=1) > 1) | (kept & vocabulary.flags[columns]).any(axis=1)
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
    return lists(pa.StructArray.from_arrays(list(fields.values()), list(fields)), there)
