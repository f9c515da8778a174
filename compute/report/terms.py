"""The words, categories and numbers that set each cluster apart from its siblings, from a sample of the nodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import rel_entr

from graphshoal.compute.report.ranking import Ranking
from graphshoal.hierarchy import Hierarchy, entropy

_PRIOR_NODES, _PRIOR_SHARE = 10, 0.2
"""Siblings are taken together with this many average nodes, and this share of the cluster's own number. So a cluster
that fills its parent is compared with all other nodes."""
_LEAST_LIFT = 1.3
_LEAST_INFORMATION = 0.15


@dataclass(frozen=True)
class Terms:
    """For the clusters that have any, a row of terms, best first."""

    rows: NDArray[np.int32]
    """Each cluster's row. The last, which is empty, serves all that have none."""
    columns: NDArray[np.int32]
    """-1 where a cluster has too few."""
    scores: NDArray[np.float32]
    inside: NDArray[np.float32]
    """The share of the members that have a flag, or their mean of a number."""
    outside: NDArray[np.float32]
    """The same of the siblings, or of all other nodes where there are none."""
    apart: NDArray[np.float32]
    """Of the members with a flag, the share that lack the first term. 1 for the first, and wherever one is a number."""


class Contrasts:
    """A flag column counts as 1 wherever it is not zero. `words` marks the flags that come from free text."""

    def __init__(
        self, values: sparse.csr_array, flags: NDArray[np.bool_], words: NDArray[np.bool_],
        nodes: NDArray[Any], hierarchy: Hierarchy,
    ) -> None:  # fmt: skip
        (count, width), columns = values.shape, values.indices
        data = np.where(flags[columns], values.data != 0, values.data).astype(np.float64)
        self._values, self._flags, self._hierarchy, self._count = values, flags, hierarchy, count
        self._totals = np.bincount(columns, data, width)
        means, zeros = self._totals / max(count, 1), count - np.bincount(columns, minlength=width)
        squares = np.bincount(columns, np.square(data - means[columns]), width) + zeros * means**2
        self._variances = np.where(squares > 1e-14 * count * means**2, squares / max(count, 1), np.inf)
        # For each level, the sums and the sampled members of each cluster.
        self._sums, self._sizes = list[sparse.csr_array](), list[NDArray[np.float64]]()
        sums, sizes = sparse.csr_array((data, columns, values.indptr), values.shape), np.ones(count)
        groups = self._finest = hierarchy.finest[nodes]
        for level in reversed(hierarchy.levels):
            members = sparse.csr_array(
                (np.ones(len(groups)), (groups, np.arange(len(groups)))), (len(level), len(groups))
            )
            sums, sizes, groups = members @ sums, members @ sizes, level.parents
            self._sums.insert(0, sums)
            self._sizes.insert(0, sizes)
        self._weights = np.ones(width)
        if words.any():
            information = np.max([self._information(level) for level in range(len(hierarchy))], axis=0)
            self._weights[words] = np.where(information < _LEAST_INFORMATION, 0, np.sqrt(information.clip(0, 1)))[words]

    def terms(self, level: int, most: int) -> Terms:
        """A term's score is what it adds to the divergence of the members from their siblings. That of a flag
        is scaled by the root of its share, since a name should fit many members.

        A term counts only if the members' evidence for it, in nats, outweighs the choice among all columns.
        """
        sampled = np.flatnonzero(self._sizes[level] > 1)
        cells = self._sums[level][sampled].tocoo()
        kept = (self._weights[cells.col] > 0) & (~self._flags[cells.col] | (cells.data > 1))
        rows, columns, sums = cells.row[kept], cells.col[kept], cells.data[kept]
        sizes, is_flag = self._sizes[level][sampled[rows]], self._flags[columns]
        inside, others = sums / sizes, (self._totals[columns] - sums) / np.maximum(self._count - sizes, 1)
        outside, expected = others, others
        if level and len(rows):
            parents = self._hierarchy.levels[level].parents[sampled[rows]]
            self._sums[level - 1].sort_indices()
            beside, siblings = self._sums[level - 1][parents, columns] - sums, self._sizes[level - 1][parents] - sizes
            prior = _PRIOR_NODES + _PRIOR_SHARE * sizes
            expected = (beside + prior * others) / (siblings + prior)
            outside = np.where(siblings > _PRIOR_SHARE * sizes, beside / np.maximum(siblings, 1), others)

        scores = np.square(inside - expected) / (2 * self._variances[columns])
        evidence = np.where((inside > expected) == (inside > outside), sizes * scores, 0)
        evidence *= 1 - sizes / self._count
        scores[inside < expected] /= 2  # what members have says more than what they lack
        share, chance = inside[is_flag], expected[is_flag].clip(0.5 / max(self._count, 1), 1 - 1e-9)
        gain = rel_entr(share, chance)
        is_more = (share > _LEAST_LIFT * chance) & (share > outside[is_flag])
        evidence[is_flag] = is_more * sizes[is_flag] * (gain + rel_entr(1 - share, 1 - chance))
        scores[is_flag] = gain * np.sqrt(share) * self._weights[columns[is_flag]]
        telling = np.flatnonzero((evidence > max(np.log(len(self._flags)) + 1, 5)) & (sizes < self._count))

        best = Ranking.empty(len(sampled) + 1, most).offer(rows[telling], telling, scores[telling])
        places = np.full(len(self._sizes[level]), len(sampled), np.int32)
        places[sampled] = np.arange(len(sampled))
        here, elsewhere = (np.append(values, 0).astype(np.float32)[best.items] for values in (inside, outside))
        chosen = np.append(columns, -1).astype(np.int32)[best.items]
        apart = self._apart(places[self._hierarchy.ancestors(level)[self._finest]], chosen)
        return Terms(places, chosen, best.scores, here, elsewhere, apart)

    def _apart(self, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> NDArray[np.float32]:
        """`rows` has each sampled node's row of `columns`."""
        is_flag = (columns >= 0) & self._flags[columns]
        nodes, ranks = np.nonzero((is_flag & is_flag[:, :1])[rows])
        apart = np.ones(columns.shape, np.float32)
        if len(nodes):
            held = self._values[nodes, columns[rows[nodes], ranks]] != 0
            has_first = np.zeros(self._count, np.bool_)
            has_first[nodes[held & (ranks == 0)]] = True
            nodes, cells = nodes[held], (rows[nodes] * columns.shape[1] + ranks)[held]
            both, holders = (np.bincount(cells, weights, columns.size) for weights in (has_first[nodes], None))
            apart[:, 1:] -= (both / np.maximum(holders, 1)).reshape(columns.shape)[:, 1:]
        return apart

    def _information(self, level: int) -> NDArray[np.float64]:
        """How much a word tells of a node's cluster, judged from the other nodes that have it, as a share of the most
        that a word so common could tell. Stop words tell next to nothing, in any language."""
        cells, sizes = self._sums[level].tocoo(), self._sizes[level]
        kept = self._flags[cells.col]
        columns, counts, shares = cells.col[kept], cells.data[kept], sizes[cells.row[kept]] / self._count
        totals, prior = np.maximum(self._totals, 1), np.exp(spread := entropy(sizes))
        gains = counts * np.log((counts - 1 + prior * shares) / (totals[columns] - 1 + prior) / shares)
        most = np.minimum(np.log(self._count / np.minimum(totals, self._count)), spread)
        return np.asarray(np.bincount(columns, gains, len(totals)) / totals / np.maximum(most, 1e-3))
