import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from described import describe, save_features
from embedded import Embedded, blobs, planted_graph
from graphshoal.compute.report.names import Namer
from graphshoal.compute.report.ranking import Ranking
from graphshoal.compute.report.terms import Contrasts
from graphshoal.hierarchy import Hierarchy, Level
from graphshoal.pipeline.cli.summary import summary_lines
from graphshoal.stages.summary import survey
from graphshoal.storage.artifacts.levels import LEVELS, save_hierarchy
from graphshoal.storage.run.results import Results


def nested(finest, parents, graph=None):
    levels = []
    for labels, above in ((parents[finest], np.zeros(parents.max() + 1)), (finest, parents)):
        members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (len(above), len(labels)))
        between = members @ graph @ members.T if graph is not None else sparse.csr_array((len(above), len(above)))
        sizes = np.bincount(labels, minlength=len(above))
        levels.append(Level(above.astype("i4"), sizes, between.sum(axis=1), between.diagonal()))
    return Hierarchy(finest.astype("i4"), tuple(levels))


def summary(run, hierarchy=None, **options):
    if hierarchy:
        run.run("communities", "cluster", "levels", "evaluate", k=2)
        run.facts["levels"] |= {"counts": list(map(len, hierarchy.levels)), "chosen_level": 1}
        save_hierarchy(run.store("levels"), hierarchy)
        run.run("evaluate", "summary", **options)
    else:
        describe(run, **options)
    return pq.read_table(run.folder / "summary/summary.parquet").to_pylist()


@pytest.mark.parametrize("seed", range(3))
def test_ranking_matches_a_sort(seed):
    random = np.random.default_rng(seed)
    groups, scores, parents = random.integers(40, size=200), random.permutation(200), random.integers(7, size=40)
    ranking = Ranking.empty(40, 4).offer(groups, np.arange(200), scores)
    for found, labels in ((ranking, groups), (ranking.merged(parents, 7), parents[groups])):
        for group, items in enumerate(found.items):
            assert items[items >= 0].tolist() == sorted(np.flatnonzero(labels == group), key=lambda at: -scores[at])[:4]


def test_every_row_matches_a_direct_computation(tmp_path):
    rows, finest = blobs([90, 70, 60, 50, 30])
    graph, parents = planted_graph(finest, weighted=True), np.array([0, 1, 0, 1, 0])
    run, hierarchy = Embedded(tmp_path, rows, graph, finest, block_rows=64), nested(finest, parents, graph)
    found, stored = summary(run, hierarchy), run.read("embed", "embeddings.zarr").astype(float)
    assert [(row["level"], row["parent"]) for row in found] == [(1, None)] * 2 + [(2, parent) for parent in parents]
    for row in found:
        labels = hierarchy.labels(row["level"] - 1)
        own = np.flatnonzero(labels == row["cluster"])
        squares = np.square(stored[own] - stored[own].mean(axis=0)).sum(axis=1)
        shares = np.bincount(labels, graph[own].sum(axis=0)) / graph[own].sum()
        assert row["size"] == len(own) and row["radius"] == pytest.approx(np.sqrt(squares.mean()), rel=0.01)
        assert squares[own.searchsorted(row["typical"])] == pytest.approx(np.sort(squares)[:5], rel=0.01)
        assert row["best_connected"] == own[np.argsort(-graph[own].sum(axis=1))[:5]].tolist()
        assert row["name"] == f"around {row['best_connected'][0]}"
        assert [row["cluster"], *row["nearest"]] == np.argsort(-shares).tolist()
        assert [row["edges_inside"], *row["nearest_shares"]] == pytest.approx(sorted(shares, reverse=True), rel=1e-4)
        assert row["label"] == f"number {np.bincount(finest[own]).argmax()}"


def test_samples_stand_for_a_large_graph_on_any_number_of_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_NODES", 200)
    monkeypatch.setattr(survey, "_SAMPLE_ENTRIES", 8000)
    monkeypatch.setattr("graphshoal.stages.summary.ALL_NODES", 100)
    rows, finest = blobs([2000, 1000, 500, 3])
    graph = planted_graph(finest, degree=12)
    run, hierarchy = Embedded(tmp_path, rows, graph, block_rows=256), nested(finest, np.array([0, 1, 1, 1]), graph)
    found = summary(run, hierarchy)
    for row in found[2:]:
        assert (finest[row["typical"]] == row["cluster"]).all() and len(row["typical"]) == min(row["size"], 5)
    expected = np.bincount(finest, graph[finest == 1].sum(axis=0)) / graph[finest == 1].sum()
    assert found[3]["nearest"][:2] == [0, 2]
    assert found[3]["nearest_shares"][:2] == pytest.approx(expected[[0, 2]], abs=0.02)
    run.run("summary", "report", threads=3)
    assert pq.read_table(tmp_path / "summary/summary.parquet").to_pylist() == found
    assert "A sample of" in (tmp_path / "report/report.html").read_text()


def test_terms_are_present_words_that_tell_siblings_apart_and_no_stop_words():
    random, finest = np.random.default_rng(0), np.repeat(np.arange(8), 300)
    theme = finest // 4
    chances = {
        "theme": np.where(theme == 0, 0.9, 0.01),
        "own": np.where(finest == 1, 0.5, 0.01),
        "stop word that one cluster favours": np.where(finest == 1, 0.6, 0.3),
        "absent": np.where(finest == 1, 0, 0.4),
        **{f"noise {number}": np.full(len(finest), 0.05) for number in range(200)},
    }
    values = sparse.csr_array(
        np.column_stack([random.random(len(finest)) < each for each in chances.values()]), dtype="f4"
    )
    flags, hierarchy = np.ones(len(chances), bool), nested(finest, np.arange(8) // 4)

    def named(level, cluster, words=flags):
        terms = Contrasts(values, flags, words, np.arange(len(finest)), hierarchy).terms(level, 8)
        return [list(chances)[column] for column in terms.columns[terms.rows[cluster]] if column >= 0]

    assert named(0, 0) == ["theme", "own"]
    assert named(1, 1) == ["own"]
    assert named(1, 6) == []
    assert named(1, 1, words=~flags) == ["own", "stop word that one cluster favours"]


@pytest.mark.parametrize("seed", range(5))
def test_siblings_names_differ_whatever_their_terms_and_members(seed):
    random, texts = np.random.default_rng(seed), pa.array(["a", "b", "c", "A", "a #3", "a · b", "x" * 40])
    terms, members = -np.sort(-random.integers(-1, 3, (300, 3))), random.integers(3, 7, (300, 3))
    parents, is_telling, namer = random.integers(3, size=300), (terms[:, 0] >= 0) & (random.random(300) < 0.7), Namer()
    names = []
    for own in np.split(np.arange(300), 3):
        names += namer.names(texts, terms[own], members[own], is_telling[own], parents[own], own).to_pylist()
    assert all(names) and len(set(zip(parents, names, strict=True))) == 300


def test_a_name_speaks_of_each_part_of_a_mixed_cluster(tmp_path):
    (rows, labels), node = blobs([300, 300]), np.arange(600)
    is_rust, is_node = (labels == 0) & (node % 3 > 0), (labels == 0) & (node % 3 == 0)
    values = np.column_stack([is_rust, is_rust & (node % 7 > 0), is_rust & (node % 5 > 0), is_node, labels == 1])
    save_features(run := Embedded(tmp_path, rows), values, ["rust", "source", "code", "node", "perl"], ["flag"] * 5)
    found = {row["name"]: row["terms"] for row in summary(run, k=2)}
    assert found == {"rust · node · source": ["rust", "source", "code", "node"], "perl": ["perl"]}


@pytest.mark.parametrize("ids", ["P{:04}", "{:08}-aaaa-bbbb-cccc", "words"])
def test_members_join_a_name_only_if_they_are_more_than_serial_numbers(tmp_path, ids):
    rows, labels = blobs([60, 40])
    spelled = ["".join("ghijklmnop"[int(digit)] for digit in f"{node:03}") for node in range(100)]
    run = Embedded(tmp_path, rows, ids=spelled if ids == "words" else list(map(ids.format, range(100))))
    save_features(run, 30.0 + labels[:, None], ["age"], ["number"])
    row = summary(run, k=2)[1]
    assert row["name"].split(" · ") == ["high age", *row["typical"][: 2 * (ids == "words")]]


def test_batches_and_threads_do_not_change_the_rows(tmp_path, monkeypatch):
    rows, finest = blobs([12] * 30, width=32)
    run, hierarchy = Embedded(tmp_path, rows), nested(finest, np.arange(30) % 3)
    save_features(run, np.eye(10)[finest // 3], list("abcdefghij"), ["flag"] * 10)
    whole = summary(run, hierarchy)
    assert len({row["name"] for row in whole if row["level"] == 2}) == 30
    monkeypatch.setattr("graphshoal.stages.summary.rows.BATCH_ROWS", 4)
    run.run("summary", threads=3)
    assert pq.read_table(tmp_path / "summary/summary.parquet").to_pylist() == whole


def test_a_table_is_named_by_its_numbers_and_the_terminal_shows_the_names(tmp_path):
    rows, labels = blobs([300, 200, 100])
    run, noise = Embedded(tmp_path, rows, labels=np.where(np.arange(600) % 3, labels, -1)), np.random.default_rng(0)
    values = np.column_stack([30 + 25 * (labels == 1) + noise.normal(size=600), labels == 2, noise.normal(size=600)])
    save_features(run, values, ["age", "\x1b[2Jurban", "noise"], ["number", "flag", "number"])
    found = summary(run, k="2..6")
    assert len(LEVELS.open(run)) == 1
    assert [row["terms"] for row in found] == [["low age"], ["high age"], ["\x1b[2Jurban", "low age"]]
    assert found[1]["term_details"][0]["inside"] == pytest.approx(55, abs=0.3)
    assert all(not row["best_connected"] and len(row["nearest"]) == 2 for row in found)
    text = "\n".join(summary_lines(Results(run.facts)))
    for part in (
        "3 clusters of 600 nodes",
        "best at 3",
        "200  high age (cluster 1)",
        "NMI 1.000",
        "labelled nodes only",
    ):
        assert part in text
    assert "\x1b" not in text
