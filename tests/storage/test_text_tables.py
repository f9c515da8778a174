"""Text as people save it: separators, titles, headers and numbers."""

import numpy as np
import pyarrow as pa
import pytest

from graphshoal.errors import InputError
from graphshoal.storage.readers.tables import open_table
from small_graphs import EDGES, NAMED, PAIRS, WEIGHTS, rows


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
        "source,target\n-,-\n0,1\n1,2\n2,3\n3,0\n",
        "0 1 {}\n1 2 {}\n2 3 {}\n3 0 {}\n",
    ],
)
def test_text_in_any_dialect(run, text):
    assert run(text, repeats="once").edges == EDGES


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


def test_a_list_of_names_loses_no_edge_and_invents_none(run):
    assert run("ann,bo\nbo,cy\n").edges == run("from,to\nann,bo\nbo,cy\n").edges == NAMED
    assert run("part,total\ntotal,sum\n").ids == ["part", "sum", "total"]
    assert run("u1,u2\nu3,u4\n").ids == run("left,right\nu1,u2\nu3,u4\n").ids == ["u1", "u3", "u2", "u4"]
    assert len(run("3f2a9c1e,b81d77e0\n9d0c1b2a,c0ffee12\n").ids) == 4
    assert run("ann,bo\nbo,cy\nsource,target\ncy,di\n").edges.items() > NAMED.items()
    assert run("node1,node2\nann,bo\nbo,cy\n").edges == run("gene1,gene2\nann,bo\nbo,cy\n").edges == NAMED
    unclear = "boss,aide\nann,bo\nbo,cy\n"
    with pytest.raises(InputError, match="--source-column boss if it is a header, or --source-column 1 if"):
        run(unclear)
    assert run(unclear, source_column="boss").edges == NAMED
    assert run(unclear, source_column="1").edges == NAMED | {("aide", "boss"): 1}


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


def test_rows_are_the_same_whichever_columns_are_read(tmp_path):
    rows = [f'{"" if i % 7 == 0 else i},"line\n{i}, ""so""",{i}' for i in range(90_000)]
    rows[80_000:80_000] = [",,", "# a late comment", "   "]
    (tmp_path / "t.csv").write_text("a,b,c\n" + "\n".join(rows))
    table = open_table(str(tmp_path / "t.csv"))
    assert pa.Table.from_batches(table.batches(["c"]))["c"].to_pylist() == list(map(str, range(90_000)))
    assert pa.Table.from_batches(table.batches())[89_999:].to_pylist() == [
        {"a": None, "b": 'line\n89999, "so"', "c": "89999"}
    ]


def test_no_row_goes_in_silence(run):
    text = "source,target,count,year\nmean,sum,1,2020\nadd,mean,2,2020\n"
    assert ("add", "sum") in run(text + "sum,add,3,2021\n").edges
    for extra, note in ("Total,,3,\n", "a last row of totals"), ("# a,b,1,2\n", "rows that start with #"):
        result = run(text + extra)
        assert result.ids == ["add", "mean", "sum"] and f"skipped {note}" in result.facts["notes"][-1]
