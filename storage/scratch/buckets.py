"""The entries of a graph on their way from the input to the CSR.

The input is cut into segments, each of which is grouped by block in memory. A segment is saved as one file for
each bucket, a range of blocks, so that the disk is given back bucket by bucket while the CSR grows. The files
are not synced: most are gone before the disk would get to them, and a resumed run hashes those that it finds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from graphshoal.errors import DamageError
from graphshoal.storage.run.store import Store

_FOLDER = "buckets"
_PLAN = f"{_FOLDER}/plan.json"


class Tally(NamedTuple):
    """What some of the input held. The weights are those of the edges that were kept."""

    edges: int = 0
    loops: int = 0
    weightless: int = 0
    lightest: float = float(np.finfo(np.float32).max)
    heaviest: float = 0.0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(
            self.edges + other.edges,
            self.loops + other.loops,
            self.weightless + other.weightless,
            min(self.lightest, other.lightest),
            max(self.heaviest, other.heaviest),
        )


class Segment(NamedTuple):
    tally: Tally
    cuts: NDArray[np.int64]
    hashes: NDArray[np.uint64]
    """One for each block, so that a block's task checks no more than it reads."""


class Share(NamedTuple):
    """Where the entries of one block lie in each segment's file."""

    block: int
    starts: NDArray[np.int64]
    counts: NDArray[np.int64]
    hashes: NDArray[np.uint64]


@dataclass(frozen=True)
class Buckets:
    store: Store
    words: int
    bucket_blocks: int

    @classmethod
    def resume(cls, store: Store, words: int, bucket_blocks: int, blocks: list[int]) -> tuple["Buckets", list[Segment]]:
        """Buckets for these blocks, with the leading segments that an earlier process saved and that are whole."""
        buckets = cls(store := replace(store, durable=False), words, bucket_blocks)
        segments: list[Segment] = []
        if store.intact(_PLAN) and (plan := store.load_json(_PLAN))["bucket_blocks"] == bucket_blocks:
            needed = {block // bucket_blocks for block in blocks}
            while set(blocks) <= set(plan["blocks"]) and buckets._whole(len(segments), needed):
                saved = store.load_arrays(_index(len(segments)))
                tally = Tally(*saved["counts"].tolist(), *saved["weights"].tolist())
                segments.append(Segment(tally, saved["cuts"], saved["hashes"]))
        if not segments:
            buckets.remove()
        # Threads finish segments out of order, and the next process may cut the input elsewhere.
        for name in set(store.names(f"{_FOLDER}/index")) - set(map(_index, range(len(segments)))):
            store.remove(name)
        store.save_json(_PLAN, {"bucket_blocks": bucket_blocks, "blocks": blocks})
        return buckets, segments

    def write(self, number: int, tally: Tally, entries: NDArray[np.uint32], cuts: NDArray[np.int64]) -> Segment:
        blocks = len(cuts) - 1
        for bucket, first in enumerate(range(0, blocks, self.bucket_blocks)):
            stop = min(first + self.bucket_blocks, blocks)
            self.store.put(_file(bucket, number), entries[cuts[first] : cuts[stop]])
        hashes = np.array([xxhash.xxh3_64_intdigest(part.data) for part in np.split(entries, cuts[1:-1])], "u8")
        index = {"counts": np.array(tally[:3]), "weights": np.array(tally[3:]), "cuts": cuts, "hashes": hashes}
        self.store.save_arrays(_index(number), index)
        return Segment(tally, cuts, hashes)

    def shares(self, segments: list[Segment], blocks: list[int]) -> list[Share]:
        cuts = np.stack([segment.cuts for segment in segments], axis=1)
        hashes = np.stack([segment.hashes for segment in segments], axis=1)
        return [Share(b, cuts[b] - cuts[b - b % self.bucket_blocks], cuts[b + 1] - cuts[b], hashes[b]) for b in blocks]

    def read(self, share: Share, capacity: int) -> Iterator[NDArray[np.uint32]]:
        """A block's entries, at most `capacity` at a time, in one buffer that is used again."""
        buffer = np.empty((min(capacity, share.counts.sum()), self.words), np.uint32)
        filled = 0
        for number in np.flatnonzero(share.counts).tolist():
            name = _file(share.block // self.bucket_blocks, number)
            if not self.store.has(name):
                raise DamageError(str(self.store.path(name)))
            hasher, left = xxhash.xxh3_64(), share.counts[number]
            with self.store.path(name).open("rb") as file:
                file.seek(4 * self.words * share.starts[number])
                while left:
                    if filled == len(buffer):
                        yield buffer
                        filled = 0
                    piece = buffer[filled : filled + left]
                    file.readinto(piece.data)
                    hasher.update(piece.data)
                    filled, left = filled + len(piece), left - len(piece)
                if hasher.intdigest() != share.hashes[number]:
                    raise DamageError(file.name)
        yield buffer[:filled]

    def spend(self, bucket: int) -> None:
        self.store.remove(f"{_FOLDER}/{bucket}")

    def remove(self) -> None:
        self.store.remove(_FOLDER)

    def _whole(self, number: int, buckets: set[int]) -> bool:
        return all(map(self.store.intact, [_index(number), *(_file(bucket, number) for bucket in buckets)]))


def _file(bucket: int, segment: int) -> str:
    return f"{_FOLDER}/{bucket}/{segment}"


def _index(segment: int) -> str:
    return f"{_FOLDER}/index/{segment}.npz"
