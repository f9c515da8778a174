"""A finished run as the input of another: its embedding under its nodes' own ids."""

from dataclasses import dataclass
from pathlib import Path

from graphshoal.storage.ids import NodeIds
from graphshoal.storage.matrix import Matrix
from graphshoal.storage.run_folder import RunFolder

_EMBEDDINGS = "embeddings.zarr"


@dataclass(frozen=True)
class EarlierRun:
    embeddings: Matrix
    ids: NodeIds

    @classmethod
    def open(cls, source: str) -> "EarlierRun | None":
        """None unless the source is a run folder or its embedding."""
        if (path := embedding_path(source)) is None:
            return None
        run = RunFolder.open(path.parent)
        run.facts("embed")
        return cls(Matrix.open(run.store("embed"), _EMBEDDINGS), NodeIds.open(run.store("ingest")))

    def files(self) -> list[Path]:
        """Those that are read. A new k in that run changes none of them."""
        parts = (self.embeddings.store, _EMBEDDINGS), (self.ids.store, "ids")
        return [store.path(name) for store, folder in parts for name in store.names(folder)]


def embedding_path(source: str) -> Path | None:
    path = Path(source)
    root = path.parent if path.name == _EMBEDDINGS else path
    return root / _EMBEDDINGS if root.is_dir() and RunFolder.exists(root) else None
