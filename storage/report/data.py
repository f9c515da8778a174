"""What the page's script reads, as JSON of a bounded size."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.storage.report.formats import clip, term_values

_MOST_BYTES = 8_500_000
_LONGEST_TEXTS = (120, 60, 30, 12, 5, 2)
"""Texts are cut at the first of these lengths at which the data fits."""
_CHANGES = ("change", "size_before", "stayed", "moved_in", "moved_out", "came", "went")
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


def page_data(facts: dict[str, Any], clusters: list[dict[str, Any]], drawn: Map) -> str:
    """Safe inside a script element, since it has no `<`."""
    places = {(row["level"], row["cluster"]): place for place, row in enumerate(clusters)}
    x, y = (drawn.places * _GRID).round().astype(int).T.tolist()
    ids, names = drawn.nodes["id"], drawn.nodes["name"]
    degrees = [
        int(value) if value.is_integer() else value
        for value in np.round(drawn.nodes["degree"].to_numpy().astype(float), 1).tolist()
    ]
    numbers = {"x": x, "y": y, "home": drawn.homes.tolist(), "degree": degrees}
    texts = {"name": names.to_pylist(), "id": pc.if_else(pc.equal(ids, names), "", ids).to_pylist()}
    for length in _LONGEST_TEXTS:
        nodes = numbers | {title: [clip(text, length) for text in values] for title, values in texts.items()}
        data = facts | {"nodes": nodes, "edges": drawn.edges.ravel().tolist(), "grid": _GRID}
        data["clusters"] = [_cluster(row, places, length) for row in clusters]
        text = json.dumps(data, ensure_ascii=False, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")
        if len(text.encode(errors="replace")) <= _MOST_BYTES:
            break
    return text


def _cluster(row: dict[str, Any], places: dict[tuple[int, int], int], length: int) -> dict[str, Any]:
    def cut(texts: list[str]) -> list[str]:
        return [clip(text, length) for text in texts]

    level, shares = row["level"], row["nearest_shares"] or [None] * len(row["nearest"])
    found = {
        "level": level,
        "id": row["cluster"],
        "parent": places.get((level - 1, row["parent"]), -1),
        "size": row["size"],
        "name": clip(row["name"], 3 * length),
        "terms": [
            cut([term, details["feature"], *term_values(details)])
            for term, details in zip(row["terms"], row["term_details"], strict=True)
        ],
        "typical": cut(row["typical_names"]),
        "connected": cut(row["best_connected_names"]),
        "nearest": [
            [places.get((level, other), -1), other, _short(share)]
            for other, share in zip(row["nearest"], shares, strict=True)
        ],
        "inside": _short(row["edges_inside"]),
        "confidence": _short(row["confidence"]),
    }
    if row.get("label") is not None:
        found["label"] = [clip(row["label"], length), _short(row["label_share"])]
    if change := row.get("change"):
        found["change"] = {name: change[name] for name in _CHANGES} | {"related": change["related"][:8]}
    if "source_size" in row:
        sides = ("source", "target")
        found["sides"] = [[row[f"{side}_size"], cut(row[f"{side}_best_connected_names"])] for side in sides]
    return found


def _short(value: float | None) -> float | None:
    return None if value is None else int(1000 * value + 0.5) / 1000
