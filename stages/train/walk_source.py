"""Where the walks of a phase come from.

If the CSR fits in memory beside the rows, they are drawn as they are needed. If not, the two take turns: many walks are
drawn into a scratch file with all of the memory, before the rows are loaded. The walks are the same either way.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.s3gc.walk_steps import Rules
from graphshoal.compute.s3gc.walks import HeldGraph, SweptGraph
from graphshoal.stages.context import Context
from graphshoal.stages.train.budget import Budget
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.scratch.rows import ScratchRows

Source = Callable[[int, int], NDArray[np.int32]]
"""The walks from a number on, so many."""

_PIECE_VISITS = 2**20
_DRAWING_BYTES = 2**26  # beside a graph that is held


def hold_graph(context: Context, budgets: Sequence[Budget]) -> HeldGraph | None:
    """For all these phases, if it is worth it and takes no room from their rows."""
    left = context.resources.spare_bytes() - context.shape.graph_bytes - _DRAWING_BYTES
    if any(budget.gains_from_graph for budget in budgets) and all(budget.holds_all_rows(left) for budget in budgets):
        return _held(context)
    return None


def _held(context: Context) -> HeldGraph:
    with Team(context.resources.threads) as team:
        return HeldGraph(*GRAPH.open(context).read_whole(team.each), team)


@contextmanager
def source(context: Context, budget: Budget, held: HeldGraph | None, rules: Rules, numbers: range) -> Iterator[Source]:
    with Team(context.resources.threads) as team:
        if held:
            yield partial(held.walks, rules, team=team)
            return
        with closing(ScratchRows(context.out.scratch() / "walks", rules.steps + 1, np.int32)) as stored:
            _draw_ahead(context, budget, rules, numbers, stored, team)
            yield lambda first, count: stored.read(first - numbers.start, first - numbers.start + count)


def _draw_ahead(context: Context, budget: Budget, rules: Rules, numbers: range, out: ScratchRows, team: Team) -> None:
    spare, piece = context.resources.spare_bytes(), _PIECE_VISITS // (rules.steps + 1)
    graph: HeldGraph | SweptGraph
    if budget.gains_from_graph and context.shape.graph_bytes + _DRAWING_BYTES < spare:
        graph, most = _held(context), piece
    else:
        stored = GRAPH.open(context)
        graph, most = SweptGraph(stored.blocks.rows, stored.blocks.block_rows, stored.around), budget.swept_walks(spare)
    at_once = -(-len(numbers) // -(-len(numbers) // most))  # even rounds
    with progress.bar("draw walks", len(numbers), "walks") as advance:
        for first in range(0, len(numbers), at_once):
            walks = graph.walks(rules, numbers[first], min(at_once, len(numbers) - first), team)
            for at in range(0, len(walks), piece):
                out.write(first + at, walks[at : at + piece])
            advance(len(walks))
            del walks  # or two rounds would be held at once


def in_rounds(draw: Source, numbers: range, at_once: int, ahead: bool) -> Generator[NDArray[np.int32]]:
    """With `ahead`, each is drawn while the one before is used."""
    rounds = [(first, min(at_once, numbers.stop - first)) for first in numbers[::at_once]]
    if not ahead:
        yield from (draw(*wanted) for wanted in rounds)
        return
    with Team(1) as background:
        walks = draw(*rounds[0])
        for wanted in rounds[1:]:
            coming = background.submit(draw, *wanted)
            yield walks
            walks = coming.result()
    yield walks
