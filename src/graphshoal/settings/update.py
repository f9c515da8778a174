"""Settings of a run that starts from an earlier one."""

from pydantic import Field

from graphshoal.settings.section import Section


class Update(Section):
    earlier: str | None = None
    """The run folder whose model and cluster ids are taken over, as `--from` gives it."""
    digest: str | None = None
    """A hash of that run's results. It is filled in, so that the update runs again if they change."""
    odds: float = Field(3.0, gt=1)
    """A node moves only to a cluster that is so many times as likely as its own."""
