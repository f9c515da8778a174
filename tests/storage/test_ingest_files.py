"""Files as people have them give the graph that they mean, or a message that names the cause."""

import gzip
import itertools
import uuid

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from scipy import io, sparse

from graphshoal.errors import InputError
from graphshoal.storage.readers.tables import open_table
from ingested import ingested

EDGES = {(0, 1): 1, (0, 3): 1, (1, 2): 1, (2, 3): 1}
WEIGHTS = {(0, 1): 1.5, (0, 3): 4, (1, 2): 0.25, (2, 3): 1000}
NAMED = {("ann", "bo"): 1, ("bo", "cy"): 1}
PAIRS = np.random.default_rng(0).integers(40, size=(200, 2))


def rows(values):
    return "".join(f"{','.join(map(str, row))}\n" for row in values)


@pytest.fixture
def run(tmp_path):
    """Ingest files given as text, arrays, tables or paths."""
    numbers = itertools.count()

    def file(role, value):
        stem = tmp_path / f"{role}{next(numbers)}"
        if isinstance(value, str | bytes):
            stem.with_suffix(".csv").write_bytes(value.encode() if isinstance(value, str) else value)
        elif isinstance(value, dict):
            parquet.write_table(pa.table(value), stem.with_suffix(".parquet"))
        elif isinstance(value, list | np.ndarray):
            np.save(stem, value)
        else:
            return value
        return next(tmp_path.glob(f"{stem.name}.*"))

    def ingest(edges=None, features=None, labels=None, **flags):
        paths = map(file, ("edges", "features", "labels"), (edges, features, labels))
        return ingested(tmp_path / f"out{next(numbers)}", *paths, **flags)

    return ingest


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n1,2\n2,3\n3,0",
        "source,target\n0,1\n1,2\n2,3\n3,0\n",
        "\ufeff0;1\r\n1;2\r\n2;3\r\n3;0\r\n",
        "a|b\r0|1\r1|2\r2|3\r3|0\r",
        "# Nodes: 4\n# FromNodeId\tToNodeId\n0\t1\n1\t2\n# half way\n2\t3\n#9\t9\n3\t0\n",
        "% konect\n0 1\n  1   2 \n\n2\t3\n3 0\n% the end\n",
        "My graph,\nExported on,Monday\n,\nFrom , To\n 0, 1\n,\n1 ,2\n  \n2,3\n3,0\n,\n",
        "Edge list\nsource target\n0 1\n1 2\n2 3\n3 0\n",
        "sep=;\nTarget;Kind;Source\n1;x;0\n2;x;1\n3;y;2\n0;y;3\n",
        ",a,b\n0,0,1\n1,1,2\n2,2,3\n3,3,0\n",
        "id,a,b\n7,0,1\n8,1,2\n9,2,3\n10,3,0\n",
        '"from" "to"\n"1" 0 1\n"2" 1 2\n"3" 2 3\n"4" 3 0\n',
        "source,target\n0,1,\n1,2,\n2,3,\n3,0,\n",
        "source,target\n0,1\n1,2\nsource,target\n2,3\n3,0\n",
        "a,b\n0,1\n1,2\n2,3\n3,0\nTotal,6\n,\n",
        "0,1.0\n1,2.0\n2,3.0\n3,0.0\n",
        "0.0e+00 1.0e+00\n1.0e+00 2.0e+00\n2.0e+00 3.0e+00\n3.0e+00 0.0e+00\n",
        "| from | to |\n|---|---|\n| 0 | 1 |\n| 1 | 2 |\n| 2 | 3 |\n| 3 | 0 |\n",
        ":START_ID(User),role,:END_ID(User)\n0,a,1\n1,b,2\n2,a,3\n3,a,0\n",
        pytest.param("0,1\n1,2\n" * 1100 + "2.0,3\n3.0,0\n", id="floats late in the file"),
        '"left" "right"\n"0" "1"\n"1" "2"\n"2" "3"\n"3" "0"\n',
        "My graph\nleft\tright\n0\t1\n1\t2\n2\t3\n3\t0\n",
        "0 1\n1\t2\n2\t3\n3\t0\n",
        "0 1 {}\n1 2 {}\n2 3 {}\n3 0 {}\n",
    ],
)
def test_text_in_any_dialect(run, text):
    assert run(text).edges == EDGES


@pytest.mark.parametrize(
    "text",
    [
        "0,1,1.5\n1,2,.25\n2,3,1e3\n3,0,4\n",
        "Weight;src;dst\n1,5;0;1\n0,25;1;2\n1.000;2;3\n4;3;0\n",
        'source,target,weight\n0,1,$1.50\n1,2,25%\n2,3,"1,000"\n3,0,4\n',
        "u,v,w\n0,1,１．５\n1,2,0.25\n2,3,1\u202f000\n3,0,4\nSum,,1005.75\n",
        "0 1 1,5\n1 2 0,25\n2 3 1000,0\n3 0 4,0\n",
    ],
)
def test_weights_as_people_write_them(run, text):
    assert run(text).edges == WEIGHTS


def test_every_binary_format_gives_the_same_graph(run, tmp_path):
    ends, weights = np.array(list(WEIGHTS)), np.array(list(WEIGHTS.values()))
    table = pa.table({"src": ends[:, 0], "dst": ends[:, 1], "weight": weights})
    matrix = sparse.coo_array((weights, ends.T), shape=(4, 4))
    for kind in ("coo", "csr", "csc"):
        sparse.save_npz(tmp_path / kind, matrix.asformat(kind))
    io.mmwrite(tmp_path / "a.mtx", matrix + matrix.T)
    feather.write_feather(table, tmp_path / "a.arrow")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").write_text("done")
    for part in range(2):
        parquet.write_table(table.slice(2 * part, 2), tmp_path / f"parts/{part}.parquet")
    (tmp_path / "p0.tsv.gz").write_bytes(gzip.compress(b"u\tv\tw\n0\t1\t1.5\n0\t3\t4\n"))
    (tmp_path / "p1.tsv.gz").write_bytes(gzip.compress(b"1\t2\t.25\n2\t3\t1000\n"))
    names = "coo.npz", "csr.npz", "csc.npz", "a.mtx", "a.arrow", "parts", "parts/*.parquet", "p?.tsv.gz"
    listed = np.column_stack([ends, weights])
    for source in (*(tmp_path / name for name in names), listed, listed.T.copy(), matrix.toarray()):
        assert run(source).edges == WEIGHTS, source
    for array in (ends, ends.T.copy(), ends.astype(">u2"), ends.astype(np.float32)):
        assert run(array).edges == EDGES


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
    assert run(edges).ids == ids


def test_a_list_of_names_loses_no_edge_and_invents_none(run):
    assert run("ann,bo\nbo,cy\n").edges == run("from,to\nann,bo\nbo,cy\n").edges == NAMED
    assert run("part,total\ntotal,sum\n").ids == ["part", "sum", "total"]
    assert run("u1,u2\nu3,u4\n").ids == run("left,right\nu1,u2\nu3,u4\n").ids == ["u1", "u2", "u3", "u4"]
    assert len(run("3f2a9c1e,b81d77e0\n9d0c1b2a,c0ffee12\n").ids) == 4
    assert run("ann,bo\nbo,cy\nsource,target\ncy,di\n").edges.items() > NAMED.items()
    assert run("node1,node2\nann,bo\nbo,cy\n").edges == run("gene1,gene2\nann,bo\nbo,cy\n").edges == NAMED
    unclear = "boss,aide\nann,bo\nbo,cy\n"
    with pytest.raises(InputError, match="--source-column boss if it is a header, or --source-column 1 if"):
        run(unclear)
    assert run(unclear, source_column="boss").edges == NAMED
    assert run(unclear, source_column="1").edges == NAMED | {("aide", "boss"): 1}


def test_a_third_column_is_never_ignored_in_silence(run):
    text = "source,target,amount\n0,1,2\n1,2,5\n"
    assert "not used: column amount" in run(text).facts["notes"][0]
    assert run(text, weight_column="Amount").edges == {(0, 1): 2, (1, 2): 5}
    assert run("0 1 1700000000\n1 2 1700000009\n", weight_column="none").edges == {(0, 1): 1, (1, 2): 1}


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


@pytest.mark.parametrize("form", ["e {1} {2}", "{1} -> {2}", "0.{0},{1},{2}", "2020-01-1{0},{1},{2}", "{0},{1},{2}"])
def test_a_column_before_the_ends_is_not_taken_for_one(run, form):
    with pytest.raises(InputError, match="which columns hold the ends"):
        run("".join(form.format(at % 3, *pair) + "\n" for at, pair in enumerate(PAIRS)))


def test_sorted_and_bipartite_lists_with_weights_need_no_flag(run):
    for shift in (0, 1000):
        edges = sorted((a % 4, b + shift, at % 40 + 1) for at, (a, b) in enumerate(PAIRS))
        assert "from column 1 to column 2, weighted by column 3" in run(rows(edges)).facts["notes"][0]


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


@pytest.mark.parametrize("spelled", ["U{}", "0u{}", "u{}.0", "u,{}"])
def test_ids_that_the_files_spell_differently_are_refused(run, spelled):
    edges = {"source": [spelled.format(a) for a in PAIRS[:, 0]], "target": [f"u{b}" for b in PAIRS[:, 1]]}
    with pytest.raises(InputError, match="writes like 'u0', so they would be two nodes"):
        run(edges, {"id": [f"u{at}" for at in range(40)], "x": range(40)})


def test_rows_are_neither_lost_nor_invented(run):
    values = [(a + 0.5, b + 0.25, a * b) for a, b in PAIRS[:9]]
    for text in (
        rows([(2019, 2020, 2021), *values]),
        rows([("#DIV/0!", 1, 2), *values[:4], ("#N/A", 1, 2), *values[6:]]),
    ):
        assert run(None, text).facts["shape"]["nodes"] == 9


@pytest.mark.parametrize("text", ["u1,,Oslo\nu2,40,Lima\nu3,50,Oslo\n", "u1,\nu2,40\nu3,50\n"])
def test_a_first_row_with_a_gap_is_neither_header_nor_title(run, text):
    assert run("u1,u2\nu2,u3\n", text).by_id("feature_rows.zarr") == {"u1": 0, "u2": 1, "u3": 2}


@pytest.mark.parametrize(
    "edges",
    [
        PAIRS[(PAIRS > 1).all(axis=1)] + 1000,
        [(f"u{a}", f"u{b}") for a, b in PAIRS] + [("ann", "bo")],
        [(a, b, 0.5 + a) for a, b in [(0, 1), *PAIRS]],
        [(a, b, 1) for a, b in np.unique([(0, 1), *PAIRS], axis=0)],
        np.unique([pair for a, b in PAIRS if {a, b} != {0, 1} for pair in ((a, b), (b, a))], axis=0),
    ],
    ids=["far from 0", "names", "fractional weights", "0,1 again", "both directions"],
)
def test_the_header_that_pandas_makes_up_is_no_edge(run, edges):
    header, clean = list(range(len(edges[0]))), run(rows(edges)).edges
    assert run(rows([header, *edges])).edges == clean
    assert run(rows([("", *header), *((at, *edge) for at, edge in enumerate(edges))])).edges == clean


@pytest.mark.parametrize("separator", ", ")
def test_a_list_may_start_with_the_edge_0_1(run, separator):
    others = PAIRS[(PAIRS > 1).all(axis=1)]
    for edges in (np.unique(others, axis=0), others, others * 1000, others + 100, [(7, 5), (5, 9)]):
        result = run(rows([(0, 1), *edges]).replace(",", separator))
        assert len(result.edges) == len(run(rows(edges)).edges) + 1 and (0, 1) in result.edges
        assert "the first row (0, 1) is read as an edge" in result.facts["notes"][0]


@pytest.mark.parametrize(
    "text",
    ["0,1\n1,0.5\n2,0.7\n3,0.1\n", "u0,0,1\nu1,.5,.3\nu2,.2,.1\nu3,.9,.4\n", "0,1,a\n.5,.3,a\n.2,.1,b\n.9,.4,b\n"],
)
def test_a_node_may_have_the_values_0_1(run, text):
    assert run(None, text).facts["shape"]["nodes"] == 4


@pytest.mark.parametrize("text", ["0,1\n2,NA\n1,NA\n", "0,1\n37,0\n25,1\n"])
def test_node_0_may_have_the_label_1(run, text):
    assert run(PAIRS, None, text).by_id("labels.zarr")[0] >= 0


@pytest.mark.parametrize("header", ["0", "0,1", "0,1,2", "0,1,2,3", "sku,0,1", "0,1,y"])
@pytest.mark.parametrize("values", [PAIRS[:, 0] + 0.5, PAIRS[:, 0] % 3], ids=["fractions", "counts"])
def test_the_header_that_pandas_makes_up_is_no_node(run, header, values):
    body = rows([f"s{at}" if name == "sku" else value for name in header.split(",")] for at, value in enumerate(values))
    if values.dtype == float or header not in ("0", "0,1", "0,1,2"):
        assert run(None, f"{header}\n{body}").facts["shape"]["nodes"] == len(values)
    elif header != "0":
        with pytest.raises(InputError, match="the header that pandas gives"):
            run(None, f"{header}\n{body}")
        assert run(None, f"{header}\n{body}", id_column="none").facts["shape"]["nodes"] == len(values) + 1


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


def test_a_first_row_of_one_word_is_not_lost_as_a_title(run):
    assert run(None, "Users,\nbo,40\ncy,50\n").ids == run(None, "users\nname,age\nbo,40\ncy,50\n").ids == ["bo", "cy"]
    assert len(run(list(EDGES), None, "tools\nred garden hose\nblue pan\nbig old tent pole\n").facts["classes"]) == 4
    assert run("from,to\nann,bo\nbo,cy\n", "ann,\nbo,40\ncy,50\n").ids == ["ann", "bo", "cy"]
    for text in ("ann\nbo,40\ncy,50\n", "ann,\nbo,40\ncy,50\n", "Ann,,\nBo,40,1\nCy,50,2\n", "u1\nu2 40\nu3 50\n"):
        with pytest.raises(InputError, match=r"is '\w+', above the table, a title or a row"):
            run(None, text)


@pytest.mark.parametrize("title", ["friends", "friends,"])
def test_a_title_may_be_written_like_the_ids(run, title):
    assert run(f"{title}\nann,bo\nbo,cy\n").edges == NAMED
    assert run("ann,bo\nbo,cy\n", f"{title}\nann,30\nbo,40\ncy,50\n").ids == ["ann", "bo", "cy"]


def test_a_label_that_the_feature_table_has_too_is_no_feature(run):
    labels = "id,y\n0,1\n1,0\n2,1\n"
    assert run(None, "id,x,Y\n0,.5,1\n1,.2,0\n2,.1,1\n", labels).facts["label_column"] == "Y"
    assert run(None, "id,x,y\n0,.5,.3\n1,.2,.4\n2,.1,.7\n", labels).facts["label_column"] is None


def test_a_data_row_of_usual_words_is_no_header(run):
    features = "email,kind,role\nann,x,y\nbo,user,group\ncy,x,user\n"
    assert run("ann,bo\nbo,cy\n", features, id_column="email").by_id("feature_rows.zarr") == {
        "ann": 0,
        "bo": 1,
        "cy": 2,
    }
    assert run("0,1\n1,2\n", None, "Neural Networks\nTheory\nNeural Networks\n").facts["classes"] == [
        "Neural Networks",
        "Theory",
    ]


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


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (([[0, 1], [1, 2], [2, 4]], np.ones((4, 2))), r"edges\d.npy, row 2 .*no node '4'"),
        (("0,1\n-1,2\n", np.ones((4, 2))), r"edges\d.csv, data row 2: there is no node '-1'"),
        (("ann,bo\nbo,cy\n", np.ones((3, 2))), "no node 'ann'.*--id-column"),
        (("0,1,1\n1,2,-2\n",), "data row 2: the weight -2"),
        (("a,b,weight\n0,1,1\n1,2,NaN\n",), "data row 2: the weight nan"),
        (("a,b,weight\n0,1,1\n1,2,heavy\n2,3,1\n",), "data row 2: the weight 'heavy'"),
        (("0\t1\t1,234\n1\t2\t987\n",), "decimals or thousands"),
        (("0 1 1700000000\n1 2 1700000009\n",), "--weight-column none"),
        (("a,b\n0,1\n1,\n2,3\n",), "data row 2: the id in column b is empty"),
        (("0,1\n1,2\n\n2,3,4\n3,4\n",), "line 4: '2,3,4'"),
        (("0 1\n1 2\n2\n3 4\n",), "line 3: '2'"),
        (('from,to\nann,"bo\nbo,cy\n',), "Close its quote"),
        (("who,how,whom,n\nann,likes,bo,1\nbo,likes,cy,2\n",), "--source-column and --target-column"),
        (("0,1\n1,2\n".encode("utf-16"),), "not UTF-8"),
        (("target,weight\nann,1.5\nbo,2\n",), "not two columns of ids"),
        (("ann,bo\nbo,cy,4\ncy,di,5\n",), "line 1: 2 cells"),
        (("7,8\n8,1.23E+11\n",), "data row 2: the id '1.23E.11' was rounded"),
        (("7,8\n8,#N/A\n9,#N/A\n",), "data row 2: the id '#N/A' is a spreadsheet's error"),
        (({"a": [2.0**60], "b": [1.0]},), "data row 1: .* is no exact id"),
        (("(0, 1)\n(1, 2)\n",), "in brackets"),
        (("0 1 {'weight': 4}\n1 2 {'weight': 1}\n",), "write_weighted_edgelist"),
        ((rows(np.eye(6, k=1, dtype=int)),), "looks like a matrix of 6 columns"),
        ((rows(PAIRS.T),), "looks like a matrix of 200 columns"),
        ((rows([(40, 200), *PAIRS]),), "data row 1 holds the numbers of nodes and edges"),
        (("",), "no rows"),
        (("source,target\n",), "no rows"),
        ((b"PAR1 cut short",), "cannot be read"),
        ((np.ones((4, 5)),), "2 x E or E x 2"),
        (([[0, 1], [1, 2.5], [2, 3]],), "2.5 is no exact id"),
        (("u1,u2\nu2,u3\n", "id,x\nU-1,0\nU-2,1\nU-3,1\n"), "Only 0 ids match.*'U-1'.*'u1'"),
        (("u1,u2\nu2,u3\n", None, "id,label\n1,0\n2,1\n"), "Only 0 ids match.*'1'.*'u1'"),
        (("1,2\n", "id,x\n1,0\n2,1\n1,1\n"), "data row 3: the id '1' is also in .*data row 1"),
        (("1,2\n", None, "id,label\n1,0\n2,1\n1,1\n"), "'1' has another label"),
        ((list(EDGES), np.ones((4, 2)), [0, 1, 0]), "3 labels for 4 nodes"),
        (("1,2\n", "id,x\n1,0\n2,1\n", [0, 1]), "labels without ids"),
    ],
)
def test_bad_input_is_refused_with_its_place(run, files, message):
    with pytest.raises(InputError, match=message):
        run(*files)


def test_rows_are_the_same_whichever_columns_are_read(tmp_path):
    rows = [f'{"" if i % 7 == 0 else i},"line\n{i}, ""so""",{i}' for i in range(90_000)]
    rows[80_000:80_000] = [",,", "# a late comment", "   "]
    (tmp_path / "t.csv").write_text("a,b,c\n" + "\n".join(rows))
    table = open_table(str(tmp_path / "t.csv"))
    assert pa.Table.from_batches(table.batches(["c"]))["c"].to_pylist() == list(map(str, range(90_000)))
    assert pa.Table.from_batches(table.batches())[89_999:].to_pylist() == [
        {"a": None, "b": 'line\n89999, "so"', "c": "89999"}
    ]
