import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphshoal
import released
from graphshoal.compute.update.lineage import trace
from graphshoal.errors import InputError
from graphshoal.hierarchy import Level
from graphshoal.pipeline import runner, upkeep
from graphshoal.resources import Resources
from graphshoal.storage.run.store import digest

SIZE = 40
QUICK = {"train.epochs": 2, "train.encoder_steps": 10, "ingest.block_rows": 128}


def among(first, second, count, seed):
    random = np.random.default_rng(seed)
    return np.column_stack([SIZE * group + random.integers(SIZE, size=count) for group in (first, second)])


def groups_graph(groups=8):
    noise = np.random.default_rng(99).integers(SIZE * groups, size=(10 * groups, 2))
    return np.concatenate([*(among(group, group, 300, group) for group in range(groups)), noise])


def changed_graph():
    """Group 0 goes, 1 splits in its halves, 2 and 3 merge, and 8 comes."""
    edges = groups_graph()
    is_cut = (edges // SIZE == 1).all(axis=1) & ((edges // (SIZE // 2)).sum(axis=1) == 5)
    edges = np.concatenate([edges[~is_cut], among(2, 3, 600, 20), among(8, 8, 300, 21), among(8, 5, 5, 22)])
    return edges[(edges >= SIZE).all(axis=1)]


def run(folder, name, edges, features=None, **options):
    ends = {end: [f"n{node}" for node in edges[:, place]] for place, end in enumerate(("source", "target"))}
    pq.write_table(pa.table(ends), folder / f"{name}.parquet")
    if features:
        nodes = np.unique(edges)
        values = np.random.default_rng(0).normal(size=(400, 10))[nodes] + 3 * np.eye(10)[nodes // SIZE]
        columns = {f"x{number}": values[:, number] for number in range(features)}
        pq.write_table(pa.table({"id": [f"n{node}" for node in nodes], **columns}), folder / f"{name}-x.parquet")
        options["features"] = folder / f"{name}-x.parquet"
    if "from_run" not in options:
        options |= {"settings": QUICK, "repeats": "once"}
    return graphshoal.run(folder / name, edges=folder / f"{name}.parquet", threads=1, **options)


def by_node(table, column="cluster"):
    return {
        int(str(node).lstrip("n")): value
        for node, value in zip(table["node_id"].to_pylist(), table[column].to_pylist(), strict=True)
    }


def hashes(folder):
    return {path: digest(path) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    return run(tmp_path_factory.mktemp("earlier"), "first", groups_graph(), 10, k=8)


@pytest.fixture(scope="module")
def updated(earlier, tmp_path_factory):
    return run(tmp_path_factory.mktemp("updated"), "second", changed_graph(), 10, from_run=earlier.path)


def test_the_same_input_changes_nothing_and_the_earlier_run_is_only_read(earlier, tmp_path):
    before = hashes(earlier.path)
    again = run(tmp_path, "again", groups_graph()[::-1], 10, from_run=earlier.path)
    assert again.clusters() == earlier.clusters() and again.levels() == earlier.levels()
    assert np.array_equal(again.embeddings(), earlier.embeddings())
    assert set(again.changes()["change"].to_pylist()) == {"kept"}
    assert hashes(earlier.path) == before


def test_a_birth_a_death_a_split_and_a_merge_are_reported_and_the_others_keep_their_ids(earlier, updated):
    before, after = by_node(earlier.clusters()), by_node(updated.clusters())
    rows = {
        row["cluster"]: row for row in updated.changes().to_pylist() if row["level"] == updated.scores["chosen_level"]
    }
    assert all(before[node] == after[node] for node in range(4 * SIZE, 8 * SIZE))
    assert (rows[before[0]]["change"], rows[before[0]]["went"]) == ("died", SIZE)
    assert (rows[after[8 * SIZE]]["change"], rows[after[8 * SIZE]]["came"]) == ("born", SIZE)
    halves = {after[SIZE], after[2 * SIZE - 1]}
    assert rows[before[SIZE]]["change"] == "split" and {before[SIZE], *rows[before[SIZE]]["related"]} == halves
    assert after[2 * SIZE] == after[3 * SIZE] and rows[before[2 * SIZE]]["related"] == [before[3 * SIZE]]
    assert {after[8 * SIZE], max(halves)} == {8, 9}
    for row in rows.values():
        assert (
            row["size"] == row["stayed"] + row["moved_in"] + row["came"] == list(after.values()).count(row["cluster"])
        )
        assert row["size_before"] == row["stayed"] + row["moved_out"] + row["went"]
    counts = json.loads((updated.path / "metrics.json").read_text())["update"]
    assert [counts[name] for name in ("came", "went", "born", "died", "split", "merged")] == [SIZE, SIZE, 1, 1, 1, 1]


def test_every_output_speaks_of_the_same_ids(updated, tmp_path):
    clusters, level = updated.clusters(), updated.scores["chosen_level"]
    assert (
        pq.read_table(updated.path / "clusters.parquet")["cluster"]
        == updated.levels()[f"level_{level}"]
        == clusters["cluster"]
    )
    assert np.load(updated.export(tmp_path / "out.npy")[0]).tolist() == clusters["cluster"].to_pylist()
    described = {row["cluster"]: row["size"] for row in updated.summary().to_pylist() if row["level"] == level}
    assert described == dict(zip(*np.unique(clusters["cluster"], return_counts=True), strict=True))
    assert set(updated.cluster_ids) == set(described)
    pq.write_table(
        pa.table({"source": ["new"] * 6, "target": [f"n{8 * SIZE + at}" for at in range(6)]}), tmp_path / "new.parquet"
    )
    (placed,) = updated.assign(edges=tmp_path / "new.parquet").to_pylist()
    assert placed["cluster"] == placed[f"level_{level}"] == by_node(clusters)[8 * SIZE]


def test_a_retired_id_is_never_used_again_and_a_cleaned_run_is_not_needed_for_long(updated, tmp_path):
    upkeep.clean(copy := shutil.copytree(updated.path, tmp_path / "copy"))
    edges = np.concatenate([changed_graph(), among(0, 0, 300, 0), among(0, 6, 5, 1)])
    third = run(tmp_path, "third", edges, 10, from_run=copy, until="carry")
    shutil.rmtree(copy)
    runner.run(third.path, None, Resources.resolve(None, 1, "cpu", None))
    before, after = by_node(updated.clusters()), by_node(third.clusters())
    assert {after[node] for node in range(SIZE)} == {10}
    assert all(after[node] == before[node] for node in before)


def test_a_graph_that_is_nothing_like_the_earlier_one_gets_advice(earlier, updated, tmp_path):
    edges = np.random.default_rng(0).integers(8 * SIZE, size=(2400, 2))
    found = run(tmp_path, "random", edges, 10, from_run=earlier.path).scores["update"]
    assert not found["fits"] and "fresh run" in found["advice"] and "modularity" in found["advice"]
    assert "modularity" not in updated.scores["update"]["advice"]


@pytest.mark.parametrize(
    ("shift", "features", "options", "message"),
    [
        (0, 10, {"k": 3}, "cluster.k = 8"),
        (0, None, {}, "had features"),
        (0, 9, {}, "x9"),
        (1000, None, {}, "had features|No node"),
    ],
)
def test_what_cannot_be_an_update_is_refused(earlier, tmp_path, shift, features, options, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, "refused", groups_graph() + shift, features, from_run=earlier.path, **options)
    assert not (tmp_path / "refused" / "run.json").exists()


def test_features_that_have_all_shifted_get_advice(earlier, tmp_path):
    table = pq.read_table(earlier.path.parent / "first-x.parquet")
    shifted = {name: 20 + table[name].to_numpy() for name in table.column_names[1:]}
    pq.write_table(pa.table({"id": table["id"], **shifted}), tmp_path / "x.parquet")
    files = {"edges": earlier.path.parent / "first.parquet", "features": tmp_path / "x.parquet"}
    found = graphshoal.run(tmp_path / "shifted", **files, from_run=earlier.path, threads=1, until="evaluate")
    assert "features unlike" in found.scores["update"]["advice"]


def test_the_graph_may_shrink_below_the_earlier_k(earlier, tmp_path):
    found = run(tmp_path, "shrunk", np.array([[0, 1], [1, 2]]), 10, from_run=earlier.path, until="evaluate")
    assert found.scores["update"]["went"] == 8 * SIZE - 3


def test_two_folders_take_turns_and_a_fresh_run_leaves_no_changes(earlier, updated, tmp_path):
    shutil.copytree(earlier.path, tmp_path / "first")
    third = run(tmp_path, "first", changed_graph(), 10, from_run=updated.path)
    assert third.clusters() == updated.clusters() and (third.path / "changes.parquet").exists()
    fresh = run(tmp_path, "first", groups_graph(), 10, k=8)
    assert fresh.clusters() == earlier.clusters() and not (fresh.path / "changes.parquet").exists()


def test_a_cluster_that_loses_a_part_as_it_merges_has_merged():
    level = Level(np.zeros(2, np.int32), np.array([12, 10]), np.zeros(2), np.zeros(2))
    before, after = np.repeat([0, 1], [12, 10]), np.repeat([0, 1], [20, 2])
    changes = trace(level, before.astype(np.int32), after.astype(np.int32), 2).changes
    assert dict(zip(changes["cluster"], changes["change"], strict=True)) == {0: "merged", 1: "merged", 2: "split"}


def test_an_update_is_not_written_into_the_earlier_run(earlier):
    with pytest.raises(InputError, match="only reads"):
        run(earlier.path.parent, "first", groups_graph(), 10, from_run=earlier.path)


def test_a_run_of_the_last_release_keeps_its_clusters_and_gets_levels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("s3gc", "matrices", "segsc"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        first = graphshoal.open_run(released.unpack("0.2.0", name))
        if (first.path / "clusters.parquet").exists():
            second = graphshoal.run("second", **released.job(name)[0], from_run=first.path, threads=1)
            assert second.clusters()["cluster"] == first.clusters()["cluster"], name
            assert second.levels()[f"level_{second.scores['chosen_level']}"] == first.clusters()["cluster"]


def test_two_sides_are_matched_each_by_its_own_ids(tmp_path):
    edges = groups_graph()
    edges[:, 1] = (edges[:, 1] + 3 * SIZE) % (8 * SIZE)
    first = run(tmp_path, "first", edges, bipartite=True)
    second = run(
        tmp_path, "second", np.concatenate([edges, [[999, 3 * SIZE], [999, 3 * SIZE + 1]]]), from_run=first.path
    )
    before, after = (
        {(row["node_type"], row["node_id"]): row["cluster"] for row in each.clusters().to_pylist()}
        for each in (first, second)
    )
    assert after.pop(("source", "n999")) == before["target", f"n{3 * SIZE}"]
    assert after == before


def test_two_sides_in_the_other_order_are_refused(tmp_path):
    for name, columns in (("first", ["user", "item"]), ("second", ["item", "user"])):
        pq.write_table(pa.table(list(groups_graph().T), columns), tmp_path / f"{name}.parquet")
    options = {"bipartite": True, "settings": QUICK, "threads": 1, "until": "levels"}
    first = graphshoal.run(tmp_path / "first", edges=tmp_path / "first.parquet", **options)
    options |= {"edges": tmp_path / "second.parquet", "from_run": first.path}
    with pytest.raises(InputError, match="from user to item"):
        graphshoal.run(tmp_path / "second", **options)
    second = graphshoal.run(tmp_path / "second", **options, source_column="user", target_column="item")
    assert second.clusters().num_rows == first.clusters().num_rows and not any(second.changes()["came"].to_pylist())


@pytest.mark.parametrize("kind", [graphshoal.S3GC, graphshoal.SEGSC])
def test_warm_start_keeps_the_labels_of_a_graph(kind):
    def named(edges):
        return [(f"n{one}", f"n{other}") for one, other in edges]

    model = kind(8, warm_start=True, repeats="once", settings=QUICK, threads=1).fit(graph=named(groups_graph()))
    before = dict(zip(model.node_ids_, model.labels_, strict=True))
    model = pickle.loads(pickle.dumps(model)).fit(graph=named(changed_graph()[::-1]))
    after = dict(zip(model.node_ids_, model.labels_, strict=True))
    assert np.mean([before[f"n{node}"] == after[f"n{node}"] for node in range(4 * SIZE, 8 * SIZE)]) > 0.98
    assert after[f"n{8 * SIZE}"] >= 8 and "born" in model.changes_["change"].to_pylist()
    assert model.predict(graph=[("new", f"n{8 * SIZE + at}") for at in range(6)]) == after[f"n{8 * SIZE}"]


def test_warm_start_tells_two_sides_apart():
    edges = [(f"n{one}", f"n{(other + 3 * SIZE) % (8 * SIZE)}") for one, other in groups_graph()]
    model = graphshoal.S3GC(8, warm_start=True, bipartite=True, settings=QUICK, threads=1)
    before, after = (
        dict(zip(zip(model.fit(graph=each).node_types_, model.node_ids_, strict=True), model.labels_, strict=True))
        for each in (edges, edges[::-1])
    )
    assert after == before


def test_a_table_moves_only_rows_that_changed():
    random = np.random.default_rng(0)
    rows = random.normal(size=(600, 6)) + 8 * np.eye(6)[np.arange(600) % 3]
    model = graphshoal.SEGSC(3, warm_start=True, threads=1, settings={"autoencode.steps": 20}).fit(rows)
    labels, embedding = model.labels_, model.embedding_
    rows = np.vstack([rows[1:2], rows[1:], rows[:30] + 0.1])
    model.fit(rows)
    assert model.labels_.tolist() == [labels[1], *labels[1:], *labels[:30]]
    assert np.array_equal(model.embedding_[1:600], embedding[1:])
    with pytest.raises(InputError, match="warm_start was off"):
        model.set_params(warm_start=False).fit(rows).set_params(warm_start=True).fit(rows)
