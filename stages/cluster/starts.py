"""What k-means is run on. S3GC's embedding has learned columns and then smoothed features, and how far the two agree
decides which of them each start sees."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from graphshoal.compute.clustering.projection import Rows, is_narrow
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.s3gc.homophily import Homophily
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.matrix import Matrix


@dataclass(frozen=True)
class Start:
    name: str
    columns: slice
    seen: slice
    """The columns that the block model takes for features."""
    adds_own: bool = False
    """Whether it adds the node's own features to them."""
    voters: tuple[slice, ...] = ()
    """Parts of `columns`. If there are any, the start is the consensus of runs on them, not the tightest run."""
    refined: bool = True

    def view(self, stored: NDArray[Any]) -> Rows:
        return to_float32(stored[:, self.columns])


def agreement(context: Context) -> Homophily | None:
    """None unless the embedding has smoothed features."""
    return context.homophily if context.settings.method == "s3gc" and context.settings.embed.keep_features else None


def whole(context: Context, embeddings: Matrix) -> Start:
    """The embedding as it is, less any features that have nothing to do with the graph."""
    is_split = (found := agreement(context)) and not found.related
    columns = slice(0, context.results.embed.learned_width if is_split else embeddings.width)
    return Start("the graph" if is_split else "the embedding", columns, columns)


def starts(context: Context, embeddings: Matrix) -> list[Start]:
    if (found := agreement(context)) is None:
        return [whole(context, embeddings)]
    split, everything = context.results.embed.learned_width, slice(0, embeddings.width)
    learned, smoothed = slice(0, split), slice(split, embeddings.width)
    if not found.related:
        refined = not is_narrow(embeddings.width - split)
        features = Start("the features", smoothed, smoothed, voters=(slice(None),), refined=refined)
        return [whole(context, embeddings), features]
    seen, voters = everything if found.close else smoothed, (smoothed, everything, smoothed, everything, smoothed)
    graph = Start("the learned columns", learned, seen, adds_own=True)
    agreed = Start("a consensus", everything, seen, adds_own=True, voters=voters)
    if found.close:
        return [agreed, graph]
    return [graph, Start("the smoothed features", smoothed, seen, adds_own=True), agreed]
