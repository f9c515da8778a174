"""A run folder, for reading: its job, its finished stages and their files."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from graphshoal.errors import GraphshoalError, InputError
from graphshoal.settings import Job
from graphshoal.storage.artifacts.handles import METRICS
from graphshoal.storage.paths import local
from graphshoal.storage.run.manifest import FORMAT, Manifest, Output, Record, Target
from graphshoal.storage.run.results import Results
from graphshoal.storage.run.store import Store

MANIFEST, SPARE_MANIFEST, WORK, SET_ASIDE = "run.json", ".run.json", "work", "set-aside"
_STAGE_FOLDER = re.compile(r"[a-z_]+-[0-9a-f]{16}")


class RunFolder:
    def __init__(self, root: Path, manifest: Manifest, durable: bool = True) -> None:
        self.root, self.manifest, self.durable = root, manifest, durable

    @staticmethod
    def open(root: Path) -> "RunFolder":
        """All finished work hangs on the manifest, so it has a spare copy."""
        if not RunFolder.exists(local(root)):
            raise InputError(f"{root} is not a run folder: it has no {MANIFEST}. Start one with `graphshoal run`.")
        if not (manifest := read_manifest(root / MANIFEST) or read_manifest(root / SPARE_MANIFEST)):
            raise InputError(f"{root / MANIFEST} is damaged or not graphshoal's. Run again with another --out.")
        folder = RunFolder(root.absolute(), manifest)
        if manifest.metrics is None:
            manifest.outputs, manifest.metrics = folder.as_of(manifest.fallback).finished_outputs()
        return folder

    @staticmethod
    def exists(root: Path) -> bool:
        return (root / MANIFEST).exists() or (root / SPARE_MANIFEST).exists()

    def published(self) -> "RunFolder":
        """As of the job that the outputs are from, while another is unfinished."""
        return self.as_of(self.manifest.fallback if self.manifest.outputs else None)

    @property
    def is_published(self) -> bool:
        """Whether all outputs of the target's finished stages are in their places."""
        names = {name for stage in self.finished() for name in self.require(stage).published}
        return self.published() is self and self.manifest.replaced is None and names <= self.manifest.outputs.keys()

    @property
    def target(self) -> Target:
        if self.manifest.target is None:
            raise GraphshoalError(f"{self.root} has no job yet.")
        return self.manifest.target

    @property
    def job(self) -> Job:
        return Job.stored(self.target.job)

    def record(self, stage: str) -> Record | None:
        """None unless the stage has finished for the target."""
        fingerprint, folder = self.target.steps.get(stage, ("", ""))
        record = self.manifest.records.get(folder)
        return record if record and record.fingerprint == fingerprint else None

    def finished(self) -> list[str]:
        return [stage for stage in self.target.steps if self.record(stage)]

    def require(self, stage: str) -> Record:
        if (record := self.record(stage)) is None:
            raise InputError(f"{self.root} has not finished its {stage} stage. Run `graphshoal resume {self.root}`.")
        return record

    def version(self, stage: str) -> int:
        """Of the stage's method, when its files were written."""
        return self.manifest.versions.get(self.target.steps[stage].folder, 1)

    @property
    def results(self) -> Results:
        return Results({stage: self.require(stage).facts for stage in self.finished()})

    def store(self, stage: str) -> Store:
        return self.store_in(self.target.steps[stage].folder)

    def store_in(self, folder: str) -> Store:
        published = tuple(name for name, output in self.manifest.outputs.items() if output.folder == folder)
        return Store(self.root / WORK / folder, published, self.durable)

    def is_whole(self, stage: str) -> bool:
        """Whether the stage has finished and still has its files, going by their sizes and receipts."""
        store, record = self.store(stage), self.record(stage)
        if record is None or record.rebuilding:
            return False
        return all(store.has(name, record.hashes[name]) for name in record.files())

    def size_bytes(self) -> int:
        """Of the finished files of all its jobs."""
        folders = {step.folder for job in self.manifest.jobs() for step in job.steps.values()}
        return sum(self.store_in(folder).size_bytes() for folder in folders)

    def finished_outputs(self) -> tuple[dict[str, Output], str]:
        """What the target has to publish so far, and the text of metrics.json."""
        outputs: dict[str, Output] = {}
        for stage in self.finished():
            outputs |= self.require(stage).outputs(self.target.steps[stage].folder)
        if not (self.record(METRICS.stage) and self.target.data):
            return outputs, ""
        stages: dict[str, Any] = {"fetch": {"seconds": self.target.data.seconds}}
        for name, result in self.results.each().items():
            stages[name] = {
                "seconds": result.seconds,
                "peak_memory_bytes": result.peak_memory_bytes,
                "backend": result.backend,
                "disk_bytes": self.require(name).size_bytes,
                "notes": result.notes,
            }
        text = json.dumps(self.results.evaluate.scores | {"stages": stages}, indent=2)
        hashes = {METRICS.name: xxhash.xxh3_64(text.encode()).hexdigest()}
        return outputs | {METRICS.name: Output(self.target.steps[METRICS.stage].folder, hashes)}, text

    def as_of(self, job: Target | None) -> "RunFolder":
        return RunFolder(self.root, replace(self.manifest, target=job, fallback=None), self.durable) if job else self


def stage_folders(root: Path) -> list[Path]:
    """Of any job, finished or not."""
    return [path for path in (root / WORK).glob("*") if _STAGE_FOLDER.fullmatch(path.name) and path.is_dir()]


def own_paths(root: Path) -> set[Path]:
    """The files and folders that runs in `root` wrote. None if its run.json is another program's."""
    try:
        manifest = RunFolder.open(root).manifest
    except (InputError, OSError):
        return set()
    names = MANIFEST, SET_ASIDE, *manifest.outputs, *(manifest.replaced or ())
    return {*(root / name for name in names), *stage_folders(root)}


def read_manifest(path: Path) -> Manifest | None:
    """None if the file is missing or damaged."""
    try:
        values = json.loads(path.read_bytes())
        if (found := values["format"]) <= FORMAT:
            return Manifest.parse(values)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    raise InputError(f"{path.parent} has format {found}, newer than {FORMAT}. Upgrade graphshoal.")
