"""Tell cheaply that part files are laid out alike, so that only one of each kind has to be examined."""

import codecs
import re
from collections.abc import Collection, Hashable
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphshoal.storage.readers.layout import HEAD_BYTES, HEAD_LINES, Layout, sniff

_LAST_LINES = 51
_DIGIT, _LETTER = 254, 255
_CLASSES = bytes(
    _DIGIT if bytes([byte]).isdigit() else _LETTER if bytes([byte]).isalpha() or byte > 127 else byte
    for byte in range(256)
)
_NO_HEADER = re.compile(rb"(?!0\b|(19|20)\d\d\b)[\d\s,;|.-]+")
"""A row of numbers, other than the counts and years that may name columns."""


class Layouts:
    """Those of the later files of one table. `named` and `header` are as for `sniff`."""

    def __init__(self, named: Collection[str], header: bool | None) -> None:
        self._named, self._header = named, header
        self._known: dict[Hashable, Layout] = {}

    def of(self, path: Path) -> Layout:
        with pa.input_stream(str(path)) as stream:
            data = stream.read(HEAD_BYTES)
        lines, is_whole = data.split(b"\n", HEAD_LINES), len(data) < HEAD_BYTES
        if not (is_whole or lines[HEAD_LINES:]) or not _is_plain(data if is_whole else data.rpartition(b"\n")[0]):
            return sniff(path, self._named, self._header)
        if lines[HEAD_LINES:]:  # `sniff` also looks at the end of a short file
            lines[HEAD_LINES:] = lines[-1].rsplit(b"\n", _LAST_LINES)[1:] * is_whole
        top = b"" if self._header is False or _NO_HEADER.fullmatch(lines[0]) else lines[0]
        kind = top, is_whole, b'"' in data, _shapes(b"\n".join(lines))
        if not (layout := self._known.get(kind)):
            layout = sniff(path, self._named, self._header)
            starts_plainly = layout.start_byte == (len(top) + 1 if top else 0) and bool(top) == bool(layout.header)
            if starts_plainly and not (layout.skipped or layout.unsure):
                self._known[kind] = layout
        return layout


def _is_plain(text: bytes) -> bool:
    """Whether it is UTF-8 without a byte order mark, and cannot hold a comment."""
    try:
        text.isascii() or text.decode()
    except UnicodeDecodeError:
        return False
    return bool(text.strip()) and not text.startswith(codecs.BOM_UTF8) and b"#" not in text and b"%" not in text


def _shapes(text: bytes) -> Hashable:
    """The first two lines and the set of all, with one sign for each number and each word."""
    classes = np.frombuffer(text.translate(_CLASSES), np.uint8)
    starts = np.flatnonzero(np.append(True, np.minimum(classes[1:], classes[:-1]) < _DIGIT))
    is_mixed = (classes[1:] ^ classes[:-1] == _DIGIT ^ _LETTER).any()
    shapes = (np.maximum.reduceat(classes, starts) if is_mixed else classes.take(starts)).tobytes()
    lines = shapes.split(b"\n", 2)
    if lines[2:]:
        row, rest = lines[1] + b"\n", lines[2].removesuffix(b"\n") + b"\n"
        if rest == row * (len(rest) // len(row)):  # as is usual
            return lines[0], row
    return tuple(lines[:2]), frozenset(shapes.split(b"\n"))
