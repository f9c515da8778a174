"""The nodes that a summary mentions, by id and by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.compute.report.names import listed
from graphshoal.shape import Shape

Naming = Callable[[NDArray[np.int32]], tuple[pa.Array, pa.Array | None]]
"""For ascending nodes, their ids and any display names."""


@dataclass(frozen=True)
class Members:
    shape: Shape
    nodes: NDArray[np.int32]
    ids: pa.Array
    names: pa.Array
    """The id, where a node has no other."""
    is_worded: NDArray[np.bool_]
    """Whether a node's name is more than a number."""

    @classmethod
    def of(cls, shape: Shape, nodes: NDArray[np.int32], naming: Naming) -> "Members":
        ids, given = naming(nodes)
        names = ids.cast(pa.string()) if given is None else pc.coalesce(given, ids.cast(pa.string()))
        is_number = pc.utf8_is_decimal(names)
        if shape.sources:  # both kinds may use the same numbers
            typed = pc.binary_join_element_wise(_types(shape, nodes), names, " ")
            names = pc.if_else(is_number, typed, names)
        return cls(shape, nodes, ids, names, ~is_number.to_numpy(zero_copy_only=False))

    def places(self, nodes: NDArray[Any]) -> NDArray[np.int32]:
        return np.where(nodes < 0, -1, self.nodes.searchsorted(nodes)).astype(np.int32)

    def worded_share(self, nodes: NDArray[Any]) -> float:
        return float(self.is_worded[self.places(nodes[nodes >= 0])].sum() / max((nodes >= 0).sum(), 1))

    def columns(self, title: str, nodes: NDArray[Any], is_mixed: bool = True) -> dict[str, pa.Array]:
        """Lists of ids and of names, and of types where the nodes may be of both."""
        places = self.places(nodes)
        columns = {title: listed(self.ids, places), f"{title}_names": listed(self.names, places)}
        if self.shape.sources and is_mixed:
            sides = np.where(nodes < 0, -1, nodes >= self.shape.sources)
            columns[f"{title}_types"] = listed(pa.array(self.shape.node_types), sides)
        return columns


def _types(shape: Shape, nodes: NDArray[np.int32]) -> pa.Array:
    return pa.array(shape.node_types).take((nodes >= shape.sources).astype(np.int8))
