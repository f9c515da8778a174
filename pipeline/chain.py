"""The stages in order: what each reads and writes, and so when it must run again.

To add a stage, declare it in `_STAGES`, name it in the `needs` of the stages that read its files, and write its
module. Finished work in existing run folders stands, and `resume` adds the new stage to them.
"""

import importlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from types import ModuleType

from graphshoal.settings import Settings
from graphshoal.settings.inputs import FEATURE_ROLES
from graphshoal.storage.artifacts.handles import (
    CARRIED_EMBEDDINGS,
    CHANGES_TABLE,
    CHECKPOINTS,
    CLUSTERS_TABLE,
    DIFFUSED,
    EMBEDDINGS,
    FEATURES,
    LANDMARK_WEIGHTS,
    LEARNED,
    LEVELS_TABLE,
    METRICS,
    NEAREST_LANDMARKS,
    ONE_HOP,
    REPORT,
    SUMMARY_TABLE,
    WORDS,
    Artifact,
)


@dataclass(frozen=True)
class Stage:
    """Its module has `run(context) -> StageResult` and `estimate(shape, settings, resources) -> Need`."""

    name: str
    needs: tuple[str, ...] = ()
    """The earlier stages whose artifacts and results it sees."""
    reads: tuple[str, ...] = ()
    """The settings that its result depends on: whole sections such as `train`, or single ones such as `cluster.k`."""
    continues: tuple[str, ...] = ()
    """Those settings that can change without its files being thrown away."""
    opens: tuple[str, ...] = ()
    """The user's inputs that it reads."""
    consults: tuple[str, ...] = ()
    """Inputs that it reads if they are still as they were. Otherwise its context lacks them, and it does without."""
    publishes: tuple[Artifact, ...] = ()
    """Outputs, which move up into the run folder itself. The stage need not write all of them in every run."""
    intermediates: tuple[Artifact, ...] = ()
    """Large artifacts that can be freed, and are rebuilt if they are needed again."""
    recomputable: tuple[Artifact, ...] = ()
    """Intermediates that follow from this stage's other files. Rebuilding them does not invalidate later stages,
    even if another CPU rounds them differently."""
    needs_intermediates: tuple[Artifact, ...] = ()
    """The intermediates of earlier stages that it reads."""
    version: int = 1
    """Raise it when the method changes. Unfinished or damaged work of another version starts afresh. Finished work
    stands until the user asks for `--redo`, so later stages must go on reading what older versions wrote."""
    describes: bool = False
    """It is cheap and only describes the run. It sees the results of all earlier stages, and is made again when
    its version is raised or a stage is added before it."""
    method: str | None = None
    """The only method that has this stage."""
    module_name: str = ""

    def module(self) -> ModuleType:
        return importlib.import_module(f"graphshoal.stages.{self.module_name or self.name}")


_LANDMARK_CODES = (NEAREST_LANDMARKS, LANDMARK_WEIGHTS)
_STAGES = (
    Stage("ingest", reads=("ingest",), opens=("edges", *FEATURE_ROLES, "labels"), version=2),
    Stage(
        "features",
        needs=("ingest",),
        reads=("features", "method", "seed"),
        opens=tuple(FEATURE_ROLES),
        intermediates=(FEATURES, WORDS),
        recomputable=(FEATURES, WORDS),
    ),
    Stage(
        "propagate",
        method="s3gc",
        needs=("ingest", "features"),
        reads=("propagate",),
        intermediates=(ONE_HOP, DIFFUSED),
        needs_intermediates=(FEATURES,),
        version=2,
    ),
    Stage(
        "train",
        method="s3gc",
        needs=("ingest", "features", "propagate"),
        reads=("walk", "train", "seed"),
        continues=("train.epochs", "train.placement", "train.gpu_batch_limit", "train.checkpoint_seconds"),
        intermediates=(CHECKPOINTS, LEARNED),
        needs_intermediates=(FEATURES, ONE_HOP, DIFFUSED),
        version=2,
    ),
    Stage(
        "embed",
        method="s3gc",
        needs=("ingest", "propagate", "train"),
        reads=("embed",),
        publishes=(EMBEDDINGS,),
        needs_intermediates=(DIFFUSED, LEARNED),
        version=2,
    ),
    Stage(
        "landmarks",
        method="segsc",
        needs=("ingest", "features"),
        reads=("landmarks", "propagate", "seed"),
        intermediates=_LANDMARK_CODES,
        needs_intermediates=(FEATURES,),
    ),
    Stage(
        "autoencode",
        method="segsc",
        needs=("landmarks",),
        reads=("autoencode", "cluster.k", "seed"),
        needs_intermediates=_LANDMARK_CODES,
    ),
    Stage(
        "embed",
        method="segsc",
        module_name="encode",
        needs=("landmarks", "autoencode"),
        publishes=(EMBEDDINGS,),
        needs_intermediates=_LANDMARK_CODES,
        version=2,
    ),
    Stage("communities", method="s3gc", needs=("ingest", "features", "train", "embed"), reads=("seed",)),
    Stage("communities", method="segsc", needs=("ingest", "features", "embed"), reads=("seed",)),
    Stage(
        "cluster",
        needs=("ingest", "features", "embed", "communities"),
        reads=("cluster", "seed"),
        publishes=(CLUSTERS_TABLE,),
        needs_intermediates=(FEATURES, WORDS),
        version=3,
    ),
    Stage(
        "levels",
        needs=("ingest", "features", "embed", "communities", "cluster"),
        reads=("levels", "seed"),
        publishes=(LEVELS_TABLE,),
    ),
    Stage("evaluate", needs=("ingest", "embed", "cluster", "levels"), publishes=(METRICS,), describes=True),
    Stage(
        "summary",
        needs=("ingest", "features", "embed", "cluster", "levels", "evaluate"),
        reads=("summary", "seed"),
        consults=tuple(FEATURE_ROLES),
        publishes=(SUMMARY_TABLE,),
        describes=True,
    ),
    Stage("report", needs=("ingest", "levels", "summary"), publishes=(REPORT,), describes=True),
)

_UPDATE_STAGES = (
    _STAGES[0],
    Stage(
        "carry", module_name="update.carry", needs=("ingest",), reads=("update.digest",),
        intermediates=(CARRIED_EMBEDDINGS,),
    ),
    replace(_STAGES[1], module_name="update.features", needs=("ingest", "carry")),
    Stage(
        "embed", module_name="update.embed", needs=("ingest", "carry", "features"), publishes=(EMBEDDINGS,),
        needs_intermediates=(CARRIED_EMBEDDINGS, FEATURES),
    ),
    Stage(
        "follow", module_name="update.follow", needs=("ingest", "carry", "features", "embed"),
        reads=("update.odds", "levels", "seed"), publishes=(CHANGES_TABLE,), needs_intermediates=(FEATURES, WORDS),
    ),
    Stage(
        "cluster", module_name="update.cluster", needs=("ingest", "carry", "embed", "follow"),
        publishes=(CLUSTERS_TABLE,),
    ),
    Stage(
        "levels", module_name="update.levels", needs=("ingest", "features", "embed", "follow"),
        publishes=(LEVELS_TABLE,),
    ),
    *(stage for stage in _STAGES[:-1] if stage.describes),
    replace(_STAGES[-1], needs=(*_STAGES[-1].needs, "follow")),
)  # fmt: skip
"""Of a run that starts from an earlier one, by either method."""

OUTPUTS = tuple(dict.fromkeys(output.name for stage in _STAGES for output in stage.publishes))


def stages(settings: Settings) -> tuple[Stage, ...]:
    if settings.update.earlier:
        return _UPDATE_STAGES
    return tuple(
        # With a width of its own, the autoencoder does not depend on k.
        replace(stage, reads=tuple(name for name in stage.reads if name != "cluster.k"))
        if stage.name == "autoencode" and settings.autoencode.width
        else stage
        for stage in _STAGES
        if stage.method in (None, settings.method)
    )


def made_from(settings: Settings) -> dict[str, list[Stage]]:
    """For each stage, the earlier ones that its result depends on, directly or not."""
    found: dict[str, list[Stage]] = {}
    earlier: list[Stage] = []
    for stage in stages(settings):
        names = {*stage.needs, *(source.name for name in stage.needs for source in found[name])}
        found[stage.name] = [source for source in earlier if stage.describes or source.name in names]
        earlier.append(stage)
    return found


def dependents(settings: Settings, names: Collection[str]) -> list[str]:
    """The stages whose results depend on one of these."""
    return [name for name, sources in made_from(settings).items() if any(source.name in names for source in sources)]


def spent(settings: Settings, to_run: Collection[str]) -> set[str]:
    """The names of the intermediates that neither the stages `to_run` nor a new k would read."""
    chain = stages(settings)
    reading_k = [stage.name for stage in chain if {"cluster", "cluster.k"}.intersection(stage.reads)]
    readers = {*to_run, *reading_k, *dependents(settings, reading_k)}
    read = {artifact for stage in chain if stage.name in readers for artifact in stage.needs_intermediates}
    return {artifact.name for stage in chain for artifact in stage.intermediates if artifact not in read}
