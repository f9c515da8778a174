"""What a run trains, and for how long: the settings, with each `auto` decided from the data."""

import math
from dataclasses import dataclass

from graphshoal.settings import Settings
from graphshoal.settings.s3gc import Walk
from graphshoal.shape import Shape

_CPU_BATCH_LIMIT = 4096
_BATCHES_AN_EPOCH = 8


@dataclass(frozen=True)
class Phase:
    walks: int
    batch_walks: int
    walk: Walk
    trains_encoder: bool
    trains_identity: bool


@dataclass(frozen=True)
class Schedule:
    uses_encoder: bool
    encoder: Phase
    """Θ alone."""
    epochs: Phase
    """I, on top of the encoder's output if there is one."""

    def notes(self, nodes: int) -> list[str]:
        encoder, epochs = self.encoder, self.epochs
        lines = [
            f"Θ: {encoder.walks // encoder.batch_walks:,} steps, on walks of {encoder.walk.steps}",
            f"I: {epochs.walks / nodes:.1f} epochs, on walks of {epochs.walk.steps}"
            + (", jointly with Θ" if epochs.trains_encoder else ""),
        ]
        return [line for line, phase in zip(lines, (encoder, epochs), strict=True) if phase.walks]


def schedule(settings: Settings, shape: Shape, has_features: bool, cuda: bool) -> Schedule:
    train = settings.train
    uses_encoder = has_features and train.use_features
    epochs = train.epochs if train.epochs != "auto" else 0 if uses_encoder else 40
    batch = train.batch_walks
    if batch == "auto":
        batch = min(shape.nodes // _BATCHES_AN_EPOCH, train.gpu_batch_limit if cuda else _CPU_BATCH_LIMIT)

    def phase(walks: float, batch_walks: int, trains_encoder: bool, trains_identity: bool) -> Phase:
        whole_groups = max(batch_walks // train.group_walks, 1) * train.group_walks
        walks = math.ceil(walks / whole_groups) * whole_groups
        return Phase(walks, whole_groups, settings.walk, trains_encoder, trains_identity)

    return Schedule(
        uses_encoder,
        phase(uses_encoder * train.encoder_steps * train.encoder_batch_walks, train.encoder_batch_walks, True, False),
        phase(epochs * shape.nodes, batch, uses_encoder and train.joint, True),
    )
