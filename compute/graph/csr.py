"""From edges in any order to sorted rows without repeats.

An entry is one side of an edge, as 32-bit words: the neighbour, the row and, where there are weights, the weight's
bits. The neighbour is doubled, and 1 is added where the input named it first. Read as one little-endian 64-bit number,
the first two words sort by row, then by neighbour, then by direction.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.atomics import set_bits
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import prefetch

Entries = NDArray[np.uint32]
NEIGHBOUR, ROW, WEIGHT = range(3)
_SUM_EACH_WAY, _SUM, _MAX = range(3)
_RULES = {"auto": _SUM_EACH_WAY, "sum": _SUM, "max": _MAX, "once": _MAX}
_HEAVIEST = 1e30
_AHEAD = 64


def partition(
    edges: Entries, block_rows: int, wanted: NDArray[np.bool_], room: Entries
) -> tuple[Entries, NDArray[np.int64]]:
    """Both directions of each edge, grouped by the block of their row: block b has `cuts[b]:cuts[b + 1]`.

    `edges` has a row each for sources, targets and perhaps weights. Loops, edges of weight 0 and the entries of
    blocks that are not wanted are left out. The entries are the first rows of `room`.
    """
    sources, targets = edges[0], edges[1]
    weights = edges[WEIGHT] if len(edges) > WEIGHT else sources[:0]
    counts = np.zeros(len(wanted), np.int64)
    _count(sources, targets, weights, 1 / block_rows, counts)
    cuts = np.concatenate([[0], np.cumsum(counts * wanted)])
    entries = room[: cuts[-1]]
    _place(sources, targets, weights, 1 / block_rows, wanted, cuts[:-1].copy(), entries)
    return entries, cuts


@inline
def _block(row: int, inverse: float) -> np.uint64:
    """`row // block_rows` without a division. The half keeps rounding away from a block's ends."""
    return np.uint64(np.int64((row + 0.5) * inverse))


@kernel
def _count(sources: Entries, targets: Entries, weights: Entries, inverse: float, counts: NDArray[np.int64]) -> None:
    for edge in range(len(sources)):
        if sources[edge] != targets[edge] and (len(weights) == 0 or weights[edge] != 0):
            counts[_block(sources[edge], inverse)] += 1
            counts[_block(targets[edge], inverse)] += 1


@kernel
def _place(
    sources: Entries,
    targets: Entries,
    weights: Entries,
    inverse: float,
    wanted: NDArray[np.bool_],
    cursors: NDArray[np.int64],
    entries: Entries,
) -> None:
    for edge in range(len(sources)):
        row, neighbour = sources[edge], targets[edge]
        if row == neighbour or (len(weights) > 0 and weights[edge] == 0):
            continue
        for direction in range(2):
            block = _block(row, inverse)
            if wanted[block]:
                at = np.uint64(cursors[block])
                cursors[block] += 1
                entries[at, NEIGHBOUR] = 2 * neighbour + direction
                entries[at, ROW] = row
                if len(weights) > 0:
                    entries[at, WEIGHT] = weights[edge]
            row, neighbour = neighbour, row


def sort_bytes(words: int) -> int:
    """Memory for each entry that is sorted and then written out."""
    return 16 if words == 2 else 32


def sort(entries: Entries) -> Entries:
    """In place. Weights are sorted too, so that their sums do not depend on the order of the input."""
    if entries.shape[1] == 2:
        entries.view(np.uint64).reshape(-1).sort()
    elif len(entries):
        # A group has so few rows that a whole entry fits in 64 bits, and those sort far faster than an index does.
        first, last = int(entries[:, ROW].min()), int(entries[:, ROW].max())
        bits, keys = int(entries[:, NEIGHBOUR].max()).bit_length(), np.empty(len(entries), np.uint64)
        cuts = np.zeros(((last - first) >> (32 - bits)) + 2, np.int64)
        _pack(entries, first, bits, cuts, keys)
        for start, stop in pairwise(np.unique(cuts).tolist()):
            keys[start:stop].sort()
        _unpack(keys, first, bits, cuts, entries)
    return entries


@kernel
def _pack(entries: Entries, first: int, bits: int, cuts: NDArray[np.int64], keys: NDArray[np.uint64]) -> None:
    """Group g gets `keys[cuts[g]:cuts[g + 1]]`: the row within it, the neighbour's `bits`, and the weight."""
    for at in range(len(entries)):
        cuts[((entries[at, ROW] - first) >> (32 - bits)) + 1] += 1
    for group in range(1, len(cuts)):
        cuts[group] += cuts[group - 1]
    cursors = cuts.copy()
    for at in range(len(entries)):
        pair = (entries[at, ROW] - first) << bits | np.int64(entries[at, NEIGHBOUR])
        keys[cursors[pair >> 32]] = np.uint64(pair) << np.uint64(32) | np.uint64(entries[at, WEIGHT])
        cursors[pair >> 32] += 1


@kernel
def _unpack(keys: NDArray[np.uint64], first: int, bits: int, cuts: NDArray[np.int64], entries: Entries) -> None:
    for group in range(len(cuts) - 1):
        for at in range(cuts[group], cuts[group + 1]):
            pair = group << 32 | np.int64(keys[at] >> np.uint64(32))
            entries[at, NEIGHBOUR], entries[at, ROW] = pair & ((1 << bits) - 1), first + (pair >> bits)
            entries[at, WEIGHT] = keys[at] & np.uint64(2**32 - 1)


def merge(runs: list[Entries], capacity: int) -> Iterator[Entries]:
    """The entries of sorted runs in order, about `capacity` at a time."""
    while runs := [run for run in runs if len(run)]:
        step = max(capacity // len(runs), 1)
        last = min(_key(run[:step][-1]) for run in runs)
        cuts = [bisect_right(run[:step], last, key=_key) for run in runs]
        yield sort(np.concatenate([run[:cut] for run, cut in zip(runs, cuts, strict=True)]))
        runs = [run[cut:] for run, cut in zip(runs, cuts, strict=True)]


def _key(entry: Entries) -> tuple[int, ...]:
    neighbour, row, *weight = entry.tolist()
    return row, neighbour, *weight


def combine(
    pieces: Iterator[Entries], repeats: str, weighted: bool, first_row: int, offsets: NDArray[np.int64]
) -> Iterator[tuple[Entries, NDArray[np.float32] | None]]:
    """One neighbour and weight for each set of repeats among sorted entries, which are overwritten.

    The weights are None where all are 1. Unless `weighted`, each entry counts 1. `offsets` gets the end of each row
    that has entries.
    """
    edge, sums, done = np.full(2, -1, np.int64), np.zeros(2), 0
    for entries in chain(pieces, [np.full((1, 3), 2**32 - 1, np.uint32)]):  # this last one closes the open edge
        weights = np.zeros(len(entries), np.float32)  # its pages stay untouched in a graph without weights
        kept, has_weights = _combine(entries, _RULES[repeats], weighted, edge, sums, first_row, done, offsets, weights)
        if has_weights:
            weights = weights[:kept]
            weights[weights == 0] = 1
        yield entries.reshape(-1)[:kept], weights if has_weights else None
        done += kept


@kernel
def _combine(
    entries: Entries,
    rule: int,
    weighted: bool,
    edge: NDArray[np.int64],
    sums: NDArray[np.float64],
    first_row: int,
    before: int,
    offsets: NDArray[np.int64],
    weights: NDArray[np.float32],
) -> tuple[int, bool]:
    """The last edge may go on in the next piece, so it stays in `edge`, with the `sums` of its two directions."""
    neighbours, values = entries.reshape(-1), entries.view(np.float32)
    row, neighbour, forward, backward = edge[0], edge[1], sums[0], sums[1]
    kept, has_weights = 0, False
    for at in range(len(entries)):
        word, next_row = np.int64(entries[at, NEIGHBOUR]), np.int64(entries[at, ROW])
        weight = np.float64(values[at, WEIGHT] if weighted else 1)
        if word >> 1 != neighbour or next_row != row:
            if row >= 0:
                total = forward + backward if rule == _SUM else max(forward, backward)
                if total != 1:
                    weights[kept], has_weights = min(total, _HEAVIEST), True
                neighbours[np.uint64(kept)] = neighbour
                kept += 1
                offsets[np.uint64(row - first_row + 1)] = before + kept
            row, neighbour, forward, backward = next_row, word >> 1, 0.0, 0.0
        if rule == _MAX:
            forward = max(forward, weight)
        else:
            forward, backward = forward + weight * (1 - (word & 1)), backward + weight * (word & 1)
    edge[0], edge[1], sums[0], sums[1] = row, neighbour, forward, backward
    return kept, has_weights


@kernel
def mark(nodes: NDArray[np.int32], bits: NDArray[np.uint8]) -> None:
    """Set the bit of each node. Threads may share `bits`."""
    for node in nodes:
        if not bits[np.uint32(node >> 3)] & 1 << (node & 7):
            set_bits(bits, node >> 3, np.uint8(1 << (node & 7)))


@kernel
def renumber(codes: NDArray[np.int32], nodes: NDArray[np.int32], out: Entries) -> None:
    """`nodes[codes]`, which NumPy would fetch with fewer cache misses under way at a time."""
    for at in range(len(codes)):
        prefetch(nodes, np.int64(codes[min(at + _AHEAD, len(codes) - 1)]))
        out[at] = nodes[np.uint32(codes[at])]
