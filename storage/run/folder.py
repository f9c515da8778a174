"""A run folder: its lock, its manifest, and the moment at which a stage's work comes to count."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphshoal.errors import CollapseError, GraphshoalError, InputError
from graphshoal.settings import Job
from graphshoal.storage.artifacts.handles import CLUSTERS_TABLE, EMBEDDINGS, METRICS, REPORT
from graphshoal.storage.run.manifest import FORMAT, Manifest, Record, Target
from graphshoal.storage.run.results import Results, StageResult
from graphshoal.storage.run.store import Store, delete, sync

_MANIFEST, _SPARE, _WORK = "run.json", ".run.json", "work"
_RESULTS = (EMBEDDINGS.name, CLUSTERS_TABLE.name, REPORT.name, METRICS.name)


class RunFolder:
    def __init__(self, root: Path, manifest: Manifest, durable: bool = True) -> None:
        self.root, self.manifest, self.durable = root, manifest, durable

    @classmethod
    def open(cls, root: Path, durable: bool = True) -> "RunFolder":
        """For reading. All finished work hangs on the manifest, so it has a spare copy."""
        if not cls.exists(root):
            raise InputError(f"{root} is not a run folder: it has no {_MANIFEST}. Start one with `graphshoal run`.")
        if not (manifest := _read(root / _MANIFEST) or _read(root / _SPARE)):
            raise InputError(f"{root / _MANIFEST} is damaged or not graphshoal's. Run again with another --out.")
        return cls(root.absolute(), manifest, durable)

    @classmethod
    def exists(cls, root: Path) -> bool:
        return (root / _MANIFEST).exists() or (root / _SPARE).exists()

    @classmethod
    def owns(cls, root: Path, path: Path) -> bool:
        """Whether a run in `root` may replace or delete `path`."""
        return any(path.resolve().is_relative_to(root.resolve() / name) for name in (_MANIFEST, _WORK, *_RESULTS))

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
            state = cls.open(root, durable) if cls.exists(root) else cls(root.absolute(), Manifest(), durable)
            for folder in state.manifest.records:
                state._settle(folder)
            yield state
        finally:
            lock.release()

    @property
    def target(self) -> Target:
        if self.manifest.target is None:
            raise GraphshoalError(f"{self.root} has no job yet.")
        return self.manifest.target

    @property
    def job(self) -> Job:
        return Job.stored(self.target.job)

    def record(self, stage: str) -> Record | None:
        """None unless the stage has finished for the folder's present job."""
        fingerprint, folder = self.target.steps.get(stage, ("", ""))
        record = self.manifest.records.get(folder)
        return record if record and record.fingerprint == fingerprint else None

    def finished(self) -> list[str]:
        return [stage for stage in self.target.steps if self.record(stage)]

    def require(self, stage: str) -> Record:
        if (record := self.record(stage)) is None:
            raise InputError(f"{self.root} has not finished its {stage} stage. Run `graphshoal resume {self.root}`.")
        return record

    @property
    def results(self) -> Results:
        return Results({stage: self.require(stage).facts for stage in self.finished()})

    def store(self, stage: str) -> Store:
        record = self.record(stage)
        published = tuple(record.published) if record else ()
        return Store(self.root / _WORK / self.target.steps[stage][1], published, self.durable)

    def sound(self, stage: str) -> bool:
        """Whether the stage has finished and still has its files, going by their sizes and receipts."""
        store, record = self.store(stage), self.record(stage)
        if record is None or record.rebuilding:
            return False
        return all(store.has(name, record.hashes[name]) for name in record.files())

    @contextmanager
    def aimed(self, target: Target) -> Iterator[None]:
        """Make this the folder's job. If the block refuses it, the folder goes back to the job that it had."""
        manifest, is_started = self.manifest, bool(self.manifest.target and self.finished())
        earlier, fallback = manifest.target, manifest.fallback
        if fallback is None and is_started:
            manifest.fallback = earlier
        if manifest.fallback and manifest.fallback.steps == target.steps:
            manifest.fallback = None
        manifest.target = target
        self._keep(target, manifest.fallback, earlier)
        try:
            yield
        except (InputError, CollapseError):
            if is_started and (manifest.fallback or (fallback and fallback.steps == target.steps)):
                manifest.target, manifest.fallback = earlier, fallback
                self._save()
            raise

    def begin(self, stage: str, version: int) -> Store:
        """The stage's files so far. Those that another version of it wrote go, so that two methods never mix."""
        folder = self.target.steps[stage][1]
        if record := self.record(stage):
            record.rebuilding = True
            self._save()
        if self.manifest.versions.get(folder, 1) != version:
            for name in record.published if record else ():
                delete(self.root / name)
            delete(self.root / _WORK / folder)
            self.manifest.versions[folder] = version
            self._save()
        store = self.store(stage)
        store.tidy()
        return store

    def commit(self, stage: str, result: StageResult, publishes: list[str], derived: list[str]) -> None:
        """If the stage was rebuilt as it was, but for `derived` artifacts, what was made from it still holds."""
        store, before = self.store(stage), self.record(stage)
        store.tidy()
        hashes = {name: store.hash(name) for name in store.names()}
        if before and all(name.split("/")[0] in derived for name, _ in hashes.items() ^ before.hashes.items()):
            before.hashes, before.freed, before.rebuilding = hashes, [], False
            self._save()
            return
        order = list(self.target.steps)
        later = [self.target.steps[name][1] for name in order[order.index(stage) + 1 :]]
        if not (before or self.target.steps[stage].folder in self.manifest.records):
            later = [folder for folder in later if folder not in self.manifest.records]
        outdated = [self.manifest.records.pop(folder) for folder in later if folder in self.manifest.records]
        for folder in later:
            delete(self.root / _WORK / folder)
        if outdated or publishes:
            self.sweep()
        fingerprint, folder = self.target.steps[stage]
        facts = result.model_dump(mode="json")
        self.manifest.records[folder] = Record(
            fingerprint, facts, hashes, store.size_bytes(), [name for name in publishes if name != METRICS.name]
        )
        self._save()
        self._settle(folder)

    def free(self, stage: str, names: Collection[str]) -> None:
        """Delete some of a finished stage's artifacts, which its running again rebuilds."""
        if (record := self.record(stage)) and (held := {file.split("/")[0] for file in record.files()} & set(names)):
            record.freed += sorted(held)
            self._save()
            self._settle(self.target.steps[stage][1])

    def sweep(self) -> None:
        """Delete whatever belongs to earlier jobs."""
        self.manifest.fallback = None
        self._keep(self.target)

    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.root.rglob("*") if path.is_file())

    def save_metrics(self) -> None:
        if text := self._metrics():
            self._write(METRICS.name, text)

    def damaged_summaries(self) -> list[Path]:
        """The manifest and the metrics, where they are not as they should be. Any run writes them again."""
        damaged = [] if _read(self.root / _MANIFEST) else [self.root / _MANIFEST]
        path, text = self.root / METRICS.name, self._metrics()
        return [*damaged, path] if text and not (path.exists() and path.read_bytes() == text.encode()) else damaged

    def _metrics(self) -> str | None:
        if not (self.record("evaluate") and self.target.data):
            return None
        stages: dict[str, Any] = {"fetch": {"seconds": self.target.data.seconds}}
        for name, result in self.results.each().items():
            stages[name] = {
                "seconds": result.seconds,
                "peak_memory_bytes": result.peak_memory_bytes,
                "backend": result.backend,
                "disk_bytes": self.require(name).size_bytes,
                "notes": result.notes,
            }
        return json.dumps(self.results.evaluate.scores | {"stages": stages}, indent=2)

    def _keep(self, *jobs: Target | None) -> None:
        """Delete all that belongs to none of these jobs, and the scratch files of killed processes."""
        folders = {folder for job in jobs if job for _, folder in job.steps.values()}
        records = self.manifest.records = {
            name: kept for name, kept in self.manifest.records.items() if name in folders
        }
        self.manifest.versions = {name: kept for name, kept in self.manifest.versions.items() if name in folders}
        self._save()
        published = {name for record in records.values() for name in record.published}
        if any(job.steps["evaluate"][1] in records for job in jobs if job):
            published.add(METRICS.name)
        for name in set(_RESULTS) - published:
            delete(self.root / name)
        for folder in (self.root / _WORK).glob("*"):
            if folder.name in folders:
                Store(folder).clear_scratch()
            else:
                delete(folder)

    def _settle(self, folder: str) -> None:
        """Move and delete a stage's files as its record says. The record is saved first, so this can be repeated."""
        record, store = self.manifest.records[folder], Store(self.root / _WORK / folder)
        for name in record.published:
            if store.path(name).exists():
                delete(self.root / name)
                store.path(name).replace(self.root / name)
        is_current = (record.fingerprint, folder) in self.target.steps.values()
        for name in record.freed if is_current and not record.rebuilding else ():
            store.remove(name)

    def _save(self) -> None:
        text = self.manifest.text()
        self._write(_SPARE, text)
        self._write(_MANIFEST, text)

    def _write(self, name: str, text: str) -> None:
        draft = self.root / ".draft"
        draft.write_text(text)
        if self.durable:
            sync(draft)
        draft.replace(self.root / name)
        if self.durable:
            sync(self.root)


def _read(path: Path) -> Manifest | None:
    """None if the file is missing or damaged."""
    try:
        values = json.loads(path.read_bytes())
        if (found := values["format"]) <= FORMAT:
            return Manifest.parse(values)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    raise InputError(f"{path.parent} has format {found}, newer than {FORMAT}. Upgrade graphshoal.")
