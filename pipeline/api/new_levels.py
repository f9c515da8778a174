"""What `assign` and `predict` need of a run to give new nodes their levels."""

from graphshoal.compute.communities.new_nodes import LevelPlacer
from graphshoal.storage.artifacts.levels import COMMUNITY_MEANS, LEVELS
from graphshoal.storage.run.folder import RunFolder


def level_assigner(folder: RunFolder) -> LevelPlacer:
    """It is held in memory, so it outlives the folder and can be pickled."""
    means = COMMUNITY_MEANS.open(folder)
    return LevelPlacer(
        LEVELS.open(folder),
        folder.results.levels.chosen_level - 1,
        means.communities,
        means.means,
        bool(means.of_features),
    )
