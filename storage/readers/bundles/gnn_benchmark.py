"""The npz of gnn-benchmark: CSR parts under `adj_*` and `attr_*` (or a dense `attr_matrix`), and `labels`."""

from functools import partial
from pathlib import Path

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import Member
from graphshoal.storage.readers.bundles import sparse_parts
from graphshoal.storage.readers.bundles.parts import packed_classes, packed_rows
from graphshoal.storage.readers.npz_stream import Npz
from graphshoal.storage.readers.sources import Bundle, EdgeList, RowMatrix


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
    data = npz["adj_data"]
    return sparse_parts.edges(partial(sparse_parts.owners, npz["adj_indptr"], data.shape[0]), npz["adj_indices"], data)


def _features(npz: Npz, nodes: int) -> RowMatrix:
    named = npz.get("attr_names")
    names = tuple(named.read().tolist()) if named and named.dtype.kind == "U" else None
    if dense := npz.get("attr_matrix"):
        return packed_rows(dense, nodes, names)
    rows, width = npz["attr_shape"].read().tolist()
    if rows != nodes:
        raise InputError(f"{npz.archive.name} has {rows:,} rows of features for {nodes:,} nodes.")
    data = npz["attr_data"]
    batches = partial(sparse_parts.csr_rows, npz["attr_indptr"], npz["attr_indices"], data, (nodes, width))
    return RowMatrix((nodes, width), data.shape[0], True, batches, names)
