"""Write settings.md from the settings classes: `python docs/make_settings.py`."""

import json
from pathlib import Path

from pydantic import BaseModel

from graphshoal.settings import Settings

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

<!-- Written by docs/make_settings.py from the classes in src/graphshoal/settings. -->

The defaults need no tuning. A data set's preset overrides them, a `--config` file overrides that, and `--set` and the
other flags come last. Unknown keys are refused. After a change, a run repeats only the stages that it affects.

| where | how |
| --- | --- |
| command line | `--set train.epochs=5`, as often as needed; the value is TOML or a bare word |
| TOML file | `epochs = 5` under `[train]` |
| Python | `settings={"train.epochs": 5}` |

Memory, threads and the device are [resources](cli.md#resources), and no part of the settings.
"""
KINDS = {"integer": "whole number", "string": "text", "boolean": "true, false", "number": "number"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<", "multipleOf": "in steps of"}


def allowed(schema):
    if "anyOf" in schema:
        return "; ".join(allowed(option) for option in schema["anyOf"] if option.get("type") != "null")
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return ", ".join(f"`{choice}`" for choice in choices)
    if schema["type"] == "array":
        return f"list of: {allowed(schema['items'])}"
    bounds = [f"{sign} {schema[key]}" for key, sign in BOUNDS.items() if key in schema]
    return " ".join([KINDS[schema["type"]], ", ".join(bounds)]).strip()


def table(title, section):
    rows = [f"## {title}", "", "| key | default | values | meaning |", "| --- | --- | --- | --- |"]
    schemas = type(section).model_json_schema()["properties"]
    for name, value in section:
        if not isinstance(value, BaseModel):
            key = name if isinstance(section, Settings) else f"{title}.{name}"
            default = "unset" if value is None else f"`{json.dumps(value)}`"
            meaning = " ".join(schemas[name]["description"].split()).replace("|", "\\|")
            rows.append(f"| `{key}` | {default} | {allowed(schemas[name])} | {meaning} |")
    return "\n".join(rows) + "\n"


def page():
    sections = [table(name, value) for name, value in Settings() if isinstance(value, BaseModel)]
    return "\n".join([INTRODUCTION, table("The whole run", Settings()), *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
