"""The degree-corrected null model, which expects the weight d_u d_v / 2m between two nodes, and all that follows.

A planted partition multiplies that weight by one rate inside communities and by another between them. Its most
likely partition is the one of highest modularity, at a resolution that the two rates give (Newman 2016).

A bipartite graph has Barber's null model (2007), which expects twice that weight between nodes of
different sides and none within a side. With a tilt t of 1 or -1 for the side, that is d_u d_v (1 - t_u t_v) / 2m.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from graphshoal.compute.communities.labels import Labels, sums
from graphshoal.compute.kernels.jit import inline
from graphshoal.hierarchy import Level

Volumes = NDArray[np.float64]


def volumes_of(degrees: NDArray[np.float32], labels: Labels) -> Volumes:
    return sums(labels, degrees)


class Tilts(NamedTuple):
    """Both are empty unless the graph is bipartite."""

    nodes: NDArray[np.float32]
    communities: Volumes
    """The volume of each one's sources, less that of its targets."""

    @classmethod
    def of(cls, degrees: NDArray[np.float32], tilts: NDArray[np.float32], labels: Labels) -> "Tilts":
        return cls(tilts, sums(labels, degrees * tilts) if len(tilts) else np.empty(0))


@inline
def product(
    degrees: NDArray[np.float32], node: int, volumes: Volumes, tilts: Tilts, community: int, is_member: bool
) -> float:
    """2m times the weight that is expected between a node and the other nodes of a community."""
    degree = np.float64(degrees[np.uint32(node)])
    others = volumes[np.uint32(community)] - degree * is_member
    if len(tilts.nodes):
        tilt = np.float64(tilts.nodes[np.uint32(node)])
        others -= tilt * (tilts.communities[np.uint32(community)] - tilt * degree * is_member)
    return float(degree * others)


@inline
def transfer(degrees: NDArray[np.float32], node: int, volumes: Volumes, tilts: Tilts, source: int, target: int) -> None:
    if source >= 0:
        volumes[source] -= degrees[node]
    volumes[target] += degrees[node]
    if len(tilts.nodes):
        if source >= 0:
            tilts.communities[source] -= degrees[node] * tilts.nodes[node]
        tilts.communities[target] += degrees[node] * tilts.nodes[node]


def expected_inside(volumes: NDArray[Any], volume: float) -> float:
    """The weight of the entries that are expected to stay inside communities of these volumes."""
    return float(np.einsum("i,i->", volumes, volumes, dtype=np.float64)) / volume


def expected_in_parents(degrees: NDArray[np.float32], labels: Labels, parents: Labels) -> float:
    """The same, if each parent's own edges were paired at random. `degrees` count only those."""
    volumes = volumes_of(degrees, labels)
    return float((np.square(volumes) / np.maximum(np.bincount(parents, volumes), 1e-30)[parents]).sum())


def resolution(inside: float, expected: float, volume: float) -> float:
    """The one that fits communities with this weight inside, where the null model expects that one."""
    return float(logarithmic_mean(*rates(inside, expected, volume)))


def rates(inside: float, expected: float, volume: float) -> tuple[float, float]:
    """Inside the communities and between them, as multiples of the null model's."""
    return inside / expected, max((volume - inside) / max(volume - expected, 1e-9 * expected), 1e-3)


def logarithmic_mean(high: Any, low: Any) -> Any:
    """Of a rate inside communities and a lower one between them."""
    high = np.maximum(high, 1.001 * low)
    return (high - low) / np.log(high / low)


def modularity(level: Level) -> float:
    volume = float(level.volumes.sum())
    return (float(level.inside.sum()) - expected_inside(level.volumes, volume)) / volume


def fitted_resolution(level: Level) -> float:
    volume = float(level.volumes.sum())
    return resolution(level.inside.sum(), expected_inside(level.volumes, volume), volume)


class Ends(NamedTuple):
    """For each community, what the null model needs of its members that have edges, in independent edges."""

    members: NDArray[np.float64]
    totals: NDArray[np.float64]
    """Of their degrees."""
    squares: NDArray[np.float64]

    @classmethod
    def of(cls, degrees: NDArray[Any], labels: Labels, unit: float) -> "Ends":
        ends = (degrees / unit).astype(np.float32, copy=False)
        return cls(sums(labels, ends > 0), sums(labels, ends), sums(labels, np.square(ends)))

    def merged(self, parents: Labels) -> "Ends":
        return Ends(*(np.bincount(parents, values).astype(np.float64) for values in self))


class SidedEnds(NamedTuple):
    """The same for each side of a bipartite graph. A member that stands for a community has ends on both."""

    sources: Ends
    targets: Ends
    loops: NDArray[np.float64]
    """The pairs of a source's and a target's end that belong to one member."""
    members: NDArray[np.float64]

    @classmethod
    def of(cls, degrees: NDArray[Any], surplus: NDArray[Any], labels: Labels, unit: float) -> "SidedEnds":
        """`surplus` is by how much each member's ends at sources exceed those at targets."""
        first = ((degrees + surplus) / 2).clip(0, degrees)
        loops = sums(labels, first * (degrees - first)) / unit**2
        sides = (Ends.of(own, labels, unit) for own in (first, degrees - first))
        return cls(next(sides), next(sides), loops, sums(labels, degrees > 0))

    def merged(self, parents: Labels) -> "SidedEnds":
        loops, members = (np.bincount(parents, values).astype(np.float64) for values in self[2:])
        return SidedEnds(self.sources.merged(parents), self.targets.merged(parents), loops, members)


def sided_evidence(ends: SidedEnds, cuts: NDArray[Any], is_simple: bool) -> float:
    """`evidence`, where the null model pairs each end at a source with one at a target."""
    used = ends.members > 0
    members, loops, first, second = (each[used] for each in (*ends[:1:-1], ends.sources.totals, ends.targets.totals))
    if len(members) in (0, 1, members.sum()):
        return 0.0
    most = np.minimum(first, second) * (members > 1)
    staying = ((first + second - cuts[used]) / 2).clip(0, most)
    total, leaving = first.sum(), max((first - staying).sum(), 0)
    ways = sum(gammaln(own + 1) - gammaln(own - staying + 1) for own in (first, second)) - gammaln(staying + 1)
    log_chance = (
        np.sum(ways + _no_loop(staying, loops, first * second))
        + (gammaln(leaving + 1) + _no_loop(leaving, (first - staying) @ (second - staying), leaving**2))
        - (gammaln(total + 1) + _no_loop(total, loops.sum(), total**2))
    )
    if is_simple:
        sources, targets = ends.sources.members[used], ends.targets.members[used]
        pairs, all_pairs = sources * targets, sources.sum() * targets.sum()
        log_chance += _repeats(total, all_pairs) - _repeats(staying, pairs) - _repeats(leaving, all_pairs - pairs.sum())
    return float(-log_chance - _counts_length(staying[most > 0], most[most > 0]) - partition_length(members))


def _no_loop(edges: Any, loops: Any, pairs: Any) -> Any:
    return edges * np.log(np.clip(1 - loops / np.maximum(pairs, 1e-30), 1e-30, 1))


def evidence(ends: Ends, cuts: NDArray[Any], is_simple: bool) -> float:
    """The nats by which a partition shortens the description of a graph without loops.

    `cuts` counts the edges that leave each community. The null model pairs the edges' ends at random. The partition
    pays for its labels and for each community's number of inside edges, and saves the null model's surprise at those
    numbers (after Zhang and Peixoto 2020). For an upper level, the nodes are the communities of the level below and
    their degrees are their cuts, so the edges which that level explains are set aside. That graph is not
    simple: several edges may join two of its nodes.
    """
    used = ends.members > 0
    members, totals, squares = (values[used] for values in ends)
    groups, nodes = len(members), members.sum()
    if groups in (0, 1, nodes):
        return 0.0
    leaving = np.where(members > 1, np.clip(cuts[used], 0, totals), totals)
    staying = totals - leaving
    log_chance = (
        np.sum(gammaln(totals + 1) - gammaln(leaving + 1) - gammaln(staying + 1) + _pairings(staying, totals, squares))
        + _pairings(leaving.sum(), leaving.sum(), np.square(leaving).sum())
        - _pairings(totals.sum(), totals.sum(), squares.sum())
    )
    if is_simple:
        pairs, all_pairs = members * (members - 1) / 2, nodes * (nodes - 1) / 2
        log_chance += _repeats(totals.sum() / 2, all_pairs) - _repeats(staying / 2, pairs)
        log_chance -= _repeats(leaving.sum() / 2, all_pairs - pairs.sum())
    return float(
        -log_chance - _counts_length(staying[members > 1] / 2, totals[members > 1] / 2) - partition_length(members)
    )


def _counts_length(counts: NDArray[np.float64], most: NDArray[np.float64]) -> float:
    """The nats that it takes to state each count: as any up to its most, or by how it differs from a common share."""
    shares = counts / most
    spreads = np.sqrt(2 * math.pi * math.e * shares.var()) * most
    return float(min(np.log1p(most).sum(), np.log1p(spreads).sum() + 2 * np.log1p(most.sum())))


def partition_length(sizes: NDArray[Any]) -> float:
    """The nats that it takes to state a partition: its number of parts, their sizes, and who is in which."""
    groups, nodes, histogram = len(sizes), sizes.sum(), np.unique(sizes, return_counts=True)[1]
    of_sizes = min(
        gammaln(nodes) - gammaln(groups) - gammaln(nodes - groups + 1),
        len(histogram) * math.log(nodes * groups) + gammaln(groups + 1) - gammaln(histogram + 1).sum(),
    )
    return float(math.log(nodes) + of_sizes + gammaln(nodes + 1) - gammaln(sizes + 1).sum() - gammaln(groups + 1))


def _repeats(edges: Any, pairs: Any) -> float:
    """Minus the log of the chance that so many edges, thrown at so many pairs, all hit different ones."""
    edges = np.minimum(edges, pairs)
    # Stirling's formula, since log-gamma loses all its digits on the pairs of a large graph.
    return float(np.sum(edges + (pairs - edges + 0.5) * np.log1p(-edges / (pairs + 0.2))))


def _pairings(ends: Any, total: Any, squares: Any) -> Any:
    """The log of the number of ways to pair up so many ends without a loop.

    They are drawn from nodes whose degrees have this total and this sum of squares.
    """
    no_loop = np.clip((total * total - squares) / np.maximum(total * (total - 1), 1e-30), 1e-30, 1)
    return gammaln(ends + 1) - gammaln(ends / 2 + 1) + ends / 2 * np.log(no_loop / 2)
