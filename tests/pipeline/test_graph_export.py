import igraph
import networkx as nx
import pytest

import graphshoal
from graphshoal.pipeline import upkeep
from graphshoal.storage.graph_files import writing

IDS = ['"/><node id="x', "a&b <c>", "{0}", "tab\there", "0042", "Zoë", "]]>", "=1+1", *"abcdefgh"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, graph = tmp_path_factory.mktemp("graph"), nx.relabel_nodes(nx.caveman_graph(2, 8), dict(enumerate(IDS)))
    graph.add_edge(IDS[0], IDS[-1], weight=0.25)
    graph.add_node("alone")
    nx.set_node_attributes(graph, {node: f"<b>{node}</b>" for node in IDS}, "label")
    nx.write_graphml(graph, folder / "g.graphml")
    settings = {"ingest.block_rows": 16}
    return graph, graphshoal.run(folder / "run", edges=folder / "g.graphml", k=2, threads=1, settings=settings)


@pytest.mark.parametrize(("name", "read"), [("out.gexf", nx.read_gexf), ("out.GraphML", nx.read_graphml)])
def test_clusters_levels_edges_and_names_come_back(made, name, read, tmp_path):
    graph, run = made
    run.export(tmp_path / name)
    back = read(tmp_path / name)
    assert dict(back.nodes(data="label")) == {node: label or node for node, label in graph.nodes(data="label")}
    weights = [{frozenset(ends): weight for *ends, weight in g.edges(data="weight", default=1)} for g in (graph, back)]
    assert weights[0] == weights[1]
    for row in run.clusters().to_pylist() + run.levels().to_pylist():
        node = back.nodes[row.pop("node_id")]
        assert {key: node[key] for key in row} == pytest.approx(row)
    upkeep.clean(run.path)  # the next format takes its names from the graph file itself


def test_igraph_reads_it_too(made, tmp_path):
    made[1].export(tmp_path / "out.graphml")
    back = igraph.Graph.Read_GraphML(str(tmp_path / "out.graphml"))
    assert (back.vcount(), back.ecount()) == (17, 57) and "<b>a&b <c></b>" in back.vs["name"]


def test_refusals(made, tmp_path, monkeypatch):
    run = made[1]
    with pytest.raises(graphshoal.InputError, match="is an input"):
        run.export(run.path.parent / "g.graphml")
    with pytest.raises(graphshoal.InputError, match="no such file"):
        run.export(tmp_path / "out.h5ad")
    with pytest.raises(graphshoal.InputError, match="holds the clusters"):
        run.export(tmp_path / "out.gexf", "embeddings")
    monkeypatch.setattr(writing, "MOST_EDGES", 10)
    with pytest.raises(graphshoal.InputError, match="at most"):
        run.export(tmp_path / "out.gexf")
    assert not list(tmp_path.iterdir())


def test_control_characters_are_spelled_out():
    assert writing._text("a\x01\n") == "a\\u0001&#10;"
