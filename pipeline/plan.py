"""What a job will take, and the refusal of one that cannot fit."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from graphshoal import devices
from graphshoal.errors import InputError
from graphshoal.pipeline import chain, targets, upkeep
from graphshoal.pipeline.previews import Preview, preview
from graphshoal.progress import size
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Job, Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages import fetch
from graphshoal.stages.blockwise.workers import Workers
from graphshoal.storage.datasets import catalogue
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.staging import copied_bytes
from graphshoal.wording import Flag

LIBRARY_BYTES = 300 * 2**20
"""Python with its libraries loaded, after Numba has compiled every kernel."""
TORCH_BYTES = 150 * 2**20
CUDA_BYTES = 3 * 2**29
"""An allowance for CUDA's own host memory, which stays taken from the first stage that uses the GPU."""


@dataclass(frozen=True)
class PlannedStage:
    name: str
    memory_bytes: int
    disk_bytes: int
    scratch_bytes: int
    seconds: float
    backend: str


@dataclass(frozen=True)
class Plan:
    method: str
    shape: Shape
    resources: Resources
    stages: list[PlannedStage]
    peak_memory_bytes: int
    peak_disk_bytes: int
    download_bytes: int
    """What is still to be downloaded of the data set or the remote inputs."""
    seconds: float
    notes: list[str]
    refusal: str | None
    """Why the job cannot run on this machine, or None if it can."""


def make(job: Job, resources: Resources, folder: Path | None = None) -> Plan:
    """The plan for a run in `folder`, or on the disk of the working directory. It writes nothing."""
    notes = devices.notes(resources.device)
    seen = _preview(job, resources, folder)
    shape, planned = seen.shape, needs(job, seen.shape, resources)
    stages = [
        PlannedStage(
            name, memory_bytes(need, resources), need.disk_bytes, need.scratch_bytes, need.seconds, need.backend
        )
        for name, need in planned.items()
    ]
    disk_bytes, download = peak_disk_bytes(job, planned), catalogue.still_to_download(job.inputs.dataset)
    copy_bytes = max(seen.download_bytes - (copied_bytes(folder) if folder else 0), 0)
    written_bytes = targets.reusable_bytes(RunFolder.open(folder), job) if folder and RunFolder.exists(folder) else 0
    return Plan(
        method=job.settings.method,
        shape=shape,
        resources=resources,
        stages=stages,
        peak_memory_bytes=max(stage.memory_bytes for stage in stages),
        peak_disk_bytes=disk_bytes,
        download_bytes=download.size_bytes if download else copy_bytes,
        seconds=sum(stage.seconds for stage in stages),
        notes=[*notes, *seen.notes],
        refusal=_refusal(planned, disk_bytes + copy_bytes - written_bytes, folder or Path.cwd(), resources, download),
    )


def _preview(job: Job, resources: Resources, folder: Path | None) -> Preview:
    try:
        return Preview(guess_shape(job)) if job.inputs.dataset else preview(job, resources)
    except InputError:  # a run would not read the columns again, if the folder has the graph of these very files
        if folder and RunFolder.exists(folder) and (shape := targets.ingested_shape(RunFolder.open(folder), job)):
            return Preview(shape)
        raise


def render(plan: Plan) -> str:
    """The plan as a table, with its notes and its refusal below."""
    shape, resources = plan.shape, plan.resources

    def line(name: str, memory: int, disk: int, scratch: str, seconds: float, backend: str) -> str:
        time = str(timedelta(seconds=round(seconds)))
        return f"{name:<11}{size(memory):>10}{size(disk):>11}{scratch:>11}{time:>10}  {backend}".rstrip()

    lines = [
        f"{plan.method} on about {shape.nodes:,} nodes, {shape.entries // 2:,} edges and {shape.columns:,} "
        f"features, with {size(resources.memory_bytes)} and {resources.threads} threads"
        + (f", block stages on {resources.scheduler}" if resources.scheduler else ""),
        f"{'stage':<11}{'memory':>10}{'disk':>11}{'scratch':>11}{'time':>10}  back end",
    ]
    for stage in plan.stages:
        scratch = size(stage.scratch_bytes)
        lines.append(line(stage.name, stage.memory_bytes, stage.disk_bytes, scratch, stage.seconds, stage.backend))
    lines.append(line("at most", plan.peak_memory_bytes, plan.peak_disk_bytes, "", plan.seconds, ""))
    download = f", of which {size(plan.download_bytes)} is still to be downloaded" if plan.download_bytes else ""
    lines.append(f"The input takes {size(shape.input_bytes)} more{download}. Times are estimates.")
    return "\n".join([*lines, *plan.notes, *filter(None, [plan.refusal])])


def describe(job: Job, resources: Resources, folder: Path | None = None) -> str:
    """The plan as a table. A job that cannot fit raises, with the table in the message."""
    plan = make(job, resources, folder)
    if plan.refusal:
        raise InputError(render(plan))
    return render(plan)


def guess_shape(job: Job) -> Shape:
    """From the files' headers, or from the catalogue for a data set that is not downloaded yet."""
    from graphshoal.stages.ingest import probe

    inputs = fetch.at_hand(job.inputs)
    if inputs is None and job.inputs.dataset:
        return catalogue.nominal_shape(job.inputs.dataset)
    return probe(inputs or job.inputs, job.settings)


def needs(job: Job, shape: Shape, resources: Resources, names: Sequence[str] | None = None) -> dict[str, Need]:
    """Each stage's estimate, with the memory that torch and CUDA keep from the first stage that uses them."""
    planned, more = {}, 0
    for stage in chain.stages(job.settings):
        if names is None or stage.name in names:
            need = stage.module().estimate(shape, job.settings, affordable(stage, shape, job.settings, resources))
            more = max(more, _loaded_bytes(need))
            least, ample = need.least_memory_bytes + more, need.ample_memory_bytes + more
            planned[stage.name] = replace(need, least_memory_bytes=least, ample_memory_bytes=ample)
    return planned


def affordable(stage: chain.Stage, shape: Shape, settings: Settings, resources: Resources) -> Resources:
    """With fewer threads, if the budget has no room for the buffers of all. No result depends on their number."""
    while resources.threads > 1:
        need = stage.module().estimate(shape, settings, resources)
        if LIBRARY_BYTES + _loaded_bytes(need) + need.least_memory_bytes <= resources.memory_bytes:
            break
        resources = replace(resources, threads=resources.threads * 3 // 4)
    return resources


def _loaded_bytes(need: Need) -> int:
    return need.uses_gpu * CUDA_BYTES + need.uses_torch * TORCH_BYTES


def memory_bytes(need: Need, resources: Resources) -> int:
    """The most that the process will hold during a stage."""
    return max(
        LIBRARY_BYTES + need.least_memory_bytes,
        min(LIBRARY_BYTES + need.ample_memory_bytes, resources.memory_bytes),
    )


def require_room(folder: Path, job: Job, shape: Shape, resources: Resources, names: Sequence[str]) -> None:
    """Before a data set is downloaded."""
    planned, download = needs(job, shape, resources, names), catalogue.still_to_download(job.inputs.dataset)
    if refusal := _refusal(planned, peak_disk_bytes(job, planned), folder, resources, download):
        raise InputError(refusal)


def require_fit(
    state: RunFolder, inputs: Inputs, resources: Resources, pending: Sequence[str], workers: Workers | None = None
) -> int:
    """Before the pending stages run. Returns the bytes of the budget that none of them has a use for."""
    job = state.job
    if state.record("ingest"):
        shape = state.results.ingest.shape
        _require_sense(job, shape)
    else:
        shape = guess_shape(job.model_copy(update={"inputs": inputs}))
    planned = needs(job, shape, resources, pending)
    if refusal := _refusal(planned, _more_disk_bytes(state, planned), state.root, resources):
        raise InputError(refusal)
    if workers is not None:
        on_worker = needs(job, shape, replace(resources, threads=1, device="cpu"), pending)
        workers.require(max(need.least_memory_bytes for need in on_worker.values()))
    return resources.memory_bytes - max(memory_bytes(need, resources) for need in planned.values())


def peak_disk_bytes(job: Job, planned: dict[str, Need], held: Mapping[str, float] = {}) -> int:
    """The most that these stages add to the disk. `held` gives the bytes of large intermediates already there."""
    stages = [stage for stage in chain.stages(job.settings) if stage.name in planned]
    intermediates, added, peak = dict(held), 0.0, 0.0
    for number, stage in enumerate(stages):
        need = planned[stage.name]
        added += need.disk_bytes
        peak = max(peak, added + need.scratch_bytes)
        if need.disk_bytes > upkeep.LARGE_BYTES:
            names = [artifact.name for artifact in stage.intermediates]
            intermediates |= {name: need.intermediate_bytes.get(name, need.disk_bytes / len(names)) for name in names}
        to_run = [later.name for later in stages[number + 1 :]]
        added -= sum(intermediates.pop(name, 0) for name in chain.spent(job.settings, to_run))
    return int(peak)


def _more_disk_bytes(state: RunFolder, planned: dict[str, Need]) -> int:
    held: dict[str, float] = {}
    for stage in chain.stages(state.job.settings):
        if (record := state.record(stage.name)) and record.size_bytes > upkeep.LARGE_BYTES:
            held |= {kept.name: state.store(stage.name).size_bytes(kept.name) for kept in stage.intermediates}
    return peak_disk_bytes(state.job, planned, held) - sum(state.store(name).size_bytes() for name in planned)


def _require_sense(job: Job, shape: Shape) -> None:
    if job.settings.method == "s3gc" and not shape.entries:
        fix = "Check the edge file" + (", or use --method segsc on the features." if shape.columns else ".")
        raise InputError(f"{job.inputs.edges or job.inputs.dataset} has no edges between different nodes. {fix}")
    if isinstance(k := job.settings.cluster.k, int) and k > shape.nodes and not job.settings.update.earlier:
        raise InputError(f"{Flag.K.given(k)} asks for more clusters than there are nodes ({shape.nodes:,}). Lower it.")


def _refusal(
    planned: dict[str, Need],
    disk_bytes: int,
    folder: Path,
    resources: Resources,
    download: catalogue.Download | None = None,
) -> str | None:
    for name, need in sorted(planned.items(), key=lambda item: -item[1].least_memory_bytes):
        if (least := LIBRARY_BYTES + need.least_memory_bytes) > resources.memory_bytes:
            return (
                f"The {name} stage needs {size(least)} of memory, {size(least - resources.memory_bytes)} more than "
                f"the budget of {size(resources.memory_bytes)}. Raise --memory, or lower ingest.block_rows or "
                "features.width."
            )
    disk, run_fix = _nearest_existing(folder), "put --out on a larger disk, or lower features.width"
    demands = [("The run needs", disk_bytes, disk, run_fix)]
    if download:
        data_disk, data_fix = _nearest_existing(download.folder), "set GRAPHSHOAL_DATA to a folder on another disk"
        if data_disk.stat().st_dev == disk.stat().st_dev:
            both = f"The download ({size(download.size_bytes)}) and the run together need"
            demands = [(both, download.size_bytes + disk_bytes, disk, f"{data_fix}, {run_fix}")]
        else:
            demands.append(("The download needs", download.size_bytes, data_disk, f"or {data_fix}"))
    for subject, needed, place, fix in demands:
        if needed > (free := shutil.disk_usage(place).free):
            return (
                f"{subject} {size(needed)} more disk, and {place} has {size(free)}: "
                f"{size(needed - free)} too little. Free some, {fix}."
            )
    return None


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
