"""LIBSVM text: a label, then `column:value` pairs, on each line.

A column keeps its number, so files that count from 0 and from 1 are read alike; an unused column costs nothing.
"""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import damaged
from graphshoal.storage.readers.sources import RowMatrix

_SUFFIXES = {".libsvm", ".svm", ".svmlight"}
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TEXT_BYTES = 2**22
_LINE = re.compile(rb"\s*[-+.,\deE]*(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)+\s*")
_CLOCK = re.compile(rb"\s*\S*(\s+[0-2]?\d:[0-5]\d){1,2}\s*")  # a table of ids and times of day
_PAIR = r"^\d{1,9}:[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))$"


class _Lines(NamedTuple):
    labels: Any
    offsets: NDArray[np.int64]
    columns: NDArray[np.int64]
    values: NDArray[np.float64]


def is_libsvm(source: str) -> bool:
    """By its suffix or, since published files have none, by its first lines."""
    path = Path(source)
    if not path.is_file():
        return False
    if _SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return True
    try:
        with _opened(path) as file:
            head = [file.readline(2**20).partition(b"#")[0] for _ in range(20)]
    except (OSError, EOFError, lzma.LZMAError, zlib.error):  # the table reader says what is wrong with it
        return False
    lines = [b" " + line for line in head if len(line.split(maxsplit=1)) > 1]
    return bool(lines) and all(map(_LINE.fullmatch, lines)) and not all(map(_CLOCK.fullmatch, lines))


def open_libsvm(path: Path) -> RowMatrix:
    rows, columns, values = 0, 1, 0
    for lines in _parsed(path):
        rows, values = rows + len(lines.labels), values + len(lines.values)
        columns = max(columns, int(lines.columns.max(initial=0)) + 1)

    def batches(count: int) -> Iterator[Any]:
        from scipy import sparse

        for lines in _parsed(path):
            held = sparse.csr_array((lines.values, lines.columns, lines.offsets), (len(lines.labels), columns))
            yield from (held[start : start + count] for start in range(0, held.shape[0], count))

    return RowMatrix((rows, columns), values, True, batches)


def libsvm_labels(source: str) -> NDArray[np.float64]:
    """NaN where a line has no label, or several."""
    found = [np.empty(0)]
    for lines in _parsed(Path(source)):
        single = pc.match_substring_regex(lines.labels, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
        found.append(pc.if_else(single, lines.labels, "nan").cast(pa.float64()).to_numpy())
    return np.concatenate(found)


def _opened(path: Path) -> BinaryIO:
    file: BinaryIO = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
    return file


def _whole_lines(path: Path, file: BinaryIO) -> Iterator[bytes]:
    """A few megabytes of text at a time."""
    try:
        while text := file.read(_TEXT_BYTES) + file.readline():
            if not text.isspace():
                yield text
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise damaged(str(path), error) from None


def _parsed(path: Path) -> Iterator[_Lines]:
    done = 0
    with _opened(path) as file:
        for text in _whole_lines(path, file):
            lines = pa.array(text.decode("utf-8-sig", "replace").splitlines())
            if b"#" in text or b"qid:" in text:
                lines = pc.replace_substring_regex(lines, r"#.*|\bqid:\d+", "")
            lines = pc.ascii_trim_whitespace(lines)
            numbers = done + 1 + np.flatnonzero(pc.binary_length(lines).to_numpy())
            split = pc.ascii_split_whitespace(lines.filter(pc.not_equal(lines, "")))
            done += len(lines)
            words, starts = split.flatten(), split.offsets.to_numpy().astype(np.int64)
            first = words.take(starts[:-1])
            labelled = pc.invert(pc.match_substring(first, ":"))
            is_pair = np.ones(len(words), bool)
            is_pair[starts[:-1]] = ~labelled.to_numpy(zero_copy_only=False)
            pairs = words.filter(is_pair)
            offsets = np.append(0, np.cumsum(is_pair))[starts]
            halves = pc.split_pattern(pairs, ":").flatten()
            try:
                if len(halves) != 2 * len(pairs):
                    raise pa.ArrowInvalid
                columns = halves.take(np.arange(0, len(halves), 2)).cast(pa.uint32()).to_numpy().astype(np.int64)
                values = halves.take(np.arange(1, len(halves), 2)).cast(pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                bad = max(pc.index(pc.match_substring_regex(pairs, _PAIR), False).as_py(), 0)
                line = numbers[np.searchsorted(offsets, bad, side="right") - 1]
                raise InputError(
                    f"{path}, line {line:,}: {pairs[bad].as_py()[:40]!r} is not a LIBSVM pair such as 7:0.25."
                ) from None
            yield _Lines(pc.if_else(labelled, first, ""), offsets, columns, values)
