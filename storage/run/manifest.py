"""`run.json`: the job of a run folder, and the stages that have finished."""

import json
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
    folder: str


@dataclass
class Target:
    """What the folder is to hold."""

    job: dict[str, Any]
    data: Data | None = None
    steps: dict[str, Step] = field(default_factory=dict)
    """The fingerprint and the folder of each stage, in order."""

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
    freed: list[str] = field(default_factory=list)
    rebuilding: bool = False
    """The stage has started again, to replace files, and has not ended."""

    def files(self) -> list[str]:
        """The files that should be there."""
        return [name for name in self.hashes if name.split("/")[0] not in self.freed]


@dataclass
class Manifest:
    target: Target | None = None
    fallback: Target | None = None
    """The job that the folder's results are from. They stay until the new job publishes its first."""
    records: dict[str, Record] = field(default_factory=dict)
    """By folder."""
    versions: dict[str, int] = field(default_factory=dict)
    """By folder, the version of the stage that wrote there, where that is not 1."""
    format: int = FORMAT

    @classmethod
    def parse(cls, values: dict[str, Any]) -> "Manifest":
        """Raises ValueError unless the values are as they were written."""
        if values.pop("hash") != _hash(values):
            raise ValueError("the hash does not match")
        target, fallback = (values[name] and Target.parse(values[name]) for name in ("target", "fallback"))
        records = {folder: Record(**record) for folder, record in values["records"].items()}
        return cls(target, fallback, records, values.get("versions", {}))

    def text(self) -> str:
        return json.dumps(vars(self) | {"hash": _hash(vars(self))}, default=vars)


def _hash(values: dict[str, Any]) -> str:
    return xxhash.xxh3_64(json.dumps(values, default=vars).encode()).hexdigest()
