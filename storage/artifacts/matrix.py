"""Dense artifacts: Zarr v3 arrays with one uncompressed chunk for each block of nodes.

Such a chunk is raw C order, so it is read and written here as a plain file with a receipt. Zarr's own reader
would return zeros for a missing chunk.
"""

import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphshoal.storage.run.store import Store

Each = Callable[[Callable[[int], None], list[int]], Iterable[None]]


@dataclass(frozen=True)
class Blocks:
    """Nodes 0..rows-1, cut into equal blocks; the last may be shorter."""

    rows: int
    block_rows: int

    def __len__(self) -> int:
        return -(-self.rows // self.block_rows)

    def span(self, block: int) -> tuple[int, int]:
        return block * self.block_rows, min((block + 1) * self.block_rows, self.rows)

    def cuts(self, ascending_rows: NDArray[Any]) -> NDArray[np.intp]:
        """Block b holds `ascending_rows[cuts[b]:cuts[b + 1]]`."""
        starts = np.minimum(np.arange(len(self) + 1) * self.block_rows, self.rows)
        return np.searchsorted(ascending_rows, starts.astype(ascending_rows.dtype))


@dataclass(frozen=True)
class Matrix:
    """One row for each node. A handle that can be pickled; one task owns each block that it writes."""

    store: Store
    name: str
    blocks: Blocks
    width: int
    dtype: np.dtype[Any]

    @classmethod
    def create(cls, store: Store, name: str, blocks: Blocks, width: int, dtype: DTypeLike) -> "Matrix":
        """Describe the array. Blocks that an earlier process finished are kept."""
        chunk_rows = min(blocks.block_rows, blocks.rows)
        if not store.has(f"{name}/zarr.json"):
            import asyncio

            from zarr.api.asynchronous import create_array

            described: dict[str, Any] = {}
            creating = create_array(
                described, shape=(blocks.rows, width), chunks=(chunk_rows, width), dtype=np.dtype(dtype),
                compressors=None, chunk_key_encoding={"name": "default", "separator": "."},
            )  # fmt: skip
            with ThreadPoolExecutor(1) as own:  # Zarr's synchronous calls leave a thread behind
                own.submit(asyncio.run, creating).result()
            store.put(f"{name}/zarr.json", described["zarr.json"].to_bytes())
        return cls(store, name, Blocks(blocks.rows, chunk_rows), width, np.dtype(dtype))

    @classmethod
    def open(cls, store: Store, name: str) -> "Matrix":
        meta = json.loads(store.checked(f"{name}/zarr.json").read_bytes())
        rows, width = meta["shape"]
        blocks = Blocks(rows, meta["chunk_grid"]["configuration"]["chunk_shape"][0])
        return cls(store, name, blocks, width, np.dtype(meta["data_type"]))

    @property
    def nbytes(self) -> int:
        return self.blocks.rows * self.width * self.dtype.itemsize

    def has(self, block: int) -> bool:
        return self.store.has(self._chunk(block))

    def missing(self) -> list[int]:
        return [block for block in range(len(self.blocks)) if not self.has(block)]

    def write(self, block: int, rows: NDArray[Any]) -> None:
        start, stop = self.blocks.span(block)
        if rows.shape != (stop - start, self.width):
            raise ValueError(f"block {block} of {self.name} cannot take shape {rows.shape}")
        rows = rows.astype(self.dtype, copy=False)
        if padding := self.blocks.block_rows - len(rows):
            rows = np.pad(rows, ((0, padding), (0, 0)))
        self.store.put(self._chunk(block), rows)

    def remove(self, block: int) -> None:
        self.store.remove(self._chunk(block))

    def read(self, block: int, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """One block, in the stored type."""
        start, stop = self.blocks.span(block)
        if out is None:
            out = np.empty((stop - start, self.width), self.dtype)
        self.store.read_into(self._chunk(block), out)
        return out

    def view(self, block: int) -> NDArray[Any]:
        """Like `read`, but mapped and read-only: no copy is made, and no anonymous memory taken."""
        start, stop = self.blocks.span(block)
        values = self.store.mapped(self._chunk(block), self.dtype, in_order=True)
        return values.reshape(self.blocks.block_rows, self.width)[: stop - start]

    def read_all(self) -> NDArray[Any]:
        out = np.empty((self.blocks.rows, self.width), self.dtype)
        for block in range(len(self.blocks)):
            self.read(block, out[slice(*self.blocks.span(block))])
        return out

    def take(self, ascending_rows: NDArray[Any], each: Each = map) -> NDArray[Any]:
        """Some rows, in one sweep over the blocks that hold them. A team's `each` shares those among its threads."""
        out = np.empty((len(ascending_rows), self.width), self.dtype)
        cuts = self.blocks.cuts(ascending_rows)

        def gather(block: int) -> None:
            part = slice(cuts[block], cuts[block + 1])
            wanted = ascending_rows[part] - self.blocks.span(block)[0]
            np.take(self.view(block), wanted, axis=0, out=out[part], mode="clip")

        list(each(gather, np.flatnonzero(np.diff(cuts)).tolist()))
        return out

    def _chunk(self, block: int) -> str:
        return f"{self.name}/c.{block}.0"
