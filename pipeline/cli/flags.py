"""The options that several commands share, and how their text becomes settings."""

import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from graphshoal.errors import InputError
from graphshoal.pipeline.options import Option, ResourceOptions, declared, spelled_out
from graphshoal.storage.paths import named

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def option(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def parse_folder(text: str) -> Path:
    try:
        return Path(named(text, "it"))
    except InputError as error:
        raise typer.BadParameter(str(error)) from None


Folder = Annotated[Path, typer.Argument(metavar="DIR", parser=parse_folder, help="The run folder.")]
OutFile = Annotated[str, option("FILE", "The file or URL to write. Its ending picks the format.")]

Set = Annotated[list[str] | None, option("KEY=VALUE", "One setting, like train.epochs=5. Repeatable.", "--set")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]


def _flag(name: str, kind: Any, declaration: Option) -> Any:
    """Where Python takes several types, the command line takes text."""
    typed = str | None if str in get_args(kind) else kind
    flag = f"-{name}" if len(name) == 1 else declaration.flag
    return Annotated[typed, option(declaration.metavar, declaration.help, *filter(None, [flag]))]


with_options = spelled_out(_flag)
"""Gives a command a flag for each of its `**options`."""

Memory = Annotated[str | None, option("SIZE", declared(ResourceOptions)["memory"][1].help)]
Threads = Annotated[int | None, option("N", declared(ResourceOptions)["threads"][1].help)]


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
