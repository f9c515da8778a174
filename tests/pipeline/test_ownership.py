"""A run replaces or deletes only what it wrote, and no command writes over an input."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from forks import contents, graphshoal, outputs, run, unbroken, write_inputs
from graphshoal import InputError, open_run
from graphshoal import run as run_in_python
from graphshoal.pipeline import guards, upkeep
from graphshoal.settings import Inputs
from small_graphs import PAIRS


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(unbroken("featureless")[0], tmp_path / "run")


def write(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"my {path.name}")
    return paths


def are_intact(paths):
    return all(path.read_text() == f"my {path.name}" for path in paths)


@pytest.mark.parametrize("mistake", ["ingest.id_column=typo", "cluster.k=601"])
def test_a_refused_run_leaves_no_claim(mistake, tmp_path):
    run("encoder and I", tmp_path / "new/run", mistake).refused(2)
    run("encoder and I", tmp_path, mistake).refused(2)
    assert list(tmp_path.iterdir()) == []
    mine = write(tmp_path / "work/thesis/ch1.tex", tmp_path / "report.html")
    run("encoder and I", tmp_path).refused(2, "already holds")
    assert are_intact(mine) and len(list(tmp_path.iterdir())) == 2


def test_files_of_the_user_stay_wherever_they_lie(folder, tmp_path):
    stage = next(folder.glob("work/train-*"))
    backup = shutil.copytree(stage, stage.with_name(f"{stage.name}.bak"))
    places = ["work/thesis/ch1.tex", "work/notes", "embeddings.zarr/.zattrs", ".lock", ".draft"]
    mine = write(*(folder / place for place in places), stage / "notes", stage / "learned.zarr/notes")
    mine += write(tmp_path / "elsewhere/data")
    for link in (folder / "work/link", stage / "link"):
        link.symlink_to(tmp_path / "elsewhere")
    saved = contents(backup)
    graphshoal("clean", folder).ok()
    graphshoal("report", folder).ok()
    run("featureless", folder, "seed=1").ok()
    assert are_intact(mine) and contents(backup) == saved and upkeep.verify(folder) == []
    assert {path.name for path in stage.rglob("*")} == {"notes", "learned.zarr", "link"}
    assert outputs(unbroken("featureless", "seed=1")[0]).items() <= outputs(folder).items()


def test_a_file_of_the_user_is_not_taken_for_an_output_that_is_still_to_come(tmp_path):
    run("featureless", tmp_path, flags=["--until", "embed"]).ok()
    mine = write(tmp_path / "report.html")
    outcome = graphshoal("resume", tmp_path)
    outcome.refused(2, "already holds report.html")
    assert outcome.stages == [] and are_intact(mine)


@pytest.mark.parametrize("changes", [[], ["seed=1"]])
def test_an_edited_output_is_set_aside(folder, changes):
    names = ["report.html", "metrics.json", "clusters.parquet", "embeddings.zarr/c.1.0"]
    write(*(folder / name for name in names))
    assert "set-aside" in run("featureless", folder, *changes).ok().text
    assert are_intact(folder / "set-aside/1" / name for name in names)
    assert outputs(folder) == outputs(unbroken("featureless", *changes)[0])


def test_nothing_is_changed_through_a_link(folder, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    for name in ("embeddings.zarr", "report.html"):
        (folder / name).symlink_to((folder / name).rename(kept / name))
    (kept / "clusters.parquet").hardlink_to(folder / "clusters.parquet")
    saved = {path: path.read_bytes() for path in kept.rglob("*") if path.is_file()}
    run("featureless", folder, "seed=1").ok()
    assert saved == {path: path.read_bytes() for path in saved}
    assert outputs(folder) == outputs(unbroken("featureless", "seed=1")[0])


def test_export_and_assign_spare_the_inputs_however_they_are_named(tmp_path):
    edges = write_inputs(tmp_path / "made") / "edges.csv"
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "real.csv").write_text("source,target,weight\nn1,n2,1\n")
    (tmp_path / "data/deep/linked.csv").symlink_to(tmp_path / "real.csv")
    (tmp_path / "other").mkdir()
    (tmp_path / "data/beyond").symlink_to(tmp_path / "other")
    (tmp_path / "alias").symlink_to(tmp_path / "data")
    (tmp_path / "hard.csv").hardlink_to(shutil.copy(edges, "data/a.csv"))
    done = run_in_python("run", edges="data/**/*.csv", k=2, settings={"train.epochs": 1}, threads=1)
    before = contents(tmp_path)
    names = ["data/a.csv", "run/../data/a.csv", "alias/a.csv", "hard.csv", "real.csv", "made/edges.csv"]
    for name in [*names, "data/new.csv", "data/deep/new.csv", "other/new.csv", "data/rows.npy"]:
        with pytest.raises(InputError, match="an input"):
            done.export(name)
    with pytest.raises(InputError, match="an input"):
        done.assign(edges="made/n*.csv", out="made/new.csv")
    with pytest.raises(InputError, match="part of the run"):
        done.export("run/clusters.parquet")
    assert contents(tmp_path) == before
    assert done.export("data/clusters.parquet") and done.export("run/clusters.csv")


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [
        ("data", "data/run", "lies inside"),
        ("data", "alias/new/run", "lies inside"),
        ("data/*", "data/run", "lies inside"),
        ("data/**/clusters.parquet", "alias/new/run", "would become part"),
        ("run/*.parquet", "run", "would be replaced"),
        ("data/*.parquet", "data", None),
        ("data/**/*.parquet", "alias/new/run", None),
        ("run/clusters.parquet", "run", "would be replaced"),
        ("link.parquet", "run", "would be replaced"),
        ("data/*.parquet", "data/run", None),
        ("data/**/*.csv", "data/run", None),
        ("data/e.parquet", "data", None),
    ],
)
def test_a_run_never_writes_into_its_input(source, out, message, tmp_path):
    write(Path("data/e.parquet"), Path("data/e.csv"), Path("run/clusters.parquet"))
    Path("alias").symlink_to("data")
    Path("link.parquet").symlink_to("run/clusters.parquet")
    inputs = Inputs(edges=str(tmp_path / source))
    if message:
        with pytest.raises(InputError, match=message):
            guards.check_run_folder(Path(out), inputs)
    else:
        guards.check_run_folder(Path(out), inputs)


@pytest.mark.parametrize(("source", "out"), [("*.parquet", "."), ("**/*.parquet", "runs/first")])
def test_a_wildcard_passes_over_what_the_run_wrote(source, out):
    for part in range(2):
        parquet.write_table(pa.table(list(PAIRS[part::2].T), ["source", "target"]), f"part-{part}.parquet")
    command = "run", "--edges", source, "-k", 2, "--out", out
    graphshoal(*command).ok()
    assert not graphshoal(*command).ok().changes.get("ingest")
    for path in Path().glob("part-*"):
        path.unlink()
    assert "not on this machine" in graphshoal("resume", out).ok().text


def test_synth_does_not_take_a_file_of_the_user_for_its_recipe(tmp_path):
    mine = write(tmp_path / "synth.json", tmp_path / "edges.npy")
    graphshoal("synth", "--nodes", 9, "--edges", 9, "-k", 2, "--out", tmp_path).refused(2, "not generated")
    assert are_intact(mine)


def test_a_url_is_never_taken_for_a_local_path(folder):
    url = "s3://lake/run"
    run("featureless", url).refused(2, url, "is a URL")
    for words in (["synth", "--nodes", 9, "--edges", 9, "--out", url], ["status", url], ["resume", url]):
        graphshoal(*words).refused(2, url, "is a URL")
    for call in (lambda: run_in_python(url, edges="edges.csv"), lambda: open_run(url)):
        with pytest.raises(InputError, match="is a URL"):
            call()
    with pytest.raises(InputError, match="nowhere://lake"):
        open_run(folder).export("nowhere://lake/clusters.csv")
    assert list(folder.parent.iterdir()) == [folder]


def test_verify_only_reads_a_read_only_folder(folder):
    for damaged in ([], [folder / "report.html"]):
        write(*damaged)
        paths = [folder, *folder.rglob("*")]
        for path in paths:
            path.chmod(0o555)
        outcome = graphshoal("verify", folder, unprivileged=True)
        for path in paths:
            path.chmod(0o755)
        assert outcome.code == len(damaged) and "Errno" not in outcome.text, outcome.text
        assert are_intact(damaged) and ("report.html" in outcome.text) == bool(damaged)
