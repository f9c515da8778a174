"""Settings of the stages that follow the embedding."""

import re

from pydantic import Field, field_validator

from graphshoal.settings.section import Section

MOST_CLUSTERS = 100_000
MOST_SWEPT = 1024
_AUTO = (2, 128)


class Cluster(Section):
    k: int | str = "auto"
    """The number of clusters, a range to choose it from such as 5..20, or auto, which is 2..128."""
    restarts: int = Field(10, ge=1, le=1000)
    """Runs of k-means, of which the tightest is kept. Above 50 clusters there are fewer in proportion. S3GC's
    consensus takes twice as many quick ones."""
    sample_rows: int | None = Field(None, ge=1, le=2**24)
    """Nodes that the centres are fitted on. By default 65,536, or 256 a cluster while that fits in 128 MiB."""
    sweeps: int | None = Field(None, ge=0, le=1000)
    """The most sweeps that refine S3GC's clusters on the graph; 0 keeps those of k-means. By default 100, falling
    to 2 on large graphs. Above 512 clusters there are none."""

    @field_validator("k", mode="before")
    @classmethod
    def _read_k(cls, value: object) -> int | str:
        text = str(value).strip().lower()
        if text == "auto":
            return text
        if text.isdecimal() and 1 <= int(text) <= MOST_CLUSTERS:
            return int(text)
        if (ends := re.fullmatch(r"(\d+)\.\.(\d+)", text)) and 2 <= int(ends[1]) < int(ends[2]) <= MOST_SWEPT:
            return text
        raise ValueError(
            f"k must be a whole number from 1 to {MOST_CLUSTERS:,}, auto, "
            f"or a rising range within 2..{MOST_SWEPT} such as 5..20"
        )

    @property
    def k_range(self) -> tuple[int, int]:
        """The least and the most clusters asked for."""
        if isinstance(self.k, int):
            return self.k, self.k
        if self.k == "auto":
            return _AUTO
        least, most = self.k.split("..")
        return int(least), int(most)
