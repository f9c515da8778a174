"""When a graph has two kinds of node, and which node each id, row of features and label belongs to."""

import networkx as nx
import numpy as np
import pytest
from scipy import io, sparse

from graphshoal.errors import InputError
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.graph_files.formats import format_of
from graphshoal.storage.graph_files.tables import read_tables
from ingested import AMPLE, STARVED

ROWS = "1,2\n1,3\n2,1\n3,1\n2,2\n"
RATED = "user_id,item_id\n" + ROWS
EDGES = {(1, 2): 1, (1, 3): 1, (2, 1): 1, (3, 1): 1, (2, 2): 1}


def column(result, name):
    return Matrix.open(result.store, name).read_all()[:, 0].tolist()


@pytest.mark.parametrize(
    "header",
    ["user_id,item_id", "userId,movieId", "USER,ITEM", "customer,product", "plant,bee", "user_id,user_group_id"],
)
def test_different_things_with_shared_ids_are_asked_about(run, header):
    with pytest.raises(InputError, match=r"Give --bipartite .* or --no-bipartite"):
        run(f"{header}\n{ROWS}")
    assert run(f"{header}\n{ROWS}", bipartite=True).edges == EDGES
    assert run(f"{header}\n{ROWS}", bipartite=False).ids == [1, 2, 3]


@pytest.mark.parametrize(
    "header",
    [
        "source,target",
        "user1,user2",
        "citing,cited",
        "follower,followee",
        "rater,rated",
        "package,depends_on",
        "from_user,to_user",
        "i,j",
        "user_id,friend_id",
        "employee,manager",
        "FromNodeId,ToNodeId",
        "protein_a,protein_b",
        "caller,callee",
        "row,col",
    ],
)
def test_one_kind_of_node_is_not_asked_about(run, header):
    assert run(f"{header}\n{ROWS}").ids == [1, 2, 3]


def test_a_shared_id_is_found_beyond_the_first_rows(run):
    with pytest.raises(InputError, match="--no-bipartite"):
        run({"user": range(6000), "item": [*range(7000, 12999), 5]})


def test_it_is_on_where_the_file_says_so_or_no_id_is_shared(run):
    assert run("% bip unweighted\n% 5 3 3\n" + ROWS.replace(",", " ")).edges == EDGES
    assert run("user,item\nzed,a\nbo,a\n").typed_ids == [("user", "bo"), ("user", "zed"), ("item", "a")]
    assert run([[2, 0], [3, 0], [3, 1], [4, 1]]).typed_ids[2:4] == [("source", 4), ("target", 0)]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "mtx", "npy"])
def test_a_rectangular_matrix_keeps_its_empty_rows(run, tmp_path, form):
    matrix = sparse.coo_array(([2.0, 3, 1], ([0, 3, 3], [0, 0, 5])), (5, 7))
    path = tmp_path / f"b.{form if form in ('mtx', 'npy') else 'npz'}"
    if form in ("mtx", "npy"):
        io.mmwrite(path, matrix) if form == "mtx" else np.save(path, matrix.toarray())
    else:
        sparse.save_npz(path, matrix.asformat(form))
    result = run(path, np.eye(7), np.arange(5) % 2)
    assert result.ids == [*range(5), *range(7)]
    assert result.edges == {(0, 0): 2, (3, 0): 3, (3, 5): 1}
    assert [(file["first"], file["stop"]) for file in result.facts["side_features"]] == [(5, 12)]
    assert column(result, "labels.zarr") == [0, 1, 0, 1, 0] + [-1] * 7
    with pytest.raises(InputError, match="must be square"):
        run(path, bipartite=False)


def test_features_and_labels_go_to_the_side_that_they_name(run):
    items, users = "price,itemId\n0.5,4\n0.7,1\n0.1,2\n", "id,age\n3,20\n1,30\n"
    result = run(RATED, items, "item_id,class\n1,a\n2,b\n", bipartite=True)
    assert result.ids == [1, 2, 3, 1, 2, 3, 4]
    assert column(result, "feature_rows.zarr") == [-1, -1, -1, 1, 2, -1, 0]
    assert column(result, "labels.zarr") == [-1, -1, -1, 0, 1, -1, -1]
    both = run(RATED, source_features=users, target_features=items)
    assert column(both, "feature_rows.zarr") == [1, -1, 0, 1, 2, -1, 0]
    with pytest.raises(InputError, match=r"those of user_id or of item_id.*--source-features"):
        run(RATED, users, bipartite=True)
    with pytest.raises(InputError, match="has 3 rows and no ids"):
        run(RATED, source_features=np.eye(3))


def test_one_table_may_describe_both_sides_where_no_id_is_shared(run):
    result = run("user,item\nzed,a\nbo,a\n", "id,x\na,1\nzed,2\n")
    assert column(result, "feature_rows.zarr") == [-1, 1, 0]


@pytest.mark.parametrize("spelled", [int, "n{}".format])
def test_blocks_and_memory_change_nothing(run, spelled):
    pairs = np.unique(np.random.default_rng(0).integers((70, 45), size=(300, 2)), axis=0).tolist()
    edges = {"user": [spelled(a) for a, _ in pairs], "item": [spelled(b) for _, b in pairs]}
    for resources in (AMPLE, STARVED):
        result = run(edges, bipartite=True, block_rows=16, resources=resources)
        assert set(result.edges) == set(zip(*edges.values(), strict=True))
        ids = NodeIds.open(result.store)
        targets = np.arange(ids.sources, ids.blocks.rows)
        assert ids.find(ids.take(targets), 1).tolist() == targets.tolist()


def test_graph_files_that_state_two_modes_give_each_a_column(tmp_path):
    (pajek := tmp_path / "g.net").write_text('*Vertices 4 2\n1 "ann"\n2 "bo"\n3 "gym"\n4 "pub"\n*Edges\n3 1\n1 4\n')
    graph = nx.Graph([("gym", "ann"), ("ann", "pub")])
    graph.add_node("bo")
    nx.set_node_attributes(graph, {"ann": 0, "bo": 0, "gym": 1, "pub": 1}, "bipartite")
    nx.write_graphml(graph, marked := tmp_path / "g.graphml")
    for path in (pajek, marked):
        edges, nodes = read_tables(path, format_of(path), None, False, 2**30)
        assert edges.to_pydict()["source"] == ["ann", "ann", "bo"]
        assert edges.to_pydict()["weight"] == ["1", "1", "0"]
        assert nodes.column_names == ["id"]
