"""The training loop: draw walks, bring their rows into memory, train on them, and checkpoint."""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal import progress
from graphshoal.compute.kernels.float16 import to_float16
from graphshoal.compute.kernels.lengths import unit
from graphshoal.compute.kernels.randomness import generator, key
from graphshoal.compute.kernels.simd import padded
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.s3gc.first_rows import CommunityRows
from graphshoal.compute.s3gc.fused import FusedEngine
from graphshoal.compute.s3gc.fused_encoder import FusedEncoderEngine
from graphshoal.compute.s3gc.rows import Engine, Tables
from graphshoal.compute.s3gc.schedule import Phase, Schedule
from graphshoal.compute.s3gc.walk_steps import Rules
from graphshoal.compute.s3gc.walks import HeldGraph
from graphshoal.errors import CollapseError, InputError
from graphshoal.stages.context import Context
from graphshoal.stages.train import output, walk_source
from graphshoal.stages.train.budget import GPU_DEPTH, Budget
from graphshoal.stages.train.rounds import Rounds
from graphshoal.storage.artifacts.handles import FEATURES
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.checkpoints import Checkpoint

_FIRST_NOISE = 0.1  # the length of the random part of a first row of I
_CHECKPOINT_SHARE = 0.08


@dataclass
class Training:
    """Algorithm 1, from the last checkpoint to the end of the schedule."""

    context: Context
    plan: Schedule
    cuda: bool
    reached: Checkpoint
    weights: dict[str, NDArray[Any]]
    losses: list[float]
    inputs: list[Matrix]
    start: CommunityRows | None
    backends: list[str] = field(default_factory=list)
    rates: dict[str, float] = field(default_factory=dict)

    def run(self) -> None:
        context, width = self.context, self.context.results.propagate.width
        phases = {"encoder": self.plan.encoder, "identity": self.plan.epochs}
        budgets = {
            name: Budget(context.shape, context.settings, context.resources, phase, width, self.cuda)
            for name, phase in phases.items()
            if self._done(phase) < phase.walks
        }
        with ExitStack() as stack:
            if not all(budget.fused for budget in budgets.values()):
                from graphshoal.compute.s3gc.step import torch_threads

                visits = max(budget.visits for budget in budgets.values())
                threads = 1 if self.cuda else max(min(context.resources.threads, visits // 4096), 1)
                stack.enter_context(torch_threads(threads))
            held = walk_source.hold_graph(context, list(budgets.values()))
            for name, budget in budgets.items():
                output.discard(context)
                phase, first, seconds = budget.phase, self._done(budget.phase), 0.0
                with progress.bar(f"train {name}", phase.walks, "walks", first) as advance:
                    while (done := self._done(phase)) < phase.walks:
                        left = -((done - phase.walks) // phase.batch_walks) * phase.batch_walks
                        numbers = range(done, done + (left if held else min(left, budget.stored_walks())))
                        seconds += self._train_on(name, budget, held, numbers, advance)
                self.rates[name] = (done - first) / seconds

    def _done(self, phase: Phase) -> int:
        return self.reached.epoch_walks if phase.trains_identity else self.reached.encoder_walks

    def _train_on(
        self, name: str, budget: Budget, held: HeldGraph | None, numbers: range, advance: progress.Advance
    ) -> float:
        """Load the rows, train on these walks, and save. Returns the seconds that drawing and training took."""
        context, phase, wait = self.context, budget.phase, self.context.settings.train.checkpoint_seconds
        rules, done = Rules.of(phase.walk, key(context.settings.seed, "walks", name)), numbers.start
        with Team(context.resources.threads) as team:
            with ExitStack() as stack:
                started = time.monotonic()
                draw = stack.enter_context(walk_source.source(context, budget, held, rules, numbers))
                seconds = time.monotonic() - started
                rounds = Rounds(
                    context, self._inputs(phase), budget, self._first_rows if phase.trains_identity else None
                )
                engine = self._engine(budget, rounds.tables, rounds.resident, team)
                self.backends.append(engine.backend + ("" if rounds.resident or name == "encoder" else ", in rounds"))
                drawn = walk_source.in_rounds(draw, numbers, rounds.walks_at_once, ahead=self.cuda)
                started = time.monotonic()
                due = started + wait
                for walks in stack.enter_context(closing(drawn)):
                    while len(walks):
                        with rounds.round(walks, phase.batch_walks) as taken:
                            for loss in engine.train(rounds.tables, taken):
                                if not math.isfinite(loss):
                                    raise CollapseError(f"The training loss is no longer finite. {output.FIX}")
                                self.losses.append(loss)
                                advance(phase.batch_walks)
                        walks, done = walks[len(taken) :], done + len(taken)
                        if (now := time.monotonic()) >= due and done < numbers.stop:
                            self._checkpoint(phase, done, engine, rounds)
                            seconds, started = seconds + now - started, time.monotonic()
                            due = started + (wait and max(wait, (started - now) / _CHECKPOINT_SHARE))
                    del walks, taken  # or one more round of walks would be held while the next is drawn
            self._checkpoint(phase, done, engine, rounds)  # the stored walks have made room for it
        return seconds + now - started

    def _inputs(self, phase: Phase) -> list[Matrix]:
        """What Θ and Θ' are trained on. The paper's joint training takes ÂX and S_kX. But along a walk, those rows
        average the same nodes, so even a column of noise looks alike. X shows which columns the edges really follow."""
        if not phase.trains_encoder:
            return []
        return self.inputs if self.context.settings.train.joint else [FEATURES.open(self.context)] * 2

    def _first_rows(self, block: int) -> tuple[NDArray[np.float16], NDArray[np.float32] | float]:
        if self.reached.epoch_walks:
            identity, accumulator = self.reached.rows()
            return identity.read(block), accumulator.read(block)[:, 0]
        settings, (start, stop) = self.context.settings, self.context.blocks.span(block)
        width = settings.train.dimensions
        inputs = () if settings.train.joint else self.inputs  # while Θ is frozen, one table holds the sum
        out = np.empty((stop - start, padded(width)), np.float16)
        noise = generator(settings.seed, "identity", block).bit_generator.random_raw((len(out), -(-width // 8)))
        for piece, rows in output.encoded(self.weights, inputs, block, (len(out), padded(width))):
            if self.start:
                self.start.add(slice(start + piece.start, start + piece.stop), rows, width)
            unit(rows)[:, :width] += noise[piece].view(np.int8)[:, :width] * np.float32(_FIRST_NOISE / 74 / width**0.5)
            out[piece] = to_float16(rows)
        return out, 0.0

    def _engine(self, budget: Budget, tables: Tables, resident: bool, team: Team) -> Engine:
        settings, phase = self.context.settings, budget.phase
        if budget.fused and phase.trains_encoder:
            return FusedEncoderEngine(
                self.weights, settings.train, settings.seed, phase.batch_walks, phase.walk.steps, team
            )
        if budget.fused:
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
            return DeviceEngine(step, tables, slots, most_rows, depth, team)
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
