"""Precompute the encoder's two inputs: ÂX (`near.zarr`) and S_kX (`far.zarr`)."""

from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.context import Context, Facts
from graphshoal.stages.diffusion import diffuse, hop_memory_bytes, hop_seconds, unit_gain
from graphshoal.storage.matrix import Matrix

_BACKEND = "Numba SpMM under Dask"


def run(context: Context) -> Facts:
    if not context.facts["features"]["width"]:
        return {"width": 0, "backend": "nothing: there are no features"}
    features = Matrix.open(context.stores["features"], "features.zarr")
    own, *others = context.settings.propagate.hop_weights()
    near = diffuse(context, features, (0, 1), "near.zarr")
    far = diffuse(context, near, others or (0,), "far.zarr", [(own, features)])
    return {"width": features.width, "gains": [unit_gain(near), unit_gain(far)], "backend": _BACKEND}


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    width = min(shape.columns, settings.features.most_width(settings.method))
    if not width:
        return Need(0, 0, 0, 0, 0, "nothing: there are no features")
    hops, matrix_bytes = max(len(settings.propagate.hop_weights()) - 1, 2), 2 * shape.nodes * width
    memory, seconds = hop_memory_bytes(shape, settings, resources, width), hops * hop_seconds(shape, resources, width)
    return Need(*memory, 2 * matrix_bytes, matrix_bytes * (hops > 2), seconds, _BACKEND)
