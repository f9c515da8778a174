"""Write the levels that `follow` found, as a fresh run's levels stage would."""

from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages import levels
from graphshoal.stages.blockwise.table_rows import table_bytes
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.carried import FOLLOWED_LEVELS
from graphshoal.storage.run.results import LevelsResult


def run(context: Context) -> LevelsResult:
    return levels.write(context, FOLLOWED_LEVELS.open(context), context.results.follow.chosen_level - 1)


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    least, disk = (
        16 * shape.nodes + 2 * table_bytes(shape, settings)[0] + 2**24,
        levels.estimate(shape, settings, resources).disk_bytes,
    )
    return Need(least, least, disk, 0, 0.02 + shape.nodes / 1e7, "numba, scipy")
