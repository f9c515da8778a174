"""The user's own id of each node."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.storage.artifacts.handles import Readable
from graphshoal.storage.artifacts.matrix import Blocks
from graphshoal.storage.run.store import Store

_HEADER = "ids/header.json"


@dataclass(frozen=True)
class NodeIds:
    """A handle that can be pickled. Where node i has the id i, only the header is stored."""

    store: Store
    blocks: Blocks
    type: pa.DataType
    """int64, uint64 or string."""
    stored: bool
    sources: int = 0
    """With two kinds of node, the first so many are of the first type. Each type has its own ids."""
    node_types: tuple[str, ...] = ()

    @classmethod
    def numbered(cls, store: Store, blocks: Blocks) -> "NodeIds":
        return cls(store, blocks, pa.int64(), stored=False)

    @classmethod
    def open(cls, store: Store) -> "NodeIds":
        header = store.load_json(_HEADER)
        blocks = Blocks(header["nodes"], header["block_rows"])
        sides = header.get("sources", 0), tuple(header.get("node_types", ()))
        return cls(store, blocks, pa.type_for_alias(header["type"]), header["stored"], *sides)

    @classmethod
    def complete(cls, store: Store) -> bool:
        if not store.has(_HEADER):
            return False
        ids = cls.open(store)
        return not ids.stored or all(store.has(_name(block)) for block in range(len(ids.blocks)))

    def save_header(self) -> None:
        sizes = {"nodes": self.blocks.rows, "block_rows": self.blocks.block_rows}
        sides = {"sources": self.sources, "node_types": self.node_types} if self.sources else {}
        self.store.save_json(_HEADER, {**sizes, "type": str(self.type), "stored": self.stored, **sides})

    def columns(self, block: int) -> dict[str, pa.Array]:
        """What tells the nodes of a block apart in an output: `node_id`, and with two kinds of node `node_type`."""
        types = {"node_type": self.types(np.arange(*self.blocks.span(block)))} if self.sources else {}
        return {"node_id": self.block(block), **types}

    def sides_of(self, first: int, stop: int) -> list[int]:
        """Those that have nodes in this span. One kind of node is side 0."""
        return [0] * (first < self.sources) + [1] * (stop > self.sources) if self.sources else [0]

    def types(self, rows: NDArray[Any]) -> pa.Array:
        return pa.array(self.node_types, pa.string()).take((rows >= self.sources).astype(np.int8))

    def block(self, block: int) -> pa.Array:
        if not self.stored:
            return pa.array(np.arange(*self.blocks.span(block)))
        with pa.ipc.open_file(str(self.store.checked(_name(block)))) as file:
            return file.get_batch(0).column(0)

    def take(self, ascending_rows: NDArray[Any]) -> pa.Array:
        if not self.stored or not len(ascending_rows):
            return pa.array(np.asarray(ascending_rows, np.int64)).cast(self.type)
        cuts = self.blocks.cuts(ascending_rows)
        return pa.concat_arrays(
            [
                self.block(b).take(ascending_rows[cuts[b] : cuts[b + 1]] - self.blocks.span(b)[0])
                for b in np.flatnonzero(np.diff(cuts)).tolist()
            ]
        )

    def find(self, ids: pa.Array, side: int = 0) -> NDArray[np.int64]:
        """The row of each id, or -1, in one sweep. Ids are compared as text, so 42 is "42" but not "0042".

        With two kinds of node, `side` is 0 for the sources and 1 for the targets.
        """
        import pyarrow.compute as pc

        text = ids.cast(pa.string())
        if not self.stored:
            is_number = pc.match_substring_regex(text, r"^(0|[1-9][0-9]{0,9})$").fill_null(False)
            numbers = np.asarray(pc.if_else(is_number, text, "-1").cast(pa.int64()))
            return np.where(numbers < self.blocks.rows, numbers, -1)
        wanted = text.unique()
        rows = np.full(len(wanted), -1)
        first, last = (0, self.sources) if self.sources and not side else (self.sources, self.blocks.rows)
        for block in range(first // self.blocks.block_rows, -(-last // self.blocks.block_rows)):
            top = self.blocks.span(block)[0]
            start = max(first, top)
            known = self.block(block)[start - top : last - top].cast(pa.string())
            if len(wanted) <= len(known):
                places = pc.index_in(known, wanted).fill_null(-1).to_numpy()
                rows[places[places >= 0]] = np.flatnonzero(places >= 0) + start
            else:
                places = pc.index_in(wanted, known).fill_null(-1).to_numpy()
                rows[places >= 0] = places[places >= 0] + start
        return np.asarray(rows[pc.index_in(text, wanted).to_numpy()])


def write_ids(store: Store, block: int, ids: pa.Array) -> None:
    if not store.has(_name(block)):
        batch = pa.record_batch({"id": ids})
        with store.writing(_name(block)) as path, pa.ipc.new_file(str(path), batch.schema) as file:
            file.write_batch(batch)


def _name(block: int) -> str:
    return f"ids/{block}.arrow"


NODE_IDS = Readable("ingest", "ids", NodeIds.open)
