"""The options that several commands share, and how their text becomes settings."""

import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from graphshoal.errors import InputError

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The run folder.")]
OutFile = Annotated[Path, option("FILE", "The file to write. Its ending picks the format.")]

Dataset = Annotated[str | None, option("NAME", "A public data set, like cora or papers100m, with its preset.")]
Edges = Annotated[str | None, option("FILE", "The edges: a file, a folder or a glob.")]
Features = Annotated[str | None, option("FILE", "A table with an id column, or a matrix with a row per node.")]
Labels = Annotated[str | None, option("FILE", "Known classes. They only score the result.")]

K = Annotated[str | None, option("N|auto|LOW..HIGH", "The number of clusters. [default: auto]", "-k")]
Method = Annotated[
    Literal["s3gc", "segsc"] | None, typer.Option(help="[default: s3gc; segsc for features without edges]")
]
Config = Annotated[Path | None, option("FILE", "A TOML file of settings.")]
Set = Annotated[list[str] | None, option("KEY=VALUE", "One setting, like train.epochs=5. Repeatable.", "--set")]
Seed = Annotated[int | None, option("N", "All randomness derives from it. [default: 0]")]

IdColumn = Annotated[str | None, option("NAME", "The node id's column in the feature and label tables.")]
SourceColumn = Annotated[str | None, option("NAME", "The edge table's column for one end.")]
TargetColumn = Annotated[str | None, option("NAME", "The edge table's column for the other end.")]
WeightColumn = Annotated[str | None, option("NAME", "The edge table's column for the weight.")]
LabelColumn = Annotated[str | None, option("NAME", "The label's column. It never becomes a feature.")]
Repeats = Annotated[
    Literal["auto", "sum", "max", "once"] | None,
    typer.Option(help="The weight of a pair that several rows name. [default: auto, which adds up repeated rows]"),
]
MinWeight = Annotated[float | None, option("X", "Leave out rows with a lower weight; 0 for negative ratings.")]

Memory = Annotated[str | None, option("SIZE", "The budget, like 8GiB. [default: 3/4 of what is free]")]
Threads = Annotated[int | None, option("N", "[default: every core]")]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where models are trained.")]
Scheduler = Annotated[str | None, option("ADDRESS", "A Dask cluster that shares the run folder's storage.")]


def count(text: str) -> Any:
    return typer.Option(metavar="N", parser=parse_count, help=text)


def parse_count(text: str) -> int:
    if match := re.fullmatch(r"(\d[\d_]*(?:\.\d+)?(?:e\d\d?)?)([kmb]?)", text.lower()):
        value = Decimal(match[1]) * _MULTIPLES[match[2]]
        if value == int(value):
            return int(value)
    raise typer.BadParameter(f"{text} is not a count. Write it like 50000, 40M or 1.1B.")


def parse_settings(changes: list[str]) -> dict[str, Any]:
    """Values are TOML, in which a bare word may stand for a string."""
    values: dict[str, Any] = {}
    for change in changes:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not (key and equals):
            raise InputError(f"--set {change} is not KEY=VALUE. Write it like --set train.epochs=5.")
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = text
    return values
