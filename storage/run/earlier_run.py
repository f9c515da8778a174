"""A finished run as the input of another: its embedding under its nodes' own ids."""

from dataclasses import dataclass
from pathlib import Path

from graphshoal.errors import InputError
from graphshoal.storage.artifacts.handles import EMBEDDINGS
from graphshoal.storage.artifacts.ids import NODE_IDS, NodeIds
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.folder import RunFolder


@dataclass(frozen=True)
class EarlierRun:
    embeddings: Matrix
    ids: NodeIds

    @classmethod
    def open(cls, source: str) -> "EarlierRun | None":
        """None unless the source is a run folder or its embedding."""
        if (path := embedding_path(source)) is None:
            return None
        run = RunFolder.open(path.parent).published()
        run.require("embed")
        if run.manifest.replaced is not None or EMBEDDINGS.name not in run.manifest.outputs:
            raise InputError(f"{run.root} has not put its outputs in place. Run `graphshoal resume {run.root}`.")
        return cls(EMBEDDINGS.open(run), NODE_IDS.open(run))

    def files(self) -> list[Path]:
        """Those that are read. A new k in that run changes none of them."""
        parts = (self.embeddings.store, EMBEDDINGS.name), (self.ids.store, NODE_IDS.name)
        return [store.path(name) for store, folder in parts for name in store.names(folder)]


def embedding_path(source: str) -> Path | None:
    path = Path(source)
    root = path.parent if path.name == EMBEDDINGS.name else path
    return root / EMBEDDINGS.name if root.is_dir() and RunFolder.exists(root) else None
