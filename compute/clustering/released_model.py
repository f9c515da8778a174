"""The block model as folders of 0.2.0 and before hold it, so that they place new nodes as they did."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Labels, Rows, assign
from graphshoal.compute.clustering.blockmodel import BlockModel
from graphshoal.compute.kernels.lengths import unit

_SMOOTHED_WEIGHT, _LEARNED_WEIGHT = 0.5, 0.15


@dataclass(frozen=True)
class ReleasedModel:
    arrays: dict[str, NDArray[Any]]
    adds_own_features: bool

    @property
    def edges(self) -> BlockModel:
        return BlockModel(self.arrays["intercepts"], self.arrays["votes"], float(self.arrays["correlation"]))

    def scores(self, embeddings: Rows, own: Rows) -> Rows:
        """Its features are principal components of the direction of some of the embedding's columns."""
        rows = embeddings[:, slice(*self.arrays["columns"])].copy()
        if self.adds_own_features:
            learned = rows.shape[1] - own.shape[1]
            rows[:, :learned] *= _LEARNED_WEIGHT
            rows[:, learned:] = own + _SMOOTHED_WEIGHT * rows[:, learned:]
        return np.asarray((unit(rows) - self.arrays["mean"]) @ self.arrays["axes"] @ self.arrays["slopes"])

    @staticmethod
    def confidence(embeddings: Rows, centres: Rows, clusters: Labels, leads: Rows) -> Rows:
        """Half the model's lead, and half the margin of k-means if that agrees."""
        closest, margins = assign(embeddings, centres)
        return np.asarray((leads + margins * (closest == clusters)) / 2, np.float32)
