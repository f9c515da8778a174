"""Ids and labels: which columns hold them, and how the files are joined."""

import itertools
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from graphshoal.errors import InputError
from graphshoal.storage.run.results import Results
from small_graphs import EDGES, PAIRS, rows


def test_ids_stay_as_typed_and_join_in_any_order(run):
    ids = ["0042", "42", "NA", "null", str(2**63 + 5), "x" * 10_000, "#tag", "<script>", "=1+1"]
    edges = "source,target\n" + "".join(f"{a},{b}\n" for a, b in itertools.pairwise(ids))
    features = "x,id\n" + "".join(f"{row},{name}\n" for row, name in enumerate(ids[::-1]))
    labels = "node,label\n" + "".join(f"{name},{len(name) % 2}\n" for name in sorted(ids, key=len))
    result = run(edges, features, labels)
    assert result.edges == {tuple(sorted(pair)): 1 for pair in itertools.pairwise(ids)}
    assert result.by_id("feature_rows.zarr") == {name: row for row, name in enumerate(ids[::-1])}
    assert result.by_id("labels.zarr") == {name: len(name) % 2 for name in ids}


@pytest.mark.parametrize(
    ("edges", "ids"),
    [
        ("10,9\n-3,9\n", [-3, 9, 10]),
        ("7,007\n7,0x7\n", ["007", "0x7", "7"]),
        ({"a": ["10", "9"], "b": ["9", "8"]}, ["8", "9", "10"]),
        ({"a": np.array([2**63 + 5], np.uint64), "b": np.array([1], np.uint64)}, [1, 2**63 + 5]),
        ([[1, 2], [2, 3], [3, 1], [3, 5]], [0, 1, 2, 3, 4, 5]),
        ([[0, 1, 1], [1, 0, 0], [1, 0, 0]], [0, 1, 2]),
        ({"a": pa.array([bytes(16)], pa.uuid()), "b": ["x"]}, [str(uuid.UUID(int=0)), "x"]),
        ("zed,u1\nu5,yan\n", ["u1", "u5", "yan", "zed"]),
        ([[1, 10**12], [1, 7], [7, 10**12]], [1, 7, 10**12]),
    ],
)
def test_the_nodes_of_edges_alone(run, edges, ids):
    assert run(edges, bipartite=False).ids == ids


def test_nodes_without_edges_or_features_are_kept_and_counted(run):
    assert run("1,2\n2,3\n3,1\n3,5\n", np.ones((9, 2))).facts["isolated"] == 5
    result = run("ann,bo\nbo,cy\n", "email,age\ndee,3\nbo,4\nann,4\n", "id,class\nzed,a\nbo,b\ncy,NaN\ndee,a\n")
    assert result.by_id("feature_rows.zarr") == {"ann": 2, "bo": 1, "cy": -1, "dee": 0}
    assert result.by_id("labels.zarr") == {"ann": -1, "bo": 1, "cy": -1, "dee": 0}
    assert [result.facts[key] for key in ("isolated", "without_features", "unmatched_labels")] == [1, 1, 1]


def test_an_id_column_of_any_name_is_not_passed_over(run):
    def table(ids):
        return "x,who\n" + "".join(f"0.5,{node}\n" for node in ids)

    assert run(list(EDGES), table([2, 0, 3, 1])).by_id("feature_rows.zarr") == {2: 0, 0: 1, 3: 2, 1: 3}
    random = np.random.default_rng(0)
    with pytest.raises(InputError, match="--id-column who if it does"):
        run(random.integers(0, 9000, (2, 9000)), table(random.permutation(9000)))


@pytest.mark.parametrize(
    ("header", "first", "is_clear"),
    [(",user", 0, True), ("index,user_id", 1, True), ("row,user", 1, False), ("id,user_id", 1, False)],
)
def test_a_row_number_is_not_taken_for_the_id(run, header, first, is_clear):
    users = np.random.default_rng(0).permutation(40) + 1
    files = rows(PAIRS + 1), f"{header},x\n" + rows((at, user, 0.5) for at, user in enumerate(users, first))
    if is_clear:
        assert run(*files).by_id("feature_rows.zarr") == {user: at for at, user in enumerate(users)}
    else:
        with pytest.raises(InputError, match=f"--id-column {header.split(',')[1]} if it does"):
            run(*files)


@pytest.mark.parametrize("ids", [(2, 0, 1), (2.0, 0.0, 1.0, 3.0), (2, 0, 1, 1), (2, 0, 1, 7, 4), (3, "", 0, 1, 2)])
def test_a_tiny_table_with_ids_is_not_joined_by_position(run, ids):
    with pytest.raises(InputError, match="--id-column who if it does"):
        run(rows(itertools.pairwise(range(len(ids)))), "x,who\n" + rows((0.5, node) for node in ids))


@pytest.mark.parametrize("odd", ["(0.25)", "0.25-", "about 0.25"])
def test_measurements_with_an_odd_cell_are_no_ids(run, odd):
    assert run(None, f"x,y\n1.5,2\n{odd},3\n2.5,4\n3.5,1\n").facts["id_column"] is None


def test_features_and_labels_are_joined_by_the_column_that_they_share(run):
    result = run(None, "x,who\n.5,2\n.2,0\n.1,1\n", "who,y\n0,a\n1,b\n2,a\n")
    assert result.by_id("feature_rows.zarr") == {2: 0, 0: 1, 1: 2}


def test_a_label_that_the_feature_table_has_too_is_no_feature(run):
    labels = "id,y\n0,1\n1,0\n2,1\n"
    assert run(None, "id,x,Y\n0,.5,1\n1,.2,0\n2,.1,1\n", labels).facts["label_column"] == "Y"
    assert run(None, "id,x,y\n0,.5,.3\n1,.2,.4\n2,.1,.7\n", labels).facts["label_column"] is None


def test_labels_have_no_say_in_the_nodes(run):
    result = run("9,10\n10,11\n", None, f"id,label\n9,a\n11,b\nnobody,2\n{2**63},a\n")
    assert result.by_id("labels.zarr") == {9: 1, 10: -1, 11: 2}


@pytest.mark.parametrize(
    "labels",
    [
        [0, np.nan, 1, np.nan],
        [0, -1, 1, -1],
        [[1, 0], [0, 0], [0, 1], [1, 1]],
        np.array(["cat", "", "dog", "NA"]),
        "label\n0\nNaN\n1.0\nNA\n",
        'label\n0\n""\n\n1\n""\n',
        "2 dog\n0 cat\n",
        "id,label\n0,caf\u00e9\n0,cafe\u0301\n2,dog\n",
        {"node_id": [3, 2, 1, 0], "y": [None, 7, None, 5]},
    ],
)
def test_unknown_labels(run, labels):
    result = run(list(EDGES), None, labels)
    assert result.by_id("labels.zarr") == {0: 0, 1: -1, 2: 1, 3: -1}
    assert result.facts["shape"]["labelled"] == 2


@pytest.mark.parametrize(
    ("features", "flags", "expected"),
    [
        ("height,class\n1.5,a\n1.7,b\n", {}, (None, "class", 1)),
        ("Id,Label,x\n1,Ann,0\n2,Bo,0\n3,Cy,1\n4,Di,1\n", {}, ("Id", None, 5)),
        (",x,y\n0,.5,1\n1,.5,2\n", {}, ("1", None, 2)),
        (",user_id,x\n0,8,1\n1,4,2\n", {}, ("user_id", None, 1)),
        ("5,1,0\n7,2,1\n6,2,1\n", {"label_column": "last"}, (None, "3", 2)),
        ("id,x\n1,2\n1,3\n", {"id_column": "none"}, (None, None, 2)),
        ({"key": [4, 2], "x": [[1.0, 2, 3], [4.0, 5, 6]]}, {"id_column": "key"}, ("key", None, 3)),
    ],
)
def test_the_id_and_the_label_are_no_features(run, features, flags, expected):
    facts = run(None, features, **flags).facts
    assert (facts["id_column"], facts["label_column"], facts["shape"]["columns"]) == expected


def test_labels_match_in_any_letter_case_but_for_single_letters(run):
    assert run(list(EDGES), None, "label\nRed\nblue\nred\nRED\n").by_id("labels.zarr") == {0: 0, 1: 1, 2: 0, 3: 0}
    assert run(list(EDGES), None, "label\nA\na\nB\nb\n").facts["classes"] == ["A", "B", "a", "b"]


def test_a_databases_decimal_ids_are_integers(run):
    sources, targets = (pa.array(map(Decimal, ends), pa.decimal128(38, 9)) for ends in zip(*EDGES, strict=True))
    assert run({"source": sources, "target": targets}).edges == EDGES


def test_labels_that_differ_in_case_are_rebuilt_as_the_release_read_them(run):
    files = {"edges": "source,target\n1,2\n2,3\n", "labels": "id,label\n1,Red\n2,red\n3,blue\n"}
    today = run(**files).facts
    assert today["classes"] == ["Red", "blue"]
    rebuilt = run(**files, earlier=Results({"ingest": today | {"repeats": None}}))
    assert rebuilt.facts["classes"] == ["Red", "blue", "red"]
