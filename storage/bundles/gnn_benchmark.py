"""The npz of gnn-benchmark: CSR parts under `adj_*` and `attr_*` (or a dense `attr_matrix`), and `labels`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphshoal.errors import InputError
from graphshoal.storage.archive import Member, damaged
from graphshoal.storage.bundles.parts import LABEL_ROWS, packed_classes, packed_rows
from graphshoal.storage.npz_stream import Npz
from graphshoal.storage.sources import Bundle, EdgeBatch, EdgeList, RowMatrix


def open_npz(path: Path) -> Bundle | None:
    npz = Npz(Member.of(path))
    graph, sparse, dense, labels = map(npz.get, ("adj_indptr", "attr_indptr", "attr_matrix", "labels"))
    if offsets := graph or sparse:
        nodes = offsets.shape[0] - 1
    elif dense:
        nodes = dense.shape[0]
    else:
        return None
    return Bundle(
        nodes,
        partial(_edges, npz) if graph else None,
        partial(_features, npz, nodes) if sparse or dense else None,
        partial(packed_classes, labels, nodes) if labels else None,
    )


def _edges(npz: Npz) -> EdgeList:
    data, targets = npz["adj_data"], npz["adj_indices"]
    weighted = any((values != 1).any() for values in data.batches(LABEL_ROWS))

    def batches(count: int) -> Iterator[EdgeBatch]:
        offsets = npz["adj_indptr"].read()
        if offsets[-1] != targets.shape[0] or data.shape != targets.shape:
            raise damaged(npz.archive.name, "the lengths of its adj_* arrays disagree")
        for number, (ends, values) in enumerate(zip(targets.batches(count), data.batches(count), strict=True)):
            sources = np.searchsorted(offsets, number * count + np.arange(len(ends)), side="right") - 1
            yield EdgeBatch(sources, ends, values.astype(np.float64) if weighted else None)

    return EdgeList(targets.shape[0], weighted, batches)


def _features(npz: Npz, nodes: int) -> RowMatrix:
    named = npz.get("attr_names")
    names = tuple(named.read().tolist()) if named and named.dtype.kind == "U" else None
    if dense := npz.get("attr_matrix"):
        return packed_rows(dense, nodes, names)
    rows, width = npz["attr_shape"].read().tolist()
    if rows != nodes:
        raise InputError(f"{npz.archive.name} has {rows:,} rows of features for {nodes:,} nodes.")

    def batches(count: int) -> Iterator[Any]:
        from scipy import sparse

        offsets = npz["attr_indptr"].read()
        with npz["attr_data"].values() as data, npz["attr_indices"].values() as columns:
            for start in range(0, nodes, count):
                cuts = offsets[start : start + count + 1] - offsets[start]
                try:
                    parts = data.take(cuts[-1]), columns.take(cuts[-1]), cuts
                    batch = sparse.csr_array(parts, shape=(len(cuts) - 1, width))
                    batch.check_format()
                except InputError:
                    raise
                except ValueError as error:
                    raise damaged(npz.archive.name, f"attr_*: {error}") from None
                yield batch

    return RowMatrix((nodes, width), npz["attr_data"].shape[0], True, batches, names)
