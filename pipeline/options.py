"""The flags of `graphshoal run`, which are also the keywords of `graphshoal.run`. One line here adds both."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any, Literal, TypedDict, TypeVar, get_args, get_type_hints

File = str | PathLike[str]
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    metavar: str | None
    help: str
    setting: str | None = None
    """The setting that it stands for. An option that is named like a field of `Inputs` stands for that."""
    flag: str | None = None
    """Where Python's keyword cannot be the flag's name."""


class ColumnOptions(TypedDict, total=False):
    id_column: Annotated[
        str | None, Option("NAME", "The node id's column in the feature and label tables.", "ingest.id_column")
    ]
    source_column: Annotated[str | None, Option("NAME", "The edge table's column for one end.", "ingest.source_column")]
    target_column: Annotated[
        str | None, Option("NAME", "The edge table's column for the other end.", "ingest.target_column")
    ]
    weight_column: Annotated[
        str | None, Option("NAME", "The edge table's column for the weight.", "ingest.weight_column")
    ]


class InputOptions(TypedDict, total=False):
    dataset: Annotated[str | None, Option("NAME", "A public data set, like cora or papers100m, with its preset.")]
    edges: Annotated[File | None, Option("FILE", "The edges: a file, a folder, a glob or a URL.")]
    features: Annotated[File | None, Option("FILE", "A table with an id column, or a matrix with a row per node.")]
    source_features: Annotated[File | None, Option("FILE", "With two kinds of node, those of the first column.")]
    target_features: Annotated[File | None, Option("FILE", "With two kinds of node, those of the second column.")]
    bipartite: Annotated[
        bool | None,
        Option(None, "Whether each column of the edges has its own ids, as users and items do.", "ingest.bipartite"),
    ]
    labels: Annotated[File | None, Option("FILE", "Known classes. They only score the result.")]
    label_column: Annotated[
        str | None, Option("NAME", "The label's column. It never becomes a feature.", "ingest.label_column")
    ]
    name_column: Annotated[
        str | None,
        Option("NAME", "The nodes' names to show. [default: a column like name or title]", "summary.name_column"),
    ]
    repeats: Annotated[
        Literal["auto", "sum", "max", "once"] | None,
        Option(
            None,
            "The weight of a pair that several rows name. [default: auto, which adds up repeated rows]",
            "ingest.repeats",
        ),
    ]
    min_weight: Annotated[
        float | None, Option("X", "Leave out rows with a lower weight; 0 for negative ratings.", "ingest.min_weight")
    ]


class MethodOptions(TypedDict, total=False):
    k: Annotated[int | str | None, Option("N|auto|LOW..HIGH", "The number of clusters. [default: auto]", "cluster.k")]
    max_size: Annotated[
        int | None, Option("N", "Add a finest level whose clusters have at most so many nodes.", "levels.max_size")
    ]
    method: Annotated[
        Literal["s3gc", "segsc"] | None, Option(None, "[default: s3gc; segsc for features without edges]", "method")
    ]
    seed: Annotated[int | None, Option("N", "All randomness derives from it. [default: 0]", "seed")]
    from_run: Annotated[
        File | None,
        Option("DIR", "Update this earlier run: reuse its model and keep its cluster ids.", "update.earlier", "--from"),
    ]
    config: Annotated[File | None, Option("FILE", "A TOML file of settings, or a paper's, like paper/cora.")]


class ResourceOptions(TypedDict, total=False):
    memory: Annotated[str | int | None, Option("SIZE", "The budget, like 8GiB. [default: 3/4 of what is free]")]
    threads: Annotated[int | None, Option("N", "[default: every core]")]
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, Option(None, "Where models are trained. [default: auto]")]
    scheduler: Annotated[str | None, Option("ADDRESS", "A Dask cluster that shares the run folder's storage.")]


class StageOptions(TypedDict, total=False):
    stage: Annotated[str | None, Option("NAME", "Run only this stage.")]
    until: Annotated[str | None, Option("NAME", "Stop after this stage.")]
    redo: Annotated[str | None, Option("NAME", "Compute this stage and those after it again, even if finished.")]


class ResumeOptions(StageOptions, ResourceOptions):
    pass


class RunOptions(InputOptions, ColumnOptions, MethodOptions, ResumeOptions):
    pass


def declared(options: type) -> dict[str, tuple[Any, Option]]:
    """The type and the declaration of each of these options."""
    return {name: get_args(hint) for name, hint in get_type_hints(options, include_extras=True).items()}


def spelled_out(annotation: Callable[[str, Any, Option], Any] = lambda name, kind, option: kind) -> Callable[[F], F]:
    """Give a function with `**options: Unpack[...]` a signature that names each option, for `help` and for Typer."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *named, rest = signature.parameters.values()
        named += [
            inspect.Parameter(name, rest.KEYWORD_ONLY, default=None, annotation=annotation(name, kind, option))
            for name, (kind, option) in declared(get_args(rest.annotation)[0]).items()
        ]
        function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
        function.__annotations__ |= {parameter.name: parameter.annotation for parameter in named}
        return function

    return decorate
