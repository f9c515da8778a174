"""Where the data is, and how it is read."""

from pydantic import Field

from graphshoal.settings.section import Section


class Inputs(Section):
    """Paths are absolute; each is a file, a folder or a glob. Their contents are fingerprinted, not their names."""

    dataset: str | None = None
    edges: str | None = None
    features: str | None = None
    labels: str | None = None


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
    block_rows: int = Field(65536, ge=16, le=2**20)
    """Nodes in a block: the unit in which artifacts are stored, checked and rebuilt."""
