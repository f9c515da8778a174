import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import graphshoal
from embedded import Embedded
from graphshoal import S3GC, SEGSC
from graphshoal.compute.communities import from_cells, search
from graphshoal.errors import InputError
from graphshoal.pipeline import upkeep
from graphshoal.pipeline.cli.synth import synthesize, synthesize_nested
from graphshoal.stages.blockwise import swept_graph
from graphshoal.storage.artifacts.levels import COMMUNITIES, LEVELS
from graphshoal.storage.run.folder import RunFolder
from nested_graphs import THREE_LEVELS, are_connected, are_nested, planted, symmetric
from released import facts, resume, unpack

QUICK = {"train.epochs": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nested")
    inputs = synthesize_nested(folder, 4000, 40_000, 0, sizes="40,5,4", shares="0.5,0.2,0.15", threads=1)
    graphshoal.run(folder / "run", edges=inputs.edges, labels=inputs.labels, k=20, settings=QUICK, threads=1)
    return folder


def test_a_run_gives_every_planted_level_and_scores_each(folder):
    table, truth = pd.read_parquet(folder / "run/levels.parquet"), np.load(folder / "levels.npy")
    metrics = json.loads((folder / "run/metrics.json").read_text())
    assert list(table) == ["node_id", "level_1", "level_2", "level_3"] and metrics["chosen_level"] == 2
    assert table["level_2"].equals(pd.read_parquet(folder / "run/clusters.parquet")["cluster"])
    levels = table.set_index("node_id").sort_index().to_numpy()
    assert are_nested(levels) and are_connected(symmetric(np.load(folder / "edges.npy"), 4000), levels[:, 2])
    for scores, found, planted_level in zip(metrics["levels"], levels.T, truth.T, strict=True):
        assert adjusted_rand_score(planted_level, found) > 0.95
        assert scores["ari"] == pytest.approx(adjusted_rand_score(truth[:, 2], found))
        assert scores["clusters"] == len(np.unique(found))


def test_export_and_assign_give_every_level(folder, tmp_path):
    run, levels = graphshoal.open_run(folder / "run"), pd.read_parquet(folder / "run/levels.parquet")
    assert run.levels().to_pandas().equals(levels)
    assert pd.read_parquet(*run.export(tmp_path / "all.parquet")).drop(columns=["cluster", "confidence"]).equals(levels)
    assert np.array_equal(np.load(run.export(tmp_path / "levels.npy", "levels")[0]), levels.iloc[:, 1:])
    friends = levels[levels["level_3"] == 7]
    pd.DataFrame({"source": [9000] * 5 + [9001], "target": [*friends["node_id"][:5], 9000]}).to_csv(
        tmp_path / "new.csv", index=False
    )
    placed = run.assign(edges=tmp_path / "new.csv").to_pandas()
    assert (placed[list(levels)[1:]].to_numpy() == friends.iloc[0, 1:].to_numpy()).all()


def test_a_size_limit_adds_a_level_and_runs_nothing_before_it_again(folder):
    before, files = facts(folder / "run"), {"edges": folder / "edges.npy", "labels": folder / "labels.npy"}
    limited = graphshoal.run(folder / "run", **files, k=20, max_size=15, settings=QUICK, threads=1)
    assert [level["sizes"]["largest"] <= 15 for level in limited.scores["levels"]] == [False, False, False, True]
    assert [stage for stage, found in facts(folder / "run").items() if found != before[stage]] == ["levels"]
    graphshoal.run(folder / "run", **files, k=20, settings=QUICK, threads=1)


def test_windows_read_from_disk_on_threads_and_a_stopped_search_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(swept_graph, "_WINDOW_ENTRIES", (0, 30_000))
    adjacency, truth = planted(6000, 60_000, *THREE_LEVELS)
    held, stopped = (Embedded(tmp_path / name, np.ones((6000, 1)), adjacency, block_rows=700) for name in "ab")
    held.run("communities")
    monkeypatch.setattr(swept_graph, "search_bytes", lambda _: 2**60)
    refit = search.refit
    monkeypatch.setattr(search, "refit", lambda graph, above, *rest: 1 / 0 if above else refit(graph, above, *rest))
    with pytest.raises(ZeroDivisionError):
        stopped.run("communities", threads=3)
    monkeypatch.setattr(search, "refit", refit)
    monkeypatch.delattr(search, "first_communities")
    stopped.run("communities", threads=3)
    assert stopped.store("communities").hash(COMMUNITIES.name) == held.store("communities").hash(COMMUNITIES.name)
    assert stopped.store("communities").names() == [COMMUNITIES.name]
    assert adjusted_rand_score(truth[:, 2], COMMUNITIES.open(stopped).finest) > 0.97


@pytest.mark.parametrize("name", ["graph", "segsc"])
def test_a_cleaned_released_folder_gains_levels_and_keeps_its_clusters(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    folder = unpack("0.2.0", name, inputs=False)
    upkeep.clean(folder)
    finished, clusters = facts(name), pd.read_parquet(folder / "clusters.parquet")
    chosen = resume(name).scores["chosen_level"]
    assert pd.read_parquet(folder / "levels.parquet")[f"level_{chosen}"].equals(clusters["cluster"])
    assert finished.items() <= facts(name).items()


def test_the_estimator_has_levels_and_predicts_them():
    adjacency, _ = planted(1200, 12_000, [(30, 30), (10, 10)], [0.6, 0.25])
    model = pickle.loads(pickle.dumps(S3GC(4, max_size=20, settings=QUICK, threads=1).fit(graph=adjacency)))
    assert model.levels_.shape == (1200, 3) and np.bincount(model.levels_[:, 2]).max() <= 20
    assert np.array_equal(model.levels_[:, model.chosen_level_ - 1], model.labels_)
    copies = model.predict(graph=adjacency[:200], levels=True)
    assert np.mean(copies[:, :2] == model.levels_[:200, :2]) > 0.98
    assert are_nested(np.concatenate([model.levels_, copies]))
    with pytest.raises(InputError, match="max_size"):
        S3GC(max_size=0).fit(graph=adjacency)


def nested_rows(spread):
    """Twenty blobs in four groups, or with no spread four blobs."""
    random = np.random.default_rng(0)
    labels = random.integers(20, size=3000)
    centres = 3 * random.normal(size=(4, 12))[np.arange(20) // 5] + spread * random.normal(size=(20, 12))
    return centres[labels] + 0.2 * random.normal(size=(3000, 12)), labels


@pytest.mark.parametrize(
    ("spread", "k", "counts"), [(1, 4, [4, 20]), (1, 20, [4, 20]), (0, 4, [4]), (1, 300, [4, 20, 300])]
)
def test_a_table_gets_the_levels_of_its_embedding(tmp_path, spread, k, counts):
    rows, labels = nested_rows(spread)
    run = Embedded(tmp_path, rows, block_rows=1000)
    assert run.run("communities", "cluster", "levels", k=k, restarts=1)["counts"] == counts
    for count, found in zip(counts[:2], map(LEVELS.open(run).labels, range(2)), strict=False):
        assert adjusted_rand_score(labels // (20 // count), found) > 0.98


def test_a_wide_blob_among_narrow_ones_is_not_cut_up():
    rows, _ = make_blobs(1500, 60, centers=3, cluster_std=[1, 3, 6], random_state=1)
    assert SEGSC(3, threads=1).fit(rows).levels_.max(axis=0)[-1] == 2


def test_a_table_keeps_a_size_limit_even_among_equal_rows():
    rows = np.concatenate([nested_rows(0)[0][:600], np.zeros((150, 12))])
    model = SEGSC(5, max_size=40, threads=1).fit(rows)
    sizes = np.bincount(model.levels_[:, -1])
    assert are_nested(model.levels_) and 20 <= sizes.min() <= sizes.max() <= 40
    assert np.array_equal(model.predict(rows, levels=True)[:, model.chosen_level_ - 1], model.predict(rows))


@pytest.mark.parametrize(("share", "levels"), [(0.1, 2), (0, 1)])
def test_features_reveal_communities_that_the_edges_only_confirm(share, levels):
    adjacency, truth = planted(2400, 36_000, [(200, 200), (4, 4)], [share, 0.75 - share])
    random = np.random.default_rng(0)
    rows = (random.normal(size=(12, 16)) + random.normal(size=(3, 16)).repeat(4, axis=0))[truth[:, 1]]
    rows += 0.7 * random.normal(size=rows.shape)
    assert S3GC(3, settings=QUICK, threads=1).fit(graph=adjacency).levels_.shape[1] == 1
    found = S3GC(3, settings=QUICK, threads=1).fit(rows, graph=adjacency).levels_
    assert found.shape[1] == levels and are_connected(adjacency, found[:, -1])
    assert adjusted_rand_score(truth[:, levels - 1], found[:, -1]) > 0.9


@pytest.mark.parametrize("k", [4, 20])
def test_a_table_has_levels_that_its_spectral_embedding_hides_and_predicts_them(k):
    rows, labels = nested_rows(1)
    model = SEGSC(k, threads=1).fit(rows[:2000])
    found = np.concatenate([model.levels_, model.predict(rows[2000:], levels=True)])
    assert found.shape[1] == 2
    assert min(adjusted_rand_score(labels // 5, found[:, 0]), adjusted_rand_score(labels, found[:, 1])) > 0.97


@pytest.mark.parametrize(("sizes", "counts", "uses_cells"), [("500", [8], True), ("20", [200], False)])
def test_a_large_graph_starts_from_its_embedding_unless_it_has_small_communities(
    tmp_path, monkeypatch, sizes, counts, uses_cells
):
    monkeypatch.setattr("graphshoal.stages.communities._LEAST_NODES", 0)
    monkeypatch.setattr("graphshoal.compute.communities.aggregate._LEAST_LIMIT", 0)
    monkeypatch.setattr(from_cells, "CELLS", 20)
    found, best_rungs = [], from_cells.best_rungs
    monkeypatch.setattr(from_cells, "best_rungs", lambda *given: found.append(best_rungs(*given)) or found[-1])
    inputs = synthesize_nested(tmp_path, 4000, 40_000, 0, sizes=sizes, shares="0.6", threads=1)
    run = graphshoal.run(tmp_path / "run", edges=inputs.edges, labels=inputs.labels, settings={"train.epochs": 30})
    assert [rungs is not None for rungs in found] == [True] * uses_cells
    assert [level["clusters"] for level in run.scores["levels"]] == counts and run.scores["ari"] > 0.98


def test_leaving_sure_nodes_out_of_later_sweeps_changes_few_clusters(tmp_path, monkeypatch):
    inputs = synthesize(tmp_path, 3000, 15_000, 8, 6, threads=1)
    files, settings = {"edges": inputs.edges, "features": inputs.features}, QUICK | {"cluster.sweeps": 3}
    whole = graphshoal.run(tmp_path / "run", **files, k=6, settings=settings).clusters().to_pandas()
    monkeypatch.setattr("graphshoal.stages.cluster.refine._WORK", 0)
    spared = graphshoal.run(tmp_path / "run", **files, k=6, settings=settings, redo="cluster").clusters().to_pandas()
    assert not whole["confidence"].equals(spared["confidence"])
    assert adjusted_rand_score(whole["cluster"], spared["cluster"]) > 0.98


def test_a_huge_graph_trains_from_its_communities_and_gets_the_same_levels(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("graphshoal.compute.s3gc.schedule._FULL_NODES", 1)
    monkeypatch.setattr("graphshoal.compute.s3gc.schedule._LEAST_EPOCHS", 1)
    monkeypatch.setattr("graphshoal.stages.train.outline.CELLS", 4)
    files = {"edges": folder / "edges.npy", "labels": folder / "labels.npy"}
    run = graphshoal.run(tmp_path / "run", **files, k=100, settings={"cluster.sweeps": 0}, threads=1)
    seeded, plain = (RunFolder.open(path / "run") for path in (tmp_path, folder))
    assert seeded.results.train.notes[0].startswith("I: 1.0 epochs") and run.scores["ari"] > 0.9
    assert seeded.store("communities").hash(COMMUNITIES.name) == plain.store("communities").hash(COMMUNITIES.name)
