"""Bad input gets a message that names the place and the cause."""

import numpy as np
import pytest

from graphshoal.errors import InputError
from small_graphs import EDGES, PAIRS, rows


@pytest.mark.parametrize("spelled", ["U{}", "0u{}", "u{}.0", "u,{}"])
def test_ids_that_the_files_spell_differently_are_refused(run, spelled):
    edges = {"source": [spelled.format(a) for a in PAIRS[:, 0]], "target": [f"u{b}" for b in PAIRS[:, 1]]}
    with pytest.raises(InputError, match="writes like 'u0', so they would be two nodes"):
        run(edges, {"id": [f"u{at}" for at in range(40)], "x": range(40)})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (([[0, 1], [1, 2], [2, 4]], np.ones((4, 2))), r"edges\d.npy, row 2 .*no node '4'"),
        (("0,1\n-1,2\n", np.ones((4, 2))), r"edges\d.csv, data row 2: there is no node '-1'"),
        (("ann,bo\nbo,cy\n", np.ones((3, 2))), "no node 'ann'.*--id-column"),
        (("0,1,1\n1,2,-2\n",), "data row 2: the weight -2.*--min-weight 0"),
        (("a,b,weight\n0,1,1\n1,2,NaN\n",), "data row 2: the weight nan"),
        (("a,b,weight\n0,1,1\n1,2,heavy\n2,3,1\n",), "data row 2: the weight 'heavy'"),
        (("0\t1\t1,234\n1\t2\t987\n",), "decimals or thousands"),
        (("0 1 1700000000\n1 2 1700000009\n",), "--weight-column none"),
        (("a,b\n0,1\n1,\n2,3\n",), "data row 2: the id in column b is empty"),
        (("0,1\n1,2\n\n2,3,4\n3,4\n",), "line 4: '2,3,4'"),
        (("0 1\n1 2\n2\n3 4\n",), "line 3: '2'"),
        (('from,to\nann,"bo\nbo,cy\n',), "Close its quote"),
        (("who,how,whom,n\nann,likes,bo,1\nbo,hates,cy,2\n",), "--source-column and --target-column"),
        (("4 4 4\n0 1 1\n1 2 1\n2 3 1\n3 0 1\n",), "data row 1 holds the numbers of nodes and edges"),
        (("source,target\na,b;c\nb,a;c\n",), "adjacency list: a cell such as 'a;c'"),
        (('source,target\na,"b,c"\nb,"a,c,d"\nc,a\n',), "adjacency list"),
        ((",bee1,bee2,bee3,bee4\nrose,3,0,1,0\niris,0,2,0,4\n",), "looks like a matrix"),
        (("plant,ant,bee,fly\nrose,3,0,1\niris,0,2,0\n",), "looks like a matrix"),
        (('*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n*Edges\n1 2\n2 3\n',), "Pajek"),
        (("5 6\n2 3\n1 3 4\n1 2 5\n2 5\n3 4\n",), "METIS"),
        (("4 6\n2 3 4\n1 3 4\n1 2 4\n1 2 3\n",), "METIS"),
        (("4 4\n2 4\n1 3\n2 4\n1 3\n",), "METIS"),
        (("0,1\n1,2\n".encode("utf-16"),), "not UTF-8"),
        (("target,weight\nann,1.5\nbo,2\n",), "not two columns of ids"),
        (("ann,bo\nbo,cy,4\ncy,di,5\n",), "line 1: 'ann,bo' does not have the 3 cells"),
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
