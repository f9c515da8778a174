"""Settings of the features stage."""

from pydantic import Field

from graphshoal.settings.section import Section


class Features(Section):
    width: int = Field(128, ge=1, le=4096)
    """Wider input is reduced to this many columns."""
