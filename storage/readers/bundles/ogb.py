"""The `raw` files of an Open Graph Benchmark node data set: csv.gz tables, or papers100M's two npz."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import Member, damaged
from graphshoal.storage.readers.bundles.parts import LABEL_ROWS, classes, packed_classes, packed_rows
from graphshoal.storage.readers.npz_stream import Npz
from graphshoal.storage.readers.sources import Bundle, EdgeBatch, EdgeList, RowMatrix

_TEXT_BYTES = 2**22


def open_raw(source: str, contents: dict[str, Member]) -> Bundle | None:
    if {"data.npz", "node-label.npz"} <= contents.keys():
        return _binary(Npz(contents["data.npz"]), Npz(contents["node-label.npz"]))
    if "num-node-list.csv.gz" not in contents:
        return None
    if missing := {"edge.csv.gz", "num-edge-list.csv.gz"} - contents.keys():
        raise InputError(f"{source} is an OGB data set without raw/{min(missing)}. Download or copy it again.")
    nodes = _count(contents["num-node-list.csv.gz"])
    features, labels = contents.get("node-feat.csv.gz"), contents.get("node-label.csv.gz")
    return Bundle(
        nodes,
        partial(_text_edges, contents["edge.csv.gz"], contents["num-edge-list.csv.gz"]),
        partial(_text_features, features, nodes) if features else None,
        partial(_text_labels, labels, nodes) if labels else None,
    )


def _binary(data: Npz, label_file: Npz) -> Bundle:
    labels = label_file["node_label"]
    nodes = labels.shape[0]  # num_nodes_list lies behind gigabytes of edges

    def edges() -> EdgeList:
        index = data["edge_index"]
        if len(index.shape) != 2 or index.shape[0] != 2:
            raise InputError(f"{index.member.name} has shape {index.shape}, but OGB's is (2, edges).")
        return EdgeList(index.shape[1], False, lambda count: _ends(index.transposed().batches(count)))

    return Bundle(nodes, edges, lambda: packed_rows(data["node_feat"], nodes), partial(packed_classes, labels, nodes))


def _ends(pairs: Iterator[NDArray[Any]]) -> Iterator[EdgeBatch]:
    return (EdgeBatch(np.ascontiguousarray(batch[:, 0]), np.ascontiguousarray(batch[:, 1])) for batch in pairs)


def _text_edges(table: Member, counts: Member) -> EdgeList:
    count = _count(counts)
    return EdgeList(count, False, lambda rows: _ends(_counted(table, np.int64, 2, count, rows)))


def _text_features(table: Member, nodes: int) -> RowMatrix:
    width = _width(table)
    return RowMatrix((nodes, width), nodes * width, False, partial(_counted, table, np.float32, width, nodes))


def _text_labels(table: Member, nodes: int) -> NDArray[np.int32]:
    return classes(table.name, nodes, _counted(table, np.float64, _width(table), nodes, LABEL_ROWS))


def _count(table: Member) -> int:
    counts = b"".join(_lines(table)).split()
    if len(counts) != 1 or not counts[0].isdigit():
        raise InputError(f"{table.name} must hold one number. Collections of many graphs are not clustered.")
    return int(counts[0])


def _width(table: Member) -> int:
    return next(_lines(table), b"").partition(b"\n")[0].count(b",") + 1


def _counted(table: Member, dtype: Any, width: int, expected: int, rows: int) -> Iterator[NDArray[Any]]:
    """Batches of a table that must have `expected` rows."""
    import pyarrow as pa
    from pyarrow import csv

    names = [str(column) for column in range(width)]
    reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=2 * _TEXT_BYTES)
    parsing = csv.ParseOptions(ignore_empty_lines=width > 1)  # in one column, an empty line is a missing label
    types = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.from_numpy_dtype(dtype)))
    if np.issubdtype(dtype, np.integer):
        types.null_values = []
    done = 0
    for text in _lines(table):
        try:
            columns = csv.read_csv(pa.BufferReader(text), reading, parsing, types).columns
        except pa.ArrowInvalid as error:
            raise InputError(f"{table.name}, counting from row {done + 1:,}: {error}") from None
        values = np.stack([column.to_numpy() for column in columns], axis=1)
        done += len(values)
        if done <= expected:
            yield from (values[start : start + rows] for start in range(0, len(values), rows))
    if done != expected:
        raise damaged(table.name, f"it has {done:,} rows, and the data set counts {expected:,}")


def _lines(table: Member) -> Iterator[bytes]:
    """Some megabytes of whole lines at a time."""
    with table.open() as packed, igzip.IGzipFile(fileobj=packed) as text:
        try:
            while piece := text.read(_TEXT_BYTES):
                yield piece + text.readline()
        except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:
            raise damaged(table.name, error) from None
