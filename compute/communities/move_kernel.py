"""Local moves over one window of rows, with the same result on any number of threads.

The rows are visited in `ROUNDS` rounds, each of which takes one row of every `ROUNDS` consecutive ones. All nodes of a
round choose their best community side by side, against the labels as the round found them. One thread then makes the
moves in order, and drops those that the earlier ones have spoilt.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.communities.graph import Window
from graphshoal.compute.communities.labels import Labels
from graphshoal.compute.communities.null_model import Tilts, Volumes, product, transfer
from graphshoal.compute.kernels.atomics import DONE, TAKEN, add_one, claim, give_way, read
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.randomness import draw
from graphshoal.compute.kernels.simd import prefetch

ROUNDS = 16
GAIN, MOVED = 0, 1
_MOST_TASKS = 256
_LEAST_SLOTS = 1024
_ROWS_AHEAD = 6


class State(NamedTuple):
    """What the moves read and change."""

    degrees: NDArray[np.float32]
    labels: Labels
    volumes: Volumes
    tilts: Tilts
    parents: Labels
    """For each community. A node moves only among the communities of one parent. Empty for no such limit."""
    active: NDArray[np.bool_]
    """Only these nodes are visited. A visit leaves a node active if another community is a close second."""
    inside: NDArray[np.float32]
    """Each node's weight to its community, as of its last visit."""
    least_volume: float
    """No move leaves a community with less."""
    sizes: NDArray[np.int32]
    room: NDArray[np.int32]
    """By how much each community's size may grow. Like `sizes`, empty for no such limit."""
    most_ties: int
    """Of the communities to which a node has most weight, it looks at no more than these."""
    margin: float = 0.0
    """The weight by which another community must beat a node's own."""


class Choices(NamedTuple):
    """Of the nodes of one round."""

    rows: NDArray[np.int32]
    targets: Labels
    """-1 to stay."""
    weights: NDArray[np.float32]
    """To the target."""


@kernel
def move_window(
    window: Window, state: State, penalty: float, stream: int, choices: Choices,
    totals: NDArray[np.float64], counters: NDArray[np.int64],
) -> None:  # fmt: skip
    """Every thread calls this with the same arguments. `penalty` is the resolution over 2m."""
    runs = len(choices.rows)
    tasks = min(runs // 32 + 1, _MOST_TASKS)
    slots = _LEAST_SLOTS
    keys, weights, seen = np.zeros(slots, np.uint32), np.zeros(slots, np.float32), np.zeros(slots, np.uint32)
    while True:
        ticket = read(counters, TAKEN)
        turn, task = ticket // (tasks + 1), ticket % (tasks + 1)
        if turn == ROUNDS:
            return
        if read(counters, DONE) < (ticket if task == tasks else ticket - task):
            give_way()
        elif claim(counters, TAKEN, ticket):
            if task == tasks:
                _apply(window.first, state, penalty, choices, totals)
            else:
                start, stop = runs * task // tasks, runs * (task + 1) // tasks
                stop, longest = _list_rows(window, state.active, stream, turn, start, stop, choices)
                if 2 * longest > slots:
                    while 2 * longest > slots:
                        slots *= 2
                    keys, weights = np.zeros(slots, np.uint32), np.zeros(slots, np.float32)
                    seen = np.zeros(slots, np.uint32)
                _choose(window, state, penalty, start, stop, choices, keys, weights, seen)
            add_one(counters, DONE)


@inline
def _list_rows(
    window: Window, active: NDArray[np.bool_], stream: int, turn: int, start: int, stop: int, choices: Choices
) -> tuple[int, int]:
    """List this round's active rows from `start` on. Returns where the list ends, and the longest row's length."""
    offsets, rows, targets, end, longest = window.offsets, choices.rows, choices.targets, start, 0
    for run in range(start, stop):
        targets[run] = -1
        row = run * ROUNDS + ((np.int64(draw(stream, window.first + run)) + turn) & (ROUNDS - 1))
        if row < len(offsets) - 1 and active[window.first + row]:
            rows[end], longest = row, max(longest, offsets[row + 1] - offsets[row])
            end += 1
    return end, int(longest)


@inline
def _choose(
    window: Window, state: State, penalty: float, start: int, stop: int, choices: Choices,
    keys: NDArray[np.uint32], weights: NDArray[np.float32], seen: NDArray[np.uint32],
) -> None:  # fmt: skip
    """`keys` and `weights` are a hash table from a label plus 2 to the node's weight to it, empty between nodes."""
    first, offsets, neighbours, edge_weights = window
    degrees, labels, volumes, tilts, parents, active, inside, _, sizes, room, most_ties, margin = state
    rows, targets, target_weights = choices
    one = np.uint64(1)  # unsigned places spare Numba's test for a negative one
    for place in range(start, stop):
        prefetch(offsets, rows[min(place + 2 * _ROWS_AHEAD, stop - 1)])
        ahead = rows[min(place + _ROWS_AHEAD, stop - 1)]
        prefetch(labels, first + ahead)
        prefetch(degrees, first + ahead)
        prefetch(inside, first + ahead)
        for line in range(offsets[ahead], min(offsets[ahead + 1], offsets[ahead] + 112) + 15, 16):
            prefetch(neighbours, line)
            if len(edge_weights):
                prefetch(edge_weights, line)
        ahead = rows[min(place + 2, stop - 1)]
        for entry in range(offsets[ahead], offsets[ahead + 1]):
            prefetch(labels, neighbours[np.uint64(entry)])

        ahead = first + rows[min(place + 1, stop - 1)]
        prefetch(volumes, labels[ahead])

        row = rows[place]
        node, size, found = first + row, _LEAST_SLOTS, np.uint64(0)
        while size < min(16 * (offsets[row + 1] - offsets[row]), len(keys)):
            size *= 2
        mask = np.uint64(size - 1)
        for entry in range(offsets[row], offsets[row + 1]):
            key = np.uint32(labels[np.uint32(neighbours[np.uint64(entry)])] + 2)
            slot = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
            while min(keys[slot], np.uint32(keys[slot] ^ key)):
                slot = (slot + one) & mask
            seen[found] = slot
            found += np.uint64(keys[slot] == 0)
            keys[slot] = key
            weights[slot] += edge_weights[np.uint64(entry)] if len(edge_weights) else np.float32(1)

        own, own_weight, second = labels[node], np.float32(0), np.float32(0)
        for at in range(np.int64(found)):
            used = seen[np.uint64(at)]
            is_own = keys[used] == own + 2
            own_weight += weights[used] if is_own else np.float32(0)
            second = max(second, np.float32(0) if is_own else weights[used])
        best = -np.inf if own < 0 else own_weight + margin - penalty * product(degrees, node, volumes, tilts, own, True)
        # A gain is at most the weight, so most candidates need no look at their volume.
        if second > best:
            listed, ties, turn = 0, 0, node % np.int64(found)
            for _ in range(np.int64(found)):
                turn = 0 if turn + 1 == np.int64(found) else turn + 1
                used = seen[np.uint64(turn)]
                ties += weights[used] == second
                if weights[used] > best and (weights[used] != second or ties <= most_ties):
                    prefetch(volumes, np.int64(keys[used]) - 2)
                    seen[np.uint64(np.int64(found) + listed)] = used
                    listed += 1
            for at in range(np.int64(found), np.int64(found) + listed):
                used = seen[np.uint64(at)]
                other = int(np.int64(keys[used]) - 2)
                if weights[used] > best and other != own and other >= 0:
                    gain = weights[used] - penalty * product(degrees, node, volumes, tilts, other, False)
                    if gain > best and (len(parents) == 0 or parents[other] == parents[own]):  # noqa: SIM102
                        if len(room) == 0 or sizes[node] <= room[other]:
                            best, targets[place], target_weights[place] = gain, other, weights[used]
        for at in range(np.int64(found)):
            keys[seen[np.uint64(at)]], weights[seen[np.uint64(at)]] = 0, 0
        active[node], inside[node] = 2 * second >= own_weight, own_weight


@inline
def _apply(first: int, state: State, penalty: float, choices: Choices, totals: NDArray[np.float64]) -> None:
    degrees, labels, volumes, tilts, _, active, inside, least_volume, sizes, room, _, _ = state
    rows, targets, weights = choices
    for place in range(len(rows)):
        ahead = min(place + 2 * _ROWS_AHEAD, len(rows) - 1)
        if targets[ahead] >= 0:
            prefetch(volumes, targets[ahead])
            prefetch(volumes, labels[first + rows[ahead]])
        target = targets[place]
        if target < 0 or volumes[target] <= 0:
            continue
        node, gain = first + rows[place], np.float64(weights[place])
        own = labels[node]
        if own >= 0:
            gain -= inside[node] + penalty * (
                product(degrees, node, volumes, tilts, target, False)
                - product(degrees, node, volumes, tilts, own, True)
            )
            if gain <= 1e-6 * weights[place] or volumes[own] - degrees[node] < least_volume:
                continue
        if len(room):
            if sizes[node] > room[target]:
                continue
            room[own] += sizes[node]
            room[target] -= sizes[node]
        transfer(degrees, node, volumes, tilts, own, target)
        labels[node], inside[node], active[node] = target, weights[place], True
        totals[GAIN] += 2 * gain
        totals[MOVED] += 1
