"""A matrix that is rewritten in place many times, block by block, and does not outlive its process."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import DamageError
from graphshoal.storage.matrix import Blocks


class ScratchRows:
    def __init__(self, path: Path, blocks: Blocks, width: int) -> None:
        self.path, self.blocks, self.width = path, blocks, width
        path.write_bytes(b"")

    def read(self, block: int) -> NDArray[np.float16]:
        start, stop = self.blocks.span(block)
        rows = np.fromfile(self.path, np.float16, (stop - start) * self.width, offset=2 * start * self.width)
        if rows.size != (stop - start) * self.width:
            raise DamageError(str(self.path))
        return rows.reshape(-1, self.width)

    def write(self, block: int, rows: NDArray[np.float16]) -> None:
        with self.path.open("r+b") as file:
            file.seek(2 * self.blocks.span(block)[0] * self.width)
            file.write(rows.data)
