"""The stored features or embedding, as the search for a table's levels reads them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.clustering.assignment import Rows
from graphshoal.compute.communities.tables import SAMPLED_ROWS, Table
from graphshoal.compute.embedding_width import embedding_width
from graphshoal.compute.features.pca import PCA
from graphshoal.compute.kernels.float16 import to_float32
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.randomness import key, sample_rows
from graphshoal.settings import Settings
from graphshoal.shape import Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.handles import EMBEDDINGS, FEATURES, NodeMatrix

_COMPONENTS = 32
_PIECE_ROWS = 2**12


def has_features(context: Context) -> bool:
    """False also where they have been freed. Levels never have them rebuilt, which would take the input files."""
    return bool(context.store(FEATURES.stage).names(FEATURES.name))


def table_source(context: Context) -> NodeMatrix:
    """SEG_SC's embedding draws each cluster to a point and sets all far apart, so the features show more levels."""
    return FEATURES if has_features(context) else EMBEDDINGS


def table_of(context: Context, source: NodeMatrix) -> Table:
    """Wide rows are projected onto their principal components."""
    matrix, pca = source.open(context), None
    if matrix.width > _COMPONENTS:
        nodes = sample_rows(matrix.blocks.rows, _PIECE_ROWS, key(context.settings.seed, "table"))
        with library_threads(1):
            pca = PCA.fit(to_float32(context.take(matrix, nodes)), _COMPONENTS)

    def projected(rows: NDArray[Any]) -> Rows:
        if pca is None:
            return to_float32(rows)
        pieces = np.split(rows, range(_PIECE_ROWS, len(rows), _PIECE_ROWS))
        return np.concatenate([pca.project(to_float32(piece)) for piece in pieces])

    def on_block(function: Callable[[slice, Rows], Any], block: int) -> Any:
        with library_threads(1):
            return function(slice(*matrix.blocks.span(block)), projected(matrix.view(block)))

    def each_block(function: Callable[[slice, Rows], Any]) -> Iterator[Any]:
        task_bytes = _task_bytes(matrix.blocks.block_rows, matrix.width)
        return context.local().map(partial(on_block, function), range(len(matrix.blocks)), "rows", task_bytes)

    def take(nodes: NDArray[np.int64]) -> Rows:
        with library_threads(1):
            return projected(context.take(matrix, nodes))

    return Table(matrix.blocks.rows, matrix.width if pca is None else pca.axes.shape[1], each_block, take)


def _task_bytes(block_rows: int, width: int) -> int:
    return block_rows * (24 * min(width, _COMPONENTS) + 64) + 4 * min(block_rows, _PIECE_ROWS) * width


def table_bytes(shape: Shape, settings: Settings) -> tuple[int, int]:
    """What a sample of the rows takes, and what each thread does."""
    width = max(min(shape.columns, settings.features.most_width(settings.method)), embedding_width(shape, settings))
    return 8 * width * min(shape.nodes, SAMPLED_ROWS), _task_bytes(min(settings.ingest.block_rows, shape.nodes), width)
