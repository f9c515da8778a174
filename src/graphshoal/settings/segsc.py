"""Settings of SEG_SC."""

from graphshoal.settings.section import Section


class Landmarks(Section):
    pass


class Autoencode(Section):
    pass
