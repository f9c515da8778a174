"""The rough levels of a large graph with small communities. I starts from them, and `communities` finishes them."""

from graphshoal.compute.communities import search
from graphshoal.compute.communities.from_cells import CELLS
from graphshoal.compute.kernels.randomness import key
from graphshoal.hierarchy import Hierarchy
from graphshoal.stages.blockwise.graph_sample import sampled_wedges
from graphshoal.stages.blockwise.swept_graph import swept_graph
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.levels import OUTLINE, Steps, save_hierarchy


def rough_levels(context: Context) -> Hierarchy | None:
    """None unless triangles show small communities. Large ones are found sooner from the embedding."""
    if not sampled_wedges(GRAPH.open(context)).need_more_than(CELLS):
        return None
    steps, seed = Steps(context.out), key(context.settings.seed, "communities")
    if not context.out.has(OUTLINE.name):
        with swept_graph(context) as graph:
            save_hierarchy(context.out, search.first_rungs(graph, seed, steps), OUTLINE.name)
    steps.clear()
    return OUTLINE.read(context.out)
