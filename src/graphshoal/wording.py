"""Options as messages name them: flags on the command line, and parameters where an estimator was called."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum

names_parameters: ContextVar[bool] = ContextVar("names_parameters", default=False)


class Flag(Enum):
    """In a message, write `f"Give {Flag.ID_COLUMN} ..."`. The value is the estimators' parameter."""

    ID_COLUMN = "id_column"
    SOURCE_COLUMN = "source_column"
    TARGET_COLUMN = "target_column"
    WEIGHT_COLUMN = "weight_column"
    LABEL_COLUMN = "label_column"
    NAME_COLUMN = "name_column"
    MIN_WEIGHT = "min_weight"
    BIPARTITE = "bipartite"
    K = "n_clusters"

    def __str__(self) -> str:
        if names_parameters.get():
            return self.value
        return "-k" if self is Flag.K else f"--{self.value.replace('_', '-')}"

    def given(self, value: object) -> str:
        if isinstance(value, bool) and not names_parameters.get():
            return str(self) if value else f"--no-{self.value}"
        return f"{self}={value!r}" if names_parameters.get() else f"{self} {value}"


@contextmanager
def naming_parameters() -> Iterator[None]:
    token = names_parameters.set(True)
    try:
        yield
    finally:
        names_parameters.reset(token)
