"""Settings of the stages that follow the embedding."""

import re

from pydantic import Field, field_validator

from graphshoal.settings.section import Section

MOST_CLUSTERS = 10_000_000
_PLANNED_AUTO = 128


class Cluster(Section):
    k: int | str = "auto"
    """The number of clusters, a range to choose it from such as 5..20, or auto for any number, even 1."""
    restarts: int = Field(10, ge=1, le=1000)
    """Runs of k-means, of which the tightest is kept. Above 50 clusters there are fewer in proportion. Each of
    S3GC's candidates takes half as many."""
    sample_rows: int | None = Field(None, ge=1, le=2**24)
    """Nodes that the clusters are fitted to and judged on. By default 65,536, and more for many clusters."""
    sweeps: int | None = Field(None, ge=0, le=1000)
    """The most sweeps that refine S3GC's clusters on the graph. By default 50, falling to 2 on large graphs. 0 gives
    plain k-means on the embedding."""

    @field_validator("k", mode="before")
    @classmethod
    def _read_k(cls, value: object) -> int | str:
        text = str(value).strip().lower()
        if text == "auto":
            return text
        if text.isdecimal() and 1 <= int(text) <= MOST_CLUSTERS:
            return int(text)
        if (ends := re.fullmatch(r"(\d+)\.\.(\d+)", text)) and 2 <= int(ends[1]) < int(ends[2]) <= MOST_CLUSTERS:
            return text
        raise ValueError(
            f"k must be a whole number from 1 to {MOST_CLUSTERS:,}, auto, or a rising range from 2 up such as 5..20"
        )

    @property
    def k_range(self) -> tuple[int, int]:
        """The least and the most clusters asked for."""
        if isinstance(self.k, int):
            return self.k, self.k
        if self.k == "auto":
            return 2, MOST_CLUSTERS
        least, most = self.k.split("..")
        return int(least), int(most)

    @property
    def planned_k(self) -> int:
        """The number of clusters that samples and estimates are sized for."""
        return _PLANNED_AUTO if self.k == "auto" else self.k_range[1]
