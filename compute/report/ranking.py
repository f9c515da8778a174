"""The few best items of each of very many groups, without sorting."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import kernel

_PIECE = 65536


@dataclass(frozen=True)
class Ranking:
    """A row for each group, best first. Of equal scores, the one that was offered first leads."""

    items: NDArray[np.int32]
    """-1 where a group has too few."""
    scores: NDArray[np.float32]

    @classmethod
    def empty(cls, groups: int, count: int) -> Self:
        return cls(np.full((groups, count), -1, np.int32), np.full((groups, count), -np.inf, np.float32))

    def offer(self, groups: NDArray[Any], items: NDArray[Any], scores: NDArray[Any]) -> Self:
        for start in range(0, len(groups), _PIECE):  # the copies stay small, and give the kernel one signature
            piece = slice(start, start + _PIECE)
            own = groups[piece].astype(np.int32), items[piece].astype(np.int32), scores[piece].astype(np.float32)
            _insert(*own, self.items, self.scores)
        return self

    def merged(self, parents: NDArray[Any], groups: int) -> Self:
        """The ranking of larger groups, given the one that each of these belongs to."""
        merged = self.empty(groups, self.items.shape[1])
        for items, scores in zip(self.items.T, self.scores.T, strict=True):
            merged.offer(parents, items, scores)
        return merged


@kernel
def _insert(
    groups: NDArray[np.int32], items: NDArray[np.int32], scores: NDArray[np.float32],
    best_items: NDArray[np.int32], best_scores: NDArray[np.float32],
) -> None:  # fmt: skip
    for at in range(len(groups)):
        group, place = groups[at], best_items.shape[1] - 1
        if scores[at] > best_scores[group, place]:
            while place and scores[at] > best_scores[group, place - 1]:
                best_items[group, place] = best_items[group, place - 1]
                best_scores[group, place] = best_scores[group, place - 1]
                place -= 1
            best_items[group, place], best_scores[group, place] = items[at], scores[at]
