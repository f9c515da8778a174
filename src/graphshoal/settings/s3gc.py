"""Settings of S3GC."""

from graphshoal.settings.section import Section


class Propagate(Section):
    pass


class Walk(Section):
    pass


class Train(Section):
    pass


class Embed(Section):
    pass
