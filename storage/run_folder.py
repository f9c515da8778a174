"""A run folder: its lock, its manifest, and the moment at which a stage's work comes to count."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from graphshoal.errors import GraphshoalError, InputError
from graphshoal.settings import Job
from graphshoal.storage.manifest import FORMAT, Manifest, Record, Target
from graphshoal.storage.store import Store, delete, sync

_MANIFEST, _WORK, _METRICS = "run.json", "work", "metrics.json"
_RESULTS = ("embeddings.zarr", "clusters.parquet", "report.html", _METRICS)


class RunFolder:
    def __init__(self, root: Path, manifest: Manifest, durable: bool = True) -> None:
        self.root, self.manifest, self.durable = root, manifest, durable

    @classmethod
    def open(cls, root: Path, durable: bool = True) -> "RunFolder":
        """For reading."""
        path = root / _MANIFEST
        if not path.is_file():
            raise InputError(f"{root} is not a run folder: it has no {_MANIFEST}. Start one with `graphshoal run`.")
        try:
            values = json.loads(path.read_bytes())
            if values["format"] > FORMAT:
                raise InputError(f"{root} has format {values['format']}, newer than {FORMAT}. Upgrade graphshoal.")
            return cls(root.absolute(), Manifest.parse(values), durable)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise InputError(f"{path} is damaged or not graphshoal's. Run again with another --out.") from None

    @classmethod
    def exists(cls, root: Path) -> bool:
        return (root / _MANIFEST).exists()

    @classmethod
    def owns(cls, root: Path, path: Path) -> bool:
        """Whether a run in `root` may replace or delete `path`."""
        return any(path.resolve().is_relative_to(root.resolve() / name) for name in (_WORK, *_RESULTS))

    @classmethod
    @contextmanager
    def locked(cls, root: Path, create: bool = False, durable: bool = True) -> Iterator["RunFolder"]:
        """For writing, by one process at a time. The lock goes when its process does, however that ends."""
        from filelock import FileLock, Timeout

        if create and not cls.exists(root):
            if root.is_file():
                raise InputError(f"--out {root} is a file. Name a folder.")
            if taken := [name for name in (_WORK, *_RESULTS) if (root / name).exists()]:
                raise InputError(f"{root} already holds {taken[0]}, and is not a run folder. Use another --out.")
            root.mkdir(parents=True, exist_ok=True)
        else:
            cls.open(root)
        lock = FileLock(root / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another process is working in {root}. Wait for it, or use another --out.") from None
        try:
            yield cls.open(root, durable) if cls.exists(root) else cls(root.absolute(), Manifest(), durable)
        finally:
            lock.release()

    @property
    def target(self) -> Target:
        if self.manifest.target is None:
            raise GraphshoalError(f"{self.root} has no job yet.")
        return self.manifest.target

    @property
    def job(self) -> Job:
        return Job.model_validate(self.target.job)

    def record(self, stage: str) -> Record | None:
        """None unless the stage has finished for the folder's present job."""
        fingerprint, folder = self.target.steps.get(stage, ("", ""))
        record = self.manifest.records.get(folder)
        return record if record and record.fingerprint == fingerprint else None

    def finished(self) -> list[str]:
        return [stage for stage in self.target.steps if self.record(stage)]

    def facts(self, stage: str) -> dict[str, Any]:
        if (record := self.record(stage)) is None:
            raise InputError(f"{self.root} has not finished its {stage} stage. Run `graphshoal resume {self.root}`.")
        return record.facts

    def store(self, stage: str) -> Store:
        record = self.record(stage)
        published = tuple(record.published) if record else ()
        return Store(self.root / _WORK / self.target.steps[stage][1], published, self.durable)

    def aim(self, target: Target) -> None:
        """Make this the folder's job."""
        if self.manifest.fallback is None and self.manifest.target and self.finished():
            self.manifest.fallback = self.manifest.target
        if self.manifest.fallback and self.manifest.fallback.steps == target.steps:
            self.manifest.fallback = None
        self.manifest.target = target
        self._save()

    def fall_back(self) -> None:
        """Return to the job whose results the folder still holds, if there is one."""
        if self.manifest.fallback:
            self.manifest.target, self.manifest.fallback = self.manifest.fallback, None
            self._save()

    def begin(self, stage: str) -> Store:
        folder = self.target.steps[stage][1]
        if folder in self.manifest.records and self.record(stage) is None:  # it continues, in the same files
            del self.manifest.records[folder]
            self._save()
        store = self.store(stage)
        store.clear_scratch()
        return store

    def commit(self, stage: str, facts: dict[str, Any], publishes: tuple[str, ...]) -> None:
        store, before = self.store(stage), self.record(stage)
        store.clear_scratch()
        hashes = {name: store.hash(name) for name in store.names()}
        if before and hashes == before.hashes:  # rebuilt as it was, so what was made from it still holds
            before.freed = []
            self._save()
            return
        if before:
            self._forget_after(stage)
        size_bytes = sum(store.path(name).stat().st_size for name in hashes)
        if publishes and not before:
            self.sweep()
            for name in publishes:
                store.path(name).replace(self.root / name)
        fingerprint, folder = self.target.steps[stage]
        self.manifest.records[folder] = Record(fingerprint, facts, hashes, size_bytes, list(publishes))
        self._save()

    def free(self, stage: str, names: tuple[str, ...]) -> None:
        if record := self.record(stage):
            record.freed = [name for name in names if any(file.split("/")[0] == name for file in record.hashes)]
            self._save()
            for name in names:
                self.store(stage).remove(name)

    def sweep(self) -> None:
        """Delete whatever belongs to earlier jobs."""
        current = {folder for _, folder in self.target.steps.values()}
        self.manifest.records = {name: kept for name, kept in self.manifest.records.items() if name in current}
        self.manifest.fallback = None
        self._save()
        published = {name for record in self.manifest.records.values() for name in record.published}
        if self.record("evaluate"):
            published.add(_METRICS)
        for name in set(_RESULTS) - published:
            delete(self.root / name)
        for folder in (self.root / _WORK).glob("*"):
            if folder.name not in current:
                delete(folder)

    def size_bytes(self, stage: str | None = None) -> int:
        """On disk now, for the whole folder or for a stage's unpublished files."""
        folder = self.store(stage).folder if stage else self.root
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def save_metrics(self, metrics: dict[str, Any]) -> None:
        self._write(_METRICS, json.dumps(metrics, indent=2))

    def _forget_after(self, stage: str) -> None:
        order = list(self.target.steps)
        later = [self.target.steps[name][1] for name in order[order.index(stage) + 1 :]]
        for folder in later:
            self.manifest.records.pop(folder, None)
            delete(self.root / _WORK / folder)
        self.sweep()

    def _save(self) -> None:
        self._write(_MANIFEST, json.dumps(asdict(self.manifest)))

    def _write(self, name: str, text: str) -> None:
        draft = self.root / f".{name}.draft"
        draft.write_text(text)
        if self.durable:
            sync(draft)
        draft.replace(self.root / name)
        if self.durable:
            sync(self.root)
