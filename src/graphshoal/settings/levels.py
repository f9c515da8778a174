"""Settings of the nested levels."""

from pydantic import Field

from graphshoal.settings.section import Section


class Levels(Section):
    max_size: int | None = Field(None, ge=1, lt=2**31)
    """The most nodes that a cluster of the finest level may have. Larger ones are split at a level of their own."""
