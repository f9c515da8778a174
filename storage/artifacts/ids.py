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

    @classmethod
    def numbered(cls, store: Store, blocks: Blocks) -> "NodeIds":
        return cls(store, blocks, pa.int64(), stored=False)

    @classmethod
    def open(cls, store: Store) -> "NodeIds":
        header = store.load_json(_HEADER)
        blocks = Blocks(header["nodes"], header["block_rows"])
        return cls(store, blocks, pa.type_for_alias(header["type"]), header["stored"])

    @classmethod
    def complete(cls, store: Store) -> bool:
        if not store.has(_HEADER):
            return False
        ids = cls.open(store)
        return not ids.stored or all(store.has(_name(block)) for block in range(len(ids.blocks)))

    def save_header(self) -> None:
        sizes = {"nodes": self.blocks.rows, "block_rows": self.blocks.block_rows}
        self.store.save_json(_HEADER, {**sizes, "type": str(self.type), "stored": self.stored})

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

    def find(self, ids: pa.Array) -> NDArray[np.int64]:
        """The row of each id, or -1, in one sweep. Ids are compared as text, so 42 is "42" but not "0042"."""
        import pyarrow.compute as pc

        text = ids.cast(pa.string())
        if not self.stored:
            is_number = pc.match_substring_regex(text, r"^(0|[1-9][0-9]{0,9})$").fill_null(False)
            numbers = np.asarray(pc.if_else(is_number, text, "-1").cast(pa.int64()))
            return np.where(numbers < self.blocks.rows, numbers, -1)
        wanted = text.unique()
        rows = np.full(len(wanted), -1)
        for block in range(len(self.blocks)):
            known = self.block(block).cast(pa.string())
            if len(wanted) <= len(known):
                places = pc.index_in(known, wanted).fill_null(-1).to_numpy()
                rows[places[places >= 0]] = np.flatnonzero(places >= 0) + self.blocks.span(block)[0]
            else:
                places = pc.index_in(wanted, known).fill_null(-1).to_numpy()
                rows[places >= 0] = places[places >= 0] + self.blocks.span(block)[0]
        return np.asarray(rows[pc.index_in(text, wanted).to_numpy()])


def write_ids(store: Store, block: int, ids: pa.Array) -> None:
    if not store.has(_name(block)):
        batch = pa.record_batch({"id": ids})
        with store.writing(_name(block)) as path, pa.ipc.new_file(str(path), batch.schema) as file:
            file.write_batch(batch)


def _name(block: int) -> str:
    return f"ids/{block}.arrow"


NODE_IDS = Readable("ingest", "ids", NodeIds.open)
