"""Prepare the features exactly as the earlier run prepared its own."""

from graphshoal.errors import InputError
from graphshoal.stages import features
from graphshoal.stages.context import Context
from graphshoal.stages.features import estimate
from graphshoal.storage.artifacts.carried import PREPARED
from graphshoal.storage.artifacts.prepared import SAMPLE_FILES
from graphshoal.storage.run.results import FeaturesResult

__all__ = ["estimate", "run"]


def run(context: Context) -> FeaturesResult:
    carried = context.store("carry")
    if not (names := carried.names(PREPARED)):
        return FeaturesResult(backend="none", width=0)
    if lacking := set(context.results.features.roles) - context.inputs.sources().keys():
        flag = lacking.pop().replace("_", "-")
        raise InputError(f"The earlier run had --{flag}. Give the same kind of input, or start a fresh run.")
    for name in names:
        context.out.put(name.removeprefix(f"{PREPARED}/"), carried.checked(name).read_bytes())
    for name in SAMPLE_FILES:
        context.out.put(name, carried.checked(name).read_bytes())
    return features.run(context).model_copy(update={"notes": ["prepared as in the earlier run"]})
