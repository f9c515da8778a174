"""What a job will take, and the refusal of one that cannot fit."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from graphshoal.errors import InputError
from graphshoal.pipeline import chain, upkeep
from graphshoal.progress import size
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Job
from graphshoal.shape import Need, Shape
from graphshoal.stages import fetch
from graphshoal.storage.datasets import catalogue
from graphshoal.storage.run.folder import RunFolder

LIBRARY_BYTES = 300 * 2**20
"""Python with its libraries loaded, after Numba has compiled every kernel."""
TORCH_BYTES = 150 * 2**20
CUDA_BYTES = 3 * 2**29
"""An allowance for CUDA's own host memory, which stays taken from the first stage that uses the GPU."""


def guess_shape(job: Job) -> Shape:
    """From the files' headers, or from the catalogue for a data set that is not downloaded yet."""
    from graphshoal.stages.ingest import probe

    inputs = fetch.at_hand(job.inputs)
    if inputs is None and job.inputs.dataset:
        return catalogue.nominal_shape(job.inputs.dataset)
    return probe(inputs or job.inputs, job.settings)


def needs(job: Job, shape: Shape, resources: Resources, names: Sequence[str] | None = None) -> dict[str, Need]:
    planned, more = {}, 0
    for stage in chain.stages(job.settings):
        if names is None or stage.name in names:
            need = stage.module().estimate(shape, job.settings, resources)
            uses_gpu = bool(re.search("cuda|gpu", need.backend, re.IGNORECASE))
            more = max(more, uses_gpu * CUDA_BYTES + ("torch" in need.backend) * TORCH_BYTES)
            least, ample = need.least_memory_bytes + more, need.ample_memory_bytes + more
            planned[stage.name] = replace(need, least_memory_bytes=least, ample_memory_bytes=ample)
    return planned


def memory_bytes(need: Need, resources: Resources) -> int:
    """The most that the process will hold during a stage."""
    return max(
        LIBRARY_BYTES + need.least_memory_bytes,
        min(LIBRARY_BYTES + need.ample_memory_bytes, resources.memory_bytes),
    )


def describe(job: Job, resources: Resources, folder: Path | None = None) -> str:
    """The plan as a table. A job that cannot fit raises, with the table in the message."""
    resources.uses_cuda()
    shape = guess_shape(job)
    planned = needs(job, shape, resources)
    lines = [
        f"{job.settings.method} on about {shape.nodes:,} nodes, {shape.entries // 2:,} edges and {shape.columns:,} "
        f"features, with {size(resources.memory_bytes)} and {resources.threads} threads"
        + (f", block stages on {resources.scheduler}" if resources.scheduler else ""),
        f"{'stage':<11}{'memory':>10}{'disk':>11}{'scratch':>11}{'time':>10}  back end",
    ]

    def line(name: str, memory: int, disk: int, scratch: str, seconds: float, backend: str) -> str:
        time = str(timedelta(seconds=round(seconds)))
        return f"{name:<11}{size(memory):>10}{size(disk):>11}{scratch:>11}{time:>10}  {backend}".rstrip()

    for name, need in planned.items():
        memory = memory_bytes(need, resources)
        lines.append(line(name, memory, need.disk_bytes, size(need.scratch_bytes), need.seconds, need.backend))
    peak = max(memory_bytes(need, resources) for need in planned.values())
    seconds = sum(need.seconds for need in planned.values())
    lines.append(line("at most", peak, disk_bytes := peak_disk_bytes(job, planned), "", seconds, ""))
    lines.append(f"The input takes {size(shape.input_bytes)} more. Times are estimates.")
    started = folder is not None and RunFolder.exists(folder)
    credit = RunFolder.open(folder).size_bytes() if folder and started else 0
    try:
        _require(planned, disk_bytes - credit, folder or Path.cwd(), resources)
    except InputError as error:
        raise InputError("\n".join([*lines, str(error)])) from None
    return "\n".join(lines)


def require_room(folder: Path, job: Job, shape: Shape, resources: Resources, names: Sequence[str]) -> None:
    planned = needs(job, shape, resources, names)
    _require(planned, peak_disk_bytes(job, planned), folder, resources)


def require_fit(state: RunFolder, inputs: Inputs, resources: Resources, pending: Sequence[str]) -> None:
    job = state.job
    if state.record("ingest"):
        shape = state.results.ingest.shape
        _require_sense(job, shape)
    else:
        shape = guess_shape(job.model_copy(update={"inputs": inputs}))
    planned = needs(job, shape, resources, pending)
    _require(planned, _more_disk_bytes(state, planned), state.root, resources)


def peak_disk_bytes(job: Job, planned: dict[str, Need], held: Mapping[str, float] = {}) -> int:
    """The most that these stages add to the disk. `held` is the large bulk that is there already, by name."""
    stages = [stage for stage in chain.stages(job.settings) if stage.name in planned]
    bulk, added, peak = dict(held), 0.0, 0.0
    for number, stage in enumerate(stages):
        need = planned[stage.name]
        added += need.disk_bytes
        peak = max(peak, added + need.scratch_bytes)
        if need.disk_bytes > upkeep.LARGE_BYTES:
            names = [artifact.name for artifact in stage.intermediates]
            bulk |= {name: need.bulk_bytes.get(name, need.disk_bytes / len(names)) for name in names}
        to_run = [later.name for later in stages[number + 1 :]]
        added -= sum(bulk.pop(name, 0) for name in chain.spent(job.settings, to_run))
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
    if isinstance(k := job.settings.cluster.k, int) and k > shape.nodes:
        raise InputError(f"-k {k} asks for more clusters than there are nodes ({shape.nodes:,}). Lower it.")


def _require(planned: dict[str, Need], disk_bytes: int, folder: Path, resources: Resources) -> None:
    if not planned:
        return
    name, need = max(planned.items(), key=lambda item: item[1].least_memory_bytes)
    if (least := LIBRARY_BYTES + need.least_memory_bytes) > resources.memory_bytes:
        raise InputError(
            f"The {name} stage needs {size(least)} of memory, {size(least - resources.memory_bytes)} more than the "
            f"budget of {size(resources.memory_bytes)}. Raise --memory, or lower ingest.block_rows or features.width."
        )
    disk = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if disk_bytes > (free := shutil.disk_usage(disk).free):
        raise InputError(
            f"The run needs {size(disk_bytes)} more disk, and {disk} has {size(free)}: "
            f"{size(disk_bytes - free)} too little. Free some, put --out on a larger disk, or lower features.width."
        )
