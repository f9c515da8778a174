"""The graph with its clusters as GEXF, for Gephi, or as GraphML, for Cytoscape and others.

NetworkX would hold every edge in memory twice over, so the elements are written a block at a time.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.storage.artifacts.graph import Graph

SUFFIXES = (".gexf", ".graphml")
MOST_NODES, MOST_EDGES = 10**7, 10**8
"""Far more than the programs that draw graphs can open."""

_AT_ONCE = 2**16
_QUOTED = {'"': "&quot;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'


def require_size(nodes: int, edges: int) -> None:
    if nodes > MOST_NODES or edges > MOST_EDGES:
        raise InputError(
            f"The graph has {nodes:,} nodes and {edges:,} edges, and GEXF and GraphML are written for at most "
            f"{MOST_NODES:,} and {MOST_EDGES:,}. Export to .parquet or .csv instead."
        )


def write_graph(path: Path, suffix: str, nodes: pa.Table, captions: pa.Array | None, graph: Graph | None) -> None:
    """`nodes` has `node_id` and columns of numbers, and perhaps `node_type`. A node without a caption shows its id.

    Where two types of node share an id, all ids in the file start with their type.
    """
    ids = own_ids = [_text(value) for value in nodes["node_id"].to_pylist()]
    values = nodes.drop_columns("node_id")
    if "node_type" in values.column_names:
        escaped = {name: _text(name) for name in values["node_type"].unique().to_pylist()}
        types = [escaped[name] for name in values["node_type"].to_pylist()]
        values = values.set_column(values.column_names.index("node_type"), "node_type", [types])
        if len(set(ids)) < len(ids):
            ids = [f"{kind}:{name}" for kind, name in zip(types, ids, strict=True)]
            values = values.append_column("node_id", [own_ids])
    kinds = {
        field.name: "double" if pa.types.is_floating(field.type) else "string" if field.type == pa.string() else "long"
        for field in values.schema
    }

    def rows() -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(ids), _AT_ONCE):
            part = ids[start : start + _AT_ONCE]
            shown = part if captions is None else captions[start : start + _AT_ONCE].to_pylist()
            if captions is not None:
                shown = [name if text is None else _text(text) for name, text in zip(part, shown, strict=True)]
            cells = (column[start : start + _AT_ONCE].cast(pa.string()).to_pylist() for column in values.columns)
            yield from zip(part, shown, *cells, strict=True)

    with path.open("w", encoding="utf-8", newline="\n") as file:
        lines = _gexf if suffix == ".gexf" else _graphml
        file.writelines(lines(kinds, rows(), _edges(graph, ids) if graph else iter(())))


def _gexf(kinds: dict[str, str], nodes: Iterator[tuple[Any, ...]], edges: Iterator[tuple[str, ...]]) -> Iterator[str]:
    yield f'{_DECLARATION}<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2">\n'
    yield '<graph mode="static" defaultedgetype="undirected">\n<attributes class="node">\n'
    yield from (f'<attribute id="{name}" title="{name}" type="{kind}"/>\n' for name, kind in kinds.items())
    yield "</attributes>\n<nodes>\n"
    values = "".join(f'<attvalue for="{name}" value="{{}}"/>' for name in kinds)
    node = f'<node id="{{}}" label="{{}}"><attvalues>{values}</attvalues></node>\n'
    yield from (node.format(*row) for row in nodes)
    yield "</nodes>\n<edges>\n"
    for number, (source, target, weight) in enumerate(edges):
        yield f'<edge id="{number}" source="{source}" target="{target}" weight="{weight}"/>\n'
    yield "</edges>\n</graph>\n</gexf>\n"


def _graphml(
    kinds: dict[str, str], nodes: Iterator[tuple[Any, ...]], edges: Iterator[tuple[str, ...]]
) -> Iterator[str]:
    """Gephi shows a node's `label`, and Cytoscape its `name`."""
    yield f'{_DECLARATION}<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    kinds = {"label": "string", "name": "string", **kinds}
    yield from (f'<key id="{name}" for="node" attr.name="{name}" attr.type="{kinds[name]}"/>\n' for name in kinds)
    yield '<key id="weight" for="edge" attr.name="weight" attr.type="double"/>\n<graph edgedefault="undirected">\n'
    node = '<node id="{}">' + "".join(f'<data key="{name}">{{}}</data>' for name in kinds) + "</node>\n"
    yield from (node.format(name, caption, caption, *values) for name, caption, *values in nodes)
    for source, target, weight in edges:
        yield f'<edge source="{source}" target="{target}"><data key="weight">{weight}</data></edge>\n'
    yield "</graph>\n</graphml>\n"


def _edges(graph: Graph, ids: list[str]) -> Iterator[tuple[str, ...]]:
    """Each edge once."""
    for block in range(len(graph.blocks)):
        offsets, neighbours, weights = graph.block(block)
        for start in range(0, len(neighbours), _AT_ONCE):
            entries = np.arange(start, min(start + _AT_ONCE, len(neighbours)))
            sources = np.searchsorted(offsets, entries, "right") - 1 + graph.blocks.span(block)[0]
            is_first = sources < neighbours[entries]
            sources, entries = sources[is_first], entries[is_first]
            texts = pa.array(weights[entries]).cast(pa.string()).to_pylist() if graph.weighted else ["1"] * len(entries)
            ends = (map(ids.__getitem__, nodes.tolist()) for nodes in (sources, neighbours[entries]))
            yield from zip(*ends, texts, strict=True)


def _text(value: object) -> str:
    """XML cannot hold most control characters at all, so they are spelled out."""
    return escape(_NOT_IN_XML.sub(lambda found: f"\\u{ord(found[0]):04x}", str(value)), _QUOTED)
