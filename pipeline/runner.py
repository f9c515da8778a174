"""The one runner behind make, the command line and the estimators."""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from graphshoal import devices, progress
from graphshoal.compute.kernels.pools import library_threads
from graphshoal.errors import DamageError, GraphshoalError, InputChangedError, InputError
from graphshoal.pipeline import chain, format1, guards, plan, targets, updates, upkeep
from graphshoal.pipeline.meter import metered
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Job
from graphshoal.stages import fetch
from graphshoal.stages.blockwise.executor import Executor
from graphshoal.stages.blockwise.workers import Workers, connected
from graphshoal.stages.context import Context
from graphshoal.storage.paths import local
from graphshoal.storage.remote import urls
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.lock import locked
from graphshoal.storage.run.manifest import Data
from graphshoal.storage.run.outputs import require_free
from graphshoal.storage.run.results import Results, StageResult
from graphshoal.storage.run.writable import WritableFolder
from graphshoal.storage.staging import Staging

_MOST_REPAIRS = 3
_SECONDS_WORTH_KEEPING = 60
"""A first run that is refused leaves nothing behind, unless its finished stages took longer than this."""


def run(
    folder: Path,
    job: Job | None,
    resources: Resources,
    *,
    until: str | None = None,
    only: str | None = None,
    redo: str | None = None,
    durable: bool = True,
) -> RunFolder:
    """Bring a folder up to date with a job, or without one resume its own.

    `until` stops after a stage. `only` runs one stage, whose inputs must have been made. `redo` computes a stage and
    its dependents again.
    """
    if only and until:
        raise InputError("Give --stage or --until, not both.")
    for note in devices.notes(resources.device):
        progress.say(note)
    folder = local(folder)
    if job:
        guards.check_run_folder(folder, job.inputs)
        updates.require_apart(folder, job.settings)
    with _explained(folder), locked(folder, chain.OUTPUTS if job else None, durable) as state:
        is_resumed, is_new, job = job is None, state.manifest.target is None, job or state.job
        if is_resumed:  # the folder may have moved, or this version may have more outputs
            guards.check_run_folder(folder, job.inputs)
        names = ["fetch", *(stage.name for stage in chain.stages(job.settings))]
        for name in filter(None, (only, until, redo)):
            if name not in names:
                raise InputError(f"{job.settings.method} has no stage {name}. Its stages are {', '.join(names)}.")
        wanted = names[1 : names.index(only or until or names[-1]) + 1]
        copies = Staging(state.root, resources, job.settings.ingest.weight_column)
        with copies.explained():
            data = _data(state, job, copies, wanted, is_resumed)
        try:
            with (
                copies.explained(),
                state.aimed(targets.make_target(state, job, data, is_resumed, names[1] if redo == "fetch" else redo)),
                connected(resources.scheduler, state.root) as workers,
                ExitStack() as helpers,
            ):
                if only:
                    _require_earlier_stages(state, only, wanted[:-1])
                _advance(state, wanted[-1:] if only else wanted, only is not None, copies, workers, helpers)
        except InputError as error:
            seconds = sum(result.seconds for result in state.results.each().values())
            is_worth_keeping = state.manifest.outputs or seconds > _SECONDS_WORTH_KEEPING
            if is_new and not is_worth_keeping and not isinstance(error, InputChangedError):
                state.abandon()
                copies.abandon()
            raise
        state.publish()
        if len(state.manifest.jobs()) == 1:  # not before, since the user may return to the earlier job
            copies.remove_unused()
        return state


def _require_earlier_stages(state: RunFolder, stage: str, earlier: list[str]) -> None:
    """Describing stages run when they are needed. So do those that a script for format 1 does not know of."""
    settings = state.job.settings
    explicit = {stage.name for stage in chain.stages(settings) if not stage.describes} & format1.stages(settings).keys()
    for name in earlier:
        if name in explicit and not state.record(name):
            raise InputError(f"{stage} comes after {name}, which has not finished in {state.root}. Run that first.")


def _data(state: RunFolder, job: Job, copies: Staging, wanted: list[str], is_resumed: bool) -> Data:
    earlier = state.manifest.target.data if state.manifest.target else None
    if earlier and is_resumed and any(map(urls.is_url, job.inputs.sources().values())):
        return earlier  # only `run` asks a server for newer files, so `resume` needs no network or credentials
    if fetch.at_hand(inputs := copies.local(job.inputs, refresh=True)) is None:
        if earlier and state.job.inputs == job.inputs and state.record("ingest"):
            progress.say("Some input files are not on this machine; going on from what the run folder holds.")
            return earlier
        if job.inputs.dataset:  # refuse before a long download, not after it
            plan.require_room(state.root, job, plan.guess_shape(job), copies.resources, wanted)
    data = fetch.run(inputs, earlier, copies.resources.threads)
    if earlier and earlier.digest != data.digest:
        progress.say(f"The input is not the one that {state.root} was started on, so every stage runs again.")
    return data


def _advance(
    state: WritableFolder, wanted: list[str], whole: bool, copies: Staging, workers: Workers | None, helpers: ExitStack
) -> None:
    """Run stages until none of `wanted` is left. A repair can put later stages back on the list."""
    assert state.target.data
    job, resources, repairs, checked, is_helped = state.job, copies.resources, 0, False, False
    stages = {stage.name: stage for stage in chain.stages(job.settings)}
    _discard_damage(state, quick=True)
    while True:
        pending = upkeep.pending(state, wanted, whole)
        upkeep.free_spent(state, pending, spared=wanted if whole else [])
        if not pending:
            return
        stage, data = stages[pending[0]], state.target.data
        inputs, stamp = Inputs.stored(data.inputs) if job.inputs.dataset else job.inputs, None
        if stage.opens:
            inputs, stamp = fetch.again(copies.local(job.inputs, roles=stage.opens), data, stage.opens)
        if stage.consults:
            inputs = fetch.unchanged(inputs, data, stage.consults)
        if not checked:
            to_publish = (output.name for name in pending for output in stages[name].publishes)
            require_free(state.root, (name for name in to_publish if name not in state.manifest.outputs), InputError)
            spare_bytes = plan.require_fit(state, inputs, resources, pending, workers)
            if not is_helped:
                helpers.enter_context(_compiling_ahead(resources.threads, spare_bytes))
                is_helped = True
        checked = stage.name != "ingest"  # ingest turns the guessed shape into the true one
        try:
            _execute(state, stage, inputs, stamp, resources, workers)
        except DamageError:
            # Even where no stored file is damaged, a dead worker may have used up one that its stage makes again.
            if (repairs := repairs + 1) > _MOST_REPAIRS:
                raise
            _discard_damage(state, quick=False)


def _compiling_ahead(threads: int, spare_bytes: int) -> AbstractContextManager[None]:
    from graphshoal.compute.kernels import ahead  # a run with nothing to do does not load Numba

    return ahead.compiling_ahead(min(threads - 1, spare_bytes // ahead.HELPER_BYTES))


def _discard_damage(state: WritableFolder, quick: bool) -> None:
    if damaged := upkeep.discard_damage(state, quick):
        others = f" (and {len(damaged) - 1:,} more)" if damaged[1:] else ""
        progress.say(f"Missing or damaged, and to be rebuilt: {damaged[0]}{others}")


def _execute(
    state: WritableFolder,
    stage: chain.Stage,
    inputs: Inputs,
    stamp: str | None,
    resources: Resources,
    workers: Workers | None,
) -> None:
    progress.say(stage.name)
    finished = state.results
    earlier = {source.name for source in chain.made_from(state.job.settings)[stage.name]}
    seen = [name for name in state.finished() if name in (earlier if stage.describes else stage.needs)]
    shape = finished.ingest.shape if stage.needs else None
    if shape:
        resources = plan.affordable(stage, shape, state.job.settings, resources)
    context = Context(
        inputs,
        state.job.settings,
        resources,
        state.begin(stage.name, stage.version, stamp),
        {name: state.store(name) for name in stage.needs},
        Results({name: finished.stored[name] for name in seen}),
        shape,
        Executor(workers),
        earlier=Results({stage.name: finished.stored[stage.name]}) if stage.name in finished.stored else None,
    )
    try:
        with _watching_inputs(state, stage, inputs, stamp), metered() as readings:
            module = stage.module()
            with library_threads(resources.threads), context.executor:
                result: StageResult = module.run(context)
    finally:
        context.out.clear_scratch()
    backend = ", ".join([result.backend, *context.executor.schedulers])
    result = result.model_copy(update={**readings, "backend": backend})
    dependents = chain.dependents(state.job.settings, [stage.name])
    state.commit(stage.name, result, stage.publishes, stage.recomputable, dependents)
    state.publish()
    for note in result.notes:
        progress.say(f"  {note}")
    progress.say(
        f"  done in {result.seconds:.1f} s, peak {progress.size(result.peak_memory_bytes)}, on {result.backend}"
    )


@contextmanager
def _watching_inputs(state: WritableFolder, stage: chain.Stage, inputs: Inputs, stamp: str | None) -> Iterator[None]:
    """If an input is written to during the block, that is the error, whatever else went wrong."""
    try:
        yield
    except KeyboardInterrupt:
        if stamp and fetch.stamp(inputs, stage.opens) == stamp:
            state.pause(stage.name)
        raise
    except Exception:
        _require_unchanged(state, stage, inputs, stamp)
        raise
    _require_unchanged(state, stage, inputs, stamp)


def _require_unchanged(state: WritableFolder, stage: chain.Stage, inputs: Inputs, stamp: str | None) -> None:
    if stamp and fetch.stamp(inputs, stage.opens) != stamp:
        state.discard_unfinished(stage.name)
        read = " or ".join(dict.fromkeys(source for role, source in inputs.sources().items() if role in stage.opens))
        raise InputChangedError(
            f"{read}: the input changed while the {stage.name} stage read it, so nothing of that stage is kept. "
            "Repeat the command once nothing writes to it."
        ) from None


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
