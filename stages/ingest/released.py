"""The graph of a run folder from release 0.2.0 or before is rebuilt as it was first read."""

import re

from graphshoal.settings.inputs import Ingest
from graphshoal.stages.context import Context
from graphshoal.storage.run.results import IngestResult

_COLUMNS = re.compile(
    r"edges: from column (.+) to column (.+?)(?:, weighted by column (.+?)|, without weights)(?:; .*)?", re.DOTALL
)
"""Those releases recorded the columns only in this note."""


def released_result(context: Context) -> IngestResult | None:
    """What the stage found in such a release, if it is now rebuilding that work."""
    return context.earlier.ingest if context.earlier and context.earlier.ingest.repeats is None else None


def released_flags(flags: Ingest, result: IngestResult) -> Ingest:
    """Flags that leave nothing to the rules which have changed since."""
    first = result.notes[0] if result.notes else ""
    of_array = "1", "2", "3" if first.startswith("edges: the third") else flags.weight_column
    source, target, weight = found.groups("none") if (found := _COLUMNS.fullmatch(first)) else of_array
    chosen = {"source_column": source, "target_column": target, "weight_column": weight, "repeats": "max"}
    return flags.model_copy(update=chosen | {"bipartite": False})
