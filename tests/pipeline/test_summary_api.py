"""The summary as users get it: from files, from Python, and exported."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import graphshoal
from embedded import planted_graph
from graphshoal.errors import InputError

TOPICS = np.repeat(np.arange(3), [120, 80, 40])
WORDS = [["violin", "cello", "sonata"], ["glacier", "fjord", "tundra"], ["=comet", "nebula", "quasar"]]


def nodes_and_edges():
    random, ids = np.random.default_rng(0), np.array([f"Node-Of-{'abc'[t]}-{n}" for n, t in enumerate(TOPICS)])
    texts = [" ".join([*random.choice(WORDS[t], 2), *random.choice(["the", "of", "and"], 2)]) for t in TOPICS]
    captions = [text.replace("-", " ") for text in ids]
    nodes = pd.DataFrame({"Id": ids, "Label": captions, "about": texts, "code": [f"={n}x" for n in range(len(ids))]})
    sources, targets = planted_graph(TOPICS, degree=12, inside=0.9).nonzero()
    return nodes.sample(frac=1, random_state=0), pd.DataFrame({"source": ids[sources], "target": ids[targets]})


@pytest.fixture
def files(tmp_path):
    for name, table in zip(("nodes", "edges"), nodes_and_edges(), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    return {"out": tmp_path / "run", "edges": tmp_path / "edges.csv", "features": tmp_path / "nodes.csv", "k": 3}


def assert_describes_topics(table, level):
    rows = [row for row in table.to_pylist() if row["level"] == level]
    assert [row["size"] for row in rows] == [120, 80, 40]
    for row, words, letter in zip(rows, WORDS, "abc", strict=True):
        assert set(row["name"].split(" · ")) == set(row["terms"]) == {word.lstrip("=") for word in words}
        for members in ("typical", "best_connected"):
            assert [member[:9] for member in row[members]] == [f"Node-Of-{letter}"] * 5
            assert row[f"{members}_names"] == [member.replace("-", " ") for member in row[members]]


def test_a_run_has_a_summary_whose_names_can_change_or_go_without_training(files, tmp_path):
    run = graphshoal.run(**files, threads=1)
    assert_describes_topics(run.summary(), run.scores["chosen_level"])
    assert pq.read_table(run.path / "summary.parquet").equals(run.summary())
    assert "Column Label: the id again, left out." in (run.path / "report.html").read_text()
    written = (run.path / "clusters.parquet").stat().st_mtime_ns

    graphshoal.run(**files, name_column="CODE", threads=1)
    assert pq.read_table(*run.export(tmp_path / "all.parquet", "summary")).equals(run.summary())
    flat = pd.read_csv(*run.export(tmp_path / "flat.csv", "summary"))
    assert flat["name"].tolist() == run.summary()["name"].to_pylist()
    assert flat["typical_names"].str.fullmatch(r"'=\d+x(\|=\d+x)*").all()

    files["features"].unlink()
    graphshoal.run(**files, name_column="CODE", redo="summary", threads=1)
    assert run.summary()["typical_names"].equals(run.summary()["typical"])
    assert (run.path / "clusters.parquet").stat().st_mtime_ns == written


@pytest.mark.parametrize(("lacking", "message"), [("out", "has no column 'nmae'"), ("features", "needs a table")])
def test_a_wrong_name_column_is_refused_before_training(files, lacking, message):
    given = {name: value for name, value in files.items() if name not in ("out", lacking)}
    with pytest.raises(InputError, match=message):
        graphshoal.run(files["out"], **given, name_column="nmae", until="ingest")


def test_an_estimator_has_the_summary_by_its_own_ids():
    nodes, edges = nodes_and_edges()
    model = graphshoal.S3GC(3, threads=1).fit(nodes.drop(columns="code"), graph=edges)
    assert_describes_topics(model.summary_, model.chosen_level_)
    assert model.feature_names_in_.tolist() == ["about"]
