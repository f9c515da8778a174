"""Pajek's networks and projects.

NetworkX's reader does not serve here: it merges vertices of the same label, needs a line for every vertex, and passes
over `*Edgeslist` and `*Arcslist` in silence.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphshoal.errors import InputError
from graphshoal.storage.graph_files.formats import Parsed, opened, require_memory

_WORD = re.compile(r'"([^"]*)"|(\S+)')
_BYTES_A_VERTEX = 500
_NO_ATTRIBUTES: dict[str, Any] = {}


def read_pajek(path: Path, spare_bytes: int) -> Parsed:
    """Partitions and vectors are attributes of the vertices. Coordinates, shapes and colours are left out."""
    nodes: dict[int, dict[str, Any]] = {}
    edges: list[tuple[int, int, dict[str, Any]]] = []
    section, title, cell, first_mode = "", "", 0, 0

    def vertex(word: str | int) -> int:
        if int(word) not in nodes:
            raise ValueError(f"there is no vertex {word}, only 1 to {len(nodes):,}")
        return int(word)

    for number, words in _lines(path):
        try:
            if words[0].startswith("*"):
                opening, cell = words[0].lower(), 0
                if opening != "*vertices":
                    section, title = opening, " ".join(words[1:]) or opening[1:]
                elif section in ("", "*network"):
                    if nodes:
                        raise ValueError("a second network begins, and a run takes one")
                    require_memory(path, _BYTES_A_VERTEX * int(words[1]), spare_bytes)
                    nodes = {at: {} for at in range(1, int(words[1]) + 1)}
                    section, first_mode = opening, int(words[2]) if words[2:] else 0
                elif section not in ("*partition", "*vector", "*permutation"):
                    raise ValueError("a second network begins, and a run takes one")
            elif section == "*vertices":
                nodes[vertex(words[0])]["label"] = words[1] if words[1:] else None
            elif section in ("*edges", "*arcs"):
                words = words[words[0].endswith(":") :]  # the number of a relation
                has_weight = words[2:] and not words[2][:1].isalpha() and not words[2].startswith("[")
                weight = {"weight": float(words[2])} if has_weight else _NO_ATTRIBUTES
                edges.append((vertex(words[0]), vertex(words[1]), weight))
            elif section in ("*edgeslist", "*arcslist"):
                edges += [(vertex(words[0]), vertex(word), _NO_ATTRIBUTES) for word in words[1:]]
            elif section == "*matrix":  # of two modes, it has a row for each of the first and a column for the others
                for value in map(float, words):
                    (row, column), cell = divmod(cell, len(nodes) - first_mode), cell + 1
                    edges += [(vertex(row + 1), vertex(first_mode + column + 1), {"weight": value})] if value else []
            elif section in ("*partition", "*vector"):
                cell += 1
                nodes[vertex(cell)][title] = f"class {words[0]}" if section == "*partition" else float(words[0])
            elif section not in ("*permutation", "*cluster", "*hierarchy"):
                raise ValueError(f"{section} is no section that is read" if section else "*Vertices must come first")
        except InputError:
            raise
        except (ValueError, IndexError, ZeroDivisionError) as error:
            cause = error if isinstance(error, ValueError) else "it is incomplete"
            raise ValueError(f"line {number:,}: {cause}") from None
    for at in nodes if first_mode else ():
        nodes[at]["bipartite"] = int(at > first_mode)
    return Parsed(nodes, edges)


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    with io.TextIOWrapper(opened(path), "utf-8-sig") as text:
        for number, line in enumerate(text, 1):
            words = [quoted or bare for quoted, bare in _WORD.findall(line)] if '"' in line else line.split()
            if words and not words[0].startswith("%"):
                yield number, words
