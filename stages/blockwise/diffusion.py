"""Sums of powers of Â applied to a stored matrix, which resume from the last stored hop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphshoal.stages.blockwise.hops import Hop, Join, Sweeper, Term, store_share
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import GRAPH
from graphshoal.storage.artifacts.matrix import Matrix


def diffuse(
    context: Context, source: Matrix, weights: Sequence[float], name: str, terms: Sequence[Term] = ()
) -> Matrix:
    """Write Σ_i weights[i] Â^i source + terms as `name`."""
    target = Matrix.create(context.out, name, source.blocks, source.width, np.float16)
    diffuse_into(context, source, weights, target, terms)
    return target


def diffuse_into(
    context: Context,
    source: Matrix,
    weights: Sequence[float],
    target: Matrix,
    terms: Sequence[Term] = (),
    join: Join | None = None,
) -> None:
    """Write the blocks that `target` lacks. With `join`, the sum itself is never stored."""
    hops, out = _horner(context, source, weights, target, terms, join), context.out
    whole = [number for number, hop in enumerate(hops) if out.names(hop.target.name) and not hop.target.missing()]
    if left := hops[max(whole, default=-1) + 1 :]:
        sweeper = None if context.is_distributed else Sweeper(context, left)
        for hop in left:
            if sweeper is None:
                context.spread(partial(store_share, hop), hop.target.missing(), f"Â into {hop.target.name}")
            elif not sweeper.advance(hop):
                continue
            for spent in hops[: hops.index(hop)]:
                out.remove(spent.target.name)
    for spent in hops[:-1]:
        out.remove(spent.target.name)


def _horner(
    context: Context, source: Matrix, weights: Sequence[float], target: Matrix, terms: Sequence[Term], join: Join | None
) -> list[Hop]:
    """The sum by Horner's rule, with one sweep for each power."""
    graph, settings = GRAPH.open(context), context.settings.propagate
    count = max(len(weights) - 1, 1)
    weights, hops = [*weights, 0.0][: count + 1], list[Hop]()
    for number in range(1, count + 1):
        is_last = number == count
        added = [(weights[count - number], source), *(terms if is_last else ())]
        gain, before = (1.0, hops[-1].target) if hops else (weights[count], source)
        after = target if is_last else replace(target, name=f"{target.name}.hop{number}", width=source.width)
        hop = Hop(
            graph, settings.normalise == "symmetric", float(settings.self_loops), gain, before,
            tuple(term for term in added if term[0]), after, join if is_last else None,
        )  # fmt: skip
        hops.append(hop)
    return hops
