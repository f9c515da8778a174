"""Objects in memory, written as files so that the readers and the stages treat them as any other input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from graphshoal.errors import InputError
from graphshoal.wording import naming_parameters


class Spill:
    """A temporary folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names: dict[str, str] = {}

    def write(self, name: str, value: Any) -> str:
        """Save an array, a sparse matrix or an Arrow table, and return its path."""
        path = self.folder / f"{name}{len(self.names)}"
        if isinstance(value, pa.Table):
            path = path.with_suffix(".arrow")
            with pa.ipc.new_file(str(path), value.schema) as file:
                file.write_table(value.unify_dictionaries())
        elif sparse.issparse(value):
            sparse.save_npz(path := path.with_suffix(".npz"), value, compressed=False)
        else:
            np.save(path := path.with_suffix(".npy"), value, allow_pickle=False)
        self.names[str(path)] = name
        return str(path)


@contextmanager
def spilling() -> Iterator[Spill]:
    """Messages name the estimator's parameters, and its arguments in place of the temporary files."""
    with TemporaryDirectory(prefix="graphshoal-") as folder, naming_parameters():
        spill = Spill(Path(folder).resolve())
        try:
            yield spill
        except InputError as error:
            message = str(error)
            for path, name in spill.names.items():
                message = message.replace(path, name)
            raise InputError(message) from None
