"""Results as columns of `obs`: in an AnnData in memory, or in a copy of an `.h5ad` file."""

import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.single_cell.h5ad import Cells, column_names, is_array, opened

KEY = "graphshoal"


def annotate(adata: Any, results: pa.Table, key: str) -> None:
    """`results` has `node_id`, `cluster`, `confidence` and the levels."""
    import pandas

    columns = _columns("The AnnData", pa.array(list(adata.obs_names), pa.string()), results, key)
    for name in _earlier(list(map(str, adata.obs.columns)), key):
        del adata.obs[name]
    for name, values in columns.items():
        is_float = values.dtype.kind == "f"
        adata.obs[name] = values if is_float else pandas.Categorical.from_codes(values, _categories(values))


def write_annotated(source: Path, path: Path, results: pa.Table) -> None:
    """The file is copied as it is, so X is never loaded."""
    import h5py

    columns = _columns(str(source), Cells.open(source).names(), results, KEY)
    shutil.copyfile(source, path)
    with opened(path, "r+") as file:
        if is_array(obs := file["obs"]):
            _add_to_records(file, columns)
            return
        order = np.atleast_1d(obs.attrs["column-order"]).tolist()
        order = [name.decode() if isinstance(name, bytes) else name for name in order]
        for name in (earlier := _earlier(column_names(obs), KEY)):
            del obs[name]
        for name, values in columns.items():
            if values.dtype.kind == "f":
                _encoded(obs.create_dataset(name, data=values), "array")
                continue
            group = _encoded(obs.create_group(name), "categorical")
            group.attrs["ordered"] = False
            _encoded(group.create_dataset("codes", data=values), "array")
            categories = group.create_dataset("categories", data=_categories(values), dtype=h5py.string_dtype())
            _encoded(categories, "string-array")
        order = [name for name in order if name not in earlier] + list(columns)
        obs.attrs["column-order"] = np.array(order, h5py.string_dtype())


def _add_to_records(file: Any, columns: dict[str, NDArray[Any]]) -> None:
    records = file["obs"][()]
    earlier = _earlier(list(records.dtype.names), KEY)
    fields = {name: records[name] for name in records.dtype.names if name not in earlier} | columns
    for name in ("obs", *(f"uns/{name}_categories" for name in earlier)):
        file.pop(name, None)
    file["obs"] = np.rec.fromarrays(list(fields.values()), [(name, fields[name].dtype) for name in fields])
    for name, values in columns.items():
        if values.dtype.kind != "f":
            file[f"uns/{name}_categories"] = np.array(_categories(values), "S")


def _columns(source: str, cells: pa.Array, results: pa.Table, key: str) -> dict[str, NDArray[Any]]:
    """By the cells' names. A cell that was not clustered gets no value."""
    rows = pc.index_in(cells, results["node_id"].cast(pa.string()))
    if rows.null_count == len(rows):
        raise InputError(
            f"{source} has none of the clustered nodes. Its cells have names like {cells[:3].to_pylist()}, and the "
            f"nodes have ids like {results['node_id'][:3].to_pylist()}."
        )
    found = results.drop_columns("node_id").take(rows)
    return {
        key if name == "cluster" else f"{key}_{name}": np.asarray(
            column.fill_null(np.nan if pa.types.is_floating(column.type) else -1)
        )
        for name, column in zip(found.column_names, found.columns, strict=True)
    }


def _earlier(names: list[str], key: str) -> list[str]:
    """The columns of an earlier run, which may have had more levels."""
    return [name for name in names if re.fullmatch(rf"{re.escape(key)}(_confidence|_level_\d+)?", name)]


def _categories(codes: NDArray[Any]) -> list[str]:
    """As text, like the clusters of scanpy's own tools."""
    return [str(code) for code in range(codes.max() + 1)]


def _encoded(stored: Any, kind: str) -> Any:
    stored.attrs.update({"encoding-type": kind, "encoding-version": "0.2.0"})
    return stored
