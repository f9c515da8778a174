"""The stages of each method: what each reads, and so when it must run again."""

import importlib
import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import reduce
from types import ModuleType
from typing import Any

import xxhash

from graphshoal.settings import Settings
from graphshoal.storage.artifacts.handles import (
    CHECKPOINTS,
    CLUSTERS_TABLE,
    DIFFUSED,
    EMBEDDINGS,
    FEATURES,
    LANDMARK_WEIGHTS,
    LEARNED,
    NEAREST_LANDMARKS,
    ONE_HOP,
    REPORT,
)

_FINGERPRINT_SCHEME = 1


@dataclass(frozen=True)
class Stage:
    """Its module has `run(context) -> StageResult` and `estimate(shape, settings, resources) -> Need`."""

    name: str
    needs: tuple[str, ...]
    """The stages whose artifacts and results it sees."""
    reads: tuple[str, ...] = ()
    """The settings that its result depends on."""
    continues: tuple[str, ...] = ()
    """Those of them that can change without its files being thrown away."""
    publishes: tuple[str, ...] = ()
    """Outputs that move up into the run folder once the stage is done."""
    bulk: tuple[str, ...] = ()
    """Large intermediates that can be freed, and are rebuilt if they are needed again."""
    derived: tuple[str, ...] = ()
    """Bulk that its other files decide. Rebuilt on another CPU it may round differently, which outdates nothing."""
    needs_bulk: tuple[str, ...] = ()
    """The bulk of earlier stages that it reads."""
    opens: tuple[str, ...] = ()
    """The user's inputs that it reads."""
    version: int = 1
    """Raised when the stage can no longer finish or repair the files that it used to write: it then starts afresh
    on them. A finished stage stands whatever its version, so later stages must go on reading what it wrote."""
    sees_all: bool = False
    """It describes the run, so it also sees the results of earlier stages that it does not need."""
    module_name: str = ""

    def module(self) -> ModuleType:
        return importlib.import_module(f"graphshoal.stages.{self.module_name or self.name}")


_INGEST = Stage("ingest", (), ("ingest",), opens=("edges", "features", "labels"))
_FEATURES = Stage(
    "features",
    ("ingest",),
    ("features", "method", "seed"),
    bulk=(FEATURES.name,),
    derived=(FEATURES.name,),
    opens=("features",),
)
_PROPAGATE = Stage(
    "propagate",
    ("ingest", "features"),
    ("propagate",),
    bulk=(ONE_HOP.name, DIFFUSED.name),
    needs_bulk=(FEATURES.name,),
    version=2,
)
_TRAIN = Stage(
    "train",
    ("ingest", "propagate"),
    ("walk", "train", "seed"),
    continues=("train.epochs", "train.placement", "train.gpu_batch_limit", "train.checkpoint_seconds"),
    bulk=(CHECKPOINTS.name, LEARNED.name),
    needs_bulk=(ONE_HOP.name, DIFFUSED.name),
)
_EMBED = Stage(
    "embed",
    ("ingest", "propagate", "train"),
    ("embed",),
    publishes=(EMBEDDINGS.name,),
    needs_bulk=(DIFFUSED.name, LEARNED.name),
    version=2,
)
_LANDMARKS = Stage(
    "landmarks",
    ("ingest", "features"),
    ("landmarks", "propagate", "seed"),
    bulk=(NEAREST_LANDMARKS.name, LANDMARK_WEIGHTS.name),
    needs_bulk=(FEATURES.name,),
)
_AUTOENCODE = Stage("autoencode", ("landmarks",), ("autoencode", "cluster", "seed"), needs_bulk=_LANDMARKS.bulk)
_ENCODE = replace(_EMBED, needs=("landmarks", "autoencode"), reads=(), needs_bulk=_LANDMARKS.bulk, module_name="encode")
_ANSWERS = (
    Stage("cluster", ("ingest", "embed"), ("cluster", "seed"), publishes=(CLUSTERS_TABLE.name,), version=2),
    Stage("evaluate", ("ingest", "embed", "cluster")),
    Stage("report", ("ingest", "features", "embed", "cluster", "evaluate"), publishes=(REPORT.name,), sees_all=True),
)
_REFINED = replace(_ANSWERS[0], needs=("ingest", "features", "propagate", "embed"), needs_bulk=(FEATURES.name,))
_CHAINS = {
    "s3gc": (_INGEST, _FEATURES, _PROPAGATE, _TRAIN, _EMBED, _REFINED, *_ANSWERS[1:]),
    "segsc": (_INGEST, _FEATURES, _LANDMARKS, _AUTOENCODE, _ENCODE, *_ANSWERS),
}


@dataclass(frozen=True)
class Step:
    """A stage of one job."""

    fingerprint: str
    folder: str


def stages(settings: Settings) -> tuple[Stage, ...]:
    if settings.method == "segsc" and settings.autoencode.width:  # then the embedding does not follow k
        any_k = replace(_AUTOENCODE, reads=("autoencode", "seed"))
        return tuple(any_k if stage is _AUTOENCODE else stage for stage in _CHAINS["segsc"])
    return _CHAINS[settings.method]


def spent(settings: Settings, to_run: Collection[str]) -> set[str]:
    """The bulk that the stages `to_run` do not read. What a new k would read is never spent."""
    readers = [stage for stage in stages(settings) if stage.name in to_run or "cluster" in stage.reads]
    bulk = {name for stage in stages(settings) for name in stage.bulk}
    return bulk.difference(*(stage.needs_bulk for stage in readers))


def steps(settings: Settings, data_digest: str) -> dict[str, Step]:
    """Each stage with its fingerprint, which covers its settings and what it is made from.

    Run folders hold these. Were one to change for the same job, as with a new setting or default, or other `needs`,
    every finished run would be computed again.
    """
    found: dict[str, Step] = {}
    for stage in stages(settings):
        values = settings.model_dump(mode="json")
        continued = [_take(values, name) for name in stage.continues]
        made_from = [data_digest, *(found[name].fingerprint for name in stage.needs)]
        lineage = _hash([stage.name, _FINGERPRINT_SCHEME, made_from, [values[name] for name in stage.reads]])
        found[stage.name] = Step(_hash([lineage, continued]), f"{stage.name}-{lineage}")
    return found


def _take(values: dict[str, Any], dotted: str) -> Any:
    *sections, name = dotted.split(".")
    return reduce(lambda section, key: section[key], sections, values).pop(name)


def _hash(value: Any) -> str:
    return xxhash.xxh3_64(json.dumps(value, sort_keys=True).encode()).hexdigest()
