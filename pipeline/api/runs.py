"""The staged pipeline from Python: run it on files, or open a run folder."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.pipeline import runner
from graphshoal.pipeline.api.destinations import Destination
from graphshoal.pipeline.jobs import job_from, path_of, resources_from
from graphshoal.pipeline.options import File, RunOptions, spelled_out
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage import export, staging
from graphshoal.storage.artifacts.clusters import CENTRES, cluster_batches, cluster_ids
from graphshoal.storage.artifacts.handles import CHANGES_TABLE, EMBEDDINGS
from graphshoal.storage.artifacts.ids import NODE_IDS
from graphshoal.storage.artifacts.levels import LEVELS, level_batches
from graphshoal.storage.artifacts.summary import summary_batches
from graphshoal.storage.paths import local
from graphshoal.storage.run.folder import RunFolder


@dataclass(frozen=True)
class Run:
    """The results in a run folder. Each is read, and checked against its hash, when it is asked for.

    While a new job in the folder is unfinished, they are those of the earlier job, like the output files.
    """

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

    @property
    def cluster_ids(self) -> NDArray[np.int32]:
        """The id of each row of `centres`. Only after an update are they not 0, 1, 2 and so on."""
        return cluster_ids(self._finished("cluster").store("cluster"))

    def changes(self) -> pa.Table:
        """After an update, what became of each cluster of each level."""
        import pyarrow.parquet as pq

        if not self._folder.job.settings.update.earlier:
            raise InputError(f"{self.path} did not start from an earlier run, so it has no changes.")
        return pq.read_table(self._finished("follow").store("follow").checked(CHANGES_TABLE.name), partitioning=None)

    def clusters(self) -> pa.Table:
        """`node_id`, `cluster` and `confidence`, with one row for every node."""
        folder = self._finished("cluster")
        ids = NODE_IDS.open(folder)
        return pa.Table.from_batches(cluster_batches(folder.store("cluster"), ids))

    def levels(self) -> pa.Table:
        """`node_id`, and its cluster at each level from `level_1`, the coarsest, to the finest."""
        folder = self._finished("levels")
        return pa.Table.from_batches(level_batches(LEVELS.open(folder), NODE_IDS.open(folder)))

    def summary(self) -> pa.Table:
        """One row for each cluster of each level: `level`, `cluster`, `parent`, `size`, `name`, terms and members."""
        return pa.Table.from_batches(summary_batches(self._finished("summary").store("summary")))

    def embeddings(self) -> NDArray[np.float16]:
        """All rows in memory, in the order of `clusters()`. For a large run, open `embeddings.zarr`."""
        return EMBEDDINGS.open(self._finished("embed")).read_all()

    def export(self, out: File, what: Literal["clusters", "levels", "summary", "embeddings"] = "clusters") -> list[Any]:
        """Stream results by id to a .parquet, .csv or .npy file, and return the paths or URLs written.

        A .gexf or .graphml file gets the graph with its clusters, and an .h5ad is the input with them added.
        """
        if what not in ("clusters", "levels", "summary", "embeddings"):
            raise InputError(f"Export clusters, levels, summary or embeddings, not {what!r}.")
        folder = self._finished(
            "cluster", *{"levels": ["levels"], "summary": ["summary"], "embeddings": ["embed"]}.get(what, [])
        )
        ids = NODE_IDS.open(folder)

        def write(path: Path) -> list[Path]:
            if what == "summary":
                return export.export_summary(path, folder.store("summary"))
            if path.suffix.lower() in export.ANNOTATED:
                from graphshoal.pipeline.api.annotations import export_annotated

                return export_annotated(folder, path, what)
            if what == "embeddings":
                return export.export_embeddings(path, ids, EMBEDDINGS.open(folder))
            if what == "levels":
                return export.export_levels(path, ids, LEVELS.open(folder))
            levels = LEVELS.open(folder) if folder.record("levels") else None
            return export.export_clusters(path, ids, folder.store("cluster"), levels)

        return Destination.checked(out, RunFolder.open(self.path)).write(write)

    def assign(
        self,
        *,
        edges: File | None = None,
        features: File | None = None,
        source_features: File | None = None,
        target_features: File | None = None,
        out: File | None = None,
        id_column: str | None = None,
        source_column: str | None = None,
        target_column: str | None = None,
        weight_column: str | None = None,
        memory: str | int | None = None,
        threads: int | None = None,
    ) -> pa.Table:
        """Place new nodes, and return their `node_id`, `cluster`, `confidence` and levels. The run is not changed."""
        from graphshoal.pipeline.api.assign import assign_files
        from graphshoal.settings.inputs import Ingest

        typed = {
            "edges": edges,
            "features": features,
            "source_features": source_features,
            "target_features": target_features,
        }
        given = {role: path_of(role, path) for role, path in typed.items() if path is not None}
        inputs = Inputs(**{role: staging.source_name(path) for role, path in given.items()})
        place = None if out is None else Destination.checked(out, RunFolder.open(self.path), inputs.sources().values())
        columns = Ingest(
            id_column=id_column,
            source_column=source_column,
            target_column=target_column,
            weight_column=weight_column,
        )
        folder = self._finished("cluster", *self._before_clusters())
        resources = Resources.resolve(memory, threads)
        with staging.temporary(resources, weight_column or folder.job.settings.ingest.weight_column) as copies:
            inputs = copies.local(inputs)
            placed = assign_files(folder, inputs, columns, resources)
        if place:
            place.write(lambda path: export.write_table(path, [placed]))
        return pa.Table.from_batches([placed])

    @property
    def _folder(self) -> RunFolder:
        return RunFolder.open(self.path).published()

    def _finished(self, *stages: str) -> RunFolder:
        folder = self._folder
        for stage in (*stages, "ingest"):
            folder.require(stage)
        return folder

    def _before_clusters(self) -> list[str]:
        """The stages whose files place new nodes. Training is not among them, so another job may continue it."""
        stages = list(self._folder.target.steps)
        return [stage for stage in stages[: stages.index("cluster")] if stage not in ("train", "communities")]


def open_run(path: File) -> Run:
    """Open a run folder, made here or on another machine."""
    return Run(RunFolder.open(local(path)).root)


@spelled_out()
def run(
    out: File, *, settings: Mapping[str, Any] | None = None, verbose: bool = False, **options: Unpack[RunOptions]
) -> Run:
    """`graphshoal run`: cluster files into the folder `out`, reusing whatever it already holds.

    Each flag is a keyword, such as `edges`, `k` or `source_column`. `settings` has the dotted keys of `--set`, such
    as `{"train.epochs": 5}`.
    """
    inspect.signature(run).bind(out, **options)  # an unknown keyword is a TypeError, as for any function
    job, resources = job_from(options, settings or {}), resources_from(options)
    until, only, redo = options.get("until"), options.get("stage"), options.get("redo")
    with progress.shown(verbose):
        return Run(runner.run(local(out), job, resources, until=until, only=only, redo=redo).root)
