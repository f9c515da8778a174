"""Matrix Market files, which hold adjacency matrices and features alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import damaged
from graphshoal.storage.readers.layout import Layout, head
from graphshoal.storage.readers.sources import reading
from graphshoal.storage.readers.text import read_text

_BANNER = b"%matrixmarket"  # the standard has two signs, and Network Repository one


@dataclass(frozen=True)
class MarketFile:
    path: Path
    shape: tuple[int, int]
    count: int
    """Of the lines of entries."""
    listed: bool
    """Whether entries have coordinates. If not, they run down the columns."""
    has_values: bool
    symmetry: str
    start_byte: int

    @classmethod
    def open(cls, path: Path) -> "MarketFile | None":
        """None for a file of another format."""
        with reading(path), pa.input_stream(str(path)) as stream:
            if _BANNER not in stream.read(len(_BANNER) + 4).lower():
                return None
            lines = head(path)
        banner = lines[0].decode("ascii", "replace").lower().split()
        at = next((at for at, line in enumerate(lines) if at and line.strip() and not line.startswith(b"%")), 0)
        sizes, listed = lines[at].split(), "coordinate" in banner
        if len(banner) != 5 or len(sizes) != 2 + listed or not all(map(bytes.isdigit, sizes)):
            raise damaged(str(path), "it does not start with a Matrix Market banner and a line of sizes")
        _, _, form, field, symmetry = banner
        if field == "complex" or (not listed and symmetry != "general"):
            raise InputError(f"{path} is a {field} {symmetry} {form}. Save it as `real general`.")
        shape = int(sizes[0]), int(sizes[1])
        count = int(sizes[2]) if listed else shape[0] * shape[1]
        return cls(path, shape, count, listed, field != "pattern", symmetry, sum(map(len, lines[: at + 1])))

    def lines(self) -> Iterator[list[NDArray[Any]]]:
        """Batches of rows, columns and values, as far as the file has them. Rows and columns count from 0."""
        kinds, seen = [pa.int64()] * (2 * self.listed) + [pa.float64()] * self.has_values, 0
        with reading(self.path):
            for cells in read_text(self.path, Layout(None, len(kinds), self.start_byte), range(len(kinds))):
                found = [np.asarray(column.cast(kind)) for column, kind in zip(cells, kinds, strict=True)]
                for axis, size in enumerate(self.shape if self.listed else ()):
                    if len(bad := np.flatnonzero((found[axis] < 1) | (found[axis] > size))):
                        raise InputError(
                            f"{self.path}, entry {seen + bad[0] + 1}: {('rows', 'columns')[axis]} run from 1 to {size}."
                        )
                    found[axis] = found[axis] - 1
                seen += len(found[0])
                yield found
        if seen != self.count:
            raise damaged(str(self.path), f"it has {seen:,} entries, and its header says {self.count:,}")
