"""The one runner behind make, the command line and the estimators."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from graphshoal import devices, progress
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.errors import DamageError, GraphshoalError, InputError
from graphshoal.pipeline import chain, fingerprints, format1, plan, upkeep
from graphshoal.pipeline.meter import metered
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Job
from graphshoal.stages import fetch
from graphshoal.stages.blockwise.executor import Executor
from graphshoal.stages.blockwise.workers import Workers, connected
from graphshoal.stages.context import Context
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.manifest import Data, Target
from graphshoal.storage.run.results import Results, StageResult

_MOST_REPAIRS = 3


def run(
    folder: Path,
    job: Job | None,
    resources: Resources,
    *,
    until: str | None = None,
    only: str | None = None,
    durable: bool = True,
) -> RunFolder:
    """Bring a folder up to date with a job, or without one resume its own.

    `until` stops after a stage; `only` runs one stage, whose inputs must have been made.
    """
    for note in devices.notes(resources.device):
        progress.say(note)
    if job:
        _check_paths(job.inputs, folder)
    with (
        _explained(folder),
        RunFolder.locked(folder, job is not None, durable) as state,
        ExitStack() as stack,
    ):
        is_resumed, job = job is None, job or state.job
        names = ["fetch", *(stage.name for stage in chain.stages(job.settings))]
        if (last := only or until or names[-1]) not in names:
            raise InputError(f"{job.settings.method} has no stage {last}. Its stages are {', '.join(names)}.")
        wanted = names[1 : names.index(last) + 1]
        data = _data(state, job, resources, wanted)
        stages = [stage.name for stage in chain.stages(job.settings) if not stage.describes]
        is_same = is_resumed and state.target.data and state.target.data.digest == data.digest
        kept = {name: step for name, step in state.target.steps.items() if name in stages} if is_same else {}
        steps = fingerprints.steps(job.settings, data.digest, kept)
        with state.aimed(Target(job.model_dump(mode="json"), data, steps)):
            workers = stack.enter_context(connected(resources.scheduler, state.root))
            first = format1.stages(job.settings).keys() & stages
            if only and (unmade := [name for name in wanted[:-1] if name in first and not state.record(name)]):
                raise InputError(f"{only} comes after {unmade[0]}, which has not finished in {folder}. Run that first.")
            _advance(state, wanted[-1:] if only else wanted, only is not None, resources, workers)
        if state.finished() == names[1:]:
            state.sweep()
        state.save_metrics()
        return state


def _check_paths(inputs: Inputs, folder: Path) -> None:
    for source in (inputs.edges, inputs.features, inputs.labels):
        if source and folder.resolve().is_relative_to(Path(source).resolve()):
            raise InputError(f"--out {folder} lies inside the input {source}. Put the run somewhere else.")
        if source and RunFolder.exists(folder) and RunFolder.owns(folder, Path(source)):
            raise InputError(f"{source} is part of the run in {folder}, and would be replaced. Use another --out.")


def _data(state: RunFolder, job: Job, resources: Resources, wanted: list[str]) -> Data:
    earlier = state.manifest.target.data if state.manifest.target else None
    if fetch.at_hand(job.inputs) is None:
        if earlier and state.job.inputs == job.inputs and state.record("ingest"):
            progress.say("Some input files are not on this machine; going on from what the run folder holds.")
            return earlier
        if job.inputs.dataset:  # refuse before a long download, not after it
            plan.require_room(state.root, job, plan.guess_shape(job), resources, wanted)
    data = fetch.run(job.inputs, earlier)
    if earlier and earlier.digest != data.digest:
        progress.say(f"The input is not the one that {state.root} was started on, so every stage runs again.")
    return data


def _advance(state: RunFolder, wanted: list[str], whole: bool, resources: Resources, workers: Workers | None) -> None:
    """Run stages until none of `wanted` is left. A repair can put later stages back on the list."""
    assert state.target.data
    job, repairs, checked = state.job, 0, False
    stages = {stage.name: stage for stage in chain.stages(job.settings)}
    _discard_damage(state, quick=True)
    while True:
        pending = upkeep.pending(state, wanted, whole)
        upkeep.free_spent(state, pending, spared=wanted if whole else [])
        if not pending:
            return
        stage, data = stages[pending[0]], state.target.data
        inputs = fetch.again(job.inputs, data, stage.opens) if stage.opens else Inputs(**data.inputs)
        if not checked:
            plan.require_fit(state, inputs, resources, pending, workers)
        checked = stage.name != "ingest"  # ingest turns the guessed shape into the true one
        try:
            _execute(state, stage, inputs, resources, workers)
        except DamageError:
            # Even where no stored file is damaged, a dead worker may have used up one that its stage makes again.
            if (repairs := repairs + 1) > _MOST_REPAIRS:
                raise
            _discard_damage(state, quick=False)


def _discard_damage(state: RunFolder, quick: bool) -> None:
    if damaged := upkeep.discard_damage(state, quick):
        others = f" (and {len(damaged) - 1:,} more)" if damaged[1:] else ""
        progress.say(f"Missing or damaged, and to be rebuilt: {damaged[0]}{others}")


def _execute(
    state: RunFolder, stage: chain.Stage, inputs: Inputs, resources: Resources, workers: Workers | None
) -> None:
    progress.say(stage.name)
    finished = state.results
    seen = [name for name in state.finished() if name in stage.needs or (stage.describes and name != stage.name)]
    shape = finished.ingest.shape if stage.needs else None
    if shape:
        resources = plan.affordable(stage, shape, state.job.settings, resources)
    context = Context(
        inputs,
        state.job.settings,
        resources,
        state.begin(stage.name, stage.version),
        {name: state.store(name) for name in stage.needs},
        Results({name: finished.stored[name] for name in seen}),
        shape,
        Executor(workers),
        earlier=Results({stage.name: finished.stored[stage.name]}) if stage.name in finished.stored else None,
    )
    try:
        with metered() as readings:
            module = stage.module()
            with library_threads(resources.threads), context.executor:
                result: StageResult = module.run(context)
    finally:
        context.out.clear_scratch()
    backend = ", ".join([result.backend, *context.executor.schedulers])
    result = result.model_copy(update={**readings, "backend": backend})
    state.commit(
        stage.name, result, [output.name for output in stage.publishes], [kept.name for kept in stage.recomputable]
    )
    state.save_metrics()
    for note in result.notes:
        progress.say(f"  {note}")
    progress.say(
        f"  done in {result.seconds:.1f} s, peak {progress.size(result.peak_memory_bytes)}, on {result.backend}"
    )


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    then = f"then `graphshoal resume {folder}`. Finished work is kept."
    try:
        yield
    except MemoryError:
        raise GraphshoalError(f"The machine ran out of memory. Lower --memory, {then}") from None
    except RuntimeError as error:  # torch, cuBLAS and FAISS each have their own kind
        if "out of memory" in str(error) or "ALLOC_FAILED" in str(error):
            raise GraphshoalError(
                "The GPU ran out of memory. Run again with --set train.placement=host, a lower "
                "train.gpu_batch_limit, or --device cpu: the run goes on from its last checkpoint."
            ) from None
        raise
    except PermissionError as error:
        raise InputError(f"{error.filename}: permission denied.") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise GraphshoalError(f"The disk has no more room ({error.strerror}). Free some, {then}") from None
        raise
