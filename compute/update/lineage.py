"""Which cluster continues which, and so the ids and what became of each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.communities.labels import count
from graphshoal.hierarchy import Labels, Level

_LEAST_SHARE = 0.25
"""Of a cluster's remaining members, at least this share must be in the cluster that takes over its id."""


def overlap(first: Labels, second: Labels, weights: NDArray[Any] | None = None, rows: int = 0) -> sparse.coo_array:
    """How many nodes, or what weight, each label of `first` shares with each of `second`. -1 is left out."""
    kept = (first >= 0) & (second >= 0)
    values = np.ones(np.count_nonzero(kept), np.int32) if weights is None else weights[kept]
    return sparse.csr_array((values, (first[kept], second[kept])), (rows or count(first), count(second))).tocoo()


def largest(table: sparse.coo_array) -> tuple[Labels, NDArray[Any]]:
    """For each row, the first column with its largest value, and that value. An empty row has the column -1."""
    order = np.lexsort((-table.col, table.data))
    columns, values = np.full(table.shape[0], -1, np.int32), np.zeros(table.shape[0], table.dtype)
    columns[table.row[order]], values[table.row[order]] = table.col[order], table.data[order]
    return columns, values


def mutual(table: sparse.coo_array) -> Labels:
    """For each column, the row of which it has more than any other column, and more than of any other row; or -1."""
    rows = largest(table.T)[0]
    return np.where(np.append(largest(table)[0], -1)[rows] == np.arange(len(rows)), rows, -1).astype(np.int32)


class Lineage(NamedTuple):
    ids: Labels
    predecessors: Labels
    """For each cluster, the earlier one whose id it has, or -1."""
    next_id: int
    changes: dict[str, Any]
    """The columns of changes.parquet. `related` is a CSR array whose column numbers are ids."""


def trace(earlier: Level, before: Labels, after: Labels, next_id: int) -> Lineage:
    """`before` and `after` label the present nodes. New nodes are -1 in `before`."""
    table, sizes = overlap(before, after, rows=len(earlier)), np.bincount(after)
    remaining, known = (
        np.bincount(side, table.data, length) for side, length in zip(table.coords, table.shape, strict=True)
    )
    (targets, given), (sources, taken), predecessors = largest(table), largest(table.T), mutual(table)
    predecessors[taken < _LEAST_SHARE * remaining[predecessors]] = -1
    is_new, old_ids = predecessors < 0, earlier.names(np.arange(len(earlier), dtype=np.int32))
    ids = np.where(is_new, next_id + np.cumsum(is_new) - 1, old_ids[predecessors]).astype(np.int32)

    # There is a row for each present cluster, and then one for each that has ended.
    old_rows = np.full(len(earlier), -1)
    old_rows[predecessors[~is_new]] = np.flatnonzero(~is_new)
    has_ended = old_rows < 0
    old_rows[has_ended] = len(sizes) + np.arange(np.count_nonzero(has_ended))
    all_ids = np.append(ids, old_ids[has_ended])
    parts = np.flatnonzero(is_new & (2 * taken > sizes) & (sizes > 1))
    absorbed = np.flatnonzero(has_ended & (2 * given > earlier.sizes))
    splits = np.array([parts, old_rows[sources[parts]]], np.int64)
    merges = np.array([old_rows[absorbed], targets[absorbed]], np.int64)

    def by_row(rows: NDArray[Any], values: NDArray[Any]) -> NDArray[np.int64]:
        return np.bincount(rows, values, len(all_ids)).astype(np.int64)

    new_rows = np.arange(len(sizes))
    change = np.append(np.where(is_new, "born", "kept"), np.full(len(all_ids) - len(sizes), "died")).astype(object)
    split_off, merged_in = (
        by_row(splits.ravel(), np.tile(taken[parts], 2)),
        by_row(merges.ravel(), np.tile(given[absorbed], 2)),
    )
    change[merged_in > 0] = "merged"
    change[(split_off > 0) & (split_off >= merged_in)] = "split"
    pairs = np.hstack([splits, splits[::-1], merges, merges[::-1]])
    next_id += int(np.count_nonzero(is_new))
    stayed = by_row(new_rows, taken * ~is_new)
    changes = {
        "cluster": all_ids,
        "change": change,
        "related": sparse.csr_array((np.ones(pairs.shape[1]), (pairs[0], all_ids[pairs[1]])), (len(all_ids), next_id)),
        "size_before": by_row(old_rows, earlier.sizes),
        "size": by_row(new_rows, sizes),
        "stayed": stayed,
        "moved_in": by_row(new_rows, known) - stayed,
        "moved_out": by_row(old_rows, remaining) - stayed,
        "came": by_row(new_rows, sizes - known),
        "went": by_row(old_rows, earlier.sizes - remaining),
    }
    return Lineage(ids, predecessors, next_id, changes)


def totals(changes: dict[str, Any]) -> dict[str, int]:
    """Of nodes and of events, at one level. A split counts for each new cluster, and a merge for each that ends."""
    change, is_new, has_ended = changes["change"], changes["size_before"] == 0, changes["size"] == 0
    nodes = {"came": "came", "went": "went", "stayed": "stayed", "moved": "moved_out"}
    events = {"born": is_new, "died": has_ended, "split": is_new, "merged": has_ended}
    return {name: int(changes[column].sum()) for name, column in nodes.items()} | {
        name: int(np.count_nonzero(counted & (change == name))) for name, counted in events.items()
    }
