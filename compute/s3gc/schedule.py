"""What a run propagates and trains, and for how long: the settings, with each `auto` decided from the data."""

import math
from dataclasses import dataclass

from graphshoal.compute.s3gc.homophily import Homophily
from graphshoal.settings import Settings
from graphshoal.settings.s3gc import FixedWalk
from graphshoal.shape import Shape

_CPU_BATCH_LIMIT = 4096
_BATCHES_AN_EPOCH = 8
_HOP_ENTRIES = 2e9  # that the hops of a stage may read, unless the fewest hops read more
_ONE_HOP_DEGREE = 60
_REACH = 40  # hops of S_k times the mean degree: a sparse graph takes more to pool as many nodes
_ENCODER_STEPS = 8
_MOST_STEPS, _TREE_STEPS, _ONE_STEP_DEGREE = 16, 3, 90  # of the walks that train I
_LEAST_CLOSURE = 0.08  # the clustering coefficient from which triangles hold a walk back
_VISITS, _FULL_NODES = 660, 200_000  # to each row of I, on graphs up to this size
_EPOCHS_AFTER_ENCODER = 40  # at that size; I then starts near its goal, and more short walks add nothing
_LEAST_EPOCHS = 5
_LEAST_EPOCHS_ALONE = 14  # from random rows, I takes some epochs to find any structure


@dataclass(frozen=True)
class Phase:
    walks: int
    batch_walks: int
    walk: FixedWalk
    trains_encoder: bool
    trains_identity: bool


@dataclass(frozen=True)
class Schedule:
    uses_encoder: bool
    encoder: Phase
    """Θ alone."""
    epochs: Phase
    """I, on top of the encoder's output if there is one."""
    epoch_count: float
    """As asked for or chosen, before it is rounded to whole minibatches."""

    def notes(self, nodes: int) -> list[str]:
        encoder, epochs = self.encoder, self.epochs
        lines = [
            f"Θ: {encoder.walks // encoder.batch_walks:,} steps, on walks of {encoder.walk.steps}",
            f"I: {epochs.walks / nodes:.1f} epochs, on walks of {epochs.walk.steps}"
            + (", jointly with Θ" if epochs.trains_encoder else ""),
        ]
        return [line for line, phase in zip(lines, (encoder, epochs), strict=True) if phase.walks]


def hop_weights(settings: Settings, shape: Shape, significant: bool = True) -> tuple[float, ...]:
    """α_0..α_k of S_k. Smoothing over edges that have nothing to do with the features would only blur them."""
    hops = settings.propagate.hops
    if hops == "auto":
        hops = _affordable_hops(shape, 2, min(max(round(_REACH / _degree(shape)), 6), 10)) if significant else 0
    return settings.propagate.weights or (1 / (hops + 1),) * (hops + 1)


def smoothing_hops(settings: Settings, shape: Shape) -> int:
    """On a dense graph, more than a hop or two would blur the clusters into each other."""
    hops, useful = settings.embed.smoothing_hops, min(round(_ONE_HOP_DEGREE / _degree(shape)), 6)
    return _affordable_hops(shape, 1, useful) if hops == "auto" else hops


def _degree(shape: Shape) -> float:
    return max(shape.entries, 1) / shape.nodes


def _affordable_hops(shape: Shape, least: int, most: int) -> int:
    return max(min(int(_HOP_ENTRIES / (shape.entries + 30 * shape.nodes)), most), least)


def _identity_steps(shape: Shape, closure: float) -> int:
    """The denser the graph, the sooner a walk forgets where it began. Among triangles it lingers, and must be long
    to see more than its own small group."""
    most = _MOST_STEPS if closure >= _LEAST_CLOSURE else _TREE_STEPS
    return max(min(round(math.pow(_ONE_STEP_DEGREE / _degree(shape), 1.5)), most), 1)


def _identity_epochs(shape: Shape, steps: int, uses_encoder: bool, from_communities: bool) -> int:
    """Beyond `_FULL_NODES`, the work grows with the cube root of the graph's size until it is at its floor."""
    share = math.pow(_FULL_NODES / shape.nodes, 2 / 3)
    epochs = _VISITS * min(share, 1) / (steps + 1)
    if uses_encoder:
        return max(round(min(epochs, _EPOCHS_AFTER_ENCODER * share)), _LEAST_EPOCHS)
    return max(round(epochs), _LEAST_EPOCHS if from_communities else _LEAST_EPOCHS_ALONE)


def schedule(
    settings: Settings, shape: Shape, homophily: Homophily | None, cuda: bool, closure: float = 0,
    from_communities: bool = False,
) -> Schedule:  # fmt: skip
    """`homophily` is None without features. `closure` is the graph's clustering coefficient. With `from_communities`,
    I starts from those and not from random rows."""
    train = settings.train
    uses_encoder = homophily is not None and (
        homophily.significant if train.use_features == "auto" else train.use_features
    )
    epochs, batch = train.epochs, train.batch_walks
    steps = _identity_steps(shape, closure) if settings.walk.steps == "auto" else settings.walk.steps
    if epochs == "auto":
        needs_no_identity = uses_encoder and homophily and homophily.strong and not train.joint
        epochs = 0 if needs_no_identity else _identity_epochs(shape, steps, uses_encoder, from_communities)
    if batch == "auto":
        batch = min(shape.nodes // _BATCHES_AN_EPOCH, train.gpu_batch_limit if cuda else _CPU_BATCH_LIMIT)

    def phase(walks: float, batch_walks: int, steps: int, trains_encoder: bool, trains_identity: bool) -> Phase:
        whole_groups = max(batch_walks // train.group_walks, 1) * train.group_walks
        walks = math.ceil(walks / whole_groups) * whole_groups
        walk = FixedWalk(**settings.walk.model_dump() | {"steps": steps})
        return Phase(walks, whole_groups, walk, trains_encoder, trains_identity)

    encoder_steps = _ENCODER_STEPS if settings.walk.steps == "auto" else settings.walk.steps
    encoder_walks = uses_encoder * train.encoder_steps * train.encoder_batch_walks
    return Schedule(
        uses_encoder,
        phase(encoder_walks, train.encoder_batch_walks, encoder_steps, True, False),
        phase(epochs * shape.nodes, batch, steps, uses_encoder and train.joint, True),
        epochs,
    )


def gains_from_communities(settings: Settings, shape: Shape, homophily: Homophily | None, closure: float) -> bool:
    """Whether `auto` would train for less from them. It does not depend on `train.epochs`, which may be raised later.

    The paper's own configurations start from random rows.
    """
    if settings.train.joint or settings.train.loss == "paper":
        return False
    auto = settings.model_copy(update={"train": settings.train.model_copy(update={"epochs": "auto"})})
    return schedule(auto, shape, homophily, False, closure, True) != schedule(auto, shape, homophily, False, closure)
