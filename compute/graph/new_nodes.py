"""The neighbourhoods of nodes that arrive after a run, and what can be inferred from them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

Rows = NDArray[np.float32]

_ROUNDS = 30
_SETTLED = 1e-4


class Links(NamedTuple):
    """Edges between numbered nodes, in any order and direction."""

    sources: NDArray[Any]
    targets: NDArray[Any]
    weights: NDArray[Any] | None = None


NO_LINKS = Links(np.empty(0, np.int64), np.empty(0, np.int64))


@dataclass(frozen=True)
class Neighbourhood:
    known: NDArray[np.int64]
    """The run's nodes that have a new neighbour, ascending."""
    adjacency: Any
    """A CSR row for each new node. Its columns are `known`, and then the new nodes."""

    @classmethod
    def of(cls, links: Links, nodes: int, count: int) -> "Neighbourhood":
        """The new nodes are numbered from `nodes`. As in a run, loops go, and the heaviest of repeats stays."""
        rows = np.concatenate([links.sources, links.targets], dtype=np.int64) - nodes
        columns = np.concatenate([links.targets, links.sources], dtype=np.int64)
        weights = np.ones(len(rows), np.float32) if links.weights is None else np.tile(links.weights, 2)
        kept = (rows >= 0) & (rows + nodes != columns) & (weights > 0)
        rows, columns, weights = rows[kept], columns[kept], weights[kept]
        is_old = columns < nodes
        known, places = np.unique(columns[is_old], return_inverse=True)
        columns += len(known) - nodes
        columns[is_old] = places
        width = len(known) + count
        entries, repeats = np.unique(rows * width + columns, return_inverse=True)
        heaviest = np.zeros(len(entries), np.float32)
        np.maximum.at(heaviest, repeats, weights.astype(np.float32))
        return cls(known, sparse.csr_array((heaviest, np.divmod(entries, width)), shape=(count, width)))

    def reached(self) -> NDArray[np.bool_]:
        """Which new nodes have a path to a known one."""
        old = len(self.known)
        component = csgraph.connected_components(self.adjacency[:, old:], directed=False)[1]
        return np.isin(component, component[np.diff(self.adjacency[:, :old].indptr) > 0])

    def extend(self, known_rows: Rows) -> Rows:
        """Give each new node the mean of its neighbours, new ones included; zeros where none has a value."""
        old = len(self.known)
        to_old, to_new = self.adjacency[:, :old], self.adjacency[:, old:]
        sums, weights = to_old @ known_rows, to_old @ np.ones(old, np.float32)
        rows, heard = sums / np.maximum(weights, 1e-30)[:, None], (weights > 0).astype(np.float32)
        for _ in range(_ROUNDS if to_new.nnz else 0):
            total, before = weights + to_new @ heard, rows
            rows, heard = (sums + to_new @ rows) / np.maximum(total, 1e-30)[:, None], (total > 0).astype(np.float32)
            if np.abs(rows - before).max() < _SETTLED:
                break
        return np.asarray(rows, np.float32)
