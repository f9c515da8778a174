"""From a job to the folders of its stages: which of a run folder's work the job can use."""

from graphshoal.pipeline import chain, fingerprints
from graphshoal.settings import Job
from graphshoal.shape import Shape
from graphshoal.stages import fetch
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.manifest import Data, Step, Target


def make_target(state: RunFolder, job: Job, data: Data, is_resumed: bool = False, redo: str | None = None) -> Target:
    """A stage shares the folder of a known job that computes the same thing from the same earlier folders.

    The stage `redo` and its dependents get new folders. A resumed job keeps its fingerprints, which may cover
    settings that have since been removed.
    """
    settings, jobs = job.settings, state.manifest.jobs()
    afresh = [redo, *chain.dependents(settings, [redo])] if redo else []
    kept = {}
    if is_resumed and state.target.data and state.target.data.digest == data.digest:
        lasting = {stage.name for stage in chain.stages(settings) if not stage.describes}.difference(afresh)
        kept = {name: step for name, step in state.target.steps.items() if name in lasting and step.fingerprint}
    made_from = chain.made_from(settings)
    placed: dict[str, Step] = {}
    for name, step in fingerprints.steps(settings, data.digest, kept).items():
        sources = {source.name: placed[source.name] for source in made_from[name]}
        shared = [
            known.steps[name].folder
            for known in jobs
            if name in known.steps and name not in afresh and step.is_computed_in(known.steps[name].folder)
            if all(known.steps.get(source, its_step) == its_step for source, its_step in sources.items())
        ]
        placed[name] = step._replace(folder=shared[0]) if shared else step.apart_from(jobs)
    return Target(job.model_dump(mode="json"), data, placed)


def ingested_shape(state: RunFolder, job: Job) -> Shape | None:
    """If the folder has finished the job's ingest. Input files whose times have changed are hashed."""
    if not (state.manifest.target and state.target.data and (inputs := fetch.at_hand(job.inputs))):
        return None
    aimed = state.as_of(make_target(state, job, fetch.run(inputs, state.target.data)))
    return aimed.results.ingest.shape if aimed.record("ingest") else None


def reusable_bytes(state: RunFolder, job: Job) -> int:
    """The disk that the job's files take already. Those of other jobs stay until it ends, so they do not count."""
    if not (data := state.target.data) or fetch.may_differ(job.inputs, data):
        return 0
    return sum(state.store_in(step.folder).size_bytes() for step in make_target(state, job, data).steps.values())
