"""`make bench-scale`: the real command on generated graphs, with time, peak memory and peak disk for each stage.

While a run lasts, another process holds the RAM beyond its budget, so that the page cache cannot stand in for
memory. Memory and disk are sampled from outside; disk is the growth of the whole file system plus the input, so
keep the machine otherwise idle. Results are appended to a file, and the newest of each piece counts.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing import get_context
from pathlib import Path

import psutil
from dask.utils import parse_bytes

import twin
from graphshoal.pipeline.cli.synth import synthesize, synthesize_nested
from graphshoal.storage.datasets.catalogue import dataset
from planted_levels import level_aris

ROOT = Path(__file__).parent.parent
NESTED = {  # nodes, edges, the budget, and how the graph differs from synth's default
    "nested-1b": (40_000_000, 1_100_000_000, "8GiB", {}),
    "nested-100m": (3_636_364, 100_000_000, "2GiB", {}),
    "nested-uneven": (
        3_636_364,
        100_000_000,
        "2GiB",
        {"sizes": "10..1000,5..60,5..60", "exponent": 2.5, "hub": 500_000},
    ),
    "nested-weak": (3_636_364, 100_000_000, "2GiB", {"shares": "0.25,0.2,0.15"}),
}
GRAPHS = {  # nodes, edges, the neighbours of one hub, the budget
    "10m": (363_636, 10_000_000, 0, "8GiB"),
    "100m": (3_636_364, 100_000_000, 0, "8GiB"),
    "tight": (3_636_364, 100_000_000, 0, "1GiB"),
    "hub": (10_500_000, 100_000_000, 10_000_000, "2GiB"),
    "1b": (40_000_000, 1_100_000_000, 0, "8GiB"),
}
PIECES = (*NESTED, *GRAPHS, "twin")
TWIN_SCALE, TWIN_BUDGET = 1 / 20, "1600MiB"  # a twentieth of papers100M, and of 32 GiB
CODE_BYTES = 256 * 2**20
"""Left free beside the budget, for the libraries' own code, which the kernel maps from files."""

_HOLDER = """
import pathlib, sys
pathlib.Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this process goes first
held = b"x" * int(sys.argv[1])
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def held(count_bytes):
    """Have another process hold so much RAM."""
    command = [sys.executable, "-c", _HOLDER, str(max(count_bytes, 0))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield holder
        if holder.poll() is not None:
            sys.exit("The process that held the spare RAM was killed, so this run does not count.")


def _tree_bytes(process):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            info = member.memory_info()
            total += info.rss - info.shared
    return total


def evict(files):
    """Drop the files from the page cache, so that the run reads them from the disk."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def observe(command, run, inputs, budget, options):
    """Run a command that fills the folder `run`, and return its figures."""
    evict(inputs)
    input_bytes = sum(path.stat().st_size for path in inputs)
    other_bytes = shutil.disk_usage(options.work).used - input_bytes
    spare_bytes = psutil.virtual_memory().available - parse_bytes(budget) - CODE_BYTES
    stage, peaks = "fetch", {}

    def follow(lines):
        nonlocal stage
        for line in lines:
            print(line, end="", file=sys.stderr, flush=True)
            stage = line.strip() if line.rstrip().isalpha() else stage  # a stage announces itself by its name

    with nullcontext() if options.free_ram else held(spare_bytes):
        started = time.perf_counter()
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            follower = threading.Thread(target=follow, args=(process.stdout,))
            follower.start()
            while follower.is_alive():
                now = _tree_bytes(process), shutil.disk_usage(options.work).used - other_bytes
                peaks[stage] = [*map(max, now, peaks.get(stage, now))]
                follower.join(0.2)
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed with exit code {process.returncode}.")
    metrics = json.loads((run / "metrics.json").read_text())
    stages = {}
    for name, facts in metrics["stages"].items():
        memory, disk = peaks.get(name, (0, 0))
        memory = max(memory, facts.get("peak_memory_bytes", 0))
        stages[name] = {"seconds": facts["seconds"], "memory_bytes": memory, "disk_bytes": disk}
    return {
        "budget": budget, "ram_held": not options.free_ram, "seconds": round(seconds, 1), "input_bytes": input_bytes,
        "artifact_bytes": sum(facts.get("disk_bytes", 0) for facts in metrics["stages"].values()),
        "nmi": metrics["nmi"], "labelled_only_nmi": metrics.get("labelled_only", {}).get("nmi"), "stages": stages,
        "clusters": [level["clusters"] for level in metrics["levels"]],
    }  # fmt: skip


def command_line(files, run, budget, options):
    command = [sys.executable, "-m", "graphshoal", "run", *(part for flag in files.items() for part in flag)]
    command += ["--out", run, "--memory", budget, "--threads", str(options.threads), "--device", "cpu"]
    return command + [part for setting in options.set for part in ("--set", setting)]


def nested(piece, scratch, options):
    """Three planted levels, no features and no k."""
    nodes, edges = (round(count * options.shrink) for count in NESTED[piece][:2])
    budget, run, recipe = options.memory or NESTED[piece][2], scratch / "run", NESTED[piece][3]
    recipe, started = recipe | {"hub": round(recipe.get("hub", 0) * options.shrink)}, time.perf_counter()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        made = pool.submit(synthesize_nested, scratch / "input", nodes, edges, 0, **recipe).result()
    size = {"nodes": nodes, "edges": edges, "synth_seconds": round(time.perf_counter() - started, 1)}
    files = {"--edges": made.edges, "--labels": made.labels}
    figures = observe(command_line(files, run, budget, options), run, [*map(Path, files.values())], budget, options)
    print(json.dumps(figures), file=sys.stderr)
    return size | figures | {"aris": level_aris(run, scratch / "input/levels.npy")}


def generated(piece, scratch, options):
    nodes, edges, hub = (round(count * options.shrink) for count in GRAPHS[piece][:3])
    budget, run = options.memory or GRAPHS[piece][3], scratch / "run"
    started = time.perf_counter()
    # In a process of its own, which gives all of its memory back before the spare RAM is counted.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        made = pool.submit(synthesize, scratch / "input", nodes, edges, 64, 100, hub=hub, half=options.half).result()
    made_in = round(time.perf_counter() - started, 1)
    files = {"--edges": made.edges, "--features": made.features, "--labels": made.labels}
    command = [*command_line(files, run, budget, options), "-k", "100"]
    figures = observe(command, run, [*map(Path, files.values())], budget, options)
    return {"nodes": nodes, "edges": edges, "synth_seconds": made_in} | figures


def papers100m(scratch, options):
    scale, budget, run = TWIN_SCALE * options.shrink, options.memory or TWIN_BUDGET, scratch / "run"
    started = time.perf_counter()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        archive = pool.submit(twin.twin, "papers100m", scratch / "mirror", scale).result()
    made_in = round(time.perf_counter() - started, 1)
    make = ["make", "-s", "-C", ROOT, "papers100m", "SETUP=", f"BIN={sys.prefix}/bin", f"DATA={scratch / 'data'}"]
    make += [f"RUN={run}", f"MEMORY={budget}", f"THREADS={options.threads}", "DEVICE=cpu"]
    make += [f"ARGS={' '.join(f'--set {setting}' for setting in options.set)}"]
    with twin.served(archive.parent) as mirror:
        # Fetching comes first and alone: until the file is here, a whole run is planned for the real one's size.
        environment = os.environ | {"GRAPHSHOAL_MIRROR": mirror, "XDG_CACHE_HOME": str(scratch / "cache")}
        subprocess.run([*make, "STAGE=fetch"], env=environment, check=True)
    archive.unlink()
    shape = dataset("papers100m").shape
    size = {"nodes": round(scale * shape.nodes), "edges": round(scale * shape.entries / 2), "synth_seconds": made_in}
    return size | observe(make, run, [scratch / "data" / archive.name], budget, options)


def tables(results):
    newest = {run["piece"]: run for run in map(json.loads, results.read_text().splitlines())}
    runs = [newest[piece] for piece in PIECES if piece in newest]

    def peak(run, figure):
        return max(stage[figure] for stage in run["stages"].values())

    def stage_cell(stage):
        return f"{stage['seconds']:,.1f}; {stage['memory_bytes'] / 2**30:.2f}; {stage['disk_bytes'] / 1e9:.1f}"

    columns = {
        "run": lambda run: run["piece"] + "".join(f" `{setting}`" for setting in run["set"]),
        "nodes": lambda run: f"{run['nodes']:,}",
        "edges": lambda run: f"{run['edges']:,}",
        "budget": lambda run: run["budget"] + ("" if run["ram_held"] else ", RAM not held"),
        "seconds": lambda run: f"{run['seconds']:,.0f}",
        "µs an edge": lambda run: f"{1e6 * run['seconds'] / run['edges']:.2f}",
        "peak GiB": lambda run: f"{peak(run, 'memory_bytes') / 2**30:.2f}",
        "peak disk GB": lambda run: f"{peak(run, 'disk_bytes') / 1e9:.1f}",
        "artifacts / budget": lambda run: f"{run['artifact_bytes'] / parse_bytes(run['budget']):.1f}",
        "NMI": lambda run: f"{run['nmi']:.3f}",
        "clusters at each level": lambda run: "; ".join(f"{count:,}" for count in run.get("clusters", [])),
        "ARI of each planted level": lambda run: "; ".join(f"{score:.3f}" for score in run.get("aris", [])),
    }
    overall = [[*columns], *([cell(run) for cell in columns.values()] for run in runs)]
    names = dict.fromkeys(name for run in runs for name in run["stages"])
    by_stage = [["seconds; peak GiB; peak disk GB", *(run["piece"] for run in runs)]]
    by_stage += [[name, *(stage_cell(run["stages"][name]) for run in runs)] for name in names]
    return "\n".join(
        "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))
        for rows in (overall, by_stage)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pieces", nargs="*", choices=PIECES, default=PIECES, help="none: only the tables")
    parser.add_argument("--work", type=Path, default=Path("runs/bench"), help="where graphs and runs lie meanwhile")
    parser.add_argument("--results", type=Path, default=Path("runs/bench/scale.jsonl"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--memory", help="another budget than each piece's own")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for every run")
    parser.add_argument("--half", action="store_true", help="generate float16 features")
    parser.add_argument("--shrink", type=float, default=1.0, help="a share of each size, for a trial")
    parser.add_argument("--free-ram", action="store_true", help="do not hold the RAM beyond the budget")
    parser.add_argument("--keep", action="store_true", help="keep each piece's input and run folder")
    options = parser.parse_args()
    for folder in (options.work, options.results.parent):
        folder.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    for piece in options.pieces:
        scratch = Path(tempfile.mkdtemp(prefix=f"{piece}-", dir=options.work)).absolute()
        print(f"{piece}: in {scratch}, which stays if the run fails", file=sys.stderr)
        graph = nested if piece in NESTED else generated
        figures = papers100m(scratch, options) if piece == "twin" else graph(piece, scratch, options)
        with options.results.open("a") as file:
            print(json.dumps({"piece": piece, "set": options.set, "half": options.half} | figures), file=file)
        if not options.keep:
            shutil.rmtree(scratch)
    options.results.with_suffix(".md").write_text(text := tables(options.results))
    print(text)


if __name__ == "__main__":
    main()
