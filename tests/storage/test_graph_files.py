import gzip
import os
from pathlib import Path

import igraph
import networkx as nx
import pyarrow as pa
import pytest

from graphshoal.errors import InputError
from graphshoal.pipeline.jobs import make_job
from graphshoal.resources import Resources
from graphshoal.settings import Inputs
from graphshoal.storage.graph_files import formats
from graphshoal.storage.staging import Staging
from ingested import AMPLE, ingested

pytestmark = pytest.mark.filterwarnings("ignore:edges. not used")

EDGES = {("Ann", "Bo & <co>"): 2.5, ("Ann", "Zoë"): 1, ("Bo & <co>", "Zoë"): 1e-05}


@pytest.fixture
def read(tmp_path):
    """Ingest a graph file as a run does. Also gives its table of nodes."""

    def ingest(name, text=None, features=None, resources=AMPLE, **flags):
        path = tmp_path / name
        if text is not None:
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        job = make_job(Inputs(edges=str(path), features=features), None, {"ingest": flags})
        staging = Staging(tmp_path / "run", resources, flags.get("weight_column"))
        with staging.explained():
            inputs = staging.local(job.inputs)
            made = ingested(tmp_path / f"out{len(list(tmp_path.iterdir()))}", **inputs.sources(), **flags)
        made.nodes = pa.ipc.open_file(inputs.features).read_all().to_pydict() if inputs.features else None
        return made

    return ingest


def people():
    graph = nx.Graph()
    for name, team, age in [("Ann", "red", 31), ("Bo & <co>", "red", 45), ("Zoë", "blue", 27), ("alone", "blue", 60)]:
        graph.add_node(name, team=team, age=age)
    graph.add_edges_from((*ends, {} if weight == 1 else {"weight": weight}) for ends, weight in EDGES.items())
    return graph


@pytest.mark.parametrize("name", ["g.graphml", "g.gexf", "g.gml", "G.GraphML.gz", "graph.xml"])
def test_attributes_weights_and_isolated_nodes(name, read, tmp_path):
    {"g.gexf": nx.write_gexf, "g.gml": nx.write_gml}.get(name, nx.write_graphml)(people(), tmp_path / name)
    made = read(name, label_column="team")
    assert made.edges == pytest.approx(EDGES)
    assert made.by_id("labels.zarr") == {"Ann": 1, "Bo & <co>": 1, "Zoë": 0, "alone": 0}
    assert made.nodes["age"] == ["31", "45", "27", "60"]
    bare = read(name, features="none", weight_column="none")
    assert bare.ids == made.ids and bare.nodes is None and set(bare.edges.values()) == {1}


@pytest.mark.parametrize("name", ["g.graphml", "g.gml", "g.net"])
def test_files_of_igraph(name, read, tmp_path):
    graph = igraph.Graph([(0, 1), (1, 2), (1, 2)], n=4, edge_attrs={"weight": [1e-5, 2, 3]})
    graph.write(str(tmp_path / name))
    made = read(name)
    assert len(made.ids) == 4
    assert sorted(made.edges.values()) == pytest.approx([1e-5, 5])


GRAPHML = """<graphml>
<key id="k" for="node" attr.name="kind"><default>plain</default></key><key id="v" for="node" attr.type="vector_int"/>
<key id="x" for="node" attr.name="x" attr.type="float"/><key id="y" for="node" attr.name="y" attr.type="float"/>
<key id="s" for="node" attr.name="size" attr.type="float"/><key id="c" for="edge" attr.name="Calls" attr.type="int"/>
<graph edgedefault="undirected"><edge id="e" source="a" target="b" directed="true"><data key="c">4</data></edge>
<node id="a"><data key="x">1</data><data key="y">2</data><data key="s">9</data><data key="k">odd</data></node>
<node id="group"><graph><node id="b"/><node id="c"/><edge id="e" source="b" target="c"/></graph></node>
<edge id="e" source="a" target="b"/></graph></graphml>"""


def test_graphml_with_nesting_defaults_mixed_directions_and_a_layout(read):
    made = read("g.graphml", GRAPHML)
    assert made.edges == {("a", "b"): 2, ("b", "c"): 1}
    assert made.nodes == {"id": ["a", "group", "b", "c"], "kind": ["odd", "plain", "plain", "plain"]}
    assert read("g.graphml", weight_column="calls").edges == {("a", "b"): 5, ("b", "c"): 1}


GEXF = """\ufeff<?xml version="1.0"?><gexf xmlns="http://gexf.net/1.3" xmlns:viz="http://gexf.net/1.3/viz">
<graph mode="dynamic" timeformat="date"><attributes class="node" mode="dynamic">
<attribute id="0" title="score" type="bigdecimal"><default>7</default></attribute></attributes><nodes>
<node id="007" label="Bond" start="2001-01-01"><viz:color hex="#FF0000"/><viz:size value="3"/>
<attvalues><attvalue for="0" value="1.5" start="2001-01-01"/></attvalues><nodes><node id="7" label="Q"/></nodes></node>
<node id="m" label="M"/></nodes><edges><edge source="007" target="7" type="mutual" weight="2"/>
<edge source="7" target="m" type="undirected"/></edges></graph></gexf>"""


def test_gexf_with_time_nesting_and_drawing(read):
    made = read("g.gexf", GEXF)
    assert made.edges == {("007", "7"): 2, ("7", "m"): 1}
    assert made.nodes == {"id": ["007", "7", "m"], "score": ["1.5", "7", "7"], "label": ["Bond", "Q", "M"]}


def test_gml_with_repeats_values_and_labels_that_repeat(read):
    text = """Creator "a graph [ tool"\r\ngraph\r\n[\r\n node [ id 5 label "é" graphics [ x 1.0 ] value "n" ]
    node [ id 6 label "é" value "l" ] edge [ source 5 target 6 value 2 ] edge [ source 5 target 6 value 3 ] ]"""
    made = read("g.gml", text)
    assert made.edges == {("5", "6"): 5}
    assert made.nodes == {"id": ["5", "6"], "label": ["é", "é"], "value": ["n", "l"]}


VERTICES = '% note\n*Network n\n*Vertices 4\n1 "a b" 0.1 0.2 0.5 ic Red\n2 O\'Neil\n3 "c"\n4 d\n'


@pytest.mark.parametrize(
    "edges",
    ["*Arcs\n1 2 1 c Blue\n\n*EDGES\n1 3 c Red\n", "*Edgeslist\n1 2 3\n", "*Matrix\n0 1 1 0\n" + "0 0 0 0\n" * 3],
)
def test_pajek(edges, read):
    made = read("g.paj", (VERTICES + edges + "*Partition side\n*Vertices 4\n1\n1\n2\n2\n").replace("\n", "\r\n"))
    assert made.edges == {("O'Neil", "a b"): 1, ("a b", "c"): 1}
    assert made.nodes == {"id": ["a b", "O'Neil", "c", "d"], "side": ["class 1"] * 2 + ["class 2"] * 2}


def test_pajek_without_labels_and_an_edge_list_of_the_same_ending(read):
    assert read("two.net", "*Vertices 3 1\n*Matrix\n2 3\n").edges == {("1", "2"): 2, ("1", "3"): 3}
    assert read("plain.net", "1 2\n2 3\n").edges == {(1, 2): 1, (2, 3): 1}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.graphml", '<!DOCTYPE g [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><graphml>&b;</graphml>', "never expanded"),
        ("g.gexf", '<!DOCTYPE g [<!ENTITY a SYSTEM "secret.txt">]><gexf>&a;</gexf>', "never expanded"),
        ("g.graphml", GRAPHML[:300], "cannot be read as GraphML"),
        ("g.graphml", GRAPHML.replace('"group"', '"a"'), "two nodes have the id 'a'"),
        ("g.graphml", GRAPHML.replace('<node id="b"/>', "<hyperedge/>"), "hyperedges"),
        ("g.graphml", "<graphml><graph/><graph/></graphml>", "2 graphs"),
        ("g.gexf", GEXF.replace('weight="2"', 'weight="-2"'), r"the edges of \S*g.gexf, data row 1"),
        ("g.gexf.gz", gzip.compress(GEXF.encode())[:-40], "cannot be read as GEXF"),
        ("g.gml", "graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "undefined target"),
        ("g.gml", 'graph [ node [ id 1 label "é" ] ]'.encode("latin-1"), "UTF-8"),
        ("g.gml", "", "cannot be read as GML"),
        ("g.net", "*Vertices 2\n*Edges\n1 3\n", "line 3: there is no vertex 3"),
        ("g.net", "*Vertices 2\n*Edges\n1 2\n*Vertices 2\n", "second network"),
        ("g.net", "*Vertices 2000000000\n", "Raise --memory"),
    ],
)
def test_refusals_name_the_cause(name, text, message, read):
    with pytest.raises(InputError, match=message):
        read(name, text)


def test_limits_are_checked_before_parsing(read, monkeypatch):
    unparsable = gzip.compress(b"<graphml>" + b"<edge " * 10**6)
    with pytest.raises(InputError, match="Raise --memory"):
        read("g.graphml.gz", unparsable, resources=Resources(2**29, 1))
    monkeypatch.setattr(formats, "MOST_BYTES", 2**20)
    with pytest.raises(InputError, match="limit for GraphML"):
        read("g.graphml.gz")


def test_a_file_of_gephi(read):
    path = Path(os.environ.get("GRAPHSHOAL_DATA", ""), "jobs/gephi/LesMiserables.gexf")
    if not path.exists():
        pytest.skip("needs GRAPHSHOAL_DATA")
    made = read("g.gexf", path.read_bytes())
    assert (len(made.ids), len(made.edges), sum(made.edges.values())) == (77, 254, 820)
    assert "0.0" in made.ids
    assert set(made.nodes) == {"id", "label", "Modularity Class"}
