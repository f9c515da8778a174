"""The nodes that a summary mentions, by id and by name."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.compute.report.names import listed
from graphshoal.shape import Shape

Naming = Callable[[NDArray[np.int32]], tuple[pa.Array, pa.Array | None]]
"""For ascending nodes, their ids and any display names."""

_SERIAL = r"[0-9a-fA-F-]{16,}|\d+"


class Members:
    """`is_mentioned` has a value for each node."""

    def __init__(self, shape: Shape, is_mentioned: NDArray[np.bool_], naming: Naming) -> None:
        nodes = np.flatnonzero(is_mentioned).astype(np.int32)
        self.shape, (self.ids, given) = shape, naming(nodes)
        names = self.ids.cast(pa.string())
        self.names = names = names if given is None else pc.coalesce(given, names)
        """The id, where a node has no other."""
        if shape.sources:  # both kinds may use the same numbers
            typed = pc.binary_join_element_wise(_types(shape, nodes), names, " ")
            self.names = pc.if_else(pc.utf8_is_decimal(names), typed, names)
        self._bits = np.packbits(is_mentioned, bitorder="little")
        self._ends = np.bitwise_count(self._bits).cumsum(dtype=np.int32)

    def places(self, nodes: NDArray[Any]) -> NDArray[np.int32]:
        """In `ids` and `names`: the number of mentioned nodes before each. The node -1 has the place -1."""
        later = np.bitwise_count(self._bits[nodes >> 3] >> (nodes & 7))
        return np.where(nodes < 0, -1, self._ends[nodes >> 3] - later)

    def worded_share(self, nodes: NDArray[Any]) -> float:
        """Of the names that differ by more than a serial number or a hash, which `user 7` and `user 8` do not."""
        names = self.names.take(self.places(nodes[nodes >= 0])).unique()
        return (len(pc.replace_substring_regex(names, _SERIAL, "").unique()) - 1) / max(len(names) - 1, 1)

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
