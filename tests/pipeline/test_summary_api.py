"""The summary as users get it: from files, from Python, and exported."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import graphshoal
from described import page_data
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


def test_after_an_update_the_summary_has_the_lasting_ids_and_the_page_says_what_changed(files, tmp_path):
    earlier = graphshoal.run(**files, threads=1)
    edges = pd.read_csv(files["edges"])
    edges[~(edges["source"] + edges["target"]).str.contains("Of-b")].to_csv(files["edges"], index=False)
    nodes = pd.read_csv(files["features"])
    nodes[~nodes["Id"].str.contains("Of-b")].to_csv(files["features"], index=False)
    run = graphshoal.run(
        tmp_path / "later", edges=files["edges"], features=files["features"], from_run=earlier.path, threads=1
    )
    rows = [row for row in run.summary().to_pylist() if row["level"] == run.scores["chosen_level"]]
    assert [(row["cluster"], row["size"], row["nearest"]) for row in rows] == [(0, 120, [2]), (2, 40, [0])]
    page = (run.path / "report.html").read_text()
    assert "<b>80</b> went" in page and "died: 1" in page
    changes = page_data(page)["changes"]["fields"]
    rows = zip(*(changes[name] for name in ("level", "cluster", "size_before", "stayed")), strict=True)
    assert (run.scores["chosen_level"], 2, 40, 40) in rows


def test_two_kinds_of_node_are_described_apart_and_named_by_the_kind_that_has_names(tmp_path):
    users, films = np.nonzero(np.arange(40)[:, None] % 2 == np.arange(10) % 2)
    pd.DataFrame({"user": users, "film": films}).to_csv(tmp_path / "seen.csv", index=False)
    pd.DataFrame({"film": range(10), "title": list("ABCDEFGHIJ")}).to_csv(tmp_path / "films.csv", index=False)
    inputs = {"edges": tmp_path / "seen.csv", "target_features": tmp_path / "films.csv"}
    run = graphshoal.run(tmp_path / "run", **inputs, bipartite=True, k=2, threads=1)
    rows = sorted(run.summary().to_pylist()[:2], key=lambda row: row["name"])
    assert [(row["name"], row["source_size"], row["target_size"]) for row in rows] == [
        ("A · C · E", 20, 5),
        ("B · D · F", 20, 5),
    ]
    assert rows[1]["source_best_connected_names"][0] == "user 1" and rows[1]["best_connected_types"] == ["film"] * 5
    shown = page_data((run.path / "report.html").read_text())["clusters"]["fields"]
    assert shown["source_size"][:2] == [20, 20] and "user 1" in shown["source_best_connected_names"]["items"]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_cells_are_named_by_their_genes_in_a_file_and_in_memory(tmp_path, layout):
    anndata, random = pytest.importorskip("anndata"), np.random.default_rng(0)
    cells = anndata.AnnData(layout(random.poisson(8 * np.eye(3)[TOPICS]).astype("f4")))
    cells.var_names, cells.obsm["X_pca"] = ["CD3D", "LYZ", "NKG7"], random.normal(9 * np.eye(3)[TOPICS])
    cells.obsp["connectivities"] = sparse.csr_matrix(planted_graph(TOPICS, degree=12, inside=0.9))
    cells.obs_names, cells.var_names = (names.astype(object) for names in (cells.obs_names, cells.var_names))
    cells.write_h5ad(path := tmp_path / "cells.h5ad")
    stored = graphshoal.run(tmp_path / "run", edges=path, k=3, threads=1).summary()
    for table in (stored, graphshoal.S3GC(3, threads=1).fit(cells).summary_):
        assert [terms[0] for terms in table["terms"].to_pylist()[:3]] == ["CD3D+", "LYZ+", "NKG7+"]


def test_an_estimator_has_the_summary_by_its_own_ids():
    nodes, edges = nodes_and_edges()
    model = graphshoal.S3GC(3, threads=1).fit(nodes.drop(columns="code"), graph=edges)
    assert_describes_topics(model.summary_, model.chosen_level_)
    assert model.feature_names_in_.tolist() == ["about"]
