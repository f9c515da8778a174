"""Prepare rows that a run has not seen, exactly as it prepared its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.features.preparation import Preparation
from graphshoal.compute.features.words import Vocabulary
from graphshoal.errors import InputError
from graphshoal.storage.artifacts.prepared import PREPARATION_JSON, preparation_names
from graphshoal.storage.readers.arrays import table_shape
from graphshoal.storage.readers.bundles.parts import held_rows
from graphshoal.storage.readers.libsvm import is_libsvm
from graphshoal.storage.readers.matrices import checked, open_matrix, piece_rows
from graphshoal.storage.readers.sources import RowMatrix
from graphshoal.storage.run.results import FeaturesResult
from graphshoal.storage.run.store import Store

Prepared = Iterator[tuple[Any, NDArray[np.float16]]]
"""Batches of ids (an Arrow array, or None) and prepared rows."""


@dataclass(frozen=True)
class Preparer:
    """It holds no paths, so it can be pickled and outlives the run folder."""

    preparation: Preparation
    layout: dict[str, Any]
    word_scores: NDArray[np.float32] | None = None
    """Words x clusters. If given, each prepared row is followed by its words' score for each cluster."""

    @classmethod
    def open(cls, store: Store, place: int = 0) -> "Preparer":
        arrays, layout = preparation_names(place)
        return cls(Preparation.from_arrays(store.load_arrays(arrays)), store.load_json(layout))

    @classmethod
    def each(cls, store: Store) -> dict[str, "Preparer"]:
        """For each input of features that the run used."""
        roles = FeaturesResult(**store.load_json(PREPARATION_JSON)["facts"]).roles
        return {role: cls.open(store, place) for place, role in enumerate(roles)}

    @property
    def width(self) -> int:
        """Of the run's prepared rows."""
        return int(self.layout["facts"]["width"])

    @property
    def columns(self) -> slice:
        """Its share of the run's prepared columns."""
        first = self.layout.get("first_column", 0)
        return slice(first, first + self.preparation.width)

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(
            self.preparation.scalings, self.layout.get("counted", self.layout["facts"].get("counted", []))
        )

    def rows(self, data: Any, id_column: str | None = None) -> Prepared:
        """`data` is a path, an array, a sparse matrix or an Arrow table. Ids come only from a table."""
        if isinstance(data, str | Path):
            name, matrix = str(data), open_matrix(str(data))
        elif isinstance(data, np.ndarray) or sparse.issparse(data):
            name, matrix = "X", held_rows(data.reshape(table_shape("X", data.shape, data.dtype)))
        else:
            name, matrix = "X", None
        if matrix is None:
            return self._table_rows(name, data, id_column)
        return self._matrix_rows(name, matrix, isinstance(data, str | Path) and is_libsvm(name))

    def _prepared(self, groups: list[Any]) -> NDArray[np.float16]:
        rows = self.preparation.apply(groups)
        if self.width > self.preparation.width:
            rows = np.pad(rows, ((0, 0), (self.columns.start, self.width - self.columns.stop)))
        if self.word_scores is None:
            return rows
        scores = self.vocabulary.words(groups) @ self.word_scores[: len(self.vocabulary)]
        return np.hstack([rows, (scores - scores.max(axis=1, keepdims=True)).clip(-6e4).astype(np.float16)])

    def _table_rows(self, name: str, data: Any, id_column: str | None) -> Prepared:
        from graphshoal.stages.features.table import new_rows

        if (columns := self.layout["columns"]) is not None:
            raise InputError(f"{name} is a table, but the run's features were a matrix of {columns:,} columns.")
        for ids, groups in new_rows(data, self.layout, id_column):
            yield ids, self._prepared(groups)

    def _matrix_rows(self, name: str, matrix: RowMatrix, open_ended: bool) -> Prepared:
        columns = self.layout["columns"]
        if columns is None:
            raise InputError(f"{name} is a matrix, but the run's features were a table. Give one with its columns.")
        if matrix.shape[1] != columns and not open_ended:  # a LIBSVM file does not state its width
            raise InputError(f"{name} has {matrix.shape[1]:,} features, but the run had {columns:,}.")
        at = 0
        for rows in matrix.batches(piece_rows(matrix.shape, matrix.values)):
            rows = checked(name, rows, range(at, at := at + rows.shape[0]))
            if open_ended:
                rows = rows.copy()
                rows.resize((rows.shape[0], columns))
            yield None, self._prepared([rows])
