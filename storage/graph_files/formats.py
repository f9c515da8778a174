"""Tell the graph formats apart, and check that a file can be read before reading it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from graphshoal.errors import InputError
from graphshoal.progress import size

MOST_BYTES = 2**30
"""Of the text, once it is decompressed."""

_HEAD_BYTES = 2**14
_PIECE_BYTES = 2**22
_COMPRESSED = (".gz", ".bz2", ".zst")


class Parsed(NamedTuple):
    nodes: Mapping[Any, Mapping[str, Any]]
    edges: Iterable[tuple[Any, Any, Mapping[str, Any]]]


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    start: bytes
    """A pattern for the start of such a file."""
    bytes_a_byte: int
    bytes_a_mark: Mapping[bytes, int] = field(default_factory=dict)
    """The memory that reading takes: for each byte of the text, and each time that a mark occurs in it."""


_XML_MARKS = {b"<": 200, b'="': 90, b"='": 90, b"<node": 700, b"<edge": 600}
GRAPHML = Format("GraphML", (".graphml",), rb"(?=\s*<)(?s:.*?)<graphml[\s>]", 2, _XML_MARKS)
GEXF = Format("GEXF", (".gexf",), rb"(?=\s*<)(?s:.*?)<gexf[\s>]", 2, _XML_MARKS)
GML = Format("GML", (".gml",), rb"\s*(?:(?:#|Creator|Version).*\s+)*+graph\s*\[", 10, {b"[": 600})
PAJEK = Format("Pajek", (".paj", ".pajek"), rb"(?i)\s*(?:%.*\s+)*+\*(?:vertices\s+\d|network\b)", 40)
_FORMATS = (GRAPHML, GEXF, GML, PAJEK)


def suffix(name: str) -> str:
    """In lower case, and without that of a compression."""
    path = Path(name.lower())
    return Path(path.stem).suffix if path.suffix in _COMPRESSED else path.suffix


def has_graph_suffix(name: str) -> bool:
    return suffix(name) in (".net", *(ending for form in _FORMATS for ending in form.suffixes))


def opened(path: Path) -> Any:
    import pyarrow as pa

    return pa.input_stream(str(path))


def format_of(path: Path) -> Format | None:
    """By how the file starts, or else by its name. Plain edge lists are called `.net` too."""
    if not path.is_file():
        return None
    try:
        with opened(path) as stream:
            head = stream.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    except OSError:  # the reader of its format says what is wrong with it
        head = b""
    named = next((form for form in _FORMATS if suffix(path.name) in form.suffixes), None)
    return next((form for form in _FORMATS if re.match(form.start, head)), named)


def require_room(path: Path, form: Format, spare_bytes: int) -> None:
    """These formats are parsed in memory."""
    text_bytes = needed = 0
    with opened(path) as stream:
        while max(text_bytes, path.stat().st_size) <= MOST_BYTES and (piece := stream.read(_PIECE_BYTES)):
            text_bytes += len(piece)
            needed += form.bytes_a_byte * len(piece) + sum(piece.count(m) * n for m, n in form.bytes_a_mark.items())
    if max(text_bytes, path.stat().st_size) > MOST_BYTES:
        raise InputError(
            f"{path} has over {size(MOST_BYTES)} of text, which is the limit for {form.name}. Save its edges and nodes "
            "as CSV or Parquet, which are read at any size."
        )
    require_memory(path, needed, spare_bytes)


def require_memory(path: Path, needed: int, spare_bytes: int) -> None:
    if needed > spare_bytes:
        raise InputError(
            f"Reading {path} needs about {size(needed)} of memory, {size(needed - spare_bytes)} more than the budget "
            "has left. Raise --memory, or save its edges and nodes as CSV or Parquet, which are read in pieces."
        )
