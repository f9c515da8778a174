"""MATLAB files up to version 7, with the variable names that published graph data sets use."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import damaged
from graphshoal.storage.readers.bundles.parts import adjacency_edges, classes, held_rows
from graphshoal.storage.readers.sources import Bundle

_GRAPH = ("network", "adj", "A", "W")
_FEATURES = ("attributes", "features", "fea", "X")
_LABELS = ("group", "label", "labels", "gnd", "Y")


def open_mat(path: Path) -> Bundle:
    from scipy.io import whosmat

    shapes = {name: shape for name, shape, _ in _read(path, whosmat)}
    by_case = {name.lower(): name for name in shapes}
    graph, features, labels = (
        next((by_case[name.lower()] for name in names if name.lower() in by_case), None)
        for names in (_GRAPH, _FEATURES, _LABELS)
    )
    if (first := graph or features) is None:
        raise InputError(
            f"{path} holds {', '.join(shapes) or 'nothing'}. Name the adjacency {' or '.join(_GRAPH)}, "
            f"and the features {' or '.join(_FEATURES)}."
        )
    nodes = shapes[first][0]
    if graph and shapes[graph] != (nodes, nodes):
        raise InputError(f"{path}: the adjacency `{graph}` has shape {shapes[graph]}, but must be square.")
    if features and shapes[features][0] != nodes:
        raise InputError(f"{path}: `{features}` has {shapes[features][0]:,} rows for {nodes:,} nodes.")
    return Bundle(
        nodes,
        (lambda: adjacency_edges(_variable(path, graph))) if graph else None,
        (lambda: held_rows(_variable(path, features))) if features else None,
        partial(_labels, path, labels, nodes) if labels else None,
    )


def _read(path: Path, reader: Any, **options: Any) -> Any:
    try:
        return reader(path, **options)
    except NotImplementedError:
        raise InputError(f"{path} is a MATLAB 7.3 file. Save it with `save -v7`.") from None
    except MemoryError:
        raise
    except Exception as error:  # SciPy's parser fails with many kinds of exception
        raise damaged(str(path), error) from None


def _variable(path: Path, name: str) -> Any:
    from scipy.io import loadmat

    value = _read(path, loadmat, variable_names=[name])[name]
    if value.dtype.kind not in "biuf":
        raise InputError(f"{path}: `{name}` must be a matrix of real numbers.")
    return value


def _labels(path: Path, name: str, nodes: int) -> NDArray[np.int32]:
    from scipy import sparse

    values = _variable(path, name)
    values = values.toarray() if sparse.issparse(values) else values
    if 1 in values.shape:  # MATLAB users number classes from 1, or as -1 and 1
        numbers = values.ravel()
        values = np.where(np.isnan(numbers), -1, np.unique(numbers, return_inverse=True)[1])
    return classes(f"{path}: `{name}`", nodes, [values])
