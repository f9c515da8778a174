"""Nodes move to the neighbouring community that most raises modularity at a given resolution."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.communities import null_model
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import Labels, compact, singletons, sums
from graphshoal.compute.communities.move_kernel import GAIN, MOVED, ROUNDS, Choices, State, move_window
from graphshoal.compute.kernels.atomics import new_counters
from graphshoal.compute.kernels.randomness import key

_NONE = np.empty(0, np.int32)
_MOST_SWEEPS = 40
_FIRST_TIES = 6
"""At first all of a node's neighbours tie, and a look at each one's volume would be most of the work."""
_TOLERANCE = 1e-3
"""Moves stop when a sweep raises modularity by less."""


class Mover:
    """Changes `labels` in place. A node labelled -1 joins a community as soon as a neighbour has one.

    With `parents`, one for each label, a node stays under its parent. Only the `active` nodes are visited at first.
    With `keep_all`, no community loses its last linked node.
    """

    def __init__(
        self, graph: SweptGraph, labels: Labels, seed: int,
        parents: Labels | None = None, active: NDArray[np.bool_] | None = None, keep_all: bool = False,
    ) -> None:  # fmt: skip
        self.graph, self.seed, self.sweeps, self.moved = graph, seed, 0, 0
        linked = graph.degrees > 0
        self.state = State(
            graph.degrees,
            labels,
            null_model.volumes_of(graph.degrees, labels),
            null_model.Tilts.of(graph.degrees, graph.tilts, labels),
            _NONE if parents is None else parents,
            linked if active is None else linked & active,
            np.zeros(graph.nodes, np.float32),
            float(graph.degrees.min(initial=np.inf, where=linked)) / 2 if keep_all else -math.inf,
            _NONE if graph.sizes is None else graph.sizes,
            _NONE if graph.sizes is None else (graph.most_size - sums(labels, graph.sizes)).astype(np.int32),
            graph.nodes,
        )

    def sweep(self, resolution: float) -> float:
        """Visit the active nodes once, and return the gain in modularity."""
        totals, team, stream = np.zeros(2), self.graph.team, key(self.seed, "sweep", self.sweeps)
        penalty = resolution / self.graph.volume
        for window in self.graph.windows():
            runs = -(-(len(window.offsets) - 1) // ROUNDS)
            choices = Choices(np.empty(runs, np.int32), np.empty(runs, np.int32), np.empty(runs, np.float32))
            work = partial(move_window, window, self.state, penalty, stream, choices, totals, new_counters())
            helpers = [team.submit(work) for _ in range(window.threads(team) - 1)]
            work()
            for helper in helpers:
                helper.result()
        self.sweeps += 1
        self.moved += int(totals[MOVED])
        return float(totals[GAIN] / self.graph.volume)

    def settle(self, resolution: float, most_sweeps: int = _MOST_SWEEPS) -> float:
        """Sweep until little is gained, and return the gain."""
        total = 0.0
        for _ in range(most_sweeps):
            total += (gain := self.sweep(resolution))
            if gain < _TOLERANCE:
                break
        return total

    def fitted_resolution(self) -> float:
        """That of the planted partition which fits the communities, once every node has been visited."""
        volume = self.graph.volume
        inside = float(self.state.inside.sum(dtype=np.float64))
        return null_model.resolution(inside, null_model.expected_inside(self.state.volumes, volume), volume)


def first_communities(graph: SweptGraph, seed: int) -> tuple[Labels, float]:
    """Grow communities from single nodes, with the resolution fitted again after each sweep. Returns it too."""
    mover, linked = Mover(graph, singletons(graph.nodes), seed), np.count_nonzero(graph.degrees)
    mover.state = mover.state._replace(most_ties=_FIRST_TIES)
    pairs = 2 * graph.volume / linked  # the first fit is to pairs of nodes of the mean degree
    resolution = null_model.resolution(linked * graph.volume / graph.entries / 2, pairs, graph.volume)
    for _ in range(_MOST_SWEEPS):
        gain = mover.sweep(max(resolution, 1))
        resolution = mover.fitted_resolution()
        if gain < _TOLERANCE:
            break
    return compact(mover.state.labels), max(resolution, 1)
