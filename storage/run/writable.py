"""A run folder under its lock: the moments at which a stage's work comes to count, and a job's outputs to show."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from graphshoal.errors import CollapseError, GraphshoalError, InputError
from graphshoal.storage.artifacts.handles import METRICS, Artifact
from graphshoal.storage.run import outputs
from graphshoal.storage.run.folder import MANIFEST, SPARE_MANIFEST, WORK, RunFolder, read_manifest, stage_folders
from graphshoal.storage.run.manifest import Output, Record, Step, Target
from graphshoal.storage.run.results import StageResult
from graphshoal.storage.run.store import Store, sync

_DRAFT = ".graphshoal-draft"


class WritableFolder(RunFolder):
    """Each change is saved in the manifest before files are moved or deleted for it."""

    def recover(self) -> None:
        """Finish what a killed process had saved and not yet done."""
        if self.manifest.replaced is not None:
            self._change_over()
        for stage in self.finished() if self.manifest.target else ():
            self._delete_freed(stage)

    @contextmanager
    def aimed(self, target: Target) -> Iterator[None]:
        """Make this the folder's job. If the block refuses it, the folder goes back to the job that it had."""
        manifest = self.manifest
        earlier = manifest.target if manifest.target and manifest.target.steps != target.steps else None
        has_work = bool(earlier and (manifest.fallback or self.finished()))
        was_published = bool(manifest.fallback and manifest.fallback.steps == target.steps)
        if was_published:
            manifest.fallback = None
        elif has_work and manifest.fallback is None:
            manifest.fallback = earlier
        manifest.target, manifest.previous = target, None if manifest.fallback is earlier else earlier
        if os.path.lexists(self.root / MANIFEST) and not read_manifest(self.root / MANIFEST):
            outputs.set_aside(self.root, MANIFEST)
        self._delete_unused()
        try:
            yield
        except (InputError, CollapseError):
            if has_work and any(job is earlier for job in manifest.jobs()):
                manifest.target, manifest.previous = earlier, target
                if manifest.fallback is earlier:
                    manifest.fallback = None
                elif was_published and manifest.fallback is None:
                    manifest.fallback, manifest.previous = target, None
                self._save()
            raise

    def begin(self, stage: str, version: int, input_stamp: str | None) -> Store:
        """The stage's files so far, but for any that another version wrote or that came from inputs since changed."""
        manifest, store = self.manifest, self.store(stage)
        folder, is_other_version = store.folder.name, self.version(stage) != version
        if record := self.record(stage):
            record.rebuilding = True
            self._save()
        if is_other_version:
            store.discard()
            manifest.versions[folder] = version
        elif manifest.reading.get(folder, input_stamp) != input_stamp:
            self.discard_unfinished(stage)
        if input_stamp:
            manifest.reading[folder] = input_stamp
        if is_other_version or input_stamp:
            self._save()
        store.tidy()
        return store

    def pause(self, stage: str) -> None:
        """The stage's files so far are known to be right, wherever its inputs are moved to."""
        if self.manifest.reading.pop(self.target.steps[stage].folder, None):
            self._save()

    def discard_unfinished(self, stage: str) -> None:
        """Remove the stage's files, but for those that are as they were when it last finished."""
        store, record = self.store(stage), self.record(stage)
        for name in store.names():
            if not (record and name in record.hashes and store.has(name, record.hashes[name])):
                store.remove(name)
        store.tidy()

    def commit(
        self,
        stage: str,
        result: StageResult,
        publishes: Collection[Artifact],
        recomputable: Collection[Artifact],
        dependents: Collection[str],
    ) -> None:
        """If the stage was rebuilt as it was, but for `recomputable` artifacts, what was made from it still holds."""
        store, before, records = self.store(stage), self.record(stage), self.manifest.records
        fingerprint, folder = self.target.steps[stage]
        store.tidy()
        hashes = {name: store.hash(name) for name in store.names()}
        self.manifest.reading.pop(folder, None)
        differing = {name.split("/")[0] for name, _ in hashes.items() ^ (before.hashes if before else {}).items()}
        if before and differing <= {artifact.name for artifact in recomputable}:
            before.hashes, before.freed, before.rebuilding = hashes, [], False
        else:
            if folder in records:
                self._outdate(stage, dependents)
            for name in dependents:  # finished ones stand when a stage is added before them
                if self.target.steps[name].folder not in records:
                    self.store(name).discard()
            written = {name.split("/")[0] for name in hashes}
            published = [artifact.name for artifact in publishes if artifact.name in written]
            records[folder] = Record(fingerprint, result.model_dump(mode="json"), hashes, store.size_bytes(), published)
        self._save()

    def publish(self) -> None:
        """Show the target's outputs, once it has one for each that is shown now, and delete the other jobs' work."""
        manifest, (ready, metrics) = self.manifest, self.finished_outputs()
        is_finished = len(self.finished()) == len(self.target.steps)
        is_due = is_finished or (ready.keys() >= manifest.outputs.keys() and ready != manifest.outputs)
        is_due = is_due and (ready != manifest.outputs or len(manifest.jobs()) > 1)
        if is_due and all(self.is_whole(stage) for stage in self.finished() if self.require(stage).published):
            outputs.require_free(self.root, ready.keys() - manifest.outputs.keys(), GraphshoalError)
            manifest.replaced, manifest.outputs, manifest.metrics = manifest.outputs, ready, metrics
            manifest.fallback = manifest.previous = None
            self._save()
        try:
            self._change_over()
        except KeyboardInterrupt:
            self._change_over()
            raise

    def discard_damaged(self, store: Store, name: str) -> None:
        store.remove(name)
        if (output := name.split("/")[0]) in store.published and os.path.lexists(self.root / name):
            if (self.root / output).is_symlink():
                outputs.set_aside(self.root, output)
            elif outputs.content_hash(self.root / name) != self.manifest.outputs[output].hashes.get(name, ""):
                outputs.set_aside(self.root, name)

    def free(self, stage: str, names: Collection[str]) -> None:
        """Delete some of a finished stage's artifacts, which its running again rebuilds."""
        if (record := self.record(stage)) and (held := {file.split("/")[0] for file in record.files()} & set(names)):
            record.freed += sorted(held)
            self._save()
            self._delete_freed(stage)

    def abandon(self) -> None:
        """Remove all trace of a run that has no outputs."""
        for step in self.target.steps.values():
            self.store_in(step.folder).discard()
        with suppress(OSError):
            (self.root / WORK).rmdir()
        for name in (MANIFEST, SPARE_MANIFEST):
            (self.root / name).unlink(missing_ok=True)

    def _outdate(self, stage: str, dependents: Collection[str]) -> None:
        """The stage came out different. Its dependents start afresh, beside the work of any job that shares them."""
        manifest, steps = self.manifest, self.target.steps
        if manifest.outputs and manifest.fallback is None:
            manifest.fallback = replace(self.target, steps=dict(steps))
        others = manifest.jobs()[1:]
        for job in others:
            if stage in job.steps and job.steps[stage].folder == steps[stage].folder:
                job.steps[stage] = Step("", steps[stage].folder)
        for name in dependents:
            steps[name] = steps[name].apart_from(others)
            manifest.records.pop(steps[name].folder, None)

    def _change_over(self) -> None:
        """Put the manifest's outputs in their places: a new set, or files of the present one that were rebuilt."""
        manifest = self.manifest
        new = _hashes(manifest.outputs)
        waiting: dict[str, Path] = {}
        for output in manifest.outputs.values():
            store = Store(self.root / WORK / output.folder)
            waiting |= {name: store.path(name) for name, hashed in output.hashes.items() if store.has(name, hashed)}
        if manifest.metrics and outputs.content_hash(self.root / METRICS.name) != new[METRICS.name]:
            waiting[METRICS.name] = self._draft(manifest.metrics)
        if waiting or manifest.replaced is not None:
            old = new if manifest.replaced is None else _hashes(manifest.replaced)
            outputs.change_over(self.root, old, new, waiting, self.store("ingest").scratch())
            for folder in {(self.root / name).parent for name in waiting if self.durable}:
                sync(folder)
            manifest.replaced = None
            self._delete_unused()

    def _delete_unused(self) -> None:
        """Delete the work that belongs to none of the manifest's jobs, and the scratch files of killed processes."""
        manifest = self.manifest
        folders = {step.folder for job in manifest.jobs() for step in job.steps.values()}
        for by_folder in (manifest.records, manifest.versions, manifest.reading):
            for folder in by_folder.keys() - folders:
                del by_folder[folder]
        self._save()
        for path in stage_folders(self.root):
            if path.name in folders:
                Store(path).clear_scratch()
            elif not path.is_symlink():
                Store(path).discard()

    def _delete_freed(self, stage: str) -> None:
        record = self.require(stage)
        for name in () if record.rebuilding else record.freed:
            self.store(stage).remove(name)

    def _save(self) -> None:
        text = self.manifest.text()
        for name in (SPARE_MANIFEST, MANIFEST):
            self._draft(text).replace(self.root / name)
            if self.durable:
                sync(self.root)

    def _draft(self, text: str) -> Path:
        draft = self.root / _DRAFT
        draft.write_text(text)
        if self.durable:
            sync(draft)
        return draft


def _hashes(found: dict[str, Output]) -> dict[str, str]:
    return {name: hashed for output in found.values() for name, hashed in output.hashes.items()}
