"""The one score that chooses among partitions, of any number of clusters:

    score = (a E + b F - max(a, b) H) / (h + H)

E and F are the nats that the clusters explain of a node's edges and features, and H is what its label costs. So the
score is the net saving for each nat of the labels. A partition that was fitted to noise explains a little less than
it costs, and scores below 0.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphshoal.compute.clustering.evidence import Gains

UNSUPPORTED_CONFIDENCE = 0.1
"""The factor on confidence where no structure is found. Clusters that are fitted to noise look sure of themselves."""

_LEAST_ENTROPY = 0.3  # below this, a partition only cuts off a fringe
_EVEN = 0.99  # separate triangles explain just what they cost, and are clusters all the same
_NEGLIGIBLE = 0.02
_OFFSET_OF_EDGES, _OFFSET_OF_FEATURES = 4, 0.75


class Weights(NamedTuple):
    edges: float = 1
    """a: less than 1 where a node's neighbours know each other, and so repeat each other's evidence."""
    features: float = 0
    """b: the root of the share of their own best gain that the features have under the edges' best clusters. So it is
    0 for features that have nothing to do with the graph. It is 1 if the edges save next to nothing."""
    offset: float = _OFFSET_OF_FEATURES
    """h: it keeps the coarsest cut from winning by default. Finer clusters soon stop explaining more of the edges,
    but always explain more of the features, so h is lower where those count."""
    edges_have_structure: bool = True

    @classmethod
    def fit(cls, candidates: Sequence[Gains], chance: Callable[[], float]) -> "Weights":
        """`chance()` is the E / H that a random graph would reach. It is asked for only if no E exceeds its H."""
        favourite = candidates[cls(offset=_OFFSET_OF_EDGES).best(candidates)]
        saved = favourite.edges - _EVEN * favourite.entropy
        has_structure = saved > 0 or max(map(edge_ratio, candidates)) > chance()
        own, *every = (
            _real(gains).features / (_OFFSET_OF_FEATURES + gains.entropy) for gains in (favourite, *candidates)
        )
        if not any(every):
            features = 0.0
        elif saved <= 2 * _NEGLIGIBLE * max(0, *(gains.features - gains.entropy for gains in candidates)):
            features = 1.0
        else:
            features = math.sqrt(own / max(every))
        return cls(
            favourite.edge_weight, features, _OFFSET_OF_FEATURES if features else _OFFSET_OF_EDGES, has_structure
        )

    def for_two_sides(self) -> "Weights":
        """Features describe one kind of node, so they set the scale of the clusters only if the edges cannot."""
        return self if self.features == 1 else self._replace(offset=_OFFSET_OF_EDGES)

    def for_levels(self, levels: Sequence[Gains]) -> "Weights":
        """Where neighbours know each other, as in a graph of nearest rows, any patch looks like a community. So ever
        finer levels explain more of the edges, as they would of features, and h falls with the levels' least a."""
        offset = _OFFSET_OF_EDGES * min((gains.edge_weight for gains in levels), default=1)
        return self._replace(offset=min(max(offset, _OFFSET_OF_FEATURES), self.offset))

    def explained(self, gains: Gains) -> float:
        return self.edges * gains.edges + self.features * gains.features

    def score(self, gains: Gains) -> float:
        cost = max(_EVEN * self.edges, self.features) * gains.entropy
        return (self.explained(gains) - cost) / (self.offset + gains.entropy)

    def best(self, candidates: Sequence[Gains]) -> int:
        """Where none pays for its labels, the highest score would be a fringe's, so the gain for each nat decides."""
        scores = list(map(self.score, candidates))
        if max(scores) <= 0:
            scores = [self.explained(gains) / max(gains.entropy, _LEAST_ENTROPY) for gains in candidates]
        return scores.index(max(scores))

    def has_structure(self, gains: Gains) -> bool:
        return self.edges_have_structure or gains.edges + gains.features > gains.entropy

    def feature_share(self, gains: Gains) -> float:
        """Of what the clusters explain."""
        edges, features, *_ = _real(gains)
        return features / (self.edges * edges + features) if features and self.features else 0


def _real(gains: Gains) -> Gains:
    """Without a gain that is too small to be more than chance."""
    edges, features = (gain * (gain > _NEGLIGIBLE * gains.entropy) for gain in (gains.edges, gains.features))
    return gains._replace(edges=edges, features=features)


def edge_ratio(gains: Gains) -> float:
    return gains.edges / max(gains.entropy, _LEAST_ENTROPY)


def explanation(feature_share: float, has_structure: bool) -> str:
    if not has_structure:
        return "No structure found: the clusters explain no more than they would in random data."
    if feature_share in (0, 1):
        return f"The clusters rest on the {'features' if feature_share else 'edges'} alone."
    return f"The clusters rest on the edges ({1 - feature_share:.0%}) and the features ({feature_share:.0%})."
