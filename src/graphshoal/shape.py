"""The size of a job, and what a stage needs for one of that size."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Shape:
    """Estimated from the files' headers before ingest, and exact after it."""

    nodes: int
    entries: int = 0
    """Entries of the symmetric CSR: twice the distinct edges."""
    weighted: bool = False
    columns: int = 0
    """Width of the user's features; 0 without features."""
    values: int = 0
    """Stored feature values: nodes x columns, or fewer where they are sparse."""
    labelled: int = 0
    input_bytes: int = 0
    table_bytes: int = 0
    """What the features take once read, where they are a table and no matrix."""
    packed: bool = False
    """The features are a matrix that can only be read from its start, as in an archive."""
    id_bytes: int = 8
    """The mean size of a stored node id."""
    sources: int = 0
    """With two kinds of node, so many are on the source side, which is numbered first. 0 with one kind."""
    node_types: tuple[str, ...] = ()
    """The names of the two sides."""

    @property
    def graph_bytes(self) -> int:
        return 12 * self.nodes + (8 if self.weighted else 4) * self.entries


@dataclass(frozen=True)
class Need:
    """A stage's estimate. Memory is on top of the interpreter and its libraries."""

    least_memory_bytes: int
    ample_memory_bytes: int
    """The most that the stage takes, however large the budget."""
    disk_bytes: int
    scratch_bytes: int
    """Disk that is held only while the stage runs."""
    seconds: float
    backend: str
    """For display only."""
    intermediate_bytes: dict[str, int] = field(default_factory=dict)
    """The size of each intermediate, by name. Those not named share `disk_bytes` evenly."""
    uses_torch: bool = False
    uses_gpu: bool = False
