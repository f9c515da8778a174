"""Nested levels: each node's finest community, and a few numbers for each community of each level."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.hierarchy import Hierarchy, Labels, Level
from graphshoal.storage.artifacts.handles import ArrayRecord, Readable
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.run.store import Store

_HIERARCHY = "hierarchy.npz"
_OUTLINE = "outline.npz"
_MEANS = "means.npz"
_STEPS = "steps"


def save_hierarchy(store: Store, hierarchy: Hierarchy, name: str = _HIERARCHY) -> None:
    arrays: dict[str, NDArray[Any]] = {"finest": hierarchy.finest}
    for number, level in enumerate(hierarchy.levels):
        values = {field.name: getattr(level, field.name) for field in fields(Level)}
        arrays |= {f"{name}.{number}": np.asarray(value) for name, value in values.items() if value is not None}
    store.save_arrays(name, arrays)


def load_hierarchy(store: Store, name: str = _HIERARCHY) -> Hierarchy:
    arrays, levels = store.load_arrays(name), list[Level]()
    while f"sizes.{len(levels)}" in arrays:
        own = {key.partition(".")[0]: value for key, value in arrays.items() if key.endswith(f".{len(levels)}")}
        values: dict[str, Any] = {field: value if value.ndim else value.item() for field, value in own.items()}
        levels.append(Level(**values))
    return Hierarchy(arrays["finest"], tuple(levels))


@dataclass(frozen=True)
class Steps:
    """The checkpoints of a search for levels."""

    store: Store

    def __call__(self, name: str, step: Callable[[], Hierarchy]) -> Hierarchy:
        """What the step gave an earlier process, or else its result now, which is stored."""
        if self.store.has(file := f"{_STEPS}/{name}.npz"):
            return load_hierarchy(self.store, file)
        save_hierarchy(self.store, found := step(), file)
        return found

    def clear(self) -> None:
        self.store.remove(_STEPS)


@dataclass(frozen=True)
class CommunityMeans(ArrayRecord):
    """The mean rows of the finest communities that a sample of nodes reaches, for placing new nodes."""

    FILE = _MEANS

    communities: Labels
    means: NDArray[np.float32]
    of_features: NDArray[np.bool_]
    """One value: whether they are means of the prepared features, and not of the embedding."""


def level_columns(levels: Labels) -> dict[str, Labels]:
    """From one row for each node, with the coarsest level first."""
    return {f"level_{number}": column for number, column in enumerate(levels.T, 1)}


def level_batches(hierarchy: Hierarchy, ids: NodeIds) -> Iterator[pa.RecordBatch]:
    """`node_id` and `level_1` to `level_L`, a block at a time."""
    for block in range(len(ids.blocks)):
        levels = hierarchy.columns(hierarchy.finest[slice(*ids.blocks.span(block))])
        yield pa.record_batch({**ids.columns(block), **level_columns(levels)})


OUTLINE = Readable("train", _OUTLINE, lambda store: load_hierarchy(store, _OUTLINE) if store.has(_OUTLINE) else None)
"""The levels before nodes have moved again at each, if training started from them."""
COMMUNITIES = Readable("communities", _HIERARCHY, load_hierarchy)
"""What the data supports, whatever k is. Where it supports nothing, one level with an evidence of 0 or less."""
LEVELS = Readable("levels", _HIERARCHY, load_hierarchy)
"""The levels of which the clusters are one."""
COMMUNITY_MEANS = Readable("levels", _MEANS, CommunityMeans.open)
