"""The command line, as real processes."""

import inspect
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
import zarr

from forks import write_inputs
from graphshoal import run
from graphshoal.errors import InputError
from graphshoal.pipeline.cli import flags
from graphshoal.pipeline.cli.commands import app
from graphshoal.storage.datasets.catalogue import DATASETS

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "graphshoal"]


def graphshoal(*arguments, code=0):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """`make demo` in this environment, in a folder whose name has a space."""
    folder = tmp_path_factory.mktemp("cli") / "my demo"
    options = [f"BIN={Path(sys.executable).parent}", "SETUP=", f"RUN={folder}", "THREADS=1", "ARGS="]
    done = subprocess.run(["make", "--silent", "-C", ROOT, "demo", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder, done


@pytest.fixture
def copy(demo, tmp_path):
    return Path(shutil.copytree(demo[0], tmp_path / "copy"))


def test_demo_finds_the_planted_clusters_and_says_where_they_are(demo):
    folder, done = demo
    table = pq.read_table(folder / "clusters.parquet")
    assert table.column_names == ["node_id", "cluster", "confidence"]
    assert table["node_id"].to_pylist() == list(range(50_000))
    assert zarr.open(folder / "embeddings.zarr").shape[0] == 50_000
    assert json.loads((folder / "metrics.json").read_text())["nmi"] > 0.8
    assert done.stdout.startswith("8 clusters of 50,000 nodes")
    assert str(folder / "report.html") in done.stdout.splitlines()
    assert "ingest" in done.stderr and "ingest" not in done.stdout


def test_every_data_set_has_a_make_target_that_passes_its_options_on():
    options = ["SETUP=", "STAGE=train", "MEMORY=9GiB", "RUN=/big/run", "ARGS="]
    done = subprocess.run(["make", "-ns", "-C", ROOT, *DATASETS, *options], capture_output=True, text=True)
    wanted = [f'--dataset {name} --out "/big/run" --memory "9GiB" --stage "train"' for name in DATASETS]
    assert [line.partition("graphshoal run ")[2] for line in done.stdout.splitlines()] == wanted, done.stderr


def test_verify_names_damage_and_report_rebuilds_it(copy):
    (copy / "report.html").write_text("lost")
    done = graphshoal("verify", copy, code=1)
    assert "report.html" in done.stdout and f"graphshoal resume {copy}" in done.stderr
    graphshoal("report", copy)
    assert "</html>" in (copy / "report.html").read_text()
    assert "intact" in graphshoal("verify", copy).stdout


def test_a_cleaned_run_still_exports_and_assigns(copy, tmp_path):
    assert "Freed" in graphshoal("clean", copy).stdout
    graphshoal("export", copy, "--out", tmp_path / "rows.parquet", "--what", "embeddings")
    assert pq.read_table(tmp_path / "rows.parquet").num_rows == 50_000
    clusters = pq.read_table(copy / "clusters.parquet").to_pandas()
    friends = clusters.node_id[clusters.cluster == 3][:5]
    (tmp_path / "new.csv").write_text("source,target\n" + "".join(f"70000,{node}\n" for node in friends))
    graphshoal("assign", copy, "--edges", tmp_path / "new.csv", "--out", tmp_path / "placed.parquet")
    assert pq.read_table(tmp_path / "placed.parquet").select([0, 1]).to_pylist() == [{"node_id": 70000, "cluster": 3}]


def test_ctrl_c_says_how_to_resume(demo, tmp_path):
    folder = tmp_path / "my run"
    arguments = ["run", "--edges", f"{demo[0]}-input/edges.npy", "--out", str(folder), "--set", "train.epochs=10000"]
    # A test runner in the background inherits an ignored SIGINT, which a terminal's command does not.
    as_in_a_terminal = "import signal, runpy; signal.signal(2, signal.default_int_handler); "
    start = [sys.executable, "-c", as_in_a_terminal + "runpy.run_module('graphshoal', run_name='__main__')"]
    with subprocess.Popen([*start, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "train\n" in iter(process.stderr.readline, "")
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 130
        finally:
            process.kill()
        message = process.stderr.read()
    assert message.endswith(f"graphshoal resume '{folder}'\n") and "Traceback" not in message
    assert "Still to do: train, embed" in graphshoal("stage", "propagate", folder).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --edges edges.csv", "--out is missing"),
        ("run --out run", "nothing to cluster"),
        ("run --out run --edges edges.csv", "edges.csv: no such file"),
        ("run --out run --edges edges.csv -k many", "5..20"),
        ("run --out run --edges edges.csv --set train.epoch=3", "Did you mean train.epochs?"),
        ("plan --edges edges.csv --memory lots", "like 8GiB"),
        ("status .", "not a run folder"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = graphshoal(*arguments.split(), code=2)
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


def test_help_and_status_import_no_heavy_library(demo):
    for arguments in (["--help"], ["status", demo[0]]):
        done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True)
        imported = {line.split()[-1].decode() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and "typer" in imported
        assert not imported & {"torch", "numba", "sklearn", "scipy", "dask", "zarr", "pyarrow", "faiss"}


def test_a_command_does_without_pandas_even_for_nanoseconds(tmp_path):
    times = pa.array(range(1, 4000, 1000), pa.timestamp("ns"))
    pq.write_table(pa.table({"at": times, "a": list("wxyz"), "b": list("xyzw")}), tmp_path / "edges.parquet")
    arguments = ["plan", "--edges", tmp_path / "edges.parquet"]
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True)
    assert done.returncode == 0 and b"4 edges" in done.stdout
    assert b"pandas.core" not in done.stderr


def test_json_is_all_that_is_printed_and_latin_1_is_enough(tmp_path, monkeypatch):
    edges = write_inputs(tmp_path / "入力") / "edges.npy"
    flags = ["--edges", edges, "-k", "2..5", "--threads", 1, "--out", tmp_path / "結果"]
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    planned = json.loads(graphshoal("plan", *flags, "--json", "--memory", "1MiB", code=2).stdout)
    assert "--memory" in planned["refusal"] and planned["stages"][0]["name"] == "ingest"
    assert "clusters of 600 nodes" in graphshoal("run", *flags).stdout
    ran, seen = (json.loads(graphshoal(*words, "--json").stdout) for words in (["run", *flags], ["status", flags[-1]]))
    assert ran == seen and ran["finished"] and ran["scores"]["modularity"] > 0
    assert Path(ran["outputs"]["clusters.parquet"]).exists()


def test_every_flag_of_run_is_a_keyword_in_python(tmp_path):
    named = {parameter.name for parameter in typer.main.get_command(app).commands["run"].params}
    assert named - {"changes", "as_json"} == set(inspect.signature(run).parameters) - {"settings", "verbose"}
    (tmp_path / "edges.csv").write_text("a,b,c\n1,x,y\n2,y,z\n")
    done = run(tmp_path / "run", edges=tmp_path / "edges.csv", source_column="b", target_column="c", until="fetch")
    assert done.settings["ingest"]["source_column"] == "b"
    with pytest.raises(TypeError, match="sorce_column"):
        run(tmp_path / "run", edges=tmp_path / "edges.csv", sorce_column="b")


@pytest.mark.parametrize("flag", ["edges", "features", "labels", "target_features", "config", "out"])
def test_an_empty_path_is_neither_no_file_nor_the_working_directory(tmp_path, monkeypatch, flag):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="is empty"):
        run(**{"out": "run", "edges": "e.csv", "features": "x.csv", flag: ""})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("words", [["run", "--edges", "e.csv", "--out", ""], ["clean", ""]])
def test_an_empty_folder_name_is_refused(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(typer.BadParameter, match="is empty"):
        app(words, standalone_mode=False)


def test_set_reads_toml_values_and_bare_words():
    typed = ["train.epochs=5", "train.loss = paper", "features.ignore=['a', 'b=c']", "train.joint=true"]
    assert list(flags.parse_settings(typed).values()) == [5, "paper", ["a", "b=c"], True]
    with pytest.raises(InputError, match="KEY=VALUE"):
        flags.parse_settings(["train.epochs"])


def test_counts_take_multiples_exactly():
    assert [flags.parse_count(text) for text in ("12", "40M", "1.1B", "2e3")] == [12, 40_000_000, 1_100_000_000, 2000]
    with pytest.raises(typer.BadParameter):
        flags.parse_count("1.5")
