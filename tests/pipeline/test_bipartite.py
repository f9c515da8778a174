"""Whole runs on users and items, from files and in Python."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import graphshoal
from graphshoal.errors import InputError

USERS, ITEMS = 90, 60
QUICK = {"train.epochs": 5, "train.encoder_steps": 5, "ingest.block_rows": 64}
RANDOM = np.random.default_rng(0)
OF_USERS, OF_ITEMS = np.arange(USERS) % 3, np.arange(ITEMS) // 20
CHANCES = np.where(OF_USERS[:, None] == OF_ITEMS, 0.5, 0.03)
CHANCES[:, 0] = CHANCES[0] = 0.95  # an item that nearly everyone has, and a user who has nearly everything
MATRIX = sparse.coo_array(RANDOM.random((USERS, ITEMS)) < CHANCES)
TRUTH = np.concatenate([OF_USERS, OF_ITEMS])
RATINGS = pd.DataFrame({"user_id": MATRIX.row, "item_id": MATRIX.col})
GENRES = np.array(["jazz|blues", "punk|metal", "opera|choral"])
ITEM_TABLE = pd.DataFrame({"item_id": range(ITEMS), "genres": GENRES[OF_ITEMS]})
AGES = RANDOM.normal(3 * np.eye(3)[OF_USERS])
NEW = pd.DataFrame(
    [(USERS, item) for item in range(21, 30)] + [(user, ITEMS) for user in range(2, 30, 3)], columns=RATINGS.columns
)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bipartite")
    RATINGS.to_csv(folder / "ratings.csv", index=False)
    ITEM_TABLE.to_csv(folder / "items.csv", index=False)
    np.save(folder / "users.npy", AGES)
    files = {"edges": "ratings.csv", "source_features": "users.npy", "target_features": "items.csv"}
    return graphshoal.run(
        folder / "run", settings=QUICK, threads=1, **{role: folder / name for role, name in files.items()}
    )


def test_clusters_hold_users_with_their_items_and_modularity_is_barbers(finished):
    found = finished.clusters().to_pandas()
    assert found.node_type.tolist() == ["user_id"] * USERS + ["item_id"] * ITEMS
    assert found.node_id.tolist() == [*range(USERS), *range(ITEMS)]
    assert adjusted_rand_score(TRUTH, found.cluster) > 0.9
    dense, labels = MATRIX.toarray(), found.cluster.to_numpy()
    surplus = dense - np.outer(dense.sum(axis=1), dense.sum(axis=0)) / dense.sum()
    expected = surplus[labels[:USERS, None] == labels[USERS:]].sum() / dense.sum()
    assert finished.scores["modularity"] == pytest.approx(expected)


def test_every_file_with_ids_has_the_types(finished, tmp_path):
    for name in ("clusters", "levels"):
        assert list(pd.read_parquet(finished.path / f"{name}.parquet"))[:2] == ["node_id", "node_type"]
    for what in ("clusters", "levels", "embeddings"):
        for name in ("out.csv", "out.npy"):
            columns = list(pd.read_csv(finished.export(tmp_path / name, what)[-1]))
            assert columns[:2] == ["node_id", "node_type"]
            assert not any(name.startswith("node") for name in columns[2:])
    for read, name in ((nx.read_gexf, "g.gexf"), (nx.read_graphml, "g.graphml")):
        graph = read(finished.export(tmp_path / name)[0])
        assert (len(graph), graph.number_of_edges()) == (USERS + ITEMS, MATRIX.nnz)
        assert graph.nodes["item_id:7"].items() >= {"node_type": "item_id", "node_id": "7"}.items()


def test_new_users_and_items_are_assigned(finished, tmp_path):
    NEW[["item_id", "user_id"]].to_csv(edges := tmp_path / "new.csv", index=False)
    pd.DataFrame({"item_id": [ITEMS, 99], "genres": GENRES[[2, 0]]}).to_csv(
        items := tmp_path / "items.csv", index=False
    )
    placed = finished.assign(edges=edges, target_features=items).to_pydict()
    assert (placed["node_id"], placed["node_type"]) == ([USERS, ITEMS, 99], ["user_id", "item_id", "item_id"])
    assert placed["cluster"] == finished.clusters()["cluster"].take([1, 2, 3]).to_pylist()
    with pytest.raises(InputError, match="--source-features"):
        finished.assign(edges=edges, features=items)
    with pytest.raises(InputError, match="--edges is empty"):
        finished.assign(edges="", target_features=items)


@pytest.mark.parametrize("setting", ["features.ignore", "features.categories", "features.text", "summary.name_column"])
def test_a_column_that_neither_side_has_is_refused(tmp_path, setting):
    users = pd.DataFrame({"user_id": range(USERS), "age": AGES[:, 0]})
    frames, files = {"edges": RATINGS, "source_features": users, "target_features": ITEM_TABLE}, {}
    for role, frame in frames.items():
        frame.to_csv(files.setdefault(role, tmp_path / f"{role}.csv"), index=False)
    wrong, right = ({setting: name if "summary" in setting else [name]} for name in ("gernes", "Genres"))
    with pytest.raises(InputError, match=r"'gernes'.* age, .*genres"):
        graphshoal.run(tmp_path / "run", **files, settings=wrong, threads=1)
    with pytest.raises(InputError, match=r"'gernes'.* age, .*genres"):
        graphshoal.S3GC(settings=wrong, threads=1).fit(graph=frames.pop("edges"), **frames)
    graphshoal.run(tmp_path / "run", **files, settings=right, threads=1, until="features")


def test_a_square_matrix_that_lacks_a_row_is_not_taken_for_two_sides(tmp_path):
    square = sparse.csr_array(nx.to_scipy_sparse_array(nx.karate_club_graph()))
    with pytest.raises(InputError, match=r"lacks rows.*bipartite=True"):
        graphshoal.S3GC().fit(np.eye(34), graph=square[:-1])
    sparse.save_npz(edges := tmp_path / "edges.npz", square[:, :20])
    with pytest.raises(InputError, match=r"lacks columns.*--bipartite"):
        graphshoal.run(tmp_path / "run", edges=edges)
    graphshoal.run(tmp_path / "run", edges=edges, bipartite=True, until="ingest", threads=1)


@pytest.mark.parametrize(("inside", "levels"), [(0.6, 2), (0.15, 1)])
def test_a_level_is_judged_against_edges_between_the_sides(inside, levels):
    """With few items, most pairs of nodes are two users, which no edge could join."""
    chances = np.where(np.arange(1200)[:, None] % 4 == np.arange(20) % 4, inside, 0.15)
    matrix = sparse.coo_array(np.random.default_rng(0).random(chances.shape) < chances)
    assert graphshoal.S3GC(1, settings=QUICK, threads=1).fit(graph=matrix).levels_.shape[1] == levels


def test_segsc_keeps_users_with_their_items():
    assert adjusted_rand_score(TRUTH, graphshoal.SEGSC(threads=1).fit_predict(graph=MATRIX)) > 0.9


def test_estimators_take_a_rectangular_matrix():
    model = graphshoal.S3GC(settings=QUICK, threads=1).fit(AGES, graph=MATRIX)
    assert adjusted_rand_score(TRUTH, model.labels_) > 0.9
    assert model.node_types_.tolist() == ["source"] * USERS + ["target"] * ITEMS
    again = pickle.loads(pickle.dumps(model)).predict(AGES[1:5], graph=MATRIX.tocsr()[1:5])
    assert again.tolist() == model.labels_[1:5].tolist()


def test_estimators_ask_about_a_table_of_ratings():
    with pytest.raises(InputError, match="bipartite=True"):
        graphshoal.S3GC().fit(graph=RATINGS)
    model = graphshoal.S3GC(3, bipartite=True, settings=QUICK, threads=1).fit(ITEM_TABLE[::-1], graph=RATINGS)
    assert model.node_ids_[USERS:].tolist() == list(range(ITEMS))[::-1]
    assert adjusted_rand_score([*OF_USERS, *OF_ITEMS[::-1]], model.labels_) > 0.9
    assert model.predict(graph=NEW).tolist() == model.labels_[[1, 2]].tolist()
    assert model.predict(graph=NEW, levels=True).shape == (2, model.levels_.shape[1])


def test_marked_nodes_of_networkx_keep_their_order():
    graph, order = nx.Graph(), RANDOM.permutation(USERS + ITEMS).tolist()
    graph.add_nodes_from((f"n{node}", {"bipartite": int(node >= USERS)}) for node in order)
    graph.add_edges_from((f"n{user}", f"n{USERS + item}") for user, item in RATINGS.to_numpy())
    features = np.random.default_rng(1).normal(np.eye(3)[TRUTH[order]], 0.3)
    model = graphshoal.S3GC(settings=QUICK, threads=1).fit(features, graph=graph)
    assert (model.node_types_ == "target").tolist() == [node >= USERS for node in order]
    assert adjusted_rand_score(TRUTH[order], model.labels_) > 0.9
    assert model.predict(graph=[("new", "n1"), ("n4", "new")]).item() == model.labels_[order.index(1)]
