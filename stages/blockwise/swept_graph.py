"""The stored graph, as the search for levels sweeps it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from graphshoal import progress
from graphshoal.compute.communities.aggregate import entry_limit
from graphshoal.compute.communities.graph import SweptGraph, Window, swept
from graphshoal.compute.kernels.threads import Team
from graphshoal.shape import Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH, Graph

_WINDOW_ENTRIES = 2**21, 2**24


def _window_entries(nodes: int) -> int:
    """Whole blocks are read together up to this size. It does not follow the budget, so that the result does not."""
    least, most = _WINDOW_ENTRIES
    return min(max(2 * nodes, least), most)


def search_bytes(shape: Shape) -> int:
    """The most that moves, the graphs of communities and the windows in use take together."""
    window = min(shape.entries, _window_entries(shape.nodes)) * (1 + shape.weighted)
    return (
        (60 if shape.sources else 48) * shape.nodes
        + 22 * min(2 * shape.entries, entry_limit(shape.nodes))
        + 10 * window
    )


@contextmanager
def swept_graph(context: Context) -> Iterator[SweptGraph]:
    """The graph is read once and held if the budget has room, and otherwise read again for each sweep."""
    graph, threads = GRAPH.open(context), context.resources.threads
    groups, sweeps = _groups(graph), 0
    fits = context.shape.graph_bytes + 1.25 * search_bytes(context.shape) < context.resources.spare_bytes()
    held: list[Window] = []

    def read(blocks: range) -> Window:
        rows = graph.read_whole(readers.each, blocks) if len(blocks) > 1 else graph.around(blocks[0], None)
        return Window.of(graph.blocks.span(blocks[0])[0], *rows)

    def from_disk() -> Iterator[Window]:
        coming = reader.submit(read, groups[0])
        for blocks in groups[1:]:
            window, coming = coming.result(), reader.submit(read, blocks)
            yield window
        yield coming.result()

    def windows() -> Iterator[Window]:
        nonlocal sweeps
        if len(groups) == 1 and held:
            yield from held
            return
        sweeps, is_held = sweeps + 1, len(held) == len(groups)
        with progress.bar(f"sweep {sweeps} of the graph", len(groups), "windows") as advance:
            for window in held if is_held else from_disk():
                if fits and not is_held:
                    held.append(window)
                yield window
                advance(1)

    with Team(threads) as team, Team(max(threads // 4, 1)) as readers, Team(1) as reader:
        sources = context.shape.sources
        if graph.weighted:
            found = swept(windows, team)
        else:
            degrees = np.concatenate(team.each(graph.degrees, range(len(graph.blocks))))
            found = SweptGraph(windows, degrees, float(graph.entries), graph.entries, 1.0, team)
        yield (
            replace(found, tilts=np.repeat(np.array([1, -1], np.float32), [sources, found.nodes - sources]))
            if sources
            else found
        )


def _groups(graph: Graph) -> list[range]:
    groups, start, entries = [], 0, 0
    for block in range(len(graph.blocks)):
        size = int(graph.offsets(block)[-1]) + graph.blocks.block_rows
        if block > start and entries + size > _window_entries(graph.blocks.rows):
            groups.append(range(start, block))
            start, entries = block, 0
        entries += size
    return [*groups, range(start, len(graph.blocks))]
