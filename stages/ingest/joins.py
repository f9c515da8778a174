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
from graphshoal.stages.ingest.coding import FEATURE_BITS, LABELS
from graphshoal.stages.ingest.feature_files import FeatureFile
from graphshoal.stages.ingest.numbering import Names
from graphshoal.stages.ingest.positions import Positions, blocks_of
from graphshoal.stages.ingest.released import released_result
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
    spans: list[tuple[int, int]] = field(default_factory=list)
    """The nodes that each file of features is about."""


def join(context: Context, survey: Survey, numbering: Names | Positions) -> Joined:
    """Save the ids, each node's row of features and its label, and return their counts."""
    out, labels = context.out, survey.labels
    has_ids = any(file.table and file.table.id for file in survey.feature_files)
    if out.has(_SUMMARY) and NodeIds.complete(out):
        saved = Joined(**out.load_json(_SUMMARY))
        wanted = [handles.FEATURE_ROWS.name] * has_ids + [handles.LABELS.name] * bool(saved.labelled)
        if all(out.has(f"{name}/zarr.json") and not Matrix.open(out, name).missing() for name in wanted):
            return saved
    nodes, matched = numbering.save_ids()
    joined, found = Joined(nodes), np.full(nodes * has_ids, -1, np.int32)
    for role, file in zip(FEATURE_BITS, survey.feature_files, strict=False):
        side = numbering.sides.of_role.get(role)
        first, stop = _span(numbering, nodes, side)
        joined.spans.append((first, stop))
        if file.table and file.table.id:
            rows = _feature_rows(file.table, numbering, role, found)
            linked = matched.get(role, rows)
            # Unless a flag or the file says so, it may be only the spelling that sets two sides apart.
            checked = (first, stop) if survey.edges and survey.edges.is_bipartite else (0, nodes)
            if rows < checked[1] - checked[0]:
                _require_one_spelling(NodeIds.open(out), found, file.table, *checked)
            if survey.edges and linked < LEAST_MATCH * min(rows, linked + stop - first - rows):
                raise _mismatch(linked, file.table, survey.edges.source, survey.edges.sample(side))
            joined.without_features += stop - first - rows
        elif isinstance(numbering, Names):
            _require_positions(NodeIds.open(out), file, first, stop)
    if has_ids:
        _save(context, handles.FEATURE_ROWS.name, found)
    del found
    if labels:
        joined.labelled, joined.unmatched_labels, joined.classes = _labels(context, survey, labels, numbering, nodes)
    # A rebuilt stage counts as unchanged only if this file is, so it has no keys that earlier releases left out.
    left_out = ["classes"] * (not labels) + ["spans"] * (not numbering.sides.sources)
    out.save_json(_SUMMARY, {key: value for key, value in vars(joined).items() if key not in left_out})
    return joined


def _span(numbering: Names | Positions, nodes: int, side: int | None) -> tuple[int, int]:
    sources = numbering.sides.sources
    return (0, nodes) if side is None else (sources, nodes) if side else (0, sources)


def _require_positions(ids: NodeIds, file: FeatureFile, first: int, stop: int) -> None:
    """Rows without ids are the nodes 0, 1, ... of their side."""
    if file.positions != stop - first or ids.type == pa.string():
        raise InputError(
            f"{file.source} has {file.positions:,} rows and no ids, so its side of the graph must have the nodes 0 to "
            f"{(file.positions or 0) - 1}, and all ids must be numbers. That side has {stop - first:,} nodes. "
            "Give a table with an id column, or one row for each node."
        )


def _feature_rows(features: NodeTable, numbering: Names | Positions, role: int, found: NDArray[np.int32]) -> int:
    count = 0
    for rows in numbering.rows(role, features):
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
    return count


def _require_one_spelling(ids: NodeIds, rows: NDArray[np.int32], features: NodeTable, first: int, stop: int) -> None:
    """`07` and `7` are two nodes. But where that is why most unmatched nodes lack a row, a file was respelled."""
    if ids.type != pa.string():
        return
    blocks = [rows[slice(*ids.blocks.span(block))] for block in range(len(ids.blocks))]
    unmatched = first + np.flatnonzero(rows[first:stop] < 0)
    bare = ids.take(unmatched[:: max(len(unmatched) // _CHECKED_IDS, 1)])
    loose, twins = _loosely(bare), dict[int, str]()
    for block, own in enumerate(blocks):
        nodes = np.arange(*ids.blocks.span(block))
        described = ids.block(block).filter((own >= 0) & (first <= nodes) & (nodes < stop))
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
    pieces, classes = labels.read(any_case=not released_result(context))
    table, count, unmatched = labels.table, sum(map(len, pieces)), 0
    found = np.full(nodes, -1, np.int32)
    if table and table.id:
        batches = numbering.rows(survey.label_role() or LABELS, table)
    elif survey.edges and survey.edges.is_bipartite:
        batches = iter([np.arange(*_labelled_span(survey, numbering, nodes, count))])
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


def _labelled_span(survey: Survey, numbering: Names | Positions, nodes: int, count: int) -> tuple[int, int]:
    """With two kinds of node, labels without ids follow the rows of a matrix: of one side, or of both in turn."""
    assert survey.edges and survey.labels
    if role := survey.label_role():
        return _span(numbering, nodes, numbering.sides.of_role[role])
    spans = [span for side in (0, 1, None) if np.diff(span := _span(numbering, nodes, side)) == count]
    if len(spans) != 1 or not survey.edges.sizes:
        raise InputError(
            f"{survey.labels.source} has {count:,} labels without ids, which do not show whose they are. "
            f"Give a table of ids and labels, and call its id column {' or '.join(survey.edges.node_types)}."
        )
    return spans[0]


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
