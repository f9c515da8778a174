"""`run.json`: the jobs of a run folder, the stages that have finished, and the outputs that it wrote."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

FORMAT = 1


@dataclass
class Data:
    """The input files as the fetch stage found them."""

    inputs: dict[str, str | None]
    digest: str
    hashes: dict[str, list[Any]]
    """For each path, its size, times and hash: an unchanged file is not hashed again."""
    seconds: float
    roles: dict[str, str]
    """One hash each for the edges, the features and the labels."""


class Step(NamedTuple):
    """A stage of one job."""

    fingerprint: str
    """Empty once another job has replaced the stage's files."""
    folder: str
    """Its name under work/. The last digit tells apart several computations of the same thing."""

    def is_computed_in(self, folder: str) -> bool:
        return folder[:-1] == self.folder[:-1]

    def apart_from(self, jobs: Iterable["Target"]) -> "Step":
        """In a folder that none of these jobs uses."""
        taken = {step.folder for job in jobs for step in job.steps.values()}
        folders = (self.folder, *(f"{self.folder[:-1]}{digit}" for digit in range(10)))
        return self._replace(folder=next(folder for folder in folders if folder not in taken))


@dataclass
class Target:
    """A job, with its data and its stages in order."""

    job: dict[str, Any]
    data: Data | None = None
    steps: dict[str, Step] = field(default_factory=dict)

    @classmethod
    def parse(cls, values: dict[str, Any]) -> "Target":
        steps = {stage: Step(*step) for stage, step in values["steps"].items()}
        return cls(values["job"], values["data"] and Data(**values["data"]), steps)


@dataclass
class Record:
    """A finished stage."""

    fingerprint: str
    facts: dict[str, Any]
    hashes: dict[str, str]
    size_bytes: int
    published: list[str]
    """Its outputs."""
    freed: list[str] = field(default_factory=list)
    rebuilding: bool = False
    """The stage has started again, to replace files, and has not ended."""

    def files(self) -> list[str]:
        """The files that should be there."""
        return [name for name in self.hashes if name.split("/")[0] not in self.freed]

    def outputs(self, folder: str) -> dict[str, "Output"]:
        return {
            name: Output(folder, {file: hashed for file, hashed in self.hashes.items() if file.split("/")[0] == name})
            for name in self.published
        }


class Output(NamedTuple):
    folder: str
    """That of the stage which wrote it."""
    hashes: dict[str, str]
    """By file. A Zarr array has several."""


@dataclass
class Manifest:
    target: Target | None = None
    """The job that `resume` goes on with."""
    fallback: Target | None = None
    """The job that the outputs are from, until the target has its own to put in their place."""
    previous: Target | None = None
    """An unfinished job that was given up for the target. Its work stays, in case the user returns to it."""
    records: dict[str, Record] = field(default_factory=dict)
    """By folder."""
    versions: dict[str, int] = field(default_factory=dict)
    """By folder, the version of the stage that wrote there, where that is not 1."""
    reading: dict[str, str] = field(default_factory=dict)
    """By the folder of an unfinished stage, the sizes and times of its input files when it began, hashed."""
    outputs: dict[str, Output] = field(default_factory=dict)
    """By name, what belongs in the run folder itself. No other file there is ever replaced or deleted."""
    replaced: dict[str, Output] | None = None
    """During a changeover, the outputs from before it."""
    metrics: str | None = None
    """The text of metrics.json, which is empty before there are scores. None where 0.1.0 or 0.2.0 wrote the
    manifest, which then has no `outputs` either."""
    format: int = FORMAT

    @classmethod
    def parse(cls, values: dict[str, Any]) -> "Manifest":
        """Raises ValueError unless the values are as they were written."""
        if values.pop("hash") != _hash(values):
            raise ValueError("the hash does not match")
        for name in values.keys() & {"target", "fallback", "previous"}:
            values[name] = values[name] and Target.parse(values[name])
        for name in values.keys() & {"outputs", "replaced"}:
            values[name] = values[name] and {key: Output(*output) for key, output in values[name].items()}
        values["records"] = {folder: Record(**record) for folder, record in values["records"].items()}
        return cls(**{name: value for name, value in values.items() if name in cls.__dataclass_fields__})

    def jobs(self) -> list[Target]:
        return [job for job in (self.target, self.fallback, self.previous) if job]

    def text(self) -> str:
        return json.dumps(vars(self) | {"hash": _hash(vars(self))}, default=vars)


def _hash(values: dict[str, Any]) -> str:
    return xxhash.xxh3_64(json.dumps(values, default=vars).encode()).hexdigest()
