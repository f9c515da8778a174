"""The job of an update: the earlier run's settings, but for the few that may differ."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphshoal.errors import InputError
from graphshoal.settings import Settings
from graphshoal.settings.section import dotted
from graphshoal.storage.paths import local
from graphshoal.storage.run.predecessor import digest, open_predecessor

_LEARNED = ("method", "features", "propagate", "walk", "train", "embed", "landmarks", "autoencode", "cluster")
"""The settings that made what an update reuses."""


def inherited(asked: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted settings: those that were asked for, over the earlier run's."""
    from graphshoal.stages.ingest.released import released_flags

    if not isinstance(path := asked["update.earlier"], str | os.PathLike) or not os.fspath(path):
        raise InputError(f"An update starts from the path of a run folder, and {path!r} is none.")
    earlier = open_predecessor(str(local(path)))
    settings, ingested = earlier.job.settings, earlier.results.ingest
    if ingested.repeats is None and ingested.shape.entries:
        settings = settings.model_copy(update={"ingest": released_flags(settings.ingest, ingested)})
    values = dotted(settings.model_dump(mode="json"))
    if values["ingest.bipartite"] is None and ingested.shape.entries:
        values["ingest.bipartite"] = bool(ingested.shape.sources)
    return {**values, **asked, "update.earlier": str(earlier.root), "update.digest": digest(earlier)}


def require_same_model(settings: Settings) -> None:
    assert settings.update.earlier
    before = dotted(open_predecessor(settings.update.earlier).job.settings.model_dump())
    for key, value in dotted(settings.model_dump()).items():
        if key.partition(".")[0] in _LEARNED and value != before[key]:
            raise InputError(
                f"An update reuses what the earlier run learned with {key} = {before[key]!r}, so that cannot become "
                f"{value!r}. Leave it as it was, or start a fresh run."
            )


def require_apart(folder: Path, settings: Settings) -> None:
    if (earlier := settings.update.earlier) and folder.resolve().is_relative_to(Path(earlier).resolve()):
        raise InputError(f"An update only reads {earlier}, so it cannot be written there. Use another --out.")
