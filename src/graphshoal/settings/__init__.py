"""Everything that decides a run's result, apart from its data."""

from typing import Literal

from pydantic import Field

from graphshoal.settings.cluster import Cluster
from graphshoal.settings.features import Features
from graphshoal.settings.inputs import Ingest, Inputs
from graphshoal.settings.levels import Levels
from graphshoal.settings.s3gc import Embed, Propagate, Train, Walk
from graphshoal.settings.section import Section
from graphshoal.settings.segsc import Autoencode, Landmarks
from graphshoal.settings.summary import Summary
from graphshoal.settings.update import Update

__all__ = ["Inputs", "Job", "Settings"]


class Settings(Section):
    method: Literal["s3gc", "segsc"] = "s3gc"
    """The clustering method. Features without edges choose segsc."""
    seed: int = Field(0, ge=0, lt=2**63)
    """All randomness derives from this number."""
    ingest: Ingest = Ingest()
    features: Features = Features()
    propagate: Propagate = Propagate()
    walk: Walk = Walk()
    train: Train = Train()
    embed: Embed = Embed()
    landmarks: Landmarks = Landmarks()
    autoencode: Autoencode = Autoencode()
    cluster: Cluster = Cluster()
    levels: Levels = Levels()
    summary: Summary = Summary()
    update: Update = Update()


class Job(Section):
    inputs: Inputs
    settings: Settings
