"""Let the score choose a candidate, and k where a range is given."""

from functools import cache

from graphshoal.compute.clustering import kmeans
from graphshoal.compute.clustering.chance import graph_chance, table_chance
from graphshoal.compute.clustering.evidence import Gains
from graphshoal.compute.clustering.score import Weights, edge_ratio, explanation
from graphshoal.stages.cluster.candidates import Candidate, Pool, View
from graphshoal.stages.context import Context
from graphshoal.storage.run.results import ClusterResult

_FIRST_K = 8  # at which the views are compared, to find the one whose k is searched
_STEP = 1.35
_LOOK_AHEAD = 3  # the search climbs to this many times its best k
_MOST_SEARCHED = 256  # finer clusters come from the graph's levels


def choose(pool: Pool) -> tuple[Candidate, Weights, ClusterResult]:
    context, evidence, found = pool.context, pool.sample.judged, pool.found
    (least, most), seed = context.settings.cluster.k_range, context.settings.seed

    @cache
    def chance() -> float:
        # Groups that show only in the weights are faint under their roots. A few heavy edges can feign small groups.
        is_in_weights = context.shape.weighted and any(k * k <= context.shape.nodes for k in pool.supported_levels())
        return 0 if is_in_weights or pool.is_in_pieces() else graph_chance(evidence, pool.sample.weights, seed)

    def weigh() -> Weights:
        """A table's edges are made from its features, so those do not count again."""
        weights = Weights.fit([candidate.gains for candidate in found], chance) if context.shape.entries else Weights()
        if context.shape.sources:
            return weights.for_two_sides()
        return weights.for_levels([level.gains for level in levels]) if least < most else weights

    # The graph's own communities need no embedding, so there it may well be one point, as that of a clique is.
    pool.sample.refuse_collapse(least if len(pool.views) == 1 else 1)
    pool.add_levels(least, most)
    levels, best = list(found), None
    top = max(min(max(_MOST_SEARCHED, 4 * least), most, len(evidence.own) // 2), least)
    if least < most and top <= kmeans.MOST_CENTRES:
        is_doubtful = context.shape.weighted and not pool.supported_levels()
        views = pool.views if pool.sample.has_features or is_doubtful or not levels else []
        first = [pool.add_quick(view, min(max(_FIRST_K, least), top)) for view in views]
        # Where only the edges count, their own levels are the natural scales.
        if levels and not (weights := weigh()).features:
            best = _best(weights, levels)
            if is_doubtful:  # the levels follow the weights in full, so a few heavy edges may have decided them
                _search(pool, weights, views[first.index(_best(weights, first))], least, top)
                best = _best(weigh(), [best, *(each for each in found if each.gains.edges > best.gains.edges)])
        else:
            _search(pool, weigh(), views[first.index(_best(weigh(), first))], least, top)
            best = _best(weigh(), found)
            if not best.view and best.k <= top:  # a level meets k-means on its own ground, so the discount applies
                if context.shape.sources:  # where heavy users blur the embedding, its coarsest cut would win by that
                    pool.add_all(best.k)
                others = [each for each in found[len(levels) :] if each.k == best.k or not context.shape.sources]
                rivals = [best, _best(weigh(), [each for each in others if each.view] or [best])]
                best = rivals[weigh().best([best.discounted, rivals[1].gains])]
    if best is None or best.view:
        pool.add_all(k := best.k if best else least)
        # Where nodes lie at few distinct points, k-means gives fewer clusters than it is asked for.
        k = max(candidate.k for candidate in found if candidate.k <= k)
        rivals = found[-1:] if len(pool.views) == 1 else [candidate for candidate in found if candidate.k == k]
        best = rivals[weigh().best([candidate.discounted for candidate in rivals])]
    weights, gains = weigh(), best.gains
    if not context.shape.entries:
        is_real = gains.features > gains.entropy or edge_ratio(gains) > table_chance(evidence, best.k, seed)
        weights = weights._replace(edges_have_structure=is_real)
    return best, weights, _described(pool, weights, best)


def _described(pool: Pool, weights: Weights, best: Candidate) -> ClusterResult:
    (least, most), rows, nodes = pool.context.settings.cluster.k_range, len(pool.sample.nodes), pool.context.shape.nodes
    notes = [f"fitted on {rows:,} of {nodes:,} nodes; every node is assigned"] * (rows < nodes)
    if best.k < least and pool.context.settings.cluster.k != "auto":
        notes.append(f"{least} clusters were asked for, but nodes lie at only {best.k} distinct points")
    elif least < best.k == most:
        notes.append(f"k={most} is the end of the range, so try a wider one")
    ranked = sorted((round(weights.score(each.gains), 4), each.k, each.name) for each in pool.found)
    by_k = {k: score for score, k, _ in ranked if least <= k and least < most}
    return ClusterResult(
        backend=f"{kmeans.backend(pool.gpu)}, numba",
        notes=notes,
        k=best.k,
        sample_rows=rows,
        start=best.name,
        scores={name: score for score, _, name in ranked},
        curve=[{"k": k, "score": by_k[k]} for k in sorted(by_k)],
    )


def judged(context: Context, result: ClusterResult, weights: Weights, gains: Gains) -> ClusterResult:
    """Add what the clusters rest on. A single one that was asked for rests on nothing."""
    if context.settings.cluster.k == 1:
        return result
    has_structure, share = weights.edges_have_structure, 1.0
    if context.shape.entries:
        has_structure, share = weights.has_structure(gains), round(weights.feature_share(gains), 3)
    said = explanation(share, has_structure)
    found = {"has_structure": has_structure, "feature_share": share, "explanation": said}
    return result.model_copy(update=found | {"notes": [said, *result.notes]})


def _best(weights: Weights, candidates: list[Candidate]) -> Candidate:
    return candidates[weights.best([candidate.gains for candidate in candidates])]


def _search(pool: Pool, weights: Weights, view: View, least: int, most: int) -> None:
    """Climb a coarse grid of k, then halve it around the best."""
    tried = {least: pool.add_quick(view, least)}

    def best() -> int:
        return list(tried)[weights.best([candidate.gains for candidate in tried.values()])]

    while (k := max(tried)) < min(most, _LOOK_AHEAD * max(best(), _FIRST_K)):
        k = min(max(k + 1, int(k * _STEP)), most)
        tried[k] = pool.add_quick(view, k)
    while True:
        k = best()
        below = max((each for each in tried if each < k), default=k)
        above = min((each for each in tried if each > k), default=k)
        if not (wanted := sorted({(below + k) // 2, (k + above) // 2} - set(tried))):
            return
        tried |= {each: pool.add_quick(view, each) for each in wanted}
