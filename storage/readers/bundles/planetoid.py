"""Planetoid's `ind.NAME.*` files: Python 2 pickles, opened so that they can build arrays and nothing else."""

import collections
import pickle
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import damaged
from graphshoal.storage.readers.bundles.parts import adjacency_edges, classes, held_rows
from graphshoal.storage.readers.sources import Bundle, EdgeList, RowMatrix, files

PARTS = ("allx", "ally", "graph", "test.index", "tx", "ty")


class _Csr:
    """Takes the attributes of a pickled SciPy matrix, which are checked before SciPy gets them."""

    data: NDArray[Any]
    indices: NDArray[Any]
    indptr: NDArray[Any]
    _shape: tuple[int, int]


_ALLOWED = {
    ("scipy.sparse.csr", "csr_matrix"): _Csr,
    ("scipy.sparse._csr", "csr_matrix"): _Csr,
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("numpy._core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("collections", "defaultdict"): collections.defaultdict,
    ("__builtin__", "list"): list,
    ("builtins", "list"): list,
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which no Planetoid file does")
        return _ALLOWED[module, name]


def open_pickles(source: str) -> Bundle | None:
    """The source is a glob such as `ind.cora.*`, any one of those files, or a folder with one data set."""
    path = Path(source)
    if path.is_dir():
        found = list(path.glob("ind.*.graph"))
    else:
        found = files(source) if path.name.startswith("ind.") and path.name.count(".") > 1 else []
    parts = [file for file in found if file.name.split(".", 2)[-1] in (*PARTS, "x", "y")]
    stems = sorted({file.with_name(".".join(file.name.split(".")[:2])) for file in parts})
    if not stems:
        return None
    if len(stems) > 1:
        raise InputError(f"{source} holds {len(stems)} Planetoid data sets. Name one, as in '{stems[0]}.*'.")
    stem = stems[0]
    if missing := [part for part in PARTS if not Path(f"{stem}.{part}").is_file()]:
        raise InputError(f"{stem}.{missing[0]} is missing. Planetoid needs {', '.join(PARTS)}.")
    try:
        tested = np.loadtxt(f"{stem}.test.index", np.int64, ndmin=1)
    except ValueError as error:
        raise damaged(f"{stem}.test.index", error) from None
    # The stored rows are nodes 0, 1, ... and then the test nodes. Citeseer has nodes that are neither.
    owners = np.concatenate([np.arange(len(_load(stem, "ally"))), tested])
    nodes = int(owners.max()) + 1
    return Bundle(
        nodes, partial(_edges, stem), partial(_features, stem, owners, nodes), partial(_labels, stem, owners, nodes)
    )


def _load(stem: Path, part: str) -> Any:
    from scipy import sparse

    path = Path(f"{stem}.{part}")
    with path.open("rb") as file:
        try:
            value = _ArraysOnly(file, encoding="latin1").load()
            if isinstance(value, _Csr):
                value = sparse.csr_array((value.data, value.indices, value.indptr), shape=value._shape)
                value.check_format()
        except Exception as error:  # a broken pickle can fail with any exception
            raise damaged(str(path), error) from None
    return value


def _edges(stem: Path) -> EdgeList:
    from scipy import sparse

    neighbours = _load(stem, "graph")
    sources = np.repeat(list(neighbours), [len(row) for row in neighbours.values()])
    targets = np.fromiter(chain.from_iterable(neighbours.values()), np.int64)
    return adjacency_edges(sparse.coo_array((np.ones(len(sources)), (sources, targets))))


def _features(stem: Path, owners: NDArray[Any], nodes: int) -> RowMatrix:
    from scipy import sparse

    stored = sparse.vstack([_load(stem, "allx"), _load(stem, "tx")], format="coo")
    return held_rows(sparse.csr_array((stored.data, (owners[stored.row], stored.col)), (nodes, stored.shape[1])))


def _labels(stem: Path, owners: NDArray[Any], nodes: int) -> NDArray[np.int32]:
    labels = np.full(nodes, -1, np.int32)
    labels[owners] = classes(f"{stem}.ty", len(owners), [_load(stem, "ally"), _load(stem, "ty")])
    return labels
