"""Improve the finest level and add finer ones, by splitting each of its communities on its own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.aggregate import subgraph
from graphshoal.compute.communities.components import beneath
from graphshoal.compute.communities.graph import SweptGraph, in_memory
from graphshoal.compute.communities.labels import compact, drawn, singletons
from graphshoal.compute.communities.leiden import split
from graphshoal.compute.communities.merges import regrouped
from graphshoal.compute.communities.selection import LEAST_STEP, MODULARITY_SLACK, graph_evidence
from graphshoal.compute.kernels.randomness import generator, key
from graphshoal.hierarchy import Hierarchy, Level

_SAMPLED_ENTRIES = 2**19
_LARGE_ENTRIES = 2**21
_LEAST_GAIN = 0.002
"""A change must add this share to the nats that the levels save."""
_MOST_CHANGES, _MOST_LARGE_CHANGES = 6, 2
_SURE_NATS = 20

Select = Callable[[Hierarchy], Hierarchy]


def finish(graph: SweptGraph, found: Hierarchy, seed: int, select: Select, may_replace: bool = True) -> Hierarchy:
    """Change the finest level while that shortens the description, `select` the levels, and perhaps add a last one.

    Without `may_replace`, the present finest level stays as it is. In a large graph each change is first tried on a
    sample, which takes one sweep and not dozens.
    """
    is_large = graph.entries > _LARGE_ENTRIES
    changes = _MOST_LARGE_CHANGES if is_large else _MOST_CHANGES
    for change in range(changes + 1):
        if 2 * _entries(graph, found.levels[-1]).sum() <= found.levels[-1].inside.sum() * graph.entries / graph.volume:
            return select(found)  # most communities are too large for a sample, and the first moves found none in them
        own_seed = key(seed, "finest", change)
        trial = _sample(graph, found, own_seed) if is_large else (graph, found)
        parts = _parts(*trial, own_seed)
        better = _better(*trial, parts, own_seed, may_replace, True) if change < changes else None
        if better and is_large:
            adds = len(better) > len(trial[1])
            better = _better(graph, found, _parts(graph, found, own_seed), own_seed, not adds, adds)
        if better is None:
            break
        found, may_replace = better, True
    kept = select(found)
    is_kept = len(kept.levels[-1]) == len(found.levels[-1]) and kept.levels[-1].evidence > 0
    if not (is_kept and _beats_shuffled(*trial, parts, own_seed)):
        return kept
    parts = _parts(graph, found, own_seed) if is_large else parts
    last = replace(parts.levels[-1], evidence=graph_evidence(graph, parts)(len(found), None))
    return Hierarchy(parts.finest, (*kept.levels, last)) if last.evidence > 0 and _is_finer(parts, kept) else kept


def _parts(graph: SweptGraph, found: Hierarchy, seed: int) -> Hierarchy:
    return beneath(found, graph, split(graph, found.finest, found.levels[-1].sizes > 3, seed), 0.0)


def _better(
    graph: SweptGraph, found: Hierarchy, parts: Hierarchy, seed: int, may_replace: bool, may_add: bool
) -> Hierarchy | None:
    """The parts merge into a level in place of the finest, or into one beneath it, if either saves more."""
    options, level = [], found.levels[-1]
    if may_replace:
        other = regrouped(graph, found, parts, seed)
        loss = null_model.modularity(level) - null_model.modularity(other.levels[-1])
        options += [other] if level.resolution != 1 or loss < MODULARITY_SLACK / 2 else []
    if may_add and _is_finer(parts, found):
        deeper = regrouped(graph, parts, parts, seed)
        options += [deeper] if _is_finer(deeper, found) else []
    savings = [_saving(graph, option) for option in options]
    is_better = max(savings, default=0) > (1 + _LEAST_GAIN) * max(_saving(graph, found), 0)
    return options[int(np.argmax(savings))] if is_better else None


def _beats_shuffled(graph: SweptGraph, found: Hierarchy, parts: Hierarchy, seed: int) -> bool:
    """Whether the parts make up half of the nats that such parts lose when each community's edges are shuffled.

    Groups as small as a paper's authors seldom pay for their labels, although chance does not explain them.
    """
    if not _is_finer(parts, found):
        return False
    shuffled = _shuffled(graph, found, seed)
    above = found.only(range(len(found) - 1)) if len(found) > 1 else None
    again = beneath(above, shuffled, found.finest, 0.0)
    by_chance = _saving(shuffled, _parts(shuffled, again, seed)) - _saving(shuffled, again)
    return _saving(graph, parts) - _saving(graph, found) > by_chance + max(abs(by_chance) / 2, _SURE_NATS)


def _shuffled(graph: SweptGraph, found: Hierarchy, seed: int) -> SweptGraph:
    """The ends of the edges inside each finest community, paired anew."""
    windows, labels = list(graph.windows()), found.finest
    rows = np.repeat(singletons(graph.nodes), np.concatenate([np.diff(window.offsets) for window in windows]))
    columns, weights = (np.concatenate([window[part] for window in windows]) for part in (2, 3))
    edges = np.column_stack([rows, columns])[rows < columns]
    weights = weights[rows < columns] if len(weights) else np.ones(len(edges), np.float32)
    inside = np.flatnonzero(labels[edges[:, 0]] == labels[edges[:, 1]])
    inside = inside[np.argsort(labels[edges[inside, 0]], kind="stable")]
    ends = edges[inside].ravel()
    order = labels[ends].astype(np.int64) << 31 | generator(seed, "shuffle").integers(2**31, size=len(ends))
    if len(graph.tilts):  # each source keeps its place, and gets another target
        edges[inside, 1] = ends[1::2][np.argsort(order[1::2], kind="stable")]
    else:
        edges[inside] = np.sort(ends[np.argsort(order, kind="stable")].reshape(-1, 2))
    kept = np.unique(edges.view(np.int64).ravel(), return_index=True)[1]
    kept = kept[edges[kept, 0] != edges[kept, 1]]
    half = sparse.csr_array((weights[kept], tuple(edges[kept].T)), (graph.nodes, graph.nodes))
    whole = half + half.T
    return replace(in_memory(whole.indptr, whole.indices, whole.data, graph.team), tilts=graph.tilts)


def _is_finer(hierarchy: Hierarchy, other: Hierarchy) -> bool:
    return hierarchy.levels[-1].entropy - other.levels[-1].entropy >= LEAST_STEP


def _saving(graph: SweptGraph, found: Hierarchy) -> float:
    evidence = graph_evidence(graph, found)
    return evidence(len(found) - 1, None) + sum(evidence(level, level + 1) for level in range(len(found) - 1))


def _entries(graph: SweptGraph, level: Level) -> NDArray[np.float64]:
    """About how many lie inside each community, or 0 if they are too many for a sample."""
    entries = level.inside * (graph.entries / graph.volume)
    return np.where(entries <= _LARGE_ENTRIES, entries, 0)


def _sample(graph: SweptGraph, found: Hierarchy, seed: int) -> tuple[SweptGraph, Hierarchy]:
    """The subgraph of some finest communities, with their siblings if the parents are small enough."""
    entries = [_entries(graph, level) for level in found.levels]
    has_small_parents = len(found) > 1 and entries[-2].sum() > entries[-1].sum()
    level = len(found) - 1 - has_small_parents
    chosen = drawn(entries[level], _SAMPLED_ENTRIES, generator(seed, "sample"))
    nodes = np.flatnonzero(chosen[found.ancestors(level)][found.finest])
    (sample, _), finest = subgraph(graph, nodes, seed), found.finest[nodes]
    above = beneath(None, sample, compact(found.ancestors(level)[finest]), 0.0) if has_small_parents else None
    return sample, beneath(above, sample, compact(finest), 0.0)
