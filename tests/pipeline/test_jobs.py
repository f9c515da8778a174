"""From flags and TOML to a job, and from a job to the stages that it changes."""

from pathlib import Path

import pytest

from graphshoal.errors import InputError
from graphshoal.pipeline.jobs import make_job
from graphshoal.settings import Inputs

GRAPH = Inputs(edges="edges.csv")


def test_flags_beat_the_file_which_beats_the_preset(tmp_path):
    config = tmp_path / "job.toml"
    config.write_text("seed = 3\n[cluster]\nk = 5\n[train]\nepochs = 2\n", encoding="utf-8-sig")
    assert make_job(Inputs(dataset="cora")).settings.cluster.k == 7
    settings = make_job(Inputs(dataset="cora"), config, {"train.epochs": 9}).settings
    assert (settings.seed, settings.cluster.k, settings.train.epochs) == (3, 5, 9)


def test_the_inputs_choose_the_method_and_get_absolute_paths():
    job = make_job(GRAPH)
    assert (job.settings.method, job.inputs.edges) == ("s3gc", str(Path.cwd() / "edges.csv"))
    assert make_job(Inputs(features="x.npy")).settings.method == "segsc"


@pytest.mark.parametrize(
    ("inputs", "overrides", "message"),
    [
        (Inputs(), {}, "nothing to cluster"),
        (Inputs(labels="y.npy"), {}, "nothing to cluster"),
        (Inputs(dataset="cora", labels="y.npy"), {}, "not --dataset with --labels"),
        (Inputs(dataset="corra"), {}, "corra"),
        (Inputs(features="x.npy"), {"method": "s3gc"}, "needs a graph"),
        (GRAPH, {"train.epoch": 1}, "Did you mean train.epochs"),
        (GRAPH, {"train": 1}, "train is not a setting"),
        (GRAPH, {"train.epochs": -1}, "train.epochs cannot be -1"),
        (GRAPH, {"train.epochs": float("inf")}, "train.epochs cannot be inf"),
        (GRAPH, {"walk.p": float("nan")}, "walk.p cannot be nan"),
        (GRAPH, {"cluster.k": 0}, "cluster.k cannot be 0"),
        (GRAPH, {"seed": "x"}, "seed cannot be 'x'"),
    ],
)
def test_a_bad_job_is_refused_by_name(inputs, overrides, message):
    with pytest.raises(InputError, match=message):
        make_job(inputs, None, overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train]\nepocs = 3", "job.toml: train.epocs is not a setting"),
        ("[train]\nepochs = 'many'", "job.toml: train.epochs cannot be 'many'"),
        ("seed = 1\n[train", "job.toml cannot be read as TOML"),
        (None, "job.toml cannot be read"),
    ],
)
def test_a_bad_file_is_named(text, message, tmp_path):
    if text:
        (tmp_path / "job.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        make_job(GRAPH, tmp_path / "job.toml")
