"""Where the data is, and how it is read."""

from typing import Literal

from pydantic import Field

from graphshoal.settings.section import Section

Repeats = Literal["auto", "sum", "max", "once"]
FEATURE_ROLES = {"features": None, "source_features": 0, "target_features": 1}
"""The inputs that hold features, each with the side of a bipartite graph that it is for."""


class Inputs(Section):
    """Files, folders or globs, as absolute paths or URLs. Their contents are fingerprinted, not their names."""

    dataset: str | None = None
    edges: str | None = None
    features: str | None = None
    labels: str | None = None
    source_features: str | None = None
    target_features: str | None = None

    def sources(self) -> dict[str, str]:
        """The paths that are given, by role."""
        return {role: source for role, source in self.model_dump(exclude={"dataset"}).items() if source}


class Ingest(Section):
    id_column: str | None = None
    """The column of the feature and label tables that holds the node's id; `none` if row i is node i."""
    source_column: str | None = None
    """The column of the edge table that holds one end."""
    target_column: str | None = None
    """The column of the edge table that holds the other end."""
    weight_column: str | None = None
    """The column of the edge table that holds the weight; `none` to ignore weights."""
    label_column: str | None = None
    """The column of the label or feature table that holds the label. Any column may be given by its place: 1, last."""
    repeats: Repeats = "auto"
    """The weight of a pair of nodes that several rows name. `auto` adds up the rows of each direction and takes the
    heavier direction, `sum` adds up all rows, `max` takes the heaviest, and `once` gives every pair the weight 1."""
    min_weight: float | None = Field(None, ge=0)
    """Rows with a lower weight are left out. 0 leaves out negative ratings."""
    bipartite: bool | None = None
    """Whether the two ends of an edge are different kinds of node, each with its own ids. Unset, they are where the
    file says so or the two columns share no id."""
    block_rows: int = Field(65536, ge=16, le=2**20)
    """Nodes in a block: the unit in which artifacts are stored, checked and rebuilt."""
