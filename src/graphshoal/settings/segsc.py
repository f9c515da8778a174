"""Settings of SEG_SC."""

from typing import Literal

from pydantic import Field

from graphshoal.settings.section import Section


class Landmarks(Section):
    count: int = Field(1000, ge=2, le=5000)
    """Landmarks, the paper's p. Small inputs get one for every three distinct rows."""
    choice: Literal["kmeans", "random"] = "kmeans"
    """Landmarks are k-means centres of a sample, or random rows as in the paper."""
    neighbours: int = Field(5, ge=2, le=64)
    """The nearest landmarks that describe a row."""
    hops: int | None = Field(None, ge=1, le=64)
    """With edges: how far rows are spread over the graph. Unset: 6 for features; without any, the graph decides."""


class Autoencode(Section):
    linear: bool = False
    """Embed by eigenvectors alone (Eq. 16, landmark spectral clustering), without an autoencoder."""
    width: int | None = Field(None, ge=2, le=256)
    """Units in the middle layer. Unset: k, or where k is auto, the place of the widest gap in the spectrum."""
    layers: int = Field(3, ge=1, le=5)
    """Layers of the encoder, the middle one included."""
    activation: Literal["sigmoid", "tanh"] = "sigmoid"
    """The units' non-linearity."""
    steps: int = Field(200, ge=1, le=1_000_000)
    """Steps of fine-tuning. Before it, each layer is trained alone for half as many."""
    learning_rate: float = Field(0.01, gt=0, le=1)
    """Adam's first step size in each phase; it falls to zero."""
    sparsity: float = Field(0.05, gt=0, lt=1)
    """The mean activation that hidden units are drawn to, as a share of their range."""
    sparsity_weight: float = Field(0.1, ge=0, le=1000)
    """The weight of the sparsity penalty."""
    weight_decay: float = Field(1e-4, ge=0, le=1000)
    """λ of Eq. 19."""
    orthogonality: float = Field(0.01, ge=0, le=1000)
    """The weight of the penalty that holds WᵀW = I (Eq. 15 and 17)."""
    noise: float = Field(0.5, ge=0, le=10)
    """The length of the noise that is added to each unit-length input in training."""
