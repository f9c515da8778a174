"""Settings of the summary of the clusters."""

from graphshoal.settings.section import Section


class Summary(Section):
    name_column: str | None = None
    """The column of the node table with the names to show; `none` for ids. Unset, one such as `name` or `title`."""
