"""GraphML, GEXF and GML, read by NetworkX.

NetworkX refuses or drops some of what other programs write: mixed directions, repeated edges, nested graphs, types of
their own. So each file is first brought to a plain form, as a directed multigraph whose values are all text.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import networkx
from networkx.readwrite.gexf import GEXFReader
from networkx.readwrite.graphml import GraphMLReader

from graphshoal.storage.graph_files.formats import Parsed, opened

_GEXF_ATTRIBUTES = {
    "graph": (),
    "attributes": ("class",),
    "attribute": ("id", "title"),
    "default": (),
    "nodes": (),
    "node": ("id", "label"),
    "edges": (),
    "edge": ("source", "target", "weight"),
    "attvalues": (),
    "attvalue": ("for", "id", "value"),
}
"""All that is read of GEXF. The rest is drawing and time."""


class _PrologEnded(Exception):
    pass


def read_graphml(path: Path) -> Parsed:
    reader = GraphMLReader(force_multigraph=True)
    root, prefix = _tree(path, reader.NS_GRAPHML)
    if root.find(f".//{prefix}hyperedge") is not None:
        raise ValueError("it has hyperedges")
    flat = ElementTree.Element(f"{prefix}graph", edgedefault="directed")
    graph = _only_graph(root, prefix)
    flat.extend([*graph.iter(f"{prefix}node"), *graph.iter(f"{prefix}edge")])
    _require_ids(graph, prefix)
    for item in flat:
        kept = ("id",) if item.tag == f"{prefix}node" else ("source", "target")
        item.attrib = {name: item.attrib[name] for name in kept}
        item[:] = item.findall(f"{prefix}data")
    for key in root.iter(f"{prefix}key"):
        name = key.get("attr.name") or key.get("id", "")
        # NetworkX would keep one edge of those between two nodes that have the same `key`.
        key.attrib |= {"attr.type": "string", "attr.name": "key_" if name == "key" else name}
    keys, defaults = reader.find_graphml_keys(root)
    by_owner = {
        owner: {keys[key]["name"]: text for key, text in defaults.items() if keys[key]["for"] in (owner, "all", None)}
        for owner in ("node", "edge")
    }
    return _parsed(reader.make_graph(flat, keys, {}), by_owner)


def read_gexf(path: Path) -> Parsed:
    reader = GEXFReader()
    reader.simple_graph = False
    root, prefix = _tree(path, reader.NS_GEXF)
    graph = _only_graph(root, prefix)
    for element in graph.iter():
        kept = _GEXF_ATTRIBUTES.get(tag := element.tag.removeprefix(prefix))
        values = element.attrib = {name: element.attrib[name] for name in kept or () if name in element.attrib}
        if kept is None:
            element.tag = "unused"
        elif tag == "attribute":
            title = values.get("title") or values.get("id", "")
            values |= {"type": "string", "title": f"{title}_" if title in ("key", "label") else title}
        elif tag == "attvalue" and "id" in values:  # as version 1.0 has it
            values.setdefault("for", values["id"])
    _require_ids(graph, prefix)
    graph.set("defaultedgetype", "directed")
    for kind in ("node", "edge"):  # they may be nested, or in several lists
        items, lists = list(graph.iter(f"{prefix}{kind}")), list(graph.iter(f"{prefix}{kind}s"))
        for each in lists:
            each.clear()
        graph.insert(0, together := ElementTree.Element(f"{prefix}{kind}s"))
        together.extend(items)
    by_owner: dict[str, dict[str, str]] = {"node": {}, "edge": {}}
    for attributes in graph.iter(f"{prefix}attributes"):
        by_owner[attributes.attrib["class"]] |= reader.find_gexf_attributes(attributes)[1]
    return _parsed(reader.make_graph(graph), by_owner)


def read_gml(path: Path) -> Parsed:
    with opened(path) as stream:
        text = stream.read().decode("utf-8-sig")

    def plain(found: re.Match[str]) -> str:
        if found["graph"]:
            return f"{found[0]} directed 1 multigraph 1 "
        return found[0] if found["skipped"] else f"{found[0]}.0" if found["power"] else "key_"

    # NetworkX reads a number such as 1e-05, without a point, as two words.
    words = r'(?P<skipped>"[^"]*"|#.*)|(?P<graph>\bgraph\s*\[)|(?P<power>(?<![\w.])\d+(?=[eE][+-]?\d))|\bkey\b'
    return _parsed(networkx.parse_gml(re.sub(words, plain, text), label=None), {"node": {}, "edge": {}})


def _tree(path: Path, namespace: str) -> tuple[ElementTree.Element, str]:
    """The document in this namespace, whichever version's it names, and the prefix of its tags."""
    _require_no_entities(path)
    with opened(path) as stream:
        root = ElementTree.parse(stream).getroot()
    own, prefix = root.tag.rpartition("}")[0], f"{{{namespace}}}"
    renamed = {tag: prefix + tag.rpartition("}")[2] for tag in {element.tag for element in root.iter()}}
    renamed = {tag: new for tag, new in renamed.items() if tag.rpartition("}")[0] == own}
    for element in root.iter():
        element.tag = renamed.get(element.tag, element.tag)
    return root, prefix


def _require_no_entities(path: Path) -> None:
    """Entities can only be declared before the first element. Expat never opens another file by itself."""

    def refuse(*_: object) -> None:
        raise ValueError("it declares XML entities, which are never expanded; delete its DOCTYPE")

    def stop(*_: object) -> None:
        raise _PrologEnded

    parser = expat.ParserCreate()
    parser.EntityDeclHandler, parser.AttlistDeclHandler, parser.StartElementHandler = refuse, refuse, stop
    with opened(path) as stream, suppress(_PrologEnded):
        parser.ParseFile(stream)


def _only_graph(root: ElementTree.Element, prefix: str) -> ElementTree.Element:
    if len(graphs := root.findall(f"{prefix}graph")) != 1:
        raise ValueError(f"it holds {len(graphs)} graphs, and a run takes one")
    return graphs[0]


def _require_ids(graph: ElementTree.Element, prefix: str) -> None:
    seen = {"", None}
    for number, node in enumerate(graph.iterfind(f".//{prefix}node"), 1):
        if (name := node.get("id")) in seen:
            raise ValueError(f"two nodes have the id {name[:60]!r}" if name else f"node {number:,} has no id")
        seen.add(name)
    for number, edge in enumerate(graph.iterfind(f".//{prefix}edge"), 1):
        if not (edge.get("source") and edge.get("target")):
            raise ValueError(f"edge {number:,} lacks its source or its target")


def _parsed(graph: Any, defaults: Mapping[str, Mapping[str, str]]) -> Parsed:
    def edges() -> Iterable[tuple[Any, Any, Mapping[str, Any]]]:
        return ((source, target, {**defaults["edge"], **data}) for source, target, data in graph.edges(data=True))

    for _, data in graph.nodes(data=True):
        data.update({**defaults["node"], **data})
    return Parsed(graph.nodes, edges())
