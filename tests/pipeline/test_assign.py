import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import graphshoal
from graphshoal import InputError
from graphshoal.compute.graph.new_nodes import Links, Neighbourhood
from graphshoal.pipeline.api import assign
from graphshoal.pipeline.api.inductive import Assigner
from graphshoal.pipeline.api.pieces import Pieces
from graphshoal.storage.datasets.catalogue import locate

N = 150
RNG = np.random.default_rng(1)
PLANTED = np.arange(N + 6) % 3
X = RNG.normal(size=(N + 6, 5)) + 4 * np.eye(3, 5)[PLANTED]
EDGES = np.argwhere(np.triu(RNG.random((N + 6,) * 2) < np.where(PLANTED[:, None] == PLANTED, 0.2, 0.01), 1))
IS_OLD = EDGES[:, 1] < N
NAMES = np.array([f"{number:04}" for number in range(N + 6)])
TABLE = pd.DataFrame(X, columns=list("abcde")).assign(id=NAMES)
QUICK = {"train.encoder_steps": 5, "ingest.block_rows": 64}


def csv(path, rows, columns=("source", "target")):
    (rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, columns=columns)).to_csv(path, index=False)
    return path


def npy(path, values):
    np.save(path, values)
    return path


def clusters(table):
    return dict(zip(table["node_id"].to_pylist(), table["cluster"].to_pylist(), strict=True))


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    weighted = pd.DataFrame(NAMES[EDGES[IS_OLD]], columns=["source", "target"]).assign(weight=1000)
    weighted.loc[::2, "weight"] = 2000
    edges, features = csv(folder / "edges.csv", weighted), csv(folder / "users.csv", TABLE[:N])
    return graphshoal.run(folder / "run", edges=edges, features=features, k=3, settings=QUICK, threads=1)


def test_neighbourhood_against_dense_algebra():
    sources, targets, weights = RNG.integers(30, size=200), RNG.integers(30, size=200), RNG.integers(4, size=200)
    dense = np.zeros((32, 32))  # the last two nodes have only each other
    sources, targets, weights = np.r_[sources, 30], np.r_[targets, 31], np.r_[weights, 1]
    np.maximum.at(dense, (np.r_[sources, targets], np.r_[targets, sources]), np.r_[weights, weights])
    np.fill_diagonal(dense, 0)
    around, rows = Neighbourhood.of(Links(sources, targets, weights), 20, 12), RNG.normal(size=(32, 3))
    harmonic = np.linalg.solve(sparse.csgraph.laplacian(dense)[20:30, 20:30], dense[20:30, :20] @ rows[:20])
    np.testing.assert_allclose(around.extend(rows[around.known]), np.pad(harmonic, ((0, 2), (0, 0))), atol=1e-3)
    assert around.reached().tolist() == [True] * 10 + [False] * 2


def test_whole_exports_give_the_same_as_new_rows_and_change_nothing(named, tmp_path):
    before = {path: path.read_bytes() for path in named.path.rglob("*") if path.is_file()}
    known = clusters(named.clusters())
    new = named.assign(
        edges=csv(tmp_path / "e.csv", NAMES[EDGES[~IS_OLD]]), features=csv(tmp_path / "f.csv", TABLE[N:])
    )
    assert clusters(new) == {NAMES[node]: known[NAMES[node % 3]] for node in range(N, N + 6)}
    assert new == named.assign(edges=csv(tmp_path / "e.csv", NAMES[EDGES]), features=csv(tmp_path / "f.csv", TABLE))
    assert before == {path: path.read_bytes() for path in named.path.rglob("*") if path.is_file()}


def test_features_or_edges_are_enough_and_weights_decide(named, tmp_path):
    known = clusters(named.clusters())
    edges = [
        ("0150", "0000", 1000),
        *[("1", friend, 1000) for friend in ("0001", "0004", "0007")],  # not the known node 0001
        ("second hand", "1", 1000),
        *[("torn", friend, 1) for friend in ("0000", "0003", "0006")],
        ("torn", "0002", 9000),
        ("lost", "also lost", 1000),
    ]
    edges = csv(tmp_path / "e.csv", edges, ["source", "target", "weight"])
    placed = named.assign(edges=edges, features=csv(tmp_path / "f.csv", TABLE[N : N + 2]))
    like = {"0150": "0000", "0151": "0001", "1": "0001", "second hand": "0001", "torn": "0002"}
    assert clusters(placed) == {node: known[other] for node, other in like.items()} | {"lost": 0, "also lost": 0}
    unsure = placed.to_pandas().query("confidence == 0").node_id
    assert set(unsure) == {"lost", "also lost"}


@pytest.mark.parametrize("settings", [{}, {"cluster.sweeps": 0}, {"method": "segsc"}], ids=str)
def test_rows_of_a_matrix_follow_the_known_nodes(settings, tmp_path):
    files = {"edges": npy(tmp_path / "old.npy", EDGES[IS_OLD]), "features": npy(tmp_path / "x.npy", X[:N])}
    run = graphshoal.run(tmp_path / "run", **files, k=3, settings=QUICK | settings, threads=1)
    known, edges = clusters(run.clusters()), npy(tmp_path / "new.npy", EDGES[~IS_OLD])
    for rows in (X[N:], X):
        placed = run.assign(edges=edges, features=npy(tmp_path / "rows.npy", rows))
        assert clusters(placed) == {node: known[node % 3] for node in range(N, N + 6)}
    with pytest.raises(InputError, match="rows are the nodes 150 to 152"):
        run.assign(edges=edges, features=npy(tmp_path / "rows.npy", X[N : N + 3]))


def test_new_rows_of_a_table_without_a_graph(tmp_path):
    run = graphshoal.run(tmp_path / "run", features=csv(tmp_path / "old.csv", TABLE[:N]), k=3, threads=1)
    known = clusters(run.clusters())
    twins = TABLE[:N].assign(id="twin " + TABLE.id)
    placed = run.assign(features=csv(tmp_path / "new.csv", twins))
    assert clusters(placed) == {f"twin {node}": cluster for node, cluster in known.items()}
    with pytest.raises(InputError, match="no --edges"):
        run.assign(features=tmp_path / "new.csv", edges=tmp_path / "new.csv")


@pytest.mark.parametrize(
    ("edges", "rows", "message"),
    [
        ([("x", "y")], None, "links to no node of the run.*'x'.*'0000'"),
        ([("0000", "0001")], None, "no new nodes"),
        ([("150", "0001")], TABLE[N:], "No new node of .* has a row"),
        ([("0150", "0001")], TABLE.iloc[[N, N + 1, N]], "data row 3: the id 0150"),
        (None, None, "Give the new nodes'"),
    ],
)
def test_bad_input_is_refused(named, tmp_path, edges, rows, message):
    features = None if rows is None else csv(tmp_path / "f.csv", rows)
    with pytest.raises(InputError, match=message):
        named.assign(edges=edges and csv(tmp_path / "e.csv", edges), features=features, out=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_results_and_inputs_are_never_overwritten(named, tmp_path):
    features = csv(tmp_path / "f.csv", TABLE[N:])
    for out in (named.path / "clusters.parquet", named.path.parent / "users.csv", features):
        before = out.read_bytes()
        with pytest.raises(InputError, match="another file"):
            named.assign(features=features, out=out)
        assert out.read_bytes() == before


def test_no_export_lands_on_an_input_and_no_feature_becomes_the_id(tmp_path):
    (tmp_path / "parts").mkdir()
    features = TABLE.drop(columns="id")
    features[:N].to_csv(tmp_path / "x.ids.csv")
    csv(tmp_path / "parts/0.csv", EDGES[IS_OLD])
    files = {"edges": tmp_path / "parts/*.csv", "features": tmp_path / "x.ids.csv"}
    run = graphshoal.run(tmp_path / "run", **files, k=3, settings=QUICK, threads=1)
    for out in "x.npy", "parts/0.csv", "parts/1.csv":
        with pytest.raises(InputError, match="another file"):
            run.export(tmp_path / out)
    with pytest.raises(InputError, match="--id-column none"):
        run.assign(features=csv(tmp_path / "new.csv", features[N:]))


@pytest.mark.skipif(not locate("photo"), reason="needs GRAPHSHOAL_DATA")
def test_held_out_nodes_of_photo_get_the_clusters_of_a_full_run():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/assign.py"))
    assert benchmark["trial"](*benchmark["load"]("photo"), k=8, share=0.05, seed=0, threads=1)[0] >= 0.9


def test_pieces_hold_each_nodes_edges_and_a_path_to_a_known_node():
    chain = np.arange(399, 420)  # only its first node has other edges
    sources, targets = np.hstack([RNG.integers([[100], [0]], 400, (2, 500)), [chain[:-1], chain[1:]], [[399], [0]]])
    links, done = Links(sources, targets, RNG.integers(1, 9, len(sources))), []
    whole = Neighbourhood.of(links, 100, 320)
    pieces = list(Pieces(links, 100, 320, 4).within(40_000))
    for held, own, among in pieces:
        part = Neighbourhood.of(among, 100, len(held))
        np.testing.assert_array_equal(part.adjacency.sum(axis=1)[own], whole.adjacency.sum(axis=1)[held[own]])
        np.testing.assert_array_equal(part.reached()[own], whole.reached()[held[own]])
        done += held[own].tolist()
    assert done == list(range(320)) and len(pieces) > 5
    with pytest.raises(InputError, match="Raise --memory"):
        list(Pieces(links, 100, 320, 4).within(500))


def test_a_small_budget_gives_the_same_clusters_or_a_refusal(named, tmp_path, monkeypatch):
    files = {"edges": csv(tmp_path / "e.csv", NAMES[EDGES]), "features": csv(tmp_path / "f.csv", TABLE)}
    whole = named.assign(**files, threads=1)
    sizes, place = [], Assigner.assign
    monkeypatch.setattr(Assigner, "assign", lambda self, count, *rest: sizes.append(count) or place(self, count, *rest))
    monkeypatch.setattr(assign, "_AMPLE_PIECE_BYTES", 40 * (200 + 8 * named.centres.shape[1]))
    assert clusters(named.assign(**files)) == clusters(whole) and len(sizes) > 1
    with pytest.raises(InputError, match=r"need at least .* Raise --memory"):
        named.assign(**files, memory="100MiB")
