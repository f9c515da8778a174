"""From what the user typed to a checked job: defaults, then the preset, the TOML file and single overrides."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from graphshoal.errors import InputError
from graphshoal.pipeline import updates
from graphshoal.pipeline.options import ResourceOptions, RunOptions, declared
from graphshoal.pipeline.presets import paper_configs, preset
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Job, Settings
from graphshoal.settings.section import dotted
from graphshoal.storage import staging
from graphshoal.storage.paths import local, named
from graphshoal.storage.remote import urls
from graphshoal.storage.run.earlier_run import embedding_path


def job_from(options: RunOptions, settings: Mapping[str, Any]) -> Job:
    """An option wins over the setting that it stands for."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    inputs = Inputs(**{role: path_of(role, given[role]) for role in Inputs.model_fields if role in given})
    flagged = {
        option.setting: given[name]
        for name, (_, option) in declared(RunOptions).items()
        if option.setting and name in given
    }
    config = local(path_of("config", given["config"])) if "config" in given else None
    return make_job(inputs, config, dotted(settings) | flagged)


def path_of(role: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(
            f"{role} is a {type(value).__name__}, not a file, folder or glob. For data in memory, use S3GC or SEGSC."
        )
    return named(value, f"--{role.replace('_', '-')}")


def resources_from(options: ResourceOptions) -> Resources:
    device = options.get("device") or "auto"
    return Resources.resolve(options.get("memory"), options.get("threads"), device, options.get("scheduler"))


def make_job(inputs: Inputs, config: Path | None = None, overrides: Mapping[str, Any] | None = None) -> Job:
    """`overrides` has dotted keys, such as `train.epochs`."""
    paths = {role: staging.source_name(path) for role, path in inputs.sources().items()}
    if inputs.dataset and paths:
        raise InputError(f"Give --dataset or your own files, not --dataset with --{next(iter(paths))}.")
    if not (inputs.dataset or inputs.edges or inputs.features):
        raise InputError("There is nothing to cluster. Give --dataset, --edges or --features.")
    chosen = preset(inputs.dataset) if inputs.dataset else {"method": "s3gc" if inputs.edges else "segsc"}
    if inputs.features and (embedding := embedding_path(paths["features"])):
        paths["features"], chosen["features.scaling"] = str(embedding), "none"
    from_file = dotted(_read_toml(config)) if config else {}
    asked = from_file | dotted(overrides or {})
    values = updates.inherited(asked) if asked.get("update.earlier") is not None else chosen | asked
    known = dotted(Settings().model_dump())

    def place(key: str) -> str:
        return f"{config}: " if key in from_file else ""

    nested: dict[str, Any] = {}
    for key, value in values.items():
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else "docs/settings.md lists them."
            raise InputError(f"{place(key)}{key} is not a setting. {hint}")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        settings = Settings.model_validate(nested)
    except ValidationError as error:
        where = error.errors()[0]["loc"][:2]
        key = ".".join(map(str, where))
        reasons = dict.fromkeys(
            problem["msg"].removeprefix("Value error, ") for problem in error.errors() if problem["loc"][:2] == where
        )
        given = f" cannot be {values[key]!r}" if key in values else ""
        raise InputError(f"{place(key)}{key}{given}: {'; or '.join(reasons)}.") from None
    if settings.update.earlier:
        updates.require_same_model(settings)
    if settings.method == "s3gc" and not (inputs.dataset or inputs.edges):
        raise InputError("S3GC needs a graph. Give --edges, or use --method segsc.")
    if sided := [role.replace("_", "-") for role in ("source_features", "target_features") if role in paths]:
        if not inputs.edges or settings.ingest.bipartite is False:
            raise InputError(f"--{sided[0]} is for two kinds of node: give --edges, and no --no-bipartite.")
        if sided[1:] and inputs.features not in (None, "none"):
            raise InputError("Both sides have their features already, so leave out --features.")
    absolute = {role: path if urls.is_url(path) else str(Path(path).absolute()) for role, path in paths.items()}
    return Job(inputs=_completed(inputs, absolute, settings.ingest.label_column), settings=settings)


def _completed(typed: Inputs, paths: dict[str, str], label_column: str | None) -> Inputs:
    """A graph file or an .h5ad brings its own features and labels, unless others are given or `--features none`."""
    inputs, is_bare = typed.model_copy(update=paths), typed.features == "none" and bool(typed.edges)
    features = None if is_bare else inputs.features
    is_bare = is_bare or bool(typed.source_features or typed.target_features)
    if not features and not is_bare and inputs.edges and staging.holds_nodes(inputs.edges):
        features = inputs.edges
    holder, labels = features or inputs.edges, inputs.labels
    if not labels and label_column not in (None, "none") and holder and staging.holds_nodes(holder):
        labels = holder
    return inputs.model_copy(update={"features": features, "labels": labels})


def _read_toml(path: Path) -> dict[str, Any]:
    if path.parent == Path("paper") and not path.is_file():
        if path.as_posix() not in (shipped := paper_configs()):
            raise InputError(f"--config {path} is no file. The papers' configurations are {', '.join(shipped)}.")
        path = shipped[path.as_posix()]
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}") from None
