"""Which parts of an AnnData are the graph and the features, in a file and in memory alike."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphshoal.errors import InputError


@dataclass(frozen=True)
class Parts:
    graph: str | None
    """A key of `obsp`."""
    components: str | None
    """A key of `obsm`."""
    width: int | None
    """How many of the components the graph was built from, if not all."""
    uses_x: bool

    @classmethod
    def choose(cls, source: str, obsp: Collection[str], obsm: Collection[str], neighbors: Mapping[str, Any]) -> "Parts":
        """`neighbors` is what scanpy noted in `uns` when it built the graph. The features are what it was built
        from, or else the principal components. X is used only where there is nothing else."""
        stated, parameters = _scalar(neighbors.get("connectivities_key")), neighbors.get("params", {})
        graphs = [key for key in (stated, "connectivities") if key in obsp][:1]
        graphs = graphs or [key for key in obsp if key.endswith("connectivities")]
        if graphs[1:]:
            raise InputError(
                f"{source} has several neighbour graphs: {', '.join(graphs)}. Copy the one to cluster to "
                "obsp['connectivities']."
            )
        basis = _scalar(parameters.get("use_rep"))
        components = next((key for key in (basis, "X_pca") if key in obsm), None)
        width = _scalar(parameters.get("n_pcs")) if basis in (None, components) else None
        return cls(graphs[0] if graphs else None, components, int(width) if width else None, not (graphs or components))


def no_graph(source: str, alternative: str) -> InputError:
    return InputError(f"{source} has no neighbour graph. Build one with scanpy.pp.neighbors, or {alternative}.")


def require_distinct(source: str, names: pa.Array) -> None:
    ordered = names.take(pc.sort_indices(names))
    if len(repeated := ordered[1:].filter(pc.equal(ordered[1:], ordered[:-1]))):
        raise InputError(
            f"{source}: several cells are called {repeated[0].as_py()[:60]!r}, but obs_names are their ids. "
            "Call obs_names_make_unique() on it."
        )


def _scalar(stored: Any) -> Any:
    """Older files keep a single value as an array of one."""
    values = np.ravel(stored[()] if hasattr(stored, "attrs") and stored.shape is not None else stored).tolist()
    return values[0].decode() if values and isinstance(values[0], bytes) else next(iter(values), None)
