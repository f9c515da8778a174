"""A stage's fingerprint covers the data and every setting that its result depends on.

It hashes what `format1` lists, and beyond that only settings that differ from their defaults. So a new setting,
stage or need changes no fingerprint until a user gives it a value.
"""

import json
from collections.abc import Mapping
from typing import Any

import xxhash

from graphshoal.pipeline import chain, format1
from graphshoal.settings import Settings
from graphshoal.settings.section import dotted
from graphshoal.storage.run.manifest import Step

_SCHEME = 1


def steps(settings: Settings, data_digest: str, kept: Mapping[str, Step] = {}) -> dict[str, Step]:
    """Each stage's fingerprint and folder. The stages in `kept` keep theirs."""
    given, defaults = dotted(settings.model_dump(mode="json")), dotted(type(settings)().model_dump(mode="json"))
    changed = {key: value for key, value in given.items() if value != defaults[key]}
    first_values = {key: given.get(key, default) for key, default in dotted(format1.DEFAULTS).items()}
    first_stages, made_from = {} if settings.update.earlier else format1.stages(settings), chain.made_from(settings)
    found: dict[str, Step] = {}
    hashed: dict[str, set[str]] = {}
    for stage in chain.stages(settings):
        first, sources = first_stages.get(stage.name, format1.Hashed()), made_from[stage.name]
        hashed[stage.name] = set(_under(first_values, *first.reads)).union(*(hashed[name] for name in first.needs))
        reads = [name for source in (*sources, stage) for name in source.reads]
        added = {key: value for key, value in _under(changed, *reads).items() if key not in hashed[stage.name]}
        if stage.describes:
            added |= {source.name: "added" for source in sources if source.name not in first_stages}
            added |= {"version": stage.version} if stage.version > 1 else {}
        continued = [first_values[key] for key in first.continues]
        continued += [{key: added.pop(key)} for key in stage.continues if key in added]
        fixed = {key: value for key, value in first_values.items() if key not in first.continues}
        needs = [data_digest, *(found[name].fingerprint for name in first.needs)]
        parts = [stage.name, _SCHEME, needs, [_section(fixed, name) for name in first.reads]]
        lineage = _hash([*parts, added] if added else parts)
        found[stage.name] = kept.get(stage.name) or Step(_hash([lineage, continued]), f"{stage.name}-{lineage}")
    return found


def _under(values: dict[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in names or key.partition(".")[0] in names}


def _section(values: dict[str, Any], name: str) -> Any:
    return values.get(name, {key.partition(".")[2]: value for key, value in _under(values, name).items()})


def _hash(value: Any) -> str:
    return xxhash.xxh3_64(json.dumps(value, sort_keys=True).encode()).hexdigest()
