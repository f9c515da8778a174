"""The one score that chooses among partitions, of any number of clusters:

    score = (a E + b F - max(a, b) H) / (1 + H)

E and F are the nats that the clusters explain of a node's edges and features, and H is what its label costs. So the
score is the net saving for each nat of the labels. A partition that was fitted to noise explains a little less than
it costs, and scores below 0. The one nat more in the divisor keeps the coarsest cut from winning by default.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphshoal.compute.clustering.evidence import Gains

UNSUPPORTED_CONFIDENCE = 0.1
"""The factor on confidence where no structure is found. Clusters that are fitted to noise look sure of themselves."""

_EVEN = 0.99  # separate triangles explain just what they cost, and are clusters all the same
LEAST_ENTROPY = 0.3  # below this, a partition only cuts off a fringe
_NEGLIGIBLE = 0.02


class Weights(NamedTuple):
    edges: float
    """a: less than 1 where a node's neighbours know each other, and so repeat each other's evidence."""
    features: float
    """b: how much of the features' own best gain the edges' best clusters reach. It is 0 for features that have
    nothing to do with the graph, and 1 if the graph has no clusters of its own."""
    edges_have_structure: bool

    @classmethod
    def fit(cls, candidates: Sequence[Gains], chance: Callable[[], float]) -> "Weights":
        """`chance()` is the E / H that a random graph would reach. It is asked for only if no E exceeds its H."""
        favourite = candidates[cls(1, 0, True).best(candidates)]
        ratio = max(gains.edges / max(gains.entropy, LEAST_ENTROPY) for gains in candidates)
        has_structure = favourite.edges > _EVEN * favourite.entropy or ratio > chance()
        own, *every = (gains.features / (1 + gains.entropy) for gains in (favourite, *candidates))
        features = 0 if not max(every) else math.sqrt(own / max(every)) if has_structure else 1
        return cls(favourite.edge_weight, features, has_structure)

    def explained(self, gains: Gains) -> float:
        return self.edges * gains.edges + self.features * gains.features

    def score(self, gains: Gains) -> float:
        cost = max(_EVEN * self.edges, self.features) * gains.entropy
        return (self.explained(gains) - cost) / (1 + gains.entropy)

    def best(self, candidates: Sequence[Gains]) -> int:
        """Where none pays for its labels, the highest score would be a fringe's, so the cost is left out."""
        scores = list(map(self.score, candidates))
        if max(scores) <= 0:
            scores = [self.explained(gains) / (1 + gains.entropy) for gains in candidates]
        return scores.index(max(scores))

    def has_structure(self, gains: Gains) -> bool:
        return self.edges_have_structure or gains.edges + gains.features > gains.entropy

    def feature_share(self, gains: Gains) -> float:
        """Of what the clusters explain. A source that explains next to nothing has no share."""
        edges, features = (gain * (gain > _NEGLIGIBLE * gains.entropy) for gain in (gains.edges, gains.features))
        return features / (self.edges * edges + features) if features else 0


def explanation(feature_share: float, has_structure: bool) -> str:
    if not has_structure:
        return "No structure found: the clusters explain no more than they would in random data."
    if feature_share in (0, 1):
        return f"The clusters rest on the {'features' if feature_share else 'edges'} alone."
    return f"The clusters rest on the edges ({1 - feature_share:.0%}) and the features ({feature_share:.0%})."
