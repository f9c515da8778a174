"""A matrix that is written and read in place, in stretches of rows, and does not outlive its process."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphshoal.errors import DamageError


class ScratchRows:
    def __init__(self, path: Path, width: int, dtype: DTypeLike) -> None:
        self.path, self.width, self.dtype = path, width, np.dtype(dtype)
        path.write_bytes(b"")

    def read(self, start: int, stop: int) -> NDArray[Any]:
        rows = np.empty((stop - start, self.width), self.dtype)
        with self.path.open("rb") as file:
            file.seek(start * self.width * self.dtype.itemsize)
            if file.readinto(rows.data) != rows.nbytes:
                raise DamageError(str(self.path))
        return rows

    def write(self, start: int, rows: NDArray[Any]) -> None:
        with self.path.open("r+b") as file:
            file.seek(start * self.width * self.dtype.itemsize)
            file.write(np.ascontiguousarray(rows, self.dtype).data)

    def close(self) -> None:
        self.path.unlink(missing_ok=True)
