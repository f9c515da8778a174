"""The command line. Each command imports what it needs, so that `--help` and `status` answer at once."""

import gc
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from graphshoal import progress
from graphshoal.errors import GraphshoalError, InputError
from graphshoal.pipeline.cli import flags

if TYPE_CHECKING:
    from graphshoal.resources import Resources
    from graphshoal.settings import Job

_INTERRUPTED = 128 + signal.SIGINT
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
def run(
    context: typer.Context,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.")] = None,
    dataset: flags.Dataset = None,
    edges: flags.Edges = None,
    features: flags.Features = None,
    labels: flags.Labels = None,
    k: flags.K = None,
    method: flags.Method = None,
    config: flags.Config = None,
    changes: flags.Set = None,
    seed: flags.Seed = None,
    id_column: flags.IdColumn = None,
    source_column: flags.SourceColumn = None,
    target_column: flags.TargetColumn = None,
    weight_column: flags.WeightColumn = None,
    label_column: flags.LabelColumn = None,
    repeats: flags.Repeats = None,
    min_weight: flags.MinWeight = None,
    stage: Annotated[str | None, typer.Option(metavar="NAME", help="Run only this stage.")] = None,
    until: Annotated[str | None, typer.Option(metavar="NAME", help="Stop after this stage.")] = None,
    memory: flags.Memory = None,
    threads: flags.Threads = None,
    device: flags.Device = "auto",
    scheduler: flags.Scheduler = None,
) -> None:
    """`run` clusters the input, and reuses whatever the run folder already holds. `plan` takes the same
    arguments, and only prints what the run would need."""
    from graphshoal.pipeline.jobs import make_job
    from graphshoal.resources import Resources
    from graphshoal.settings import Inputs

    if out is None and context.info_name == "run":
        raise InputError("--out is missing. Name a folder for the results, like --out runs/first.")
    if stage and until:
        raise InputError("Give --stage or --until, not both.")
    named = {
        "cluster.k": k,
        "method": method,
        "seed": seed,
        "ingest.id_column": id_column,
        "ingest.source_column": source_column,
        "ingest.target_column": target_column,
        "ingest.weight_column": weight_column,
        "ingest.label_column": label_column,
        "ingest.repeats": repeats,
        "ingest.min_weight": min_weight,
    }
    overrides = flags.parse_settings(changes or [])
    overrides |= {key: value for key, value in named.items() if value is not None}
    resources = Resources.resolve(memory, threads, device, scheduler)
    job = make_job(Inputs(dataset=dataset, edges=edges, features=features, labels=labels), config, overrides)
    if out is None or context.info_name == "plan":
        from graphshoal.pipeline.plan import describe

        print(describe(job, resources, out))
    else:
        _run(out, job, resources, until=until, only=stage)


@app.command()
def resume(
    folder: flags.Folder,
    memory: flags.Memory = None,
    threads: flags.Threads = None,
    device: flags.Device = "auto",
    scheduler: flags.Scheduler = None,
) -> None:
    """Finish a run, and rebuild whatever is missing or damaged."""
    from graphshoal.resources import Resources

    _run(folder, None, Resources.resolve(memory, threads, device, scheduler))


@app.command()
def stage(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A stage, as `status` lists them.")],
    folder: flags.Folder,
    memory: flags.Memory = None,
    threads: flags.Threads = None,
    device: flags.Device = "auto",
    scheduler: flags.Scheduler = None,
) -> None:
    """Run one stage, on this machine or another."""
    from graphshoal.resources import Resources

    _run(folder, None, Resources.resolve(memory, threads, device, scheduler), only=name)


@app.command()
def status(folder: flags.Folder) -> None:
    """List a run's stages, and which of them are done."""
    from graphshoal.pipeline import upkeep

    print(upkeep.status(folder))


@app.command()
def verify(folder: flags.Folder) -> None:
    """Check every file of a run against its hash."""
    from graphshoal.pipeline import upkeep

    if damaged := upkeep.verify(folder):
        print(*(f"missing or damaged: {name}" for name in damaged), sep="\n")
        raise GraphshoalError(f"{folder} is damaged. `{_resume_command(folder)}` rebuilds these files.")
    print(f"Every file in {folder} is intact.")


@app.command()
def report(folder: flags.Folder, memory: flags.Memory = None, threads: flags.Threads = None) -> None:
    """Write report.html, if the run lacks it."""
    from graphshoal.resources import Resources

    _run(folder, None, Resources.resolve(memory, threads), only="report")


@app.command()
def assign(
    folder: flags.Folder,
    out: flags.OutFile,
    edges: Annotated[str | None, typer.Option(metavar="FILE", help="Edges of the new nodes.")] = None,
    features: Annotated[str | None, typer.Option(metavar="FILE", help="Features of the new nodes.")] = None,
    id_column: flags.IdColumn = None,
    source_column: flags.SourceColumn = None,
    target_column: flags.TargetColumn = None,
    weight_column: flags.WeightColumn = None,
    memory: flags.Memory = None,
    threads: flags.Threads = None,
) -> None:
    """Place new nodes in a run's clusters, without retraining."""
    from graphshoal.pipeline.api.runs import open_run

    placed = open_run(folder).assign(
        edges=edges,
        features=features,
        out=out,
        id_column=id_column,
        source_column=source_column,
        target_column=target_column,
        weight_column=weight_column,
        memory=memory,
        threads=threads,
    )
    print(f"{len(placed):,} new nodes placed: {out}")


@app.command()
def export(
    folder: flags.Folder,
    out: flags.OutFile,
    what: Annotated[Literal["clusters", "embeddings"], typer.Option(help="What to write.")] = "clusters",
) -> None:
    """Write clusters or embeddings by id, as Parquet, CSV or npy."""
    from graphshoal.pipeline.api.runs import open_run

    print(*open_run(folder).export(out, what), sep="\n")


@app.command()
def clean(folder: flags.Folder) -> None:
    """Free the disk that a finished run's intermediate files take."""
    from graphshoal.pipeline import upkeep

    print(f"Freed {progress.size(upkeep.clean(folder))} in {folder}.")


@app.command()
def synth(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the generated files.")],
    nodes: Annotated[int, flags.count("How many nodes, like 50000 or 40M.")],
    edges: Annotated[int | None, flags.count("How many distinct edges, like 1.1B. Degrees follow a power law.")] = None,
    features: Annotated[int, flags.option("D", "Gaussian features of each node; 0 for none.")] = 64,
    k: Annotated[int, flags.option("K", "Planted clusters.", "-k")] = 10,
    within: Annotated[float, flags.option("SHARE", "The share of edges inside a cluster.")] = 0.55,
    exponent: Annotated[float, flags.option("X", "The exponent of the degrees' power law.")] = 2.5,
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
    from graphshoal.pipeline.cli.synth import synthesize

    inputs = synthesize(
        out, nodes, edges, features, k, seed=seed, threads=threads, within=within, exponent=exponent,
        hub=hub or 0, p=p, q=q, sigma_c=sigma_c, sigma=sigma, half=half,
    )  # fmt: skip
    files = [part for flag, path in inputs if path for part in (f"--{flag}", path)]
    print("Cluster it with:\n ", shlex.join(["graphshoal", "run", *files, "-k", str(k), "--out", f"{out}-run"]))


def _run(
    folder: Path, job: "Job | None", resources: "Resources", until: str | None = None, only: str | None = None
) -> None:
    with _resumable(folder, job):
        from graphshoal.pipeline import runner
        from graphshoal.pipeline.cli.summary import summary_lines

        state = runner.run(folder, job, resources, until=until, only=only)
    finished = state.finished()
    if left := [name for name in state.target.steps if name not in finished]:
        print(f"Still to do: {', '.join(left)}. Go on with:\n  {_resume_command(folder)}")
    else:
        print(*summary_lines(state.results, folder), sep="\n")


@contextmanager
def _resumable(folder: Path, job: "Job | None") -> Iterator[None]:
    # A batch system or a cloud's pre-emption sends SIGTERM; it is wound up like Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        from graphshoal.storage.run.folder import RunFolder

        is_recorded = RunFolder.exists(folder) and job in (None, RunFolder.open(folder).job)
        again = _resume_command(folder) if is_recorded else shlex.join(["graphshoal", *sys.argv[1:]])
        progress.say(f"\nInterrupted. Finished work is kept. Go on with:\n  {again}")
        raise typer.Exit(_INTERRUPTED) from None


def _resume_command(folder: Path) -> str:
    return shlex.join(["graphshoal", "resume", str(folder)])


def main() -> None:
    # The libraries are a million lasting objects, which the collector would walk again and again as they load.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        with progress.shown():
            app(prog_name="graphshoal")
    except (GraphshoalError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, GraphshoalError) else 1)
    finally:
        gc.freeze()  # and several times more at exit
