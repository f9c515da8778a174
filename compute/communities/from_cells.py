"""The levels of a large graph whose communities are all large, starting from k-means cells of its embedding.

Such communities grow slowly from single nodes, through fragments that mean nothing. The cells are a ready start.
"""

from dataclasses import replace

import numpy as np

from graphshoal.compute.communities import search
from graphshoal.compute.communities.aggregate import aggregate, subgraph
from graphshoal.compute.communities.components import beneath
from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.communities.labels import Labels, compact, drawn, sums
from graphshoal.compute.communities.selection import LEAST_STEP, best_chain, graph_evidence
from graphshoal.compute.kernels.randomness import generator, key
from graphshoal.hierarchy import Hierarchy, entropy

CELLS = 256
_PROBED_SHARE = 1 / 40


def best_rungs(graph: SweptGraph, cells: Labels, seed: int) -> Hierarchy | None:
    """The levels that the cells merge into. None if the graph supports none of them, or has smaller communities."""
    coarse = aggregate(graph, cells, seed)
    (level,) = search.single_level(graph, cells, coarse).levels
    level = replace(level, resolution=search.top_resolution(level))
    rungs = search.ladder(coarse, Hierarchy(cells, (level,)), level.resolution, seed)
    if not (chain := best_chain(rungs, graph_evidence(graph, rungs))):
        return None
    found = search.regrouped_chain(coarse, rungs, chain, seed)
    return None if _has_finer(graph, found, seed) else found


def _has_finer(graph: SweptGraph, found: Hierarchy, seed: int) -> bool:
    """Whether the search from single nodes finds a finer level inside some whole communities, drawn by volume."""
    chosen = drawn(found.levels[-1].volumes, _PROBED_SHARE * graph.volume, generator(seed, "probe"))
    nodes = np.flatnonzero(chosen[found.finest])
    own = compact(found.finest[nodes])
    probe, is_whole = subgraph(graph, nodes, seed, own)
    if not (is_whole and probe.entries):
        return True
    wholes = beneath(None, probe, own, 0.0)
    both = beneath(wholes, probe, search.first_rungs(probe, key(seed, "probe")).finest, 0.0)
    evidence = graph_evidence(probe, both)
    finest = both.levels[evidence(1, None) + evidence(0, 1) > evidence(0, None)]
    return finest.entropy - entropy(sums(own, probe.degrees)) >= LEAST_STEP / 2
