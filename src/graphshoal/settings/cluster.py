"""Settings of the stages that follow the embedding."""

from typing import Literal

from pydantic import PositiveInt

from graphshoal.settings.section import Section


class Cluster(Section):
    k: PositiveInt | Literal["auto"] = "auto"
    """The number of clusters."""
