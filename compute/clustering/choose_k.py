"""Choose the number of clusters without labels, from one embedding.

The silhouette rises as true clusters are told apart and drops when one is cut in two. It also drifts with k, and
the score takes that drift out, so that its peak is a k that stands out from its neighbours:

    score(k) = silhouette * m^(0.65 - Q) / k^0.05 * lead                on a graph whose best modularity is Q
    score(k) = silhouette * √(share of the variance explained) / ∛k     on a table, or where the structure is faint

A graph of high modularity has small closed pockets, which look tight at any fine k. In a well-mixed graph, every
further cut runs through many edges, and the silhouette sinks. m is the effective number of clusters, e to their
entropy, to which a few stray rows add nothing. The forms are fitted to real data, not derived.

A k whose clusters have under 0.7 Q is marked down: two far groups in the embedding can hide all the others, and the
graph does not make that mistake. Without features, nothing else speaks for a coarser k, so it needs 0.95 Q.

A mean over rows hardly notices a small cluster, so the finest clear-cut k gains: one at which merging any two
clusters would cost several times the inertia that splitting any one would save.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Rows
from graphshoal.compute.clustering.kmeans import KMeans, settle, thinned
from graphshoal.compute.clustering.lloyd import Fit, Lloyd
from graphshoal.compute.clustering.metrics import modularity
from graphshoal.compute.clustering.nearest import nearest
from graphshoal.compute.clustering.repair import merge_cost, splits
from graphshoal.compute.kernels.randomness import generator, key

_ENOUGH_MODULARITY, _ENOUGH_WITHOUT_FEATURES = 0.7, 0.95  # of the best
_LEVEL_MODULARITY = 0.65  # at which the silhouette has no drift
_FAINT_MODULARITY, _FAINT_SILHOUETTE = 0.2, 0.15  # so near to noise, the silhouette has no room to sink
_LEAST_MODULARITY = 0.05  # below this at every k, the edges say too little about clusters to have a vote
_CLEAR_CUT, _MOST_CLEARANCE = 4, 16  # where clusters overlap, clearance stays below about 3
_FEW, _STEP = 12, 1.3
_ROWS_A_CLUSTER = 4


class Edges(NamedTuple):
    """A sample of the graph's entries."""

    rows: Rows
    """The embedding of the nodes at their ends."""
    ends: NDArray[np.intp]
    """2 x entries, as positions in `rows`."""
    weights: NDArray[np.float32]
    alone: bool
    """Whether the nodes have no features."""


class _Trial(NamedTuple):
    fit: Fit
    silhouette: float
    clearance: float
    modularity: float


def sweep(
    kmeans: KMeans, rows: Rows, least: int, most: int, edges: Edges | None = None
) -> tuple[Rows, list[dict[str, Any]]]:
    """The centres at the best k, and the curve. A coarse grid is tried first, then halved around its best."""
    rows = np.ascontiguousarray(thinned(rows, max(8192, 32 * most), generator(kmeans.seed, "sweep")))
    most = max(min(most, len(rows) // _ROWS_A_CLUSTER), least)
    solver, total = Lloyd(), len(rows) * float(rows.var(axis=0).sum())
    trials, tried, wanted = dict[int, _Trial](), set[int](), [least]
    while (k := wanted[-1]) < most:
        wanted.append(min(k + 1 if k < least + _FEW - 2 else round(k * _STEP), most))
    jumps, split, best = None, set[int](), least

    def afresh(solver: Lloyd, k: int) -> _Trial:
        return _try(solver, rows, edges, _start(solver, rows, k, kmeans.seed))

    while wanted or (best < most and best not in split):
        if wanted:
            tried.update(wanted)
            found = [afresh(solver, k) for k in wanted]
        else:  # a fresh start with one more cluster may have lost only by a fault of its own
            split.add(best)
            found = [_try(solver, rows, edges, _with_a_split(solver, rows, trials[best].fit))]
        for trial in found:
            k = len(trial.fit.centres)  # fewer than asked for where fewer rows differ
            trials[k] = min(trials.get(k, trial), trial, key=lambda one: one.fit.inertia)
        curve = _curve(trials, total, bool(edges and edges.alone))
        best = max(curve, key=lambda point: point["score"])["k"]
        below = max((k for k in tried if k < best), default=best)
        above = min((k for k in tried if k > best), default=best)
        jumps = _jumps(trials[max(trials)].fit) if jumps is None else jumps
        clear = {k for k in jumps if k > best}
        wanted = sorted({(below + best) // 2, (best + above) // 2, *clear} - tried - {best})
    return trials[best].fit.centres, curve


def _curve(trials: dict[int, _Trial], total: float, graph_alone: bool) -> list[dict[str, Any]]:
    curve: list[dict[str, Any]] = []
    best_on_graph, graphs_k = max((trial.modularity, k) for k, trial in trials.items())
    clearest = max(trial.silhouette for trial in trials.values())
    is_faint = best_on_graph < _FAINT_MODULARITY or clearest < _FAINT_SILHOUETTE
    for k, (fit, silhouette, clearance, on_graph) in sorted(trials.items()):
        explained = max(1 - fit.inertia / total, 0)
        if is_faint:
            score = silhouette * explained**0.5 / k ** (1 / 3)
        else:
            shares = np.bincount(fit.labels) / len(fit.labels)
            effective = float(np.exp(-shares @ np.log(shares)))
            score = silhouette * effective ** (_LEVEL_MODULARITY - best_on_graph) / k**0.05 * _lead(trials, k)
        if best_on_graph >= _LEAST_MODULARITY:
            is_coarse = graph_alone and k < graphs_k and not is_faint  # in noise, modularity creeps up with k
            enough = _ENOUGH_WITHOUT_FEATURES if is_coarse else _ENOUGH_MODULARITY
            score *= min(max(on_graph, 0) / (enough * best_on_graph), 1) ** 2
        curve.append({"k": k, "score": score, "silhouette": silhouette, "explained": explained, "clearance": clearance})
    best = max(curve, key=lambda point: point["score"])
    if clear := [point for point in curve if point["k"] > best["k"] and point["clearance"] > _CLEAR_CUT]:
        clear[-1]["score"] *= clear[-1]["clearance"] / _CLEAR_CUT
    return curve


def _lead(trials: dict[int, _Trial], k: int) -> float:
    """How far the silhouette stands above those at k - 1 and k + 1, as a factor. A peak says more than a plateau."""
    if k - 1 not in trials or k + 1 not in trials:
        return 1
    return max(trials[k].silhouette / max(trials[k - 1].silhouette, trials[k + 1].silhouette, _FAINT_SILHOUETTE), 1)


def _start(solver: Lloyd, rows: Rows, k: int, seed: int) -> Rows:
    # With few clusters a start is cheap, and the repair has little to work with.
    starts = (solver.seed(rows, k, key(seed, "sweep", k, start)) for start in range(3 if k <= _FEW else 1))
    return min((solver.iterate(rows, centres, 8) for centres in starts), key=lambda fit: fit.inertia).centres


def _with_a_split(solver: Lloyd, rows: Rows, fit: Fit) -> Rows:
    gains, halves, means = splits(rows, fit)
    return np.concatenate([np.delete(means, gains.argmax(), axis=0), halves[gains.argmax()]])


def _try(solver: Lloyd, rows: Rows, edges: Edges | None, start: Rows) -> _Trial:
    fit, k = settle(solver, rows, start, 6), len(start)
    if len(fit.centres) == 1:
        return _Trial(fit, 0, 0, 0)
    sizes = np.bincount(fit.labels)
    own, (near, next_nearest) = sizes[fit.labels], np.sqrt(nearest(rows, fit.centres)[1:])
    # A row is measured from the mean of the others in its cluster; with itself in it, any small cluster looks tight.
    widths = 1 - near * own / np.maximum(own - 1, 1) / np.maximum(next_nearest, 1e-12)
    merge, split = _merge_costs(fit).min(), splits(rows, fit).gains.max()
    clearance = merge / max(split, merge / _MOST_CLEARANCE, 1e-12)
    if sizes.min() < _ROWS_A_CLUSTER:  # a stray row is far from everything, and no cluster
        clearance = 0
    on_graph = 0.0
    if edges:
        one, other = nearest(edges.rows, fit.centres).labels[edges.ends]
        volumes = np.bincount(one, edges.weights, k) + np.bincount(other, edges.weights, k)
        on_graph = modularity(2 * edges.weights[one == other], volumes)
    return _Trial(fit, max(float(np.mean(widths * (own > 1))), 0), float(clearance), on_graph)


def _merge_costs(fit: Fit) -> NDArray[Any]:
    sizes = np.bincount(fit.labels)
    costs = np.array([merge_cost(fit.centres, sizes, *one) for one in zip(fit.centres, sizes, strict=True)])
    np.fill_diagonal(costs, np.inf)
    return costs


def _jumps(fit: Fit) -> list[int]:
    """Merge a fine clustering by Ward's rule. A k is worth a trial if leaving it costs far more than reaching it."""
    costs, means, sizes = _merge_costs(fit), fit.centres.copy(), np.bincount(fit.labels)
    found, last = [], np.inf
    for k in range(len(sizes), 1, -1):
        one, other = divmod(int(costs.argmin()), len(sizes))
        if costs[one, other] > last * _CLEAR_CUT / 2:
            found.append(k)
        last = costs[one, other]
        means[one] += (means[other] - means[one]) * sizes[other] / (sizes[one] + sizes[other])
        sizes[one], sizes[other] = sizes[one] + sizes[other], 0
        costs[one] = costs[:, one] = np.where(sizes > 0, merge_cost(means, sizes, means[one], sizes[one]), np.inf)
        costs[other] = costs[:, other] = costs[one, one] = np.inf
    return found
