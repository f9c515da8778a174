"""Give each distinct id a small number, its code."""

import threading
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.graph.digits import Bytes, word
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import prefetch
from graphshoal.compute.kernels.threads import Team

Offsets = NDArray[np.int64]
Slots = NDArray[np.uint64]

MOST_CODES = 2**28 - 1
_AHEAD = 32
_AT_ONCE = 2**16
_LOAD = 0.7
_ORDER_BYTES = 44
_SHORT_BYTES, _LONG = 12, 15
_LONGEST = 2**24 - 1
_CODE = np.uint64(MOST_CODES)
_MASKS = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_RANGES = 256


class Interner:
    """A hash table of byte strings, which are kept end to end in the order of their codes, as Arrow keeps them.

    A look-up costs its cache misses, so a slot's two words hold a short string itself, and of a longer one its place,
    length and hash. The second word ends with four bits for the length and 28 for the code plus one.

    Threads look strings up side by side, and take turns to add the new ones.
    """

    def __init__(self) -> None:
        self.count = 0
        self.slots = np.zeros((2**10, 2), np.uint64)
        self.offsets = np.zeros(1, np.int64)
        self.data = np.empty(0, np.uint8)
        self._adding = threading.Lock()

    def peak_bytes(self, more: int) -> int:
        """The most that is held while so many more strings are added, and while all are then ordered."""
        count, size = self.count, len(self.slots)
        while count + more > _LOAD * size:
            size *= 2
        slot_bytes = (24 if size > len(self.slots) else 16) * size  # with the table that a new one replaces
        working = max(slot_bytes + self.data.nbytes, _ORDER_BYTES * count)
        return working + self.offsets.nbytes + int(self.offsets[count])

    def codes(self, offsets: NDArray[Any], data: Bytes, out: NDArray[np.int32]) -> None:
        data = data.view()
        data.flags.writeable = False  # or Numba would compile the kernel twice
        for first in range(0, len(out), _AT_ONCE):
            ends, codes = offsets[first : first + _AT_ONCE + 1].astype(np.int64), out[first : first + _AT_ONCE]
            count = self.count  # read first, since every later table has at least these strings
            _intern(ends[:-1], ends[1:], data, False, self.slots, self.offsets, self.data, count, codes)
            if len(new := np.flatnonzero(codes < 0)):
                codes[new] = self._add(ends[new], ends[new + 1], data)

    def _add(self, starts: Offsets, stops: Offsets, data: Bytes) -> NDArray[np.int32]:
        codes, more_bytes = np.empty(len(starts), np.int32), int((stops - starts).sum())
        with self._adding:
            most, used = self.count + len(codes), self.offsets[self.count]
            while most > _LOAD * len(self.slots):
                self.slots = _doubled(self.slots, np.zeros((2 * len(self.slots), 2), np.uint64))
            self.offsets = _with_room(self.offsets, self.count + 1, most + 1)
            self.data = _with_room(self.data, used, used + more_bytes)
            self.count = _intern(starts, stops, data, True, self.slots, self.offsets, self.data, self.count, codes)
        return codes

    def order(self, team: Team) -> NDArray[np.int32]:
        """The codes in the order of their strings. The table is given up to make room.

        Many strings are first dealt into ranges, which the team then sorts.
        """
        del self.slots
        if self.count <= _AT_ONCE:
            return self._sorted(np.arange(self.count, dtype=np.int32), 0)
        ranges, depth = self._ranges(team)
        order = np.argsort(ranges, kind="stable").astype(np.int32)
        cuts = np.append(0, np.bincount(ranges).cumsum())

        def sort(span: tuple[int, int]) -> None:
            order[slice(*span)] = self._sorted(order[slice(*span)], depth)

        team.each(sort, pairwise(cuts.tolist()))
        return order

    def _ranges(self, team: Team) -> tuple[Bytes, int]:
        """The range of each string, and how many first bytes are the same in all."""
        keys, depth, shared = np.empty(self.count, np.uint64), 0, 1

        def fill(start: int) -> tuple[int, int, int]:
            codes = np.arange(start, min(start + _AT_ONCE, self.count), dtype=np.int32)
            keys[start : start + _AT_ONCE] = own = _keys(self.offsets, self.data, codes, 0 * codes, depth, 7)
            return int(own.min()), int(own.max()), int((own & 15).min())

        def place(start: int) -> Bytes:
            return _places(keys[start : start + _AT_ONCE], bounds)

        while shared:
            lows, highs, lengths = zip(*team.each(fill, range(0, self.count, _AT_ONCE)), strict=True)
            shared = min((60 - (min(lows) ^ max(highs)).bit_length()) // 8, *lengths)
            depth += shared
        sample = np.sort(keys[:: self.count // (64 * _RANGES)])
        bounds = sample[np.arange(_RANGES) * len(sample) // _RANGES]
        return np.concatenate(team.each(place, range(0, self.count, _AT_ONCE))), depth

    def _sorted(self, order: NDArray[np.int32], depth: int) -> NDArray[np.int32]:
        """Each round sorts the strings that are still tied by their next few bytes, as 64-bit numbers."""
        places, ties = np.arange(len(order), dtype=np.int32), np.zeros(len(order), np.int32)
        while len(places):
            codes, width = order[places], (60 - int(ties[-1]).bit_length()) // 8
            keys = _keys(self.offsets, self.data, codes, ties, depth, width)
            order[places] = codes[np.argsort(keys)]
            keys.sort()
            first = np.concatenate([[True], keys[1:] != keys[:-1], [True]])
            tied = ~(first[:-1] & first[1:])
            places, ties, depth = places[tied], np.cumsum(first[:-1][tied], dtype=np.int32), depth + width
        return order


def _with_room(array: NDArray[Any], used: int, size: int) -> NDArray[Any]:
    """The array, or a longer one with its first `used` values and then zeros."""
    if size <= len(array):
        return array
    grown = np.zeros(max(size, 2 * len(array)), array.dtype)
    grown[:used] = array[:used]
    return grown


@inline
def _mix(state: np.uint64, bits: np.uint64) -> np.uint64:
    state = (state ^ bits) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@inline
def _home(head: np.uint64, tail: np.uint64) -> np.uint64:
    """The hash of a slot's words, without the code."""
    is_long = (tail >> np.uint64(28)) & np.uint64(15) == _LONG
    return _mix(_mix(_mix(np.uint64(0), np.uint64(0) if is_long else head), tail >> np.uint64(28)), np.uint64(0))


@kernel
def _intern(
    starts: Offsets,
    stops: Offsets,
    data: Bytes,
    adds: bool,
    slots: Slots,
    kept_offsets: Offsets,
    kept: Bytes,
    count: int,
    codes: NDArray[np.int32],
) -> int:
    """Fill in the codes of some strings. One that is not among the first `count` is added, or else gets -1.

    Each string goes through three steps, `_AHEAD` strings apart, so that their cache misses overlap.
    """
    last, ring = np.uint64(len(slots) - 1), np.empty((4 * _AHEAD, 3), np.uint64)
    for step in range(len(codes) + 2 * _AHEAD):
        if step < len(codes):
            start, length = starts[step], stops[step] - starts[step]
            head, tail = np.uint64(0), np.uint64(0)
            if length > _SHORT_BYTES:
                for at in range(0, length, 8):
                    tail = _mix(tail, word(data, start + min(at, length - 8)))
                head, tail = np.uint64(min(length, _LONGEST)), _mix(tail, np.uint64(length))
            elif start + 16 <= len(data):
                head = word(data, start) & _MASKS[np.uint64(min(length, 8))]
                tail = word(data, start + 8) & _MASKS[np.uint64(max(length - 8, 0))]
            else:
                for at in range(length - 1, -1, -1):
                    tail = tail << np.uint64(8) | head >> np.uint64(56)
                    head = head << np.uint64(8) | np.uint64(data[start + at])
            tail = tail << np.uint64(32) | np.uint64(_LONG if length > _SHORT_BYTES else length) << np.uint64(28)
            slot, place = _home(head, tail) & last, np.uint64(step & (4 * _AHEAD - 1))
            ring[place, 0], ring[place, 1], ring[place, 2] = head, tail, slot
            prefetch(slots, 2 * np.int64(slot))
            prefetch(slots, 2 * np.int64(slot) + 4)

        place = np.uint64((step - _AHEAD) & (4 * _AHEAD - 1))
        if _AHEAD <= step < len(codes) + _AHEAD and (ring[place, 1] >> np.uint64(28)) & np.uint64(15) == _LONG:
            slot = ring[place, 2]
            while slots[slot, 1] != 0 and slots[slot, 1] & ~_CODE != ring[place, 1]:
                slot = (slot + np.uint64(1)) & last
            prefetch(kept, np.int64(slots[slot, 0] >> np.uint64(24)))
            prefetch(kept, np.int64((slots[slot, 0] >> np.uint64(24)) + ring[place, 0]) - 1)

        if step < 2 * _AHEAD:
            continue
        string = np.uint64(step - 2 * _AHEAD)
        place, start, length = string & np.uint64(4 * _AHEAD - 1), starts[string], stops[string] - starts[string]
        head, tail, slot = ring[place, 0], ring[place, 1], ring[place, 2]
        while True:
            code = np.int64(slots[slot, 1] & _CODE) - 1
            if code < 0 or code >= count:  # what another thread is adding may not be whole yet
                code = np.int64(-1)
                break
            if slots[slot, 1] & ~_CODE == tail:
                differing = slots[slot, 0] ^ head
                if length > _SHORT_BYTES:
                    differing &= np.uint64(_LONGEST)
                    if length >= _LONGEST:
                        differing |= np.uint64(kept_offsets[code + 1] - kept_offsets[code] - length)
                    for at in range(0, 0 if differing else length, 8):
                        at = min(at, length - 8)
                        differing |= word(data, start + at) ^ word(kept, np.int64(slots[slot, 0] >> np.uint64(24)) + at)
                if differing == 0:
                    break
            slot = (slot + np.uint64(1)) & last
        if adds and code < 0:
            code, used, count = np.int64(count), kept_offsets[count], count + 1
            for at in range(length):
                kept[np.uint64(used + at)] = data[np.uint64(start + at)]
            kept_offsets[count] = used + length
            slots[slot, 0] = head | np.uint64(used << 24 if length > _SHORT_BYTES else 0)
            slots[slot, 1] = tail | np.uint64(count)
        codes[string] = code
    return count


@kernel
def _doubled(slots: Slots, grown: Slots) -> Slots:
    last = np.uint64(len(grown) - 1)
    for at in range(len(slots)):
        if slots[at, 1] != 0:
            slot = _home(slots[at, 0], slots[at, 1]) & last
            while grown[slot, 1] != 0:
                slot = (slot + np.uint64(1)) & last
            grown[slot, 0], grown[slot, 1] = slots[at, 0], slots[at, 1]
    return grown


@kernel
def _keys(
    offsets: Offsets, data: Bytes, codes: NDArray[np.int32], ties: NDArray[np.int32], depth: int, width: int
) -> NDArray[np.uint64]:
    """The tie that a string is in, then `width` of its bytes from `depth` on, then how many of those it has."""
    keys = np.empty(len(codes), np.uint64)
    for i in range(len(codes)):
        prefetch(offsets, np.int64(codes[min(i + 32, len(codes) - 1)]))
        prefetch(data, offsets[codes[min(i + 16, len(codes) - 1)]] + depth)
        start, key = offsets[codes[i]] + depth, np.uint64(ties[i])
        length = min(offsets[codes[i] + 1] - start, width)
        for at in range(width):
            key = (key << np.uint64(8)) | np.uint64(data[np.uint64(start + at)] if at < length else 0)
        keys[i] = (key << np.uint64(4)) | np.uint64(length)
    return keys


@kernel
def _places(keys: NDArray[np.uint64], bounds: NDArray[np.uint64]) -> Bytes:
    """The last of `_RANGES` bounds that each key reaches. NumPy's search would mispredict every other branch."""
    places = np.empty(len(keys), np.uint8)
    for i in range(len(keys)):
        place = np.int64(0)
        for bit in range(7, -1, -1):
            place += np.int64(keys[i] >= bounds[np.uint64(place + (1 << bit))]) << bit
        places[i] = place
    return places
