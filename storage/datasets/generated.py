"""A folder of generated npy files, in which nobody's own data is overwritten.

Each generated file is given the modification time of the folder's recipe, which it loses when anything writes to it.
"""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.storage.run.store import sync

_RECIPE = "synth.json"
_ARRAYS = ("edges", "features", "labels", "levels")


@dataclass(frozen=True)
class GeneratedFolder:
    folder: Path

    @classmethod
    def claim(cls, folder: Path, recipe: dict[str, Any]) -> "GeneratedFolder":
        """Keep what the same recipe has finished here, and remove what another one made."""
        if folder.is_file():
            raise InputError(f"--out {folder} is a file. Name a folder.")
        claimed, marker, text = cls(folder), folder / _RECIPE, json.dumps(recipe, indent=1)
        present = [claimed.path(name) for name in _ARRAYS if claimed.path(name).exists()]
        if marker.exists() and not marker.read_bytes().startswith(text.partition(":")[0].encode()):
            raise InputError(f"{marker} exists and was not generated. Choose another --out.")
        if not marker.exists() or marker.read_text() != text:
            for path in present:
                if not marker.exists() or path.lstat().st_mtime_ns != marker.stat().st_mtime_ns:
                    raise InputError(f"{path} was not generated, or was changed since. Delete it, or change --out.")
            for path in present:
                path.unlink()
            folder.mkdir(parents=True, exist_ok=True)
            marker.write_text(text)
        return claimed

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.npy"

    @contextmanager
    def writing(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[Callable[[int, Any], None]]:
        """Yield `write(first_row, rows)`, which any thread may call."""
        row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
        if (needed := shape[0] * row_bytes) > (free := shutil.disk_usage(self.folder).free):
            raise InputError(
                f"{self.path(name)} needs {progress.size(needed)}, but its disk has {progress.size(free)} free."
            )
        draft = self.folder / f".{name}.part"
        header_bytes = np.lib.format.open_memmap(draft, "w+", dtype, shape).offset

        def write(first_row: int, rows: NDArray[Any]) -> None:
            with draft.open("r+b") as file:  # a full disk is an error here; through a map it would be a crash
                file.seek(header_bytes + first_row * row_bytes)
                file.write(rows.data)

        try:
            yield write
            os.utime(draft, ns=2 * ((self.folder / _RECIPE).stat().st_mtime_ns,))
            sync(draft)
            draft.replace(self.path(name))
        finally:
            draft.unlink(missing_ok=True)
