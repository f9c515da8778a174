"""Whether there are two kinds of node, and which ids belong to which, from the parts that the ids play."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.stages.ingest.coding import COLUMNS, EDGES, FEATURE_BITS, FEATURES, LABELS, ROLE_SETS, ROWS, TARGETS
from graphshoal.stages.ingest.survey import Survey
from graphshoal.storage.readers.node_types import question, side_named

_BY_FLAG = "Give it as --source-features or --target-features."
_ROLES = np.arange(ROLE_SETS)


@dataclass(frozen=True)
class Sides:
    members: NDArray[np.bool_]
    """For each side, whether an id with each set of roles is one of its nodes. One kind of node is one side."""
    of_role: dict[int, int | None]
    """The side of each file of features or labels. None for one that has nodes of both."""
    sources: int = 0


ONE_KIND = Sides((_ROLES > LABELS)[None], {})


def find_sides(survey: Survey, counts: NDArray[Any]) -> Sides:
    """`counts` has the number of ids with each set of roles."""
    edges = survey.edges
    assert edges
    is_shared = bool(counts[has_role(EDGES) & has_role(TARGETS)].any())
    if is_shared and not edges.is_bipartite:
        if edges.names_differ:
            raise question(edges.source, edges.node_types)
        return ONE_KIND

    def by_ids(role: int, source: str, fix: str) -> int | None:
        on_each = [counts[has_role(role) & has_role(end)].sum() for end in (EDGES | ROWS, TARGETS | COLUMNS)]
        if not all(on_each):
            return int(on_each[1] > 0)
        if is_shared:
            raise InputError(f"{source}: are its ids those of {' or of '.join(edges.node_types)}? {fix}")
        return None

    rename = f"Call its id column {' or '.join(edges.node_types)}"
    ends, of_role = [EDGES | ROWS, TARGETS | COLUMNS], dict[int, int | None]()
    for role, file in zip(FEATURE_BITS, survey.feature_files, strict=False):
        side = file.side
        if side is None and edges.sizes and file.positions is not None:
            side = _by_rows(file.source, file.positions, edges.sizes)
        elif side is None:
            side = by_ids(role, file.source, _BY_FLAG)
        of_role[role] = side
    if (labels := survey.labels) and labels.table and labels.table.id and not survey.label_role():
        side = side_named(labels.table.id, edges.node_types)
        of_role[LABELS] = by_ids(LABELS, labels.source, f"{rename}.") if side is None else side
    for role, side in of_role.items():
        if side is not None and role != LABELS:
            ends[side] |= role
    members = np.stack([has_role(ends[0]), has_role(ends[1])])
    if counts[unplaced := has_role(FEATURES) & ~members.any(axis=0)].any():  # one table has nodes of both columns
        if not edges.is_bipartite:
            return ONE_KIND
        members[0] |= unplaced
    return Sides(members, of_role, int(counts[members[0]].sum()))


def _by_rows(source: str, rows: int, sizes: tuple[int, int]) -> int | None:
    """The side of a matrix that has so many nodes, or None for both sides in turn."""
    if rows == sum(sizes):
        return None
    if sizes.count(rows) != 1:
        fix = _BY_FLAG if rows in sizes else "It needs one for each node of a side."
        raise InputError(f"{source} has {rows:,} rows, and the edges are a {sizes[0]:,} x {sizes[1]:,} matrix. {fix}")
    return sizes.index(rows)


def has_role(roles: int) -> NDArray[np.bool_]:
    """For each set of roles, whether it has one of these."""
    return np.asarray(_ROLES & roles > 0)
