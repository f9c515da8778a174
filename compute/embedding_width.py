"""How wide the embedding can be, for the estimates of the stages that read it."""

from graphshoal.compute.segsc import spectrum
from graphshoal.settings import Settings
from graphshoal.shape import Shape


def embedding_width(shape: Shape, settings: Settings) -> int:
    if settings.method == "segsc":
        return spectrum.widths(settings)[1]
    features = min(shape.columns, settings.features.most_width(settings.method))
    return settings.train.dimensions + features * settings.embed.keep_features
