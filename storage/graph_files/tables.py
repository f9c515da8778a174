"""A graph file as a table of edges and a table of nodes, which are then read like any others."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import pyarrow as pa
import pyarrow.compute as pc
from networkx import NetworkXError

from graphshoal import progress
from graphshoal.errors import InputError
from graphshoal.storage.graph_files import formats, markup, pajek
from graphshoal.storage.graph_files.formats import Format, Parsed
from graphshoal.storage.readers import names

MOST_ATTRIBUTES = 2**14
_BYTES_A_CELL = 24
_DRAWING = frozenset(
    "x y z size color colour shape shapetype fill graphics labelgraphics pos position viz selected suid".split()  # noqa: SIM905
)
_COLOUR = frozenset("rgb")
_EDGE_CAPTIONS = frozenset(("id", "label", "edgelabel", "name", "sharedname", "networkxkey", "key"))


def read_tables(
    path: Path, form: Format, weight_column: str | None, with_loops: bool, spare_bytes: int
) -> tuple[pa.Table, pa.Table]:
    """The edges, with `source` and `target`, and the nodes, with `id`.

    `with_loops` gives each node without edges a loop, so that the edges alone name all nodes.
    """
    try:
        formats.require_room(path, form, spare_bytes)
        graph = _parse(path, form, spare_bytes)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path} is not in UTF-8. Save it in that encoding.") from None
    except (ValueError, LookupError, TypeError, AttributeError, OSError, RecursionError, ParseError, ExpatError,
            NetworkXError) as error:  # fmt: skip
        raise InputError(f"{path} cannot be read as {form.name}: {str(error)[:200].rstrip('.')}.") from None
    if not graph.nodes:
        raise InputError(f"{path} holds no nodes.")
    nodes, ids = _attributes(path, graph.nodes.values(), spare_bytes), list(map(str, graph.nodes))
    captions = nodes["label"].cast(pa.string()) if "label" in nodes else None
    is_numbered = form in (formats.GML, formats.PAJEK)  # their ids only number the nodes, and labels name them
    if is_numbered and captions is not None and len(captions.drop_null().unique()) == len(ids):
        ids = captions.to_pylist()
        del nodes["label"]
    id_of, sources, targets = dict(zip(graph.nodes, ids, strict=True)), [], []
    is_target = _sides(nodes, ids)

    def on_edges() -> Iterable[Mapping[str, Any]]:
        for source, target, data in graph.edges:
            sources.append(id_of[source])
            targets.append(id_of[target])
            yield data
        linked = {*sources, *targets} if with_loops or is_target else None
        for name in (name for name in ids if linked is not None and name not in linked):
            sources.append(name)
            targets.append(name)
            yield {}

    edges = _weighted(_attributes(path, on_edges(), spare_bytes), form, weight_column)
    if is_target and _orient(sources, targets, is_target, edges):
        del nodes["bipartite"]
    ends = {"source": pa.array(sources, pa.string()), "target": pa.array(targets, pa.string())}
    return _table(ends, edges), _table({"id": pa.array(ids, pa.string())}, nodes)


def _sides(nodes: dict[str, pa.Array], ids: list[str]) -> dict[str, bool]:
    """Whether each node is of the second kind, if all have one of two values as `bipartite`, as NetworkX has it."""
    values = nodes["bipartite"].to_pylist() if "bipartite" in nodes else []
    if None in values or len(set(values)) != 2:
        return {}
    second = max(values)
    return {name: value == second for name, value in zip(ids, values, strict=True)}


def _orient(sources: list[str], targets: list[str], is_target: dict[str, bool], edges: dict[str, pa.Array]) -> bool:
    """Give each kind of node a column of its own, unless an edge joins two of a kind.

    A loop, which names a node without edges, becomes a row of weight 0 to a node of the other kind.
    """
    if any(a != b and is_target[a] == is_target[b] for a, b in zip(sources, targets, strict=True)):
        return False
    one_of, is_loop = {side: name for name, side in is_target.items()}, []
    for row, (a, b) in enumerate(zip(sources, targets, strict=True)):
        is_loop.append(a == b)
        other = one_of[not is_target[a]] if a == b else b
        sources[row], targets[row] = (other, a) if is_target[a] else (a, other)
    for name in (names.matching(names.WEIGHT, edges) or ["weight"]) if any(is_loop) else ():
        edges[name] = pc.if_else(pa.array(is_loop), "0", edges.get(name, "1"))
    return True


def _parse(path: Path, form: Format, spare_bytes: int) -> Parsed:
    if form is formats.PAJEK:
        return pajek.read_pajek(path, spare_bytes)
    return {"GraphML": markup.read_graphml, "GEXF": markup.read_gexf, "GML": markup.read_gml}[form.name](path)


def _attributes(path: Path, items: Iterable[Mapping[str, Any]], spare_bytes: int) -> dict[str, pa.Array]:
    """A column for each attribute that is not about the drawing."""
    cells: dict[str, tuple[list[int], list[str]]] = {}
    count = 0
    for count, item in enumerate(items, 1):
        for name, value in item.items():
            if not (value is None or isinstance(value, dict)) and (text := _text(value)) not in ("", "nan", "NaN"):
                rows, texts = cells.setdefault(name, ([], []))
                rows.append(count - 1)
                texts.append(text)
    if len(cells) > MOST_ATTRIBUTES:
        raise InputError(f"{path} has {len(cells):,} different attributes. The limit is {MOST_ATTRIBUTES:,}.")
    formats.require_memory(path, _BYTES_A_CELL * count * len(cells), spare_bytes)
    drawing = _DRAWING | _COLOUR if _COLOUR.issubset(cells) else _DRAWING
    if not {"x", "y"}.issubset(map(str.lower, cells)):  # without a layout, these may well be measurements
        drawing -= {"x", "y", "z", "size", "color", "colour", "shape", "position", "pos"}
    if left_out := [name for name in cells if names.plain(name) in drawing]:
        progress.say(f"{path.name}: left out as part of the drawing: attribute {', '.join(left_out)}")
    return {name: _column(*cells[name], count) for name in cells if name not in left_out}


def _text(value: Any) -> str:
    return "|".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _column(rows: list[int], texts: list[str], count: int) -> pa.Array:
    """As text, which is typed by its looks as in a CSV file."""
    cells: list[str | None] = [None] * count
    for row, text in zip(rows, texts, strict=True):
        cells[row] = text
    return pa.array(cells, pa.string())


def _weighted(columns: dict[str, pa.Array], form: Format, asked: str | None) -> dict[str, pa.Array]:
    """An edge that lacks a weight has the weight 1. GML's usual name for it is `value`."""
    if form is formats.GML and not asked and "value" in columns and not names.matching(names.WEIGHT, columns):
        columns["weight"] = columns.pop("value")
    wanted = names.plain(asked or "")
    weights = [name for name in columns if names.plain(name) == wanted] or names.matching(names.WEIGHT, columns)
    others = {name: column for name, column in columns.items() if names.plain(name) not in _EDGE_CAPTIONS}
    return others | {name: columns[name].fill_null("1") for name in weights}


def _table(ids: dict[str, pa.Array], attributes: dict[str, pa.Array]) -> pa.Table:
    """An attribute that is called like a column of ids gets another name."""
    kinds = (names.ID,) if "id" in ids else (names.SOURCE, names.TARGET)
    alike = {name for kind in kinds for name in names.matching(kind, attributes)}
    return pa.table(ids | {f"{name} (attribute)" if name in alike else name: attributes[name] for name in attributes})
