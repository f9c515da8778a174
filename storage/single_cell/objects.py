"""An AnnData in memory, as the features and the graph that the estimators take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.settings import Job
from graphshoal.storage.readers.frames import comes_from
from graphshoal.storage.single_cell.parts import Parts, require_distinct


@dataclass(frozen=True)
class HeldCells:
    features: Any
    graph: Any
    ids: pa.Array
    are_components: bool

    @classmethod
    def of(cls, value: Any) -> "HeldCells | None":
        """None for anything but an AnnData. One that is backed by a file keeps its X there unless that is needed."""
        if not (comes_from(value, "anndata") and hasattr(value, "obsp")):
            return None
        parts = Parts.choose("The AnnData", value.obsp, value.obsm, value.uns.get("neighbors", {}))
        require_distinct("The AnnData", ids := pa.array(list(map(str, value.obs_names)), pa.string()))
        features = np.asarray(value.obsm[parts.components])[:, : parts.width] if parts.components else None
        if parts.uses_x:
            if value.X is None:
                raise InputError("The AnnData holds no X, no components and no neighbour graph.")
            features = value.X[:] if value.isbacked else value.X
        return cls(features, value.obsp[parts.graph] if parts.graph else None, ids, bool(parts.components))

    def scaled(self, job: Job) -> Job:
        features = job.settings.features.for_components() if self.are_components else job.settings.features
        return job.model_copy(update={"settings": job.settings.model_copy(update={"features": features})})
