"""The staged pipeline from Python: run it on files, or open a run folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.devices import Device
from graphshoal.errors import InputError
from graphshoal.pipeline import runner
from graphshoal.pipeline.jobs import make_job
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage import export
from graphshoal.storage.artifacts.clusters import CENTRES, cluster_batches
from graphshoal.storage.artifacts.handles import EMBEDDINGS
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.run.folder import RunFolder

File = str | PathLike[str]


@dataclass(frozen=True)
class Run:
    """The results in a run folder. Each is read, and checked against its hash, when it is asked for."""

    path: Path

    @property
    def settings(self) -> dict[str, Any]:
        return self._folder.job.settings.model_dump()

    @property
    def scores(self) -> dict[str, Any]:
        """`nmi`, `accuracy` and the like where there are labels; `modularity` where there is a graph."""
        return dict(self._finished("evaluate").results.evaluate.scores)

    @property
    def centres(self) -> NDArray[np.float32]:
        return CENTRES.open(self._finished("cluster")).points

    def clusters(self) -> pa.Table:
        """`node_id`, `cluster` and `confidence`, with one row for every node."""
        folder = self._finished("cluster")
        ids = NODE_IDS.open(folder)
        return pa.Table.from_batches(cluster_batches(folder.store("cluster"), ids))

    def embeddings(self) -> NDArray[np.float16]:
        """All rows in memory, in the order of `clusters()`. For a large run, open `embeddings.zarr`."""
        return EMBEDDINGS.open(self._finished("embed")).read_all()

    def export(self, out: File, what: Literal["clusters", "embeddings"] = "clusters") -> list[Path]:
        """Stream results by id to a .parquet, .csv or .npy file, and return the files written."""
        if what not in ("clusters", "embeddings"):
            raise InputError(f"Export clusters or embeddings, not {what!r}.")
        folder = self._finished("cluster")
        path = self._writable(out)
        if path.suffix.lower() == ".npy":
            self._writable(export.ids_beside(path))
        return export.export(
            path,
            NODE_IDS.open(folder),
            folder.store("cluster"),
            folder.store("embed") if what == "embeddings" else None,
        )

    def assign(
        self,
        *,
        edges: File | None = None,
        features: File | None = None,
        out: File | None = None,
        id_column: str | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        weight_column: str | None = None,
        memory: str | int | None = None,
        threads: int | None = None,
    ) -> pa.Table:
        """Place new nodes, and return their `node_id`, `cluster` and `confidence`. The run is not changed."""
        from graphshoal.pipeline.api.assign import assign_files
        from graphshoal.settings.inputs import Ingest

        sources = _text(edges), _text(features)
        path = None if out is None else self._writable(out, *sources)
        columns = Ingest(
            id_column=id_column,
            source_column=source_column,
            target_column=target_column,
            weight_column=weight_column,
        )
        placed = assign_files(self._finished("cluster"), *sources, columns, Resources.resolve(memory, threads))
        if path:
            export.write_table(path, [placed])
        return pa.Table.from_batches([placed])

    @property
    def _folder(self) -> RunFolder:
        return RunFolder.open(self.path)

    def _finished(self, stage: str) -> RunFolder:
        folder = self._folder
        folder.require(stage)
        return folder

    def _writable(self, out: File, *also_read: str | None) -> Path:
        path, inputs = Path(out).expanduser(), self._folder.job.inputs
        if RunFolder.owns(self.path, path):
            raise InputError(f"{path} is part of the run in {self.path}. Write to another file.")
        for source in (inputs.edges, inputs.features, inputs.labels, *also_read):
            if source and _is_among(path, Path(source).expanduser().resolve()):
                raise InputError(f"{path} is an input, or would become part of {source}. Write to another file.")
        return path


def open_run(path: File) -> Run:
    """Open a run folder, made here or on another machine."""
    return Run(RunFolder.open(Path(path).expanduser()).root)


def run(
    out: File,
    *,
    dataset: str | None = None,
    edges: File | None = None,
    features: File | None = None,
    labels: File | None = None,
    k: int | str | None = None,
    method: Literal["s3gc", "segsc"] | None = None,
    seed: int | None = None,
    repeats: Literal["auto", "sum", "max", "once"] | None = None,
    min_weight: float | None = None,
    config: File | None = None,
    settings: Mapping[str, Any] | None = None,
    memory: str | int | None = None,
    threads: int | None = None,
    device: Device = "auto",
    scheduler: str | None = None,
    verbose: bool = False,
) -> Run:
    """`graphshoal run`: cluster files into the folder `out`, reusing whatever it already holds.

    `settings` has the dotted keys of `--set`, such as `{"ingest.id_column": "user"}`.
    """
    inputs = Inputs(dataset=dataset, edges=_text(edges), features=_text(features), labels=_text(labels))
    chosen = {
        "cluster.k": k,
        "method": method,
        "seed": seed,
        "ingest.repeats": repeats,
        "ingest.min_weight": min_weight,
    }
    overrides = {**(settings or {}), **{key: value for key, value in chosen.items() if value is not None}}
    job = make_job(inputs, None if config is None else Path(config), overrides)
    resources = Resources.resolve(memory, threads, device, scheduler)
    with progress.shown(verbose):
        return Run(runner.run(Path(out).expanduser(), job, resources).root)


def _is_among(path: Path, source: Path) -> bool:
    """`source` is a file, a folder or a glob."""
    return any(place == source or place.match(str(source)) for place in (path.resolve(), *path.resolve().parents))


def _text(path: File | None) -> str | None:
    return None if path is None else fspath(path)
