"""Train S3GC: first Θ, for a number of steps that does not grow with the graph, then I, for some epochs."""

import time

from graphshoal.compute.kernels.randomness import generator, key
from graphshoal.compute.report.loss_curve import thinned
from graphshoal.compute.s3gc.first_rows import CommunityRows
from graphshoal.compute.s3gc.homophily import Homophily
from graphshoal.compute.s3gc.schedule import gains_from_communities, schedule
from graphshoal.compute.s3gc.weights import first_weights
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages.blockwise.swept_graph import search_bytes
from graphshoal.stages.context import Context
from graphshoal.stages.train import output
from graphshoal.stages.train.budget import Budget, block_bytes
from graphshoal.stages.train.loop import Training
from graphshoal.stages.train.outline import rough_levels
from graphshoal.storage.artifacts.handles import CHECKPOINTS, DIFFUSED, LEARNED, ONE_HOP
from graphshoal.storage.run.checkpoints import Checkpoint
from graphshoal.storage.run.results import TrainResult

_WALKS_A_SECOND = {"fused": 2.5e6, "torch": 1.2e5, "cuda": 3e5}  # for each host thread, at 4 steps and 64 dimensions


def run(context: Context) -> TrainResult:
    if not context.resources.uses_cuda():
        return _train(context, cuda=False)
    import torch

    torch.eye(8, device="cuda").matrix_power(2)  # CUDA takes its host memory now, before the budget is divided
    torch.cuda.reset_peak_memory_stats()
    result = _train(context, cuda=True)
    peak = torch.cuda.max_memory_reserved()
    torch.cuda.empty_cache()
    return result.model_copy(update={"gpu_peak_bytes": peak})


def _train(context: Context, cuda: bool) -> TrainResult:
    settings, found = context.settings, context.results.propagate
    homophily = None if found.agreement is None else Homophily(found.agreement, found.related, found.close)
    plan = schedule(settings, context.shape, homophily, cuda, found.closure)
    if not (plan.uses_encoder or plan.epochs.walks):
        raise InputError("Without features there is only I to train. Set train.epochs above 0.")
    started, rungs = time.monotonic(), None
    if gains_from_communities(settings, context.shape, homophily, found.closure) and (rungs := rough_levels(context)):
        plan = schedule(settings, context.shape, homophily, cuda, found.closure, from_communities=True)
    outline_seconds = (time.monotonic() - started) * bool(rungs)
    inputs = [ONE_HOP.open(context), DIFFUSED.open(context)] if plan.uses_encoder else []
    reached = Checkpoint.latest(context.out, plan.epochs.walks, plan.epoch_count)
    if not (reached and reached.encoder_walks + reached.epoch_walks):  # other epochs may have begun without Θ
        reached, weights = Checkpoint(context.out, 0, 0), {}
        if plan.uses_encoder:
            random = generator(settings.seed, "encoder")
            weights = first_weights(found.width, settings.train.dimensions, found.gains, random)
        output.discard(context)
        reached.commit(weights, [], plan.epoch_count)
    reached.remove_others()
    start = CommunityRows(rungs, key(settings.seed, "first rows")) if rungs else None
    training = Training(context, plan, cuda, reached, *reached.state(), inputs, start)
    training.run()
    output.write(context, training.reached, inputs)
    return TrainResult(
        uses_encoder=plan.uses_encoder,
        loss=[round(loss, 4) for loss in thinned(training.losses)],
        walks_per_second=training.rates,
        outline_seconds=round(outline_seconds, 3),
        notes=plan.notes(context.shape.nodes) + ["I started from the graph's communities"] * bool(rungs),
        backend="; ".join(dict.fromkeys(training.backends)) or "nothing: the last checkpoint was final",
    )


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    width, cuda = min(shape.columns, settings.features.most_width(settings.method)), resources.uses_cuda()
    # The case that trains most, on the longest walks.
    plan = schedule(settings, shape, Homophily(0, True, False) if width else None, cuda, closure=1)
    budgets = [Budget(shape, settings, resources, phase, width, cuda) for phase in (plan.encoder, plan.epochs)]
    encoding = block_bytes(min(settings.ingest.block_rows, shape.nodes), settings.train.dimensions, width)
    limits = [(encoding, resources.threads * encoding), *(budget.limits() for budget in budgets if budget.phase.walks)]
    table_bytes = bool(plan.epochs.walks) * shape.nodes * (2 * budgets[1].identity_width + 4)
    seconds, backends = 0.0, []
    for budget in (budget for budget in budgets if budget.phase.walks):
        kind = "cuda" if cuda else "fused" if budget.fused else "torch"
        work = budget.phase.walks * (budget.phase.walk.steps + 1) / 5 * settings.train.dimensions / 64
        work *= 1 + (kind == "fused") * budget.input_width / 32
        seconds += work / (_WALKS_A_SECOND[kind] * resources.threads) + shape.graph_bytes / 5e8
        backends.append({"cuda": "torch on CUDA", "fused": "fused Numba kernel", "torch": "torch on the CPU"}[kind])
    if gains_from_communities(settings, shape, None, closure=1):
        limits = [(least + 8 * shape.nodes, ample + 8 * shape.nodes) for least, ample in limits]
        limits.append((search_bytes(shape), search_bytes(shape) + shape.graph_bytes))
    least, ample = map(max, zip(*limits, strict=True))
    spare = int(0.9 * resources.memory_bytes) - (2**28 if budgets[1].fused else 2**29)  # libraries take the rest
    spills = not budgets[1].resident_walks(spare)
    learned_bytes = 2 * shape.nodes * settings.train.dimensions
    scratch_bytes = max(table_bytes * (1 + spills) - learned_bytes, 0)  # the next checkpoint, and I between rounds
    if not budgets[1].holds_all_rows(spare - shape.graph_bytes):
        scratch_bytes += 4 * (plan.epochs.walk.steps + 1) * min(plan.epochs.walks, budgets[1].stored_walks())
    bulk = {CHECKPOINTS.name: table_bytes, LEARNED.name: learned_bytes}
    backend, uses_torch = "; ".join(dict.fromkeys(backends)), not all(budget.fused for budget in budgets)
    return Need(least, ample, sum(bulk.values()), scratch_bytes, seconds, backend, bulk, uses_torch, uses_gpu=cuda)
