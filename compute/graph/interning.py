"""Give each distinct id a small number, its code."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from graphshoal.compute.kernels.float16 import frozen
from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import prefetch
from graphshoal.compute.kernels.threads import Team

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

_GROUP = 64
_LEAST_SHARE = 2048
_LOAD = 0.7
_ORDER_BYTES = 44
_CODE = np.uint64(2**32 - 1)


class Interner:
    """A hash table of byte strings, which are kept end to end in the order of their codes, as Arrow keeps them.

    A slot holds 32 bits of a string's hash above its code plus one.
    """

    def __init__(self) -> None:
        self.count = 0
        self.slots = np.zeros(2**10, np.uint64)
        self.offsets = np.zeros(1, np.int64)
        self.data = np.empty(0, np.uint8)

    def peak_bytes(self, more: int) -> int:
        """The most that is held while so many more strings are added, and while all are then ordered."""
        grows = self.count + more > _LOAD * len(self.slots)
        working = max((3 if grows else 1) * self.slots.nbytes + self.data.nbytes, _ORDER_BYTES * self.count)
        return working + self.offsets.nbytes + int(self.offsets[self.count])

    def codes(self, offsets: Offsets, data: Bytes, team: Team) -> NDArray[np.int32]:
        """The team looks the strings up. Only the new ones are then added by one thread, in their order."""
        most, used = self.count + len(offsets), self.offsets[self.count]
        while most > _LOAD * len(self.slots):
            self.slots = _doubled(self.slots, np.zeros(2 * len(self.slots), np.uint64))
        self.offsets = with_room(self.offsets, self.count + 1, most)
        self.data = with_room(self.data, used, used + offsets[-1] - offsets[0])
        codes = np.empty(len(offsets) - 1, np.int32)
        shared = offsets, frozen(data), self.slots, self.offsets, self.data, self.count, codes
        team.split(_intern, len(codes), np.arange(len(codes)), False, *shared, least=_LEAST_SHARE)
        new = np.flatnonzero(codes < 0)
        self.count = _intern(0, len(new), new, True, *shared)
        return codes

    def order(self) -> NDArray[np.int32]:
        """The codes in the order of their strings. The table is given up to make room.

        Each round sorts the strings that are still tied by their next few bytes, as 64-bit numbers.
        """
        del self.slots
        order, places = np.arange(self.count, dtype=np.int32), np.arange(self.count, dtype=np.int32)
        ties, depth = np.zeros(self.count, np.int32), 0
        while len(places):
            codes, width = order[places], (60 - int(ties[-1]).bit_length()) // 8
            keys = _keys(self.offsets, self.data, codes, ties, depth, width)
            order[places] = codes[np.argsort(keys)]
            keys.sort()
            first = np.concatenate([[True], keys[1:] != keys[:-1], [True]])
            tied = ~(first[:-1] & first[1:])
            places, ties, depth = places[tied], np.cumsum(first[:-1][tied], dtype=np.int32), depth + width
        return order


def with_room(array: NDArray[Any], used: int, size: int) -> NDArray[Any]:
    """The array, or a longer one with its first `used` values and then zeros."""
    if size <= len(array):
        return array
    grown = np.zeros(max(size, 2 * len(array)), array.dtype)
    grown[:used] = array[:used]
    return grown


@kernel
def flag(codes: NDArray[np.int32], bit: int, flags: Bytes) -> None:
    for code in codes:
        flags[code] |= bit


@intrinsic  # type: ignore[untyped-decorator]
def _word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes from any position."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(pointer, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.intp), emit


@inline
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(32))


@inline
def _hash(data: Bytes, start: int, stop: int) -> np.uint64:
    state, last = np.uint64(stop - start) * np.uint64(0xBF58476D1CE4E5B9), np.uint64(0)
    if stop - start < 8:
        for at in range(start, stop):
            last = (last << np.uint64(8)) | np.uint64(data[at])
    else:
        for at in range(start, stop - 8, 8):
            state = _mix(state, _word(data, at))
        last = _word(data, stop - 8)
    return _mix(_mix(state, last), np.uint64(0)) >> np.uint64(32)


@inline
def _same(data: Bytes, start: int, kept: Bytes, kept_start: int, length: int) -> bool:
    differing = np.uint64(0)
    if length < 8:
        for at in range(length):
            differing |= np.uint64(data[start + at] ^ kept[kept_start + at])
    else:
        for at in range(0, length, 8):
            at = min(at, length - 8)
            differing |= _word(data, start + at) ^ _word(kept, kept_start + at)
    return bool(differing == 0)


@inline
def _seek(slots: NDArray[np.uint64], hashed: np.uint64, slot: Any) -> int:
    """The next slot that is empty or has this hash."""
    slot &= len(slots) - 1
    while slots[slot] != 0 and slots[slot] >> np.uint64(32) != hashed:
        slot = (slot + 1) & (len(slots) - 1)
    return int(slot)


@kernel
def _intern(
    begin: int,
    end: int,
    strings: NDArray[np.int64],
    adds: bool,
    offsets: Offsets,
    data: Bytes,
    slots: NDArray[np.uint64],
    kept_offsets: Offsets,
    kept: Bytes,
    count: int,
    codes: NDArray[np.int32],
) -> int:
    """Fill in the codes of `strings[begin:end]`. One that is new is added, or else gets -1."""
    hashes, guesses = np.empty(_GROUP, np.uint64), np.empty(_GROUP, np.int64)
    for first in range(begin, end, _GROUP):
        group = strings[first : min(first + _GROUP, end)]
        size = len(group)
        # A look-up is three dependent cache misses. Taking each step for a whole group lets them overlap.
        for i in range(size):
            hashes[i] = _hash(data, offsets[group[i]], offsets[group[i] + 1])
            prefetch(slots, np.int64(hashes[i]) & (len(slots) - 1))
        for i in range(size):
            guesses[i] = max(int(np.int64(slots[_seek(slots, hashes[i], np.int64(hashes[i]))] & _CODE)) - 1, 0)
            prefetch(kept_offsets, guesses[i])
        for i in range(size):
            prefetch(kept, kept_offsets[guesses[i]])
            prefetch(kept, kept_offsets[guesses[i] + 1] - 1)
        for i in range(size):
            start, length = offsets[group[i]], offsets[group[i] + 1] - offsets[group[i]]
            slot = _seek(slots, hashes[i], np.int64(hashes[i]))
            while slots[slot] != 0:
                code = np.int64(slots[slot] & _CODE) - 1
                at = kept_offsets[code]
                if kept_offsets[code + 1] - at == length and _same(data, start, kept, at, length):
                    break
                slot = _seek(slots, hashes[i], slot + 1)
            if adds and slots[slot] == 0:
                for byte in range(length):
                    kept[kept_offsets[count] + byte] = data[start + byte]
                kept_offsets[count + 1] = kept_offsets[count] + length
                count += 1
                slots[slot] = (hashes[i] << np.uint64(32)) | np.uint64(count)
            codes[group[i]] = np.int64(slots[slot] & _CODE) - 1
    return count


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
            key = (key << np.uint64(8)) | np.uint64(data[start + at] if at < length else 0)
        keys[i] = (key << np.uint64(4)) | np.uint64(length)
    return keys


@kernel
def _doubled(slots: NDArray[np.uint64], grown: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for value in slots:
        if value != 0:
            slot = np.int64(value >> np.uint64(32)) & (len(grown) - 1)
            while grown[slot] != 0:
                slot = (slot + 1) & (len(grown) - 1)
            grown[slot] = value
    return grown
