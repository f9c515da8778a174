"""Let the score choose a candidate, and k where a range is given."""

from functools import cache, partial
from typing import Any, NamedTuple

from graphshoal.compute.clustering import kmeans
from graphshoal.compute.clustering.blockmodel import MOST_FULL_CLUSTERS
from graphshoal.compute.clustering.chance import graph_chance, table_chance
from graphshoal.compute.clustering.score import Weights
from graphshoal.stages.cluster.candidates import Candidate, Pool, View

_FIRST_K = 8  # at which the views are compared, to find the one whose k is searched
_STEP = 1.35
_LOOK_AHEAD = 3  # the search climbs to this many times its best k
_MOST_SEARCHED = 256  # finer clusters come from the graph's levels


class Choice(NamedTuple):
    candidate: Candidate
    weights: Weights
    scores: dict[str, float]
    """The best of each kind of candidate."""
    curve: list[dict[str, Any]]


def choose(pool: Pool) -> Choice:
    least, most = pool.context.settings.cluster.k_range
    weigh = partial(
        _weigh, pool, cache(partial(graph_chance, pool.sample.judged, pool.sample.weights, pool.context.settings.seed))
    )
    pool.add_levels(least, most)
    if least < most:
        top = max(min(max(_MOST_SEARCHED, 4 * least), most, len(pool.sample.judged.own) // 2), least)
        if top <= kmeans.MOST_CENTRES:
            first = [pool.add_quick(view, min(max(_FIRST_K, least), top)) for view in pool.views]
            _search(pool, weigh(), pool.views[first.index(_best(weigh(), first))], least, top)
        k = _best(weigh(), pool.found).k if pool.found else least
        if k <= MOST_FULL_CLUSTERS or k == least or len(pool.views) == 1:
            pool.add_all(k)
    else:
        pool.add_all(k := least)
    weights, found = weigh(), pool.found
    # Where nodes lie at few distinct points, k-means gives fewer clusters than it is asked for.
    k = max(candidate.k for candidate in found if candidate.k <= k)
    rivals = found[-1:] if len(pool.views) == 1 else [candidate for candidate in found if candidate.k == k]
    best = rivals[weights.best([candidate.discounted for candidate in rivals])]
    if not pool.context.shape.entries:
        gains = best.gains
        beats_chance = gains.features > gains.entropy or (
            gains.edges > gains.entropy * table_chance(pool.sample.judged, best.k, pool.context.settings.seed)
        )
        weights = weights._replace(edges_have_structure=beats_chance)
    ranked = sorted(found, key=lambda candidate: weights.score(candidate.gains))
    by_k = {candidate.k: round(weights.score(candidate.gains), 4) for candidate in ranked}
    curve = [{"k": k, "score": by_k[k]} for k in sorted(by_k) if least <= k and least < most]
    return Choice(best, weights, {each.name: round(weights.score(each.gains), 4) for each in ranked}, curve)


def _weigh(pool: Pool, chance: Any) -> Weights:
    """A table's edges are made from its features, so those do not count again."""
    if not pool.context.shape.entries:
        return Weights(1, 0, True)
    return Weights.fit([candidate.gains for candidate in pool.found], chance)


def _best(weights: Weights, candidates: list[Candidate]) -> Candidate:
    return candidates[weights.best([candidate.gains for candidate in candidates])]


def _search(pool: Pool, weights: Weights, view: View, least: int, most: int) -> None:
    """Climb a coarse grid of k, then halve it around the best."""
    tried = {least: pool.add_quick(view, least)}

    def best() -> int:
        return list(tried)[weights.best([candidate.gains for candidate in tried.values()])]

    while (k := max(tried)) < min(most, _LOOK_AHEAD * max(best(), _FIRST_K)):
        tried[k] = pool.add_quick(view, k := min(max(k + 1, int(k * _STEP)), most))
    while True:
        k = best()
        below, above = (
            max((each for each in tried if each < k), default=k),
            min((each for each in tried if each > k), default=k),
        )
        if not (wanted := sorted({(below + k) // 2, (k + above) // 2} - set(tried))):
            return
        tried |= {each: pool.add_quick(view, each) for each in wanted}
