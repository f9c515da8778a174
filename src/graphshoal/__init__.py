"""Cluster graphs with node features, from a thousand edges to billions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphshoal.errors import GraphshoalError, InputError, InputWarning
    from graphshoal.pipeline.api.annotations import annotate
    from graphshoal.pipeline.api.estimators import S3GC, SEGSC
    from graphshoal.pipeline.api.runs import Run, open_run, run

__all__ = ["S3GC", "SEGSC", "GraphshoalError", "InputError", "InputWarning", "Run", "annotate", "open_run", "run"]

# Imported on first use: the command line must not wait for scikit-learn.
_HOMES = {
    **dict.fromkeys(("GraphshoalError", "InputError", "InputWarning"), "errors"),
    **dict.fromkeys(("S3GC", "SEGSC"), "pipeline.api.estimators"),
    **dict.fromkeys(("Run", "open_run", "run"), "pipeline.api.runs"),
    "annotate": "pipeline.api.annotations",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
