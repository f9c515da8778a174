"""Train S3GC: first Θ, for a number of steps that does not grow with the graph, then I, for some epochs."""

import time
from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.halves import to_half
from graphshoal.compute.randomness import generator, key
from graphshoal.compute.s3gc.agreement import Agreement
from graphshoal.compute.s3gc.batches import batches
from graphshoal.compute.s3gc.rows import Tables, unit_rows
from graphshoal.compute.s3gc.schedule import Phase, Schedule, schedule
from graphshoal.compute.s3gc.trainer import Engine, train
from graphshoal.compute.s3gc.walks import Walker
from graphshoal.compute.simd import padded
from graphshoal.compute.threads import Team
from graphshoal.errors import InputError
from graphshoal.resources import Resources
from graphshoal.settings import Settings
from graphshoal.shape import Need, Shape
from graphshoal.stages import train_output
from graphshoal.stages.context import Context, Facts
from graphshoal.stages.train_budget import GPU_DEPTH, Budget
from graphshoal.stages.train_rounds import Rounds
from graphshoal.storage.checkpoints import Checkpoint
from graphshoal.storage.graph import Graph
from graphshoal.storage.matrix import Matrix

_CURVE_POINTS = 200
_FIRST_NOISE = 0.1  # the length of the random part of a first row of I
_CHECKPOINT_SHARE = 0.08
_WALKS_A_SECOND = {"fused": 1.5e6, "torch": 1.2e5, "cuda": 3e5}  # for each host thread, at 4 steps and 64 dimensions


@dataclass
class _Training:
    context: Context
    plan: Schedule
    cuda: bool
    reached: Checkpoint
    weights: dict[str, NDArray[Any]]
    losses: list[float]
    inputs: list[Matrix]
    backends: list[str] = field(default_factory=list)
    rates: dict[str, float] = field(default_factory=dict)

    def run(self, name: str, phase: Phase, done: int) -> None:
        context, settings = self.context, self.context.settings
        budget = Budget(
            context.shape, settings, context.resources, phase, context.facts["propagate"]["width"], self.cuda
        )
        with ExitStack() as stack:
            if self.plan.uses_encoder or not budget.fused:
                stack.enter_context(_torch_threads(1))
            inputs = self.inputs if phase.trains_encoder else []
            rounds = Rounds(context, inputs, budget, self._first_rows if phase.trains_identity else None)
            team = stack.enter_context(Team(context.resources.threads))
            if not (budget.fused or self.cuda):
                stack.enter_context(_torch_threads(max(min(team.size, budget.visits // 4096), 1)))
            engine = self._engine(budget, rounds.tables, rounds.resident, team)
            self.backends.append(engine.backend + ("" if rounds.resident or name == "encoder" else ", in rounds"))
            advance = stack.enter_context(progress.bar(f"train {name}", phase.walks, "walks", done))
            first, seconds, due = done, 0.0, time.monotonic() + settings.train.checkpoint_seconds
            started = time.monotonic()
            for walks in stack.enter_context(closing(self._walks(name, budget, done, rounds.walks_at_once))):
                while len(walks):
                    with rounds.round(walks, phase.batch_walks) as taken:
                        for loss in train(engine, rounds.tables, batches(taken, phase.batch_walks, team)):
                            self.losses.append(loss)
                            advance(phase.batch_walks)
                    walks, done = walks[len(taken) :], done + len(taken)
                    if (now := time.monotonic()) >= due or done >= phase.walks:
                        self._checkpoint(phase, done, engine, rounds)
                        seconds, started = seconds + now - started, time.monotonic()
                        wait = settings.train.checkpoint_seconds
                        due = started + (wait and max(wait, (started - now) / _CHECKPOINT_SHARE))
                del walks, taken  # or a third round of walks would be held while the next is drawn
            self.rates[name] = (done - first) / seconds

    def _walks(self, name: str, budget: Budget, done: int, at_once: int) -> Generator[NDArray[np.int32]]:
        """Rounds of walks, each drawn while the one before is used."""
        graph, stream = Graph.open(self.context.stores["ingest"]), key(self.context.settings.seed, "walks", name)
        phase, is_held = budget.phase, budget.holds_graph(self.context.resources.spare_bytes(), at_once)
        read_block = graph.held() if is_held else graph.block
        walker = Walker(graph.blocks.rows, graph.blocks.block_rows, read_block, phase.walk, stream)
        with Team(1) as background, Team(self.context.resources.threads) as team:

            def draw(first: int) -> NDArray[np.int32]:
                left = -((first - phase.walks) // phase.batch_walks) * phase.batch_walks
                return walker.walks(first, min(at_once, left), team)

            walks = draw(done)
            for first in range(done + at_once, phase.walks, at_once):
                coming = background.submit(draw, first)
                yield walks
                walks = coming.result()
        yield walks

    def _first_rows(self, block: int) -> tuple[NDArray[np.float16], NDArray[np.float32] | float]:
        if self.reached.epoch_walks:
            identity, energy = self.reached.rows()
            return identity.read(block), energy.read(block)[:, 0]
        settings, (start, stop) = self.context.settings, self.context.blocks.span(block)
        width = settings.train.dimensions
        if self.plan.uses_encoder and not settings.train.joint:
            from graphshoal.compute.s3gc.encoder import encode

            near, far = (matrix.read(block) for matrix in self.inputs)
            rows = unit_rows(encode(self.weights, near, far, self.cuda))  # Θ is frozen, so one table holds the sum
        else:
            rows = np.zeros((stop - start, padded(width)), np.float32)
        noise = generator(settings.seed, "identity", block).bit_generator.random_raw((len(rows), -(-width // 8)))
        rows[:, :width] += noise.view(np.int8)[:, :width] * np.float32(_FIRST_NOISE / 74 / width**0.5)
        return to_half(rows), 0.0

    def _engine(self, budget: Budget, tables: Tables, resident: bool, team: Team) -> Engine:
        settings, phase = self.context.settings, budget.phase
        if budget.fused:
            from graphshoal.compute.s3gc.fused import FusedEngine

            return FusedEngine(settings.train, phase.batch_walks, phase.walk.steps, team)
        import torch

        from graphshoal.compute.s3gc.engines import DeviceEngine, HostEngine
        from graphshoal.compute.s3gc.step import Step

        device = torch.device("cuda" if self.cuda else "cpu")
        step = Step(self.weights if phase.trains_encoder else {}, settings.train, settings.seed, device)
        slots, most_rows = (phase.batch_walks, phase.walk.steps + 1), min(budget.visits, len(tables.inputs))
        placement, depth = settings.train.placement, GPU_DEPTH * self.cuda
        if placement == "auto" and self.cuda and resident:
            wanted = len(tables.inputs) * budget.row_bytes + 2 * budget.step_bytes
            placement = "device" if wanted < 0.8 * torch.cuda.mem_get_info()[0] else "host"
        if placement == "device" and resident:
            return DeviceEngine(step, tables, slots, most_rows, depth)
        if placement == "device" and phase.trains_identity:
            raise InputError("train.placement=device needs all rows within --memory too. Raise it, or use auto.")
        return HostEngine(step, tables, slots, most_rows, depth, team)

    def _checkpoint(self, phase: Phase, done: int, engine: Engine, rounds: Rounds) -> None:
        self.weights |= engine.flush(rounds.tables)
        if phase.trains_identity:
            self.reached = replace(self.reached, epoch_walks=done)
            rounds.save(self.reached)
        else:
            self.reached = replace(self.reached, encoder_walks=done)
        self.reached.commit(self.weights, self.losses, self.plan.epoch_count)


def run(context: Context) -> Facts:
    if not context.resources.uses_cuda():
        return _train(context, cuda=False)
    import torch

    torch.eye(8, device="cuda").matrix_power(2)  # CUDA takes its host memory now, before the budget is divided
    torch.cuda.reset_peak_memory_stats()
    facts = _train(context, cuda=True) | {"gpu_peak_bytes": torch.cuda.max_memory_reserved()}
    torch.cuda.empty_cache()
    return facts


def _train(context: Context, cuda: bool) -> Facts:
    settings, width = context.settings, context.facts["propagate"]["width"]
    agreement, closure = Agreement.recorded(context.facts["propagate"]), context.facts["propagate"]["closure"]
    plan = schedule(settings, context.shape, agreement, cuda, closure)
    if not (plan.uses_encoder or plan.epochs.walks):
        raise InputError("Without features there is only I to train. Set train.epochs above 0.")
    names = ("near.zarr", "far.zarr") if plan.uses_encoder else ()
    inputs = [Matrix.open(context.stores["propagate"], name) for name in names]
    if not (reached := Checkpoint.latest(context.out, plan.epochs.walks, plan.epoch_count)):
        reached, weights = Checkpoint(context.out, 0, 0), {}
        if plan.uses_encoder:
            from graphshoal.compute.s3gc.encoder import first_weights

            gains, random = context.facts["propagate"]["gains"], generator(settings.seed, "encoder")
            weights = first_weights(width, settings.train.dimensions, gains, random)
        train_output.discard(context)
        reached.commit(weights, [], plan.epoch_count)
    reached.remove_others()
    training = _Training(context, plan, cuda, reached, *reached.state(), inputs)
    for name, phase in (("encoder", plan.encoder), ("identity", plan.epochs)):
        done = training.reached.epoch_walks if phase.trains_identity else training.reached.encoder_walks
        if done < phase.walks:
            train_output.discard(context)
            training.run(name, phase, done)
    train_output.write(context, training.reached, inputs, cuda)
    curve = np.array_split(training.losses, min(len(training.losses), _CURVE_POINTS)) if training.losses else []
    return {
        "uses_encoder": plan.uses_encoder,
        "loss": [round(float(part.mean()), 4) for part in curve],
        "walks_per_second": training.rates,
        "notes": plan.notes(context.shape.nodes),
        "backend": "; ".join(dict.fromkeys(training.backends)) or "nothing: the last checkpoint was final",
    }


def estimate(shape: Shape, settings: Settings, resources: Resources) -> Need:
    width, cuda = min(shape.columns, settings.features.most_width(settings.method)), resources.uses_cuda()
    # The case that trains most, on the longest walks.
    plan = schedule(settings, shape, Agreement(0, True, False) if width else None, cuda, closure=1)
    budgets = [Budget(shape, settings, resources, phase, width, cuda) for phase in (plan.encoder, plan.epochs)]
    encoding = train_output.task_bytes(min(settings.ingest.block_rows, shape.nodes), settings.train.dimensions, width)
    limits = [(encoding, resources.threads * encoding), *(budget.limits() for budget in budgets if budget.phase.walks)]
    table_bytes = bool(plan.epochs.walks) * shape.nodes * (2 * budgets[1].identity_width + 4)
    seconds, backends = 0.0, []
    for budget in (budget for budget in budgets if budget.phase.walks):
        kind = "cuda" if cuda else "fused" if budget.fused else "torch"
        work = budget.phase.walks * (budget.phase.walk.steps + 1) / 5 * settings.train.dimensions / 64
        seconds += work / (_WALKS_A_SECOND[kind] * resources.threads) + shape.graph_bytes / 5e8
        backends.append({"cuda": "torch on CUDA", "fused": "fused Numba kernel", "torch": "torch on the CPU"}[kind])
    least, ample = map(max, zip(*limits, strict=True))
    spills = not budgets[1].resident_walks(int(0.9 * resources.memory_bytes) - 2**29)  # libraries take the rest
    learned_bytes = 2 * shape.nodes * settings.train.dimensions
    scratch_bytes = max(table_bytes * (1 + spills) - learned_bytes, 0)  # the next checkpoint, and I between rounds
    bulk = {"checkpoints": table_bytes, "learned.zarr": learned_bytes}
    return Need(least, ample, sum(bulk.values()), scratch_bytes, seconds, "; ".join(dict.fromkeys(backends)), bulk)


def _torch_threads(count: int) -> AbstractContextManager[None]:
    from graphshoal.compute.s3gc.step import torch_threads

    return torch_threads(count)
