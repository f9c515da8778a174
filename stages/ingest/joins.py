"""Join the feature table and the labels to the nodes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.stages.context import Context
from graphshoal.stages.ingest.coding import FEATURES, LABELS
from graphshoal.stages.ingest.numbering import Names, Positions, blocks_of
from graphshoal.stages.ingest.survey import Survey
from graphshoal.storage.artifacts import handles
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.readers.cells import sample_ids
from graphshoal.storage.readers.labels import Labels
from graphshoal.storage.readers.node_columns import NodeTable
from graphshoal.storage.run.store import Store
from graphshoal.wording import Flag

LEAST_MATCH = 0.1
"""Of the smaller of two sets of ids."""

_SUMMARY = "nodes.json"
_NAMED_CLASSES = 1000
_CHECKED_IDS = 1000
_FEW_TWINS = 4


@dataclass
class Joined:
    nodes: int
    labelled: int = 0
    without_features: int = 0
    unmatched_labels: int = 0
    classes: list[str] = field(default_factory=list)


def join(context: Context, survey: Survey, numbering: Names | Positions) -> Joined:
    """Save the ids, each node's row of features and its label, and return their counts."""
    out, features, labels = context.out, survey.features, survey.labels
    if out.has(_SUMMARY) and NodeIds.complete(out):
        saved = Joined(**out.load_json(_SUMMARY))
        wanted = [handles.FEATURE_ROWS.name] * bool(features and features.id) + [handles.LABELS.name] * bool(
            saved.labelled
        )
        if all(out.has(f"{name}/zarr.json") and not Matrix.open(out, name).missing() for name in wanted):
            return saved
    nodes, matched = numbering.save_ids()
    joined = Joined(nodes)
    if features and features.id:
        rows = _feature_rows(features, numbering, nodes)
        if survey.edges and matched is not None and matched < LEAST_MATCH * min(rows, matched + nodes - rows):
            raise _mismatch(matched, features, survey.edges.source, survey.edges.sample())
        joined.without_features = nodes - rows
    if labels:
        joined.labelled, joined.unmatched_labels, joined.classes = _labels(context, survey, labels, numbering, nodes)
    # A rebuilt stage counts as unchanged only if this file is, so it has no keys that earlier releases left out.
    out.save_json(_SUMMARY, {key: value for key, value in vars(joined).items() if labels or key != "classes"})
    return joined


def _feature_rows(features: NodeTable, numbering: Names | Positions, nodes: int) -> int:
    found, count = np.full(nodes, -1, np.int32), 0
    for rows in numbering.rows(FEATURES, features):
        places = np.arange(count, count + len(rows))
        earlier = found[rows]
        found[rows] = places
        if len(repeats := np.flatnonzero((earlier >= 0) | (found[rows] != places))):
            at = repeats[0]
            first, second = sorted((places[at], earlier[at] if earlier[at] >= 0 else found[rows[at]]))
            raise InputError(
                f"{features.table.place(second)}: the id {_id_of(numbering.context.out, rows[at])} is also in "
                f"{features.table.place(first)}. Keep one row a node, or name another column than {features.id} "
                f"with {Flag.ID_COLUMN}."
            )
        count += len(rows)
    if count < nodes:
        _require_one_spelling(NodeIds.open(numbering.context.out), found, features)
    _save(numbering.context, handles.FEATURE_ROWS.name, found)
    return count


def _require_one_spelling(ids: NodeIds, rows: NDArray[np.int32], features: NodeTable) -> None:
    """`07` and `7` are two nodes. But where that is why most unmatched nodes lack a row, a file was respelled."""
    if ids.type != pa.string():
        return
    blocks = [rows[slice(*ids.blocks.span(block))] for block in range(len(ids.blocks))]
    step = max(int(np.count_nonzero(rows < 0)) // _CHECKED_IDS, 1)
    bare = pa.concat_arrays([ids.block(b).take(np.flatnonzero(own < 0)[::step]) for b, own in enumerate(blocks)])
    loose, twins = _loosely(bare), dict[int, str]()
    for block, own in enumerate(blocks):
        described = ids.block(block).filter(own >= 0)
        places = pc.index_in(_loosely(described), loose)
        twins |= dict(zip(places.drop_null().to_pylist(), described.filter(places.is_valid()).to_pylist(), strict=True))
    if len(twins) >= max(len(bare) / 2, _FEW_TWINS):
        place, twin = min(twins.items())
        raise InputError(
            f"The edges have ids like {str(bare[place])[:40]!r} that {features.table.source} writes like "
            f"{twin[:40]!r}, so they would be two nodes. Write the ids alike in both files."
        )


def _loosely(ids: pa.Array) -> pa.Array:
    """Without what a spreadsheet or another system changes: Unicode form, case, grouped digits, outer zeros."""
    bare = pc.utf8_trim_whitespace(pc.utf8_normalize(ids, "NFKC"))
    plain = pc.utf8_ltrim(pc.replace_substring(pc.utf8_lower(bare), ",", ""), "0")
    return pc.if_else(pc.ends_with(plain, ".0"), pc.utf8_slice_codeunits(plain, 0, -2), plain)


def _labels(
    context: Context, survey: Survey, labels: Labels, numbering: Names | Positions, nodes: int
) -> tuple[int, int, list[str]]:
    """How many nodes have a label, how many rows match no node, and the names of the first classes."""
    pieces, classes = labels.read()
    table, count, unmatched = labels.table, sum(map(len, pieces)), 0
    found = np.full(nodes, -1, np.int32)
    if table and table.id:
        batches = numbering.rows(FEATURES if table is survey.features else LABELS, table)
    elif count != nodes:
        raise InputError(
            f"{labels.source} has {count:,} labels for {nodes:,} nodes. "
            "Give one for each, with NaN and not an empty line where it is unknown, or give a table of ids and labels."
        )
    elif isinstance(numbering, Positions):
        blocks = blocks_of(context, nodes)
        batches = (np.arange(*blocks.span(block)) for block in range(len(blocks)))
    else:
        batches = _in_order(context.out, labels.source)
    done = 0
    for rows in batches:
        values, matches = _take(pieces, len(rows)), rows >= 0
        places = np.flatnonzero(matches & (values >= 0))
        known, values = rows[places], values[places]
        earlier = found[known]
        found[known] = values
        if table and len(bad := np.flatnonzero(((earlier >= 0) & (earlier != values)) | (found[known] != values))):
            raise InputError(
                f"{table.table.place(done + places[bad[0]])}: the id {_id_of(context.out, known[bad[0]])} has "
                "another label elsewhere in the file. Keep one label a node."
            )
        done, unmatched = done + len(rows), unmatched + len(rows) - int(np.count_nonzero(matches))
    if table and count - unmatched < LEAST_MATCH * min(count, nodes):
        examples = sample_ids(NodeIds.open(context.out).block(0)[:5])
        raise _mismatch(count - unmatched, table, str(survey.inputs.edges or survey.inputs.features), examples)
    if labelled := int(np.count_nonzero(found >= 0)):
        _save(context, handles.LABELS.name, found)
    return labelled, unmatched, classes[:_NAMED_CLASSES]


def _in_order(out: Store, source: str) -> Iterator[NDArray[Any]]:
    """Labels without ids belong to the nodes 0..n-1, so those must be the ids."""
    ids = NodeIds.open(out)
    for block in range(len(ids.blocks)):
        rows = np.arange(*ids.blocks.span(block))
        if ids.stored and not ids.block(block).equals(NodeIds.numbered(out, ids.blocks).block(block).cast(ids.type)):
            raise InputError(
                f"{source} has labels without ids, but the nodes have ids of their own, such as "
                f"{_id_of(out, rows[-1])}. Give a table of ids and labels."
            )
        yield rows


def _take(pieces: list[NDArray[np.int32]], count: int) -> NDArray[np.int32]:
    """Remove the first so many values from a list of arrays."""
    taken = []
    while count:
        taken.append(pieces[0][:count])
        count -= len(taken[-1])
        pieces[:1] = [rest] if len(rest := pieces[0][len(taken[-1]) :]) else []
    return np.concatenate(taken)


def _save(context: Context, name: str, values: NDArray[np.int32]) -> None:
    matrix = Matrix.create(context.out, name, blocks_of(context, len(values)), 1, np.int32)

    def write(block: int) -> None:
        matrix.write(block, values[slice(*matrix.blocks.span(block)), None])

    context.local().each(write, matrix.missing(), name, 0)


def _id_of(out: Store, row: int) -> str:
    return repr(str(NodeIds.open(out).take(np.array([row]))[0])[:60])


def _mismatch(matched: int, nodes: NodeTable, other: str, other_ids: set[str]) -> InputError:
    def examples(ids: set[str]) -> str:
        return ", ".join(repr(text[:40]) for text in sorted(ids)[:3])

    return InputError(
        f"Only {matched:,} ids match between the files. Column {nodes.id} of {nodes.table.source} has ids like "
        f"{examples(sample_ids(nodes.table.head(str(nodes.id))))}, and {other} has ids like {examples(other_ids)}. "
        f"Write the ids alike, or name the right column with {Flag.ID_COLUMN} (`none` if row i is node i)."
    )
