"""What the page's script reads, as JSON of a bounded size. Tables are written by column, which model.js undoes."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.storage.report.formats import clip

_MOST_BYTES = 8_500_000
_LONGEST_TEXTS = (120, 60, 30, 12, 5, 2)
"""Texts are cut at the first of these lengths at which the data fits."""
_SHOWN = (
    "level", "cluster", "parent", "size", "terms", "term_details", "typical_names", "best_connected_names", "nearest",
    "nearest_shares", "edges_inside", "confidence", "label", "label_share",
    "source_size", "source_best_connected_names", "target_size", "target_best_connected_names",
)  # fmt: skip
_RELATED = 8
_GRID = 99_999


@dataclass(frozen=True)
class Map:
    nodes: pa.RecordBatch
    """`node`, `id`, `name` and `degree`."""
    places: NDArray[np.float64]
    """In the unit square."""
    homes: NDArray[np.int64]
    """Each node's finest cluster on the page, as a place in the page's list of clusters, or -1."""
    edges: NDArray[Any]
    """Pairs of places in `nodes`. Empty unless the whole graph is drawn."""


def page_data(facts: dict[str, Any], clusters: pa.RecordBatch, changes: pa.RecordBatch | None, drawn: Map) -> str:
    """Safe inside a script element, since it has no `<`."""
    x, y = (drawn.places * _GRID).round().astype(np.int32).T
    ids, names = drawn.nodes["id"], drawn.nodes["name"]
    numbers = {"x": x, "y": y, "home": drawn.homes, "degree": drawn.nodes["degree"].to_numpy().round(1)}
    parts = {name: json.dumps(value) for name, value in (facts | {"grid": _GRID}).items()}
    parts["edges"] = _numbers(pa.array(drawn.edges.ravel()))
    if changes is not None:
        related = pc.list_slice(changes["related"], 0, _RELATED)
        changes = changes.drop_columns("related").append_column("related", related)
        parts["changes"] = _column(changes.to_struct_array(), _LONGEST_TEXTS[0])
    nodes = {title: _numbers(pa.array(values)) for title, values in numbers.items()}
    rows = clusters.select([name for name in _SHOWN if name in clusters.column_names]).to_struct_array()
    for length in _LONGEST_TEXTS:
        texts = {"name": _column(names, length), "id": _column(pc.if_else(pc.equal(ids, names), "", ids), length)}
        parts |= {"clusters": _column(rows, length), "names": _column(clusters["name"], 3 * length)}
        text = _object(parts | {"nodes": _object(nodes | texts)}).replace("<", r"\u003c")
        if len(text.encode(errors="replace")) <= _MOST_BYTES:
            break
    return text


def _column(values: pa.Array, length: int) -> str:
    """With texts of at most `length` characters."""
    if pa.types.is_struct(values.type):
        fields = {field.name: _column(own, length) for field, own in zip(values.type, values.flatten(), strict=True)}
        return _object({"fields": _object(fields)})
    if pa.types.is_list(values.type):
        return _object({"lengths": _numbers(values.value_lengths()), "items": _column(values.flatten(), length)})
    if pa.types.is_string(values.type):
        texts = values.to_numpy(zero_copy_only=False).tolist()
        cut = [clip(text, length) if text and len(text) > length else text for text in texts]
        return json.dumps(cut, ensure_ascii=False, separators=(",", ":"))
    return _numbers(values)


def _numbers(values: pa.Array) -> str:
    """Arrow spells them ten times as fast as `json` does."""
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_finite(values), values, None)
    whole = pa.ListArray.from_arrays(np.array([0, len(values)], np.int32), values.cast(pa.string()).fill_null("null"))
    return f"[{pc.binary_join(whole, ',')[0].as_py()}]"


def _object(parts: dict[str, str]) -> str:
    return "{" + ",".join(f'"{name}":{part}' for name, part in parts.items()) + "}"
