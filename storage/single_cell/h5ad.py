"""`.h5ad` files of anndata 0.6 and later, streamed with h5py. Only the arrays that are asked for are read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphshoal.errors import InputError
from graphshoal.storage.readers.archive import Member, damaged
from graphshoal.storage.readers.bundles import sparse_parts
from graphshoal.storage.readers.npz_stream import PackedArray
from graphshoal.storage.readers.sources import Bundle, EdgeList, RowMatrix
from graphshoal.storage.single_cell.parts import Parts, no_graph, require_distinct
from graphshoal.wording import Flag

_ROWS_AT_ONCE = 2**16
_CACHE_BYTES = 2**25  # holds a band of compressed chunks, which batches of rows would else inflate again and again


def is_h5ad(source: str | None) -> bool:
    return bool(source and source.lower().endswith(".h5ad") and Path(source).is_file())


@contextmanager
def opened(path: Path, mode: str = "r") -> Iterator[Any]:
    try:
        import h5py
    except ImportError:
        raise InputError(f"{path}: .h5ad files need h5py. Run: pip install 'graphshoal[h5ad]'") from None
    try:
        # With the usual driver, HDF5 refuses a file that this process holds open with a lock, as a backed AnnData does.
        with h5py.File(path, mode, driver="stdio", locking=False, rdcc_nbytes=_CACHE_BYTES) as file:
            yield file
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        if mode != "r" and isinstance(error, OSError):
            raise
        raise InputError(f"{path} cannot be read as AnnData: {str(error)[:200]}. Save it again.") from None


def is_array(stored: Any) -> bool:
    """And not a group. Before anndata 0.7, `obs` and `obsm` were each one array of records."""
    return hasattr(stored, "dtype")


def column_names(stored: Any) -> list[str]:
    if is_array(stored):
        return list(stored.dtype.names)
    return [name for name in stored if name != "__categories"]


@dataclass(frozen=True)
class Cells:
    path: Path
    count: int
    parts: Parts
    graphs: str
    """The group that holds the graph."""

    @classmethod
    def open(cls, source: str | Path) -> "Cells":
        with opened(path := Path(source)) as file:
            graphs = "obsp" if file.get("obsp") and len(file["obsp"]) else "uns/neighbors"
            obsp, obsm = (column_names(file.get(name, {})) for name in (graphs, "obsm"))
            parts = Parts.choose(str(path), obsp, obsm, file.get("uns/neighbors", {}))
            index = file["obs"] if is_array(file["obs"]) else file["obs"][_index_name(file["obs"])]
            return cls(path, len(index if is_array(index) else index.get("values") or index["codes"]), parts, graphs)

    @property
    def has_features(self) -> bool:
        return bool(self.parts.components or self.parts.uses_x)

    def bundle(self) -> Bundle:
        return Bundle(self.count, self._edges, self._features if self.has_features else None, None)

    def names(self) -> pa.Array:
        with opened(self.path) as file:
            pieces = [piece.cast(pa.string()) for piece in self._column(file, _index_name(file["obs"]))]
        require_distinct(str(self.path), names := pa.concat_arrays(pieces).fill_null(""))
        return names

    def genes(self) -> list[str]:
        """The names of X's columns. None of them if there is no X, or it is stored by columns."""
        with opened(self.path) as file:
            if "X" not in file or not _has_rows(file["X"]):
                return []
            genes = var.fields(_index_name(var)) if is_array(var := file["var"]) else var[_index_name(var)]
            return list(map(str, _as_arrow((genes["values"] if hasattr(genes, "keys") else genes)[:]).to_pylist()))

    def labels(self, column: str | None) -> Callable[[], Iterator[pa.Array]]:
        """Streams a column of `obs`."""
        with opened(self.path) as file:
            known = [name for name in column_names(file["obs"]) if name != _index_name(file["obs"])]
        alike = [name for name in known if name.casefold() == (column or "").casefold()]
        if column not in known and len(alike) != 1:
            raise InputError(f"{self.path}: which column of obs holds the label? Give {Flag.LABEL_COLUMN} one of: "
                             f"{', '.join(known) or '(it has none)'}.")  # fmt: skip

        def values() -> Iterator[pa.Array]:
            with opened(self.path) as file:
                yield from self._column(file, column if column in known else alike[0])

        return values

    def _column(self, file: Any, name: str) -> Iterator[pa.Array]:
        obs, missing = file["obs"], None
        if is_array(obs):
            values, categories = obs.fields(name), file.get(f"uns/{name}_categories")
        elif is_array(values := obs[name]):
            categories = obs.get(f"__categories/{name}")
        else:
            categories, missing = values.get("categories"), values.get("mask")
            values = values["codes" if "codes" in values else "values"]
        if categories is not None:
            categories = _as_arrow(np.atleast_1d((categories if is_array(categories) else categories["values"])[()]))
        for start in range(0, self.count, _ROWS_AT_ONCE):
            piece = values[(rows := slice(start, start + _ROWS_AT_ONCE))]
            if categories is None:
                yield _as_arrow(piece, None if missing is None else missing[rows])
            else:
                yield categories.take(_as_arrow(piece, piece < 0))

    def _edges(self) -> EdgeList:
        if not self.parts.graph:
            raise no_graph(str(self.path), "give the file as --features only")
        _, offsets, indices, data = self._sparse(f"{self.graphs}/{self.parts.graph}", is_square=True)
        return sparse_parts.edges(partial(sparse_parts.owners, offsets, data.shape[0]), indices, data)

    def _features(self) -> RowMatrix:
        if key := self.parts.components:
            with opened(self.path) as file:
                array = self._array("obsm", key) if is_array(file["obsm"]) else self._array(f"obsm/{key}")
            return replace(
                self._dense(array, lambda width: [f"{key} {at + 1}" for at in range(width)]), are_components=True
            )
        with opened(self.path) as file:
            if "X" not in file:
                raise InputError(f"{self.path} holds no X, no components and no neighbour graph.")
            if not _has_rows(file["X"]):
                raise InputError(
                    f"{self.path} has no components, and its X is stored by columns. Add them with scanpy.pp.pca, "
                    "or save it with X.tocsr()."
                )
            is_dense, names = is_array(file["X"]), self.genes()
        if is_dense:
            return self._dense(self._array("X"), lambda _: names)
        shape, offsets, indices, data = self._sparse("X")
        batches = partial(sparse_parts.csr_rows, offsets, indices, data, shape)
        return RowMatrix(shape, data.shape[0], True, batches, tuple(names))

    def _dense(self, array: "_Array", names: Callable[[int], list[str]]) -> RowMatrix:
        if len(array.shape) != 2 or array.shape[0] != self.count:
            raise damaged(array.member.name, f"its shape is {array.shape}, for {self.count:,} cells")
        width = min(self.parts.width or array.shape[1], array.shape[1])

        def batches(rows: int) -> Iterator[NDArray[Any]]:
            return (np.ascontiguousarray(batch[:, :width]) for batch in array.batches(rows))

        return RowMatrix((self.count, width), self.count * width, False, batches, tuple(names(width)))

    def _sparse(self, name: str, is_square: bool = False) -> tuple[tuple[int, int], "_Array", "_Array", "_Array"]:
        with opened(self.path) as file:
            if is_array(group := file[name]):
                raise InputError(f"{self.path}: {name} is dense. Save it as a SciPy sparse matrix.")
            rows, columns = map(int, group.attrs["shape" if "shape" in group.attrs else "h5sparse_shape"])
        offsets, indices, data = (self._array(f"{name}/{part}") for part in ("indptr", "indices", "data"))
        if {rows, offsets.shape[0] - 1, columns if is_square else rows} != {self.count}:
            raise damaged(f"{self.path}/{name}", f"its shape is {rows, columns}, for {self.count:,} cells")
        return (rows, columns), offsets, indices, data

    def _array(self, name: str, field: str | None = None) -> "_Array":
        with opened(self.path) as file:
            if not is_array(stored := file[name]):
                raise InputError(f"{self.path}: {name} is no plain array. Save it as a NumPy array.")
            dtype = stored.dtype[field] if field else stored.dtype
            member = replace(Member.of(self.path), name=f"{self.path}/{name}")
            return _Array(member, (*stored.shape, *dtype.shape), dtype.base, False, 0, name, field)


@dataclass(frozen=True)
class _Array(PackedArray):
    """An HDF5 array that streams as one in an npz does."""

    key: str
    field: str | None

    @contextmanager
    def values(self, start: int = 0) -> Iterator[Any]:
        with opened(Path(str(self.member.path))) as file:
            yield _Values(self, file[self.key].fields(self.field) if self.field else file[self.key], start)


@dataclass
class _Values:
    array: _Array
    stored: Any
    row: int

    def take(self, count: int) -> NDArray[Any]:
        """Whole rows only."""
        start, self.row = self.row, self.row + int(count) // int(np.prod(self.array.shape[1:]))
        if self.row > self.array.shape[0]:
            raise damaged(self.array.member.name, "it has too few values")
        return np.ravel(self.stored[start : self.row]).astype(self.array.dtype.newbyteorder("="), copy=False)


def _has_rows(stored: Any) -> bool:
    return is_array(stored) or "csr" in _attribute(stored, "encoding-type", "h5sparse_format")


def _index_name(frame: Any) -> str:
    return str(frame.dtype.names[0]) if is_array(frame) else _attribute(frame, "_index")


def _attribute(stored: Any, *names: str) -> str:
    value = next((stored.attrs[name] for name in names if name in stored.attrs), "")
    return value.decode() if isinstance(value, bytes) else str(value)


def _as_arrow(values: NDArray[Any], missing: NDArray[np.bool_] | None = None) -> pa.Array:
    if values.dtype.kind in "OS":
        return pa.array(values.tolist(), pa.binary(), missing).cast(pa.string())
    return pa.array(values.astype(values.dtype.newbyteorder("=")), mask=missing)
