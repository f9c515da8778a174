import os
import pickle
import random
import tempfile
from types import SimpleNamespace

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info

import graphshoal
from graphshoal import S3GC, SEGSC, InputError, InputWarning
from graphshoal.settings.inputs import Ingest
from graphshoal.storage.readers.networks import read_network
from graphshoal.storage.scratch.spill import spilling

N, NEW = 120, 12
RNG = np.random.default_rng(0)
PLANTED = RNG.integers(3, size=N + NEW)
ALL_X = (RNG.normal(size=(N + NEW, 6)) + 3 * np.eye(3, 6)[PLANTED]).astype(np.float32)
ALL_EDGES = np.argwhere(np.triu(RNG.random((N + NEW,) * 2) < np.where(PLANTED[:, None] == PLANTED, 0.3, 0.01), 1))
ALL_A = sparse.csr_array((np.ones(len(ALL_EDGES)), ALL_EDGES.T), (N + NEW,) * 2)
ALL_A += ALL_A.T
ALL_NAMES = np.array([f"n{number}" for number in RNG.permutation(N + NEW)])
X, A, NAMES = ALL_X[:N], ALL_A[:N, :N], ALL_NAMES[:N]
EDGES, NEW_EDGES = ALL_EDGES[ALL_EDGES[:, 1] < N], ALL_EDGES[ALL_EDGES[:, 1] >= N]
WEIGHTS = RNG.integers(1, 9, len(EDGES)).astype(np.float32)
COLUMNS = list("abcdef")


def s3gc(**parameters):
    return S3GC(3, settings={"train.encoder_steps": 5, "train.dimensions": 16}, threads=1).set_params(**parameters)


def frame(rows=slice(N)):
    return pd.DataFrame(ALL_X[rows], ALL_NAMES[rows], COLUMNS)


def edge_frame(edges):
    return pd.DataFrame(edges, columns=["source", "target"])


def in_order(nodes, edges):
    graph = nx.empty_graph(nodes)
    graph.add_edges_from(edges)
    return graph


@pytest.fixture(scope="module")
def fitted():
    return s3gc().fit(X, graph=A)


def test_finds_the_planted_clusters(fitted):
    assert adjusted_rand_score(PLANTED[:N], fitted.labels_) == 1
    assert fitted.cluster_centers_.shape == (fitted.n_clusters_, fitted.embedding_.shape[1])
    assert fitted.node_ids_.tolist() == list(range(N)) and fitted.confidence_.shape == (N,)


FORMS = {
    "lists": lambda: (X.tolist(), EDGES.tolist()),
    "repeats and loops": lambda: (X, np.vstack([EDGES, EDGES[::2, ::-1], [[5, 5]]]).T),
    "triples": lambda: (frame(), ((*pair, 1.0) for pair in NAMES[EDGES])),
    "NetworkX's edges": lambda: (X, nx.Graph(EDGES.tolist()).edges),
    "dense": lambda: (X, A.toarray()),
    "tensors": lambda: (torch.tensor(X, requires_grad=True), torch.tensor(EDGES.T)),
    "sparse tensor": lambda: (X, torch.tensor(A.toarray()).to_sparse()),
    "PyG": lambda: (SimpleNamespace(x=torch.tensor(X), edge_index=torch.tensor(EDGES.T), num_nodes=N), None),
    "frames by index": lambda: (frame(), edge_frame(NAMES[EDGES])),
    "frames by number": lambda: (frame().set_axis(7 * np.arange(N)[::-1]), 7 * (N - 1 - EDGES)),
    "id and label columns": lambda: (frame().assign(label=PLANTED[:N]).reset_index(names="id"), NAMES[EDGES]),
    "Arrow": lambda: (pa.table(dict(zip(COLUMNS, X.T, strict=True))), pa.table(edge_frame(EDGES))),
    "NetworkX by number": lambda: (X, nx.Graph(EDGES[::-1].tolist())),
    "NetworkX by name": lambda: (frame(), nx.Graph(NAMES[EDGES].tolist())),
    "NetworkX in order": lambda: (X, nx.relabel_nodes(in_order(range(N), EDGES.tolist()), lambda node: (-node, "x"))),
    "igraph": lambda: (X, igraph.Graph(N, EDGES.tolist())),
    "igraph by name": lambda: (frame(), igraph.Graph.TupleList(NAMES[EDGES].tolist())),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_input_gives_the_same_embedding(form, fitted):
    features, graph = FORMS[form]()
    np.testing.assert_array_equal(s3gc().fit(features, graph=graph).embedding_, fitted.embedding_)


def test_weights_count_in_every_form(fitted):
    weighted = s3gc().fit(X, graph=sparse.coo_array((WEIGHTS, EDGES.T), (N, N))).embedding_
    assert np.abs(weighted - fitted.embedding_).max() > 0.01
    table = edge_frame(EDGES).assign(weight=WEIGHTS)
    for graph in (table, nx.from_pandas_edgelist(table, edge_attr="weight"), igraph.Graph.DataFrame(table)):
        np.testing.assert_array_equal(s3gc().fit(X, graph=graph).embedding_, weighted)


def test_the_estimator_and_a_run_on_files_agree(fitted, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "edges.npy", EDGES)
    files = {"edges": tmp_path / "edges.npy", "features": tmp_path / "x.npy"}
    graphshoal.run(tmp_path / "run", **files, k=3, settings=fitted.settings)
    run = graphshoal.open_run(tmp_path / "run")
    np.testing.assert_array_equal(run.embeddings(), fitted.embedding_)
    np.testing.assert_array_equal(run.clusters()["cluster"], fitted.labels_)
    np.testing.assert_array_equal(run.centres, fitted.cluster_centers_)


@pytest.mark.parametrize("kind", [S3GC, SEGSC])
def test_a_graph_alone_names_its_nodes_and_places_new_ones(kind):
    model = kind(3, threads=1).fit(nx.Graph(NAMES[EDGES].tolist()))
    planted = dict(zip(ALL_NAMES, PLANTED, strict=True))
    order = [*model.node_ids_, *sorted(ALL_NAMES[N:])]
    found = [*model.labels_, *model.predict(graph=ALL_NAMES[NEW_EDGES])]
    assert adjusted_rand_score([planted[name] for name in order], found) == 1


@pytest.mark.parametrize(
    "graph",
    [NEW_EDGES, ALL_EDGES, ALL_A, ALL_A[N:], ALL_A[N:, :N], nx.Graph(ALL_EDGES.tolist()), None],
    ids=["new edges", "all edges", "whole matrix", "new rows", "new rows to known nodes", "NetworkX", "no edges"],
)
def test_predict_after_pickling(fitted, graph):
    model = pickle.loads(pickle.dumps(fitted))
    placed = model.predict(ALL_X[N:], graph=graph)
    assert adjusted_rand_score(PLANTED, [*fitted.labels_, *placed]) == 1
    np.testing.assert_array_equal(model.labels_, fitted.labels_)


def test_predict_refuses_edges_that_number_new_nodes_from_zero(fitted):
    with pytest.raises(InputError, match=f"numbers from {N}"):
        fitted.predict(X, graph=EDGES)


def test_a_table_of_words_and_gaps_predicts_by_id_in_any_column_order():
    table = frame(slice(None)).assign(town=np.array(["Oslo", "Lima", "Pune"])[PLANTED])
    table.iloc[::7, 0] = np.nan
    model = s3gc().fit(table[:N], graph=NAMES[EDGES])
    placed = model.predict(table[N:].iloc[::-1, ::-1], graph=edge_frame(ALL_NAMES[NEW_EDGES]))
    assert adjusted_rand_score(PLANTED, [*model.labels_, *placed[::-1]]) == 1
    with pytest.raises(InputError, match="lacks the column 'town'"):
        model.predict(table[N:].drop(columns="town"))


def test_a_frames_index_beats_a_second_id_and_lines_up_with_a_labelled_matrix():
    order = RNG.permutation(N)
    table = frame().assign(shop_id=RNG.permutation(N))
    for features, graph in (
        (table, NAMES[EDGES]),
        (table.set_axis(pd.RangeIndex(N, name="user")), EDGES),
        (frame(), pd.DataFrame(A.toarray(), NAMES, NAMES)),
    ):
        blank = features.assign(**dict.fromkeys(COLUMNS, 0)).iloc[order]
        assert adjusted_rand_score(PLANTED[order], s3gc().fit_predict(blank, graph=graph)) == 1


def test_pandas_own_types_and_later_gaps():
    table = frame().assign(band=pd.cut(X[:, 0], 3), few=pd.arrays.SparseArray(X[:, 1].clip(2) - 2))
    assert adjusted_rand_score(PLANTED[:N], s3gc().fit_predict(table, graph=A)) == 1
    model, new = SEGSC(3, threads=1).fit(frame()), frame(slice(N, None))
    np.testing.assert_allclose(
        model.transform(new.assign(a=np.nan)), model.transform(new.assign(a=np.median(X[:, 0]))), atol=2e-3
    )


def test_a_graph_is_neither_ignored_nor_read_sideways():
    with pytest.raises(InputError, match="graph=A"):
        SEGSC(3).fit_predict(X, A)
    assert s3gc(n_clusters=2).fit(graph=[(0, 1, 1), (0, 2, 4)]).node_ids_.tolist() == [0, 1, 2]


def test_settings_that_name_columns_apply_to_a_frame_of_numbers():
    model = s3gc()
    model.settings["features.ignore"] = ["f"]
    first, second = (clone(model).fit(frame().assign(f=noise), graph=A).embedding_ for noise in X.T[:2])
    np.testing.assert_array_equal(first, second)


def test_clone_and_pipeline(fitted):
    pipeline = make_pipeline(FunctionTransformer(), clone(fitted))
    np.testing.assert_array_equal(pipeline.fit_predict(X, s3gc__graph=A), fitted.labels_)
    assert not np.array_equal(s3gc(random_state=1).fit(X, graph=A).embedding_, fitted.embedding_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_segsc_passes_scikit_learns_checks():
    check_estimator(SEGSC(threads=1, settings={"autoencode.steps": 20}))


def test_segsc_gives_its_own_rows_their_clusters_back():
    model = SEGSC(3, threads=1).fit(X)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.transform(X), model.embedding_, atol=2e-3)
    assert adjusted_rand_score(PLANTED, model.predict(ALL_X)) > 0.75  # 0.81 to 0.91 over seeds


def test_nothing_is_printed_changed_or_left_behind(fitted, tmp_path, monkeypatch, capfd):
    def state():
        pools = [pool["num_threads"] for pool in threadpool_info()], torch.get_num_threads()
        seeds = random.getstate(), np.random.get_state()[1:], torch.get_rng_state().tolist()  # noqa: NPY002
        return pickle.dumps((pools, seeds, dict(os.environ)))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = state()
    for model in (s3gc(threads=3, random_state=None), SEGSC(3, threads=3)):
        model.fit(X, graph=EDGES).predict(ALL_X[N:], graph=NEW_EDGES)
    with pytest.raises(InputError, match="n_clusters=121"):
        s3gc(n_clusters=N + 1).fit(X, graph=A)
    assert state() == before
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("features", "graph", "message"),
    [
        (X, None, "needs a graph"),
        (X, EDGES + 1, f"no node {N}"),
        (X, EDGES - 1, "no node -1"),
        (X[:-1], A, f"{N - 1} rows"),
        (X, -A, "weight -1"),
        (X, NAMES[EDGES], "data frame whose index"),
        (frame()[1:], NAMES[EDGES], f"no row for, such as .'{NAMES[0]}'"),
        (frame().set_axis([*NAMES[1:], NAMES[1]]), NAMES[EDGES], "two nodes"),
        (np.where(X > 4, np.nan, X), A, "NaN"),
        (pd.DataFrame(X, columns=COLUMNS)[::-1], A, "in another order"),
        (X, nx.Graph((EDGES + 1).tolist()), "numbers its nodes from 1"),
        (X, "edges.csv", "use graphshoal.run"),
        (X, nx.Graph([(0, 1)]).edges(data=True), r"all as \(a, b, weight\)"),
        (X, np.zeros((5, 2, 2)), r"^graph has shape \(5, 2, 2\)"),
    ],
)
def test_bad_input_is_refused_by_name(features, graph, message):
    with pytest.raises(ValueError, match=message):
        s3gc().fit(features, graph=graph)


def test_a_frame_of_edges_has_the_nodes_of_the_same_file():
    edges = edge_frame([(1, 2), (2, 3), (3, 1), (5, 6), (6, 7), (7, 5)])
    assert s3gc(n_clusters=2).fit(graph=edges).node_ids_.tolist() == [1, 2, 3, 5, 6, 7]


def test_labels_are_in_the_order_of_a_networkx_graph():
    graph = nx.Graph(EDGES[::-1].tolist())
    model = s3gc().fit(graph)
    assert model.node_ids_.tolist() == list(graph) and adjusted_rand_score(PLANTED[list(graph)], model.labels_) == 1
    with pytest.warns(InputWarning, match="Node i has row i of X"):
        s3gc().fit(X, graph=graph)


def test_what_an_object_holds_is_used_or_warned_of(fitted):
    table = edge_frame(EDGES).assign(Weight=WEIGHTS, value=WEIGHTS)
    weighted = s3gc().fit(X, graph=table.drop(columns="value")).embedding_
    graph = in_order(range(N), [(a, b, {"Weight": w, "value": w}) for (a, b), w in zip(EDGES, WEIGHTS, strict=True)])
    graph.nodes[0]["club"] = "Officer"
    with pytest.warns(InputWarning) as caught:
        np.testing.assert_array_equal(
            s3gc().fit(frame().reset_index(drop=True).assign(label=0), graph=graph).embedding_, weighted
        )
    for warning, name in zip(caught, ("attribute value", "attribute club", "column label"), strict=True):
        assert f"not used: {name}" in str(warning.message)
    with pytest.warns(InputWarning, match="column value"):
        np.testing.assert_array_equal(s3gc(repeats="once").fit(X, graph=table).embedding_, fitted.embedding_)
    with pytest.raises(InputError, match="no attribute 'strength'"):
        s3gc(weight_column="strength").fit(X, graph=graph)


def test_groups_that_show_only_in_repeated_edges():
    pairs = np.argwhere(np.triu(np.ones((60, 60)), 1))
    log = pairs.repeat(np.where(PLANTED[pairs[:, 0]] == PLANTED[pairs[:, 1]], 12, 1), axis=0)
    log = RNG.permutation(RNG.permuted(log, axis=1))
    for graph in (edge_frame(log), nx.MultiGraph(log.tolist())):
        model = s3gc().fit(graph=graph)
        assert adjusted_rand_score(PLANTED[model.node_ids_], model.labels_) == 1
    for node in (0, np.argmax(PLANTED[0] != PLANTED)):
        edges = [(60, other) for other in range(60)] + [(60, node)] * 500
        assert model.predict(graph=edges).item() == model.labels_[model.node_ids_ == node].item()


def test_negative_ratings_can_be_left_out(fitted):
    ratings = [(a, b, 1) for a, b in EDGES] + [(0, b, -5) for b in range(1, N)]
    with pytest.raises(InputError, match="min_weight 0"):
        s3gc().fit(X, graph=ratings)
    np.testing.assert_array_equal(s3gc(min_weight=0).fit(X, graph=ratings).embedding_, fitted.embedding_)


@pytest.mark.parametrize(
    "held",
    [
        lambda log: log.value_counts(),
        lambda log: log.groupby(["source", "target"]).size().to_frame("weight"),
        lambda log: log.value_counts().rename("weight").reset_index("target"),
        lambda log: nx.MultiDiGraph(log.to_numpy().tolist()).edges,
    ],
    ids=["series", "both ends in the index", "one end in the index", "view of a multigraph"],
)
def test_a_log_gives_the_same_graph_however_it_is_held(held):
    log = pd.DataFrame([("a", "b"), ("a", "b"), ("b", "c"), ("c", "d")], columns=["source", "target"])
    with spilling() as spill:
        network = read_network(held(log), Ingest(), spill, 0, None)
    sources, targets, weights = network.edges
    found = sparse.coo_array((np.ones(4) if weights is None else weights, (sources, targets)), (4, 4))
    assert network.ids.to_pylist() == list("abcd")
    np.testing.assert_array_equal(found.toarray(), np.diag([2, 1, 1], 1))


def test_run_names_the_estimators_for_data_in_memory(tmp_path):
    with pytest.raises(InputError, match=r"edges is a DataFrame.*S3GC"):
        graphshoal.run(tmp_path, edges=pd.DataFrame(EDGES))
    with pytest.raises(InputError, match="no such file"):
        graphshoal.run(tmp_path, edges="~draft.csv")
