"""Settings of S3GC."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from graphshoal.settings.section import Section

Hops = Annotated[int, Field(ge=0, le=64)] | Literal["auto"]


class Propagate(Section):
    hops: Hops = "auto"
    """k in S_k, whose hops 0..k count equally. `auto` is 6, up to 10 on sparse graphs, down to 2 on the largest,
    and 0 where the features have nothing to do with the edges."""
    weights: tuple[NonNegativeFloat, ...] | None = Field(None, min_length=1, max_length=65)
    """The weights α_0..α_k of S_k. They replace `hops`."""
    normalise: Literal["walk", "symmetric"] = "walk"
    """Â is D⁻¹A (`walk`), or the paper's D^-½ A D^-½ (`symmetric`)."""
    self_loops: bool = True
    """Whether each node counts as one of its own neighbours in Â."""


class Walk(Section):
    steps: Annotated[int, Field(ge=1, le=100)] | Literal["auto"] = "auto"
    """Steps in a walk. The nodes that it visits are the positives of its start. `auto` is 8 for Θ. For I it is 1 to
    16: more on a sparse graph with many triangles."""
    p: float = Field(1.0, ge=0.01, le=100)
    """Return parameter: a step back weighs 1/p."""
    q: float = Field(1.0, ge=0.01, le=100)
    """In-out parameter: a step away from the previous node's neighbours weighs 1/q."""
    restart: float = Field(0.0, ge=0, le=1)
    """The chance that a step is taken from the walk's start again."""


class FixedWalk(Walk):
    """With its length decided."""

    steps: int = 4


class Train(Section):
    dimensions: int = Field(64, ge=2, le=1024)
    """Width of the encoder's output and of I."""
    use_features: bool | Literal["auto"] = "auto"
    """False trains I alone, as for a graph without features; `auto` does so where they have nothing to do with the
    edges."""
    encoder_steps: int = Field(100, ge=0)
    """Minibatches that train Θ alone, before I starts. Θ needs no more of them on a larger graph."""
    encoder_batch_walks: int = Field(256, ge=16, le=2**20)
    """Walks in each of those minibatches."""
    epochs: NonNegativeFloat | Literal["auto"] = "auto"
    """Walks from each node that train I; 0 leaves I out. Raising it continues a finished run."""
    joint: bool = False
    """As in the paper, Θ is trained on ÂX and S_kX in place of X, and goes on learning during the epochs."""
    batch_walks: Annotated[int, Field(ge=16, le=2**20)] | Literal["auto"] = "auto"
    """Walks in a minibatch of the epochs."""
    loss: Literal["log", "paper"] = "log"
    """`paper` is Eq. 6 as written; `log` is its logarithm, with more negatives."""
    temperature: float = Field(0.5, ge=0.05, le=100)
    """Similarities are divided by it in the `log` loss."""
    group_walks: int = Field(64, ge=16, le=1024, multiple_of=16)
    """The starts of so many walks are each other's negatives in the `log` loss."""
    encoder_rate: float = Field(0.005, gt=0)
    """Adam's learning rate for Θ."""
    identity_rate: float = Field(0.3, gt=0)
    """Row-wise Adagrad's learning rate for I: the length of a row's first move."""
    dropout: float = Field(0.6, ge=0, lt=1)
    """The share of input columns that the encoder does not see in a training step."""
    placement: Literal["auto", "host", "device"] = "auto"
    """Where the rows of ÂX, S_kX and I stay during GPU training; `auto` is the card if they fit."""
    gpu_batch_limit: int = Field(32768, ge=1024)
    """The most walks in an `auto` minibatch on a GPU. Lower it to resume in less GPU memory."""
    checkpoint_seconds: NonNegativeFloat = 90.0
    """Time between checkpoints."""


class Embed(Section):
    smoothing_hops: Hops = "auto"
    """The embedding is averaged over hops 0 to this. `auto` is 6, falling to 1 on dense or huge graphs."""
    keep_features: bool = True
    """Whether S_kX stands beside the learned columns. The paper's embedding is those alone."""
