"""Each node's words, as a raw CSR without values for each block of nodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.storage.artifacts.handles import WORDS
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.run.store import Store

_HEADER = f"{WORDS.name}/header.json"


@dataclass(frozen=True)
class Words:
    store: Store
    blocks: Blocks
    vocabulary: int

    @classmethod
    def create(cls, store: Store, blocks: Blocks, vocabulary: int) -> "Words":
        if not store.has(_HEADER):
            store.save_json(_HEADER, {"nodes": blocks.rows, "block_rows": blocks.block_rows, "vocabulary": vocabulary})
        return cls(store, blocks, vocabulary)

    @classmethod
    def open(cls, store: Store) -> "Words":
        header = store.load_json(_HEADER)
        return cls(store, Blocks(header["nodes"], header["block_rows"]), header["vocabulary"])

    @property
    def mean_length(self) -> float:
        """About how many words a node has."""
        return self.store.size_bytes(WORDS.name) / 2 / self.blocks.rows

    def missing(self) -> list[int]:
        return [block for block in range(len(self.blocks)) if not all(map(self.store.has, _names(block)))]

    def write(self, block: int, pieces: list[tuple[NDArray[Any], NDArray[Any], NDArray[np.uint16]]]) -> None:
        """A piece has some rows' places in the block, their numbers of words, and those words."""
        start, stop = self.blocks.span(block)
        offsets = np.zeros(stop - start + 1, np.int64)
        for places, lengths, _ in pieces:
            offsets[places + 1] = lengths
        words = np.empty(np.cumsum(offsets, out=offsets)[-1], np.uint16)
        for places, lengths, own in pieces:
            words[_spans(offsets[places], lengths)] = own
        for name, values in zip(_names(block), (offsets, words), strict=True):
            if not self.store.has(name):
                self.store.put(name, values)

    def block(self, block: int) -> "BlockWords":
        offsets, words = _names(block)
        return BlockWords(self.store.mapped(offsets, np.int64), self.store.mapped(words, np.uint16), self.vocabulary)

    def take(self, ascending_rows: NDArray[Any]) -> sparse.csr_array:
        cuts = self.blocks.cuts(ascending_rows)
        parts = [
            self.block(block).take(ascending_rows[cuts[block] : cuts[block + 1]] - self.blocks.span(block)[0])
            for block in np.flatnonzero(np.diff(cuts)).tolist()
        ]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr")


@dataclass(frozen=True)
class BlockWords:
    offsets: NDArray[np.int64]
    words: NDArray[np.uint16]
    vocabulary: int

    def take(self, ascending_rows: NDArray[Any]) -> sparse.csr_array:
        """A row of ones for each."""
        starts, stops = self.offsets[ascending_rows], self.offsets[ascending_rows + 1]
        is_run = (starts[1:] == stops[:-1]).all()
        words = self.words[starts[0] : stops[-1]] if is_run else self.words[_spans(starts, stops - starts)]
        offsets = np.append(0, np.cumsum(stops - starts)).astype(np.int32)
        values = np.ones(len(words), np.float32), words.astype(np.int32), offsets
        return sparse.csr_array(values, (len(starts), self.vocabulary))


def _names(block: int) -> tuple[str, str]:
    return f"{WORDS.name}/{block}.offsets", f"{WORDS.name}/{block}.words"


def _spans(starts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.int64]:
    return np.asarray(np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum()))
