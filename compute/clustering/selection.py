"""Which of several clusterings to keep, judged by what each saves in describing the features and the edges."""

from collections.abc import Sequence

import numpy as np

from graphshoal.compute.clustering.blockmodel import Counts

_NEARLY = 0.1
_WEAK = 0.65
_MORE, _FAR_MORE = 1.1, 2


def savings(rivals: Sequence[Counts]) -> list[float]:
    """The nats that each clustering saves on a node, net of its labels."""
    return [own.feature_nats + edges - own.label_nats for own, edges in zip(rivals, _edge_nats(rivals), strict=True)]


def _edge_nats(rivals: Sequence[Counts]) -> list[float]:
    """At one ρ for all; at its own, a clustering would gain by hiding how alike neighbours are."""
    correlation = float(np.mean([counts.correlation for counts in rivals]))
    return [counts.edge_nats(correlation) for counts in rivals]


def most_efficient(rivals: Sequence[Counts]) -> int:
    """Of those that save nearly the most, the one that saves most for each nat that its labels cost.

    Savings alone favour clusters of equal size, even where that cuts a large one in two and merges two small ones.
    The first stands if its edges do not pay for its labels, since merging then looks efficient too.
    """
    if rivals[0].edge_nats(rivals[0].correlation) < rivals[0].label_nats:
        return 0
    saved = np.array(savings(rivals))
    rates = saved / [max(counts.label_nats, 1e-9) for counts in rivals]
    return int(np.argmax(np.where(saved >= saved.max() - _NEARLY * abs(saved.max()), rates, -np.inf)))


def edges_are_weak(counts: Counts) -> bool:
    """Whether they say far too little to pay for the labels."""
    return counts.edge_nats(counts.correlation) < _WEAK * counts.label_nats


def unrelated_savings(graph: Counts, features: Counts) -> list[float]:
    """Where features and edges have nothing in common, each answers for its own view. The features are heard only if
    the graph's clusters do not pay for their labels."""
    return [graph.edge_nats() - graph.label_nats, min(features.feature_nats - features.label_nats, 0)]


def wary_wins(wary: Counts, best: Counts, is_narrow: bool) -> bool:
    """Whether the clusters of a wary model replace the best, which may have merely followed crude features.

    A Gaussian's likelihood has no bound on those, so the edges alone decide: they must pay for the wary labels, and
    say more about them. With many columns they must say far more, since the features may well be right.
    """
    own, other = _edge_nats([wary, best])
    return own > max(wary.label_nats, (_MORE if is_narrow else _FAR_MORE) * other)
