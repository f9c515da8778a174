"""Fingerprints change with whatever changes a result, and with nothing that a release adds."""

import json
from dataclasses import replace

import pytest

from graphshoal.pipeline import chain, fingerprints, format1
from graphshoal.pipeline.jobs import make_job
from graphshoal.settings import Inputs, Job, Settings
from graphshoal.settings.cluster import Cluster
from graphshoal.settings.section import Section, dotted
from released import DESCRIBING, unpacked

METHODS = ["s3gc", "segsc"]
DEFAULTS = dotted(Settings().model_dump(mode="json"))


def changed(before, after):
    return [name for name in before if before[name] != after[name]]


def test_the_fingerprints_of_released_folders_stay_as_they_are():
    for given, released in json.loads((unpacked("0.2.0") / "fingerprints.json").read_text()):
        if given.keys() <= DEFAULTS.keys():
            steps = fingerprints.steps(make_job(Inputs(edges="e", features="f"), None, given).settings, "data")
            assert set(changed(released, {name: list(step) for name, step in steps.items()})) <= set(DESCRIBING), given


def test_no_released_setting_has_another_default():
    """To change what happens by default, change what `auto` or an unset value does, and raise the stage's version."""
    released = dotted(format1.DEFAULTS)
    assert {key: DEFAULTS.get(key, default) for key, default in released.items()} == released


def test_every_setting_is_read_by_some_stage_and_no_stage_reads_another():
    kinds = [*(Settings(method=method) for method in METHODS), Settings(update={"earlier": "last week"})]
    reads = {name for settings in kinds for stage in chain.stages(settings) for name in stage.reads}
    reads.add("update.earlier")  # a folder may move, so its digest stands for it
    assert reads <= {*DEFAULTS, *Settings.model_fields}
    assert [key for key in DEFAULTS if not {key, key.partition(".")[0]} & reads] == []


@pytest.mark.parametrize("method", METHODS)
def test_a_stage_needs_the_makers_of_the_intermediates_that_it_reads(method):
    for stage in chain.stages(Settings(method=method)):
        assert {artifact.stage for artifact in stage.needs_intermediates} <= set(stage.needs)


class Extra(Section):
    depth: int = 3


class LaterCluster(Cluster):
    tolerance: float | None = None


class LaterSettings(Settings):
    cluster: LaterCluster = LaterCluster()
    extra: Extra = Extra()


def test_a_new_setting_stage_or_need_counts_only_once_it_is_given_a_value(monkeypatch):
    today = fingerprints.steps(Settings(seed=5), "data")
    stages = [
        replace(stage, needs=(*stage.needs, "extra")) if stage.name == "cluster" else stage for stage in chain._STAGES
    ]
    stages.insert(1, chain.Stage("extra", needs=("ingest",), reads=("extra", "seed")))
    monkeypatch.setattr(chain, "_STAGES", stages)
    later = fingerprints.steps(LaterSettings(seed=5), "data")
    assert all(stage.describes for stage in stages if stage.name in changed(today, later))
    assert set(DESCRIBING) <= set(changed(today, later))

    from_cluster = ["cluster", *chain.dependents(LaterSettings(), ["cluster"])]
    assert changed(later, fingerprints.steps(LaterSettings(seed=5, cluster={"tolerance": 1}), "data")) == from_cluster
    deeper = fingerprints.steps(LaterSettings(seed=5, extra={"depth": 4}), "data")
    assert changed(later, deeper) == ["extra", *from_cluster]
    assert "extra" in changed(later, fingerprints.steps(LaterSettings(seed=6), "data"))


def test_a_stored_job_opens_with_settings_that_are_gone():
    stored = {"inputs": {"edges": "e"}, "settings": {"seed": 2, "gone": {"a": 1}, "cluster": {"k": 4, "gone": 0}}}
    assert Job.stored(stored) == Job(inputs=Inputs(edges="e"), settings=Settings(seed=2, cluster={"k": 4}))
