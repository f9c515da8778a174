"""The command line. Each command imports what it needs, so that `--help` and `status` answer at once."""

import gc
import io
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, Unpack

import typer

from graphshoal import progress
from graphshoal.errors import GraphshoalError, InputError
from graphshoal.pipeline.cli import flags, running
from graphshoal.pipeline.options import ColumnOptions, ResourceOptions, ResumeOptions, RunOptions
from graphshoal.storage.remote.urls import without_secrets

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(
    help="Cluster graphs with node features, from a thousand edges to billions, on one machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"graphshoal {version('graphshoal')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command("plan", short_help="Print each stage's memory, disk and time. Runs nothing.")
@app.command(short_help="Cluster a data set or your own files.")
@flags.with_options
def run(
    context: typer.Context,
    out: Annotated[Path | None, typer.Option(metavar="DIR", parser=flags.parse_folder, help="The run folder.")] = None,
    changes: flags.Set = None,
    as_json: flags.Json = False,
    **options: Unpack[RunOptions],
) -> None:
    """`run` clusters the input, and reuses whatever the run folder already holds. `plan` takes the same
    arguments, and only prints what the run would need."""
    from graphshoal.pipeline.jobs import job_from, resources_from

    if out is None and context.info_name == "run":
        raise InputError("--out is missing. Name a folder for the results, like --out runs/first.")
    job = job_from(options, flags.parse_settings(changes or []))
    if out is None or context.info_name == "plan":
        running.show_plan(job, resources_from(options), out, as_json)
    else:
        running.run(out, job, options, as_json)


@app.command()
@flags.with_options
def resume(folder: flags.Folder, as_json: flags.Json = False, **options: Unpack[ResumeOptions]) -> None:
    """Finish a run, and rebuild whatever is missing or damaged."""
    running.run(folder, None, options, as_json)


@app.command()
@flags.with_options
def stage(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A stage, as `status` lists them.")],
    folder: flags.Folder,
    **options: Unpack[ResourceOptions],
) -> None:
    """Run one stage, on this machine or another."""
    running.run(folder, None, {**options, "stage": name, "until": None, "redo": None})


@app.command()
def status(folder: flags.Folder, as_json: flags.Json = False) -> None:
    """List a run's stages, and which of them are done."""
    running.show_status(folder, as_json)


@app.command()
def verify(folder: flags.Folder) -> None:
    """Check every file of a run against its hash."""
    from graphshoal.pipeline import upkeep
    from graphshoal.pipeline.status import resume_command

    if damaged := upkeep.verify(folder):
        print(*(f"missing or damaged: {name}" for name in damaged), sep="\n")
        raise GraphshoalError(f"{folder} is damaged. `{resume_command(folder)}` rebuilds these files.")
    print(f"Every file in {folder} is intact.")


@app.command()
def report(folder: flags.Folder, memory: flags.Memory = None, threads: flags.Threads = None) -> None:
    """Write report.html, if the run lacks it."""
    running.run(folder, None, {"memory": memory, "threads": threads, "stage": "report"})


@app.command()
@flags.with_options
def assign(
    folder: flags.Folder,
    out: flags.OutFile,
    edges: Annotated[str | None, typer.Option(metavar="FILE", help="Edges of the new nodes.")] = None,
    features: Annotated[str | None, typer.Option(metavar="FILE", help="Features of the new nodes.")] = None,
    source_features: Annotated[str | None, typer.Option(metavar="FILE", help="Those of new sources.")] = None,
    target_features: Annotated[str | None, typer.Option(metavar="FILE", help="Those of new targets.")] = None,
    memory: flags.Memory = None,
    threads: flags.Threads = None,
    **columns: Unpack[ColumnOptions],
) -> None:
    """Place new nodes in a run's clusters, without retraining."""
    from graphshoal.pipeline.api.runs import open_run

    placed = open_run(folder).assign(
        edges=edges,
        features=features,
        source_features=source_features,
        target_features=target_features,
        out=out,
        memory=memory,
        threads=threads,
        **columns,
    )
    print(f"{len(placed):,} new nodes placed: {without_secrets(out)}")


@app.command()
def export(
    folder: flags.Folder,
    out: flags.OutFile,
    what: Annotated[
        Literal["clusters", "levels", "summary", "embeddings"], typer.Option(help="What to write.")
    ] = "clusters",
) -> None:
    """Write clusters or embeddings by id, as Parquet, CSV, npy, GEXF, GraphML or h5ad."""
    from graphshoal.pipeline.api.runs import open_run

    print(*open_run(folder).export(out, what), sep="\n")


@app.command()
def clean(folder: flags.Folder) -> None:
    """Free the disk that a finished run's intermediate files take."""
    from graphshoal.pipeline import upkeep

    print(f"Freed {progress.size(upkeep.clean(folder))} in {folder}.")


@app.command()
def synth(
    out: Annotated[
        Path, typer.Option(metavar="DIR", parser=flags.parse_folder, help="The folder for the generated files.")
    ],
    nodes: Annotated[int, flags.count("How many nodes, like 50000 or 40M.")],
    edges: Annotated[int | None, flags.count("How many distinct edges, like 1.1B. Degrees follow a power law.")] = None,
    features: Annotated[int, flags.option("D", "Gaussian features of each node; 0 for none.")] = 64,
    k: Annotated[int, flags.option("K", "Planted clusters.", "-k")] = 10,
    within: Annotated[float, flags.option("SHARE", "The share of edges inside a cluster.")] = 0.55,
    nested: Annotated[bool, typer.Option("--nested", help="Plant nested communities instead of K clusters.")] = False,
    sizes: Annotated[
        str, flags.option("LIST", "With --nested: the nodes of a community, then the communities of each parent.")
    ] = "20..200,30,30",
    shares: Annotated[
        str, flags.option("LIST", "With --nested: the share of edges drawn inside each of those levels.")
    ] = "0.45,0.2,0.2",
    exponent: Annotated[
        float | None, flags.option("X", "Of the degrees' power law. [default: 2.5; with --nested, even degrees]")
    ] = None,
    hub: Annotated[int | None, flags.count("The neighbours of one giant node.")] = None,
    p: Annotated[
        float | None, flags.option("P", "Instead of --edges: the chance of an edge in a cluster.", "--p")
    ] = None,
    q: Annotated[float | None, flags.option("Q", "With --p: the chance of an edge between clusters.", "--q")] = None,
    sigma_c: Annotated[float, flags.option("X", "The spread of the clusters' feature centres.")] = 0.4,
    sigma: Annotated[float, flags.option("X", "The spread of features about their centre.")] = 1.5,
    half: Annotated[bool, typer.Option("--half", help="Store features as float16.")] = False,
    seed: Annotated[int, flags.option("N", "All randomness derives from it.")] = 0,
    threads: flags.Threads = None,
) -> None:
    """Generate a graph with features and planted clusters."""
    from graphshoal.pipeline.cli.synth import synthesize, synthesize_nested
    from graphshoal.storage.paths import local

    if nested and (p is not None or q is not None):
        raise InputError("--p and --q are for the flat block model. With --nested, give --edges.")
    shared: dict[str, Any] = {"seed": seed, "threads": threads, "hub": hub or 0, "half": half}
    shared |= {"sigma_c": sigma_c, "sigma": sigma} | ({} if exponent is None else {"exponent": exponent})
    if nested:
        inputs = synthesize_nested(local(out), nodes, edges, features, sizes=sizes, shares=shares, **shared)
    else:
        inputs = synthesize(local(out), nodes, edges, features, k, within=within, p=p, q=q, **shared)
    files = [part for flag, path in inputs if path for part in (f"--{flag}", path)]
    given_k = [] if nested else ["-k", str(k)]
    print("Cluster it with:\n ", shlex.join(["graphshoal", "run", *files, *given_k, "--out", f"{out}-run"]))


def main() -> None:
    # The libraries are a million lasting objects, which the collector would walk again and again as they load.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for what its encoding lacks
    try:
        with progress.shown():
            app(prog_name="graphshoal")
    except (GraphshoalError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, GraphshoalError) else 1)
    finally:
        gc.freeze()  # and several times more at exit
