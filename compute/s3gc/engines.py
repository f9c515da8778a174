"""Feed minibatches to a torch step, from rows that stay on the host or on the device.

A minibatch travels in a channel: staging buffers on the host, their copies on the device and, on a GPU, a CUDA
graph of the whole step. Copies in, compute and copies out use three streams, so channels overlap.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphshoal.compute.kernels.float16 import bits
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.s3gc.batches import Batch, batches
from graphshoal.compute.s3gc.rows import TINY, Tables, descend, gather
from graphshoal.compute.s3gc.step import Step

Buffers = dict[str, Tensor]
Shapes = dict[str, tuple[tuple[int, ...], torch.dtype]]


class _Channel:
    """On a CPU nothing is copied, and `start` does the work at once."""

    def __init__(self, sent: Shapes, returned: Shapes, device: torch.device) -> None:
        self.sent, self.returned = list(sent), list(returned)
        self.on_gpu = device.type == "cuda"
        self.host = {
            name: torch.zeros(shape, dtype=dtype, pin_memory=self.on_gpu)
            for name, (shape, dtype) in (sent | returned).items()
        }
        self.device = {name: buffer.to(device) for name, buffer in self.host.items()}
        self.arrays = {name: bits(buffer.numpy()) for name, buffer in self.host.items()}

    def bind(self, work: Callable[[Buffers], None], streams: list[torch.cuda.Stream], pool: Any) -> None:
        self.work: Callable[[], None] = partial(work, self.device)
        self.streams = streams
        if self.on_gpu:
            self.done, graph = torch.cuda.Event(blocking=True), torch.cuda.CUDAGraph()
            with torch.cuda.stream(streams[1]):
                self.work()  # libraries set themselves up on first use, which a capture does not allow
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    self.work()
                finally:
                    graph.capture_end()
            self.work = graph.replay

    def start(self) -> None:
        if not self.on_gpu:
            self.work()
            return
        inward, compute, outward = self.streams
        with torch.cuda.stream(inward):
            for name in self.sent:
                self.device[name].copy_(self.host[name], non_blocking=True)
        compute.wait_stream(inward)
        with torch.cuda.stream(compute):
            self.work()
        outward.wait_stream(compute)
        with torch.cuda.stream(outward):
            for name in self.returned:
                self.host[name].copy_(self.device[name], non_blocking=True)
            self.done.record()

    def wait(self) -> float:
        if self.on_gpu:
            self.done.synchronize()
        return float(self.arrays["loss"])


class _Engine(ABC):
    def __init__(self, step: Step, depth: int, team: Team, sent: Shapes, returned: Shapes) -> None:
        """`depth` minibatches may be under way when the next is gathered: the bound on the staleness of I."""
        self.step, self.depth, self.team, self.batch_walks = step, depth, team, sent["slots"][0][0]
        self.channels = [
            _Channel(sent, returned | {"loss": ((), torch.float32)}, step.device) for _ in range(depth + 1)
        ]
        self.where = torch.cuda.get_device_name(step.device) if self.channels[0].on_gpu else "the CPU"

    @abstractmethod
    def launch(self, tables: Tables, batch: Batch, channel: int) -> None:
        """Gather the rows and start the step."""

    @abstractmethod
    def finish(self, tables: Tables, batch: Batch, channel: int) -> float:
        """Wait for the step, write I back and return the loss."""

    def train(self, tables: Tables, walks: NDArray[np.int32]) -> Iterator[float]:
        """One thread gathers and writes back in turn, on all cores, while the device works on the minibatches between.

        So nothing races, and a write-back adds to the current row: a stale gradient loses no other update.
        """
        under_way: deque[tuple[Batch, int]] = deque()
        for number, batch in enumerate(batches(walks, self.batch_walks, self.team)):
            under_way.append((batch, number % len(self.channels)))
            self.launch(tables, *under_way[-1])
            if len(under_way) > self.depth:
                yield self.finish(tables, *under_way.popleft())
        while under_way:
            yield self.finish(tables, *under_way.popleft())

    def flush(self, tables: Tables) -> dict[str, NDArray[Any]]:
        return self.step.weights()

    def bind(self, work: Callable[[Buffers], None]) -> None:
        if not self.channels[0].on_gpu:
            for channel in self.channels:
                channel.bind(work, [], None)
            return
        before = {name: values.clone() for name, values in self.step.state.items()}
        streams, pool = [torch.cuda.Stream() for _ in range(3)], torch.cuda.graph_pool_handle()
        torch.cuda.synchronize()
        for channel in self.channels:
            channel.bind(work, streams, pool)
        torch.cuda.synchronize()
        for name, values in before.items():  # the trial steps do not count
            self.step.state[name].copy_(values)
        torch.cuda.synchronize()


class HostEngine(_Engine):
    """The rows stay on the host, which gathers them and applies the gradient of I. Both travel as float16."""

    def __init__(self, step: Step, tables: Tables, slots: tuple[int, int], most_rows: int, depth: int, team: Team):
        half, identity = torch.float16, (most_rows, tables.identity.shape[1])
        sent: Shapes = {
            "inputs": ((most_rows, tables.inputs.shape[1]), half),
            "identity": (identity, half),
            "slots": (slots, torch.int32),
        }
        super().__init__(step, depth, team, sent, {"gradient": (identity, half)})
        self.backend = f"torch on {self.where}, rows on the host"
        self.bind(partial(self._work, step))

    @staticmethod
    def _work(step: Step, buffers: Buffers) -> None:
        # A GPU needs static shapes, and works on the unused rows too; no walk refers to them.
        used = slice(None if step.device.type == "cuda" else int(buffers["slots"].max()) + 1)
        loss, gradient = step(buffers["inputs"][used], buffers["identity"][used], buffers["slots"])
        buffers["loss"].copy_(loss)
        buffers["gradient"][used].copy_(gradient.clamp(-6e4, 6e4))

    def launch(self, tables: Tables, batch: Batch, channel: int) -> None:
        staging = self.channels[channel].arrays

        def collect(start: int, stop: int) -> None:
            gather(start, stop, batch.rows, bits(tables.inputs), staging["inputs"])
            gather(start, stop, batch.rows, bits(tables.identity), staging["identity"])

        self.team.split(collect, len(batch.rows), least=8192)
        staging["slots"][:] = batch.slots
        self.channels[channel].start()

    def finish(self, tables: Tables, batch: Batch, channel: int) -> float:
        loss = self.channels[channel].wait()
        if tables.identity.shape[1]:
            self.team.split(
                descend, len(batch.rows), batch.rows, self.channels[channel].arrays["gradient"],
                bits(tables.identity), tables.accumulator, self.step.settings.identity_rate, least=8192,
            )  # fmt: skip
        return loss


class DeviceEngine(_Engine):
    """The rows stay on the device, and only their numbers travel. No row is ever stale."""

    def __init__(self, step: Step, tables: Tables, slots: tuple[int, int], most_rows: int, depth: int, team: Team):
        super().__init__(step, depth, team, {"rows": ((most_rows,), torch.int32), "slots": (slots, torch.int32)}, {})
        self.backend = f"torch on {self.where}, rows on the device"
        self.tables: Buffers = {}
        for name, values in vars(tables).items():
            host = torch.from_numpy(values)
            self.tables[name] = host.new_zeros((len(host) + most_rows, *host.shape[1:]), device=step.device)
            self.tables[name][: len(host)].copy_(host)
        # The unused slots of a minibatch go to spare rows at the end, one each, so that no two writes collide.
        self.spare = np.arange(len(tables.identity), len(tables.identity) + most_rows, dtype=np.int32)
        for channel in self.channels:
            channel.device["rows"].copy_(torch.from_numpy(self.spare))
        self.bind(partial(self._work, step, self.tables))

    @staticmethod
    def _work(step: Step, tables: Buffers, buffers: Buffers) -> None:
        rows = buffers["rows"].long()
        identity = tables["identity"][rows]
        loss, gradient = step(tables["inputs"][rows], identity, buffers["slots"])
        buffers["loss"].copy_(loss)
        if identity.shape[1]:
            accumulator = tables["accumulator"][rows] + gradient.square().sum(1)
            move = step.settings.identity_rate * (accumulator + TINY).rsqrt()
            tables["accumulator"].index_copy_(0, rows, accumulator)
            tables["identity"].index_copy_(0, rows, (identity - move[:, None] * gradient).half())

    def launch(self, tables: Tables, batch: Batch, channel: int) -> None:
        staging, used = self.channels[channel].arrays, len(batch.rows)
        staging["rows"][:used], staging["rows"][used:] = batch.rows, self.spare[used:]
        staging["slots"][:] = batch.slots
        self.channels[channel].start()

    def finish(self, tables: Tables, batch: Batch, channel: int) -> float:
        return self.channels[channel].wait()

    def flush(self, tables: Tables) -> dict[str, NDArray[Any]]:
        for name in ("identity", "accumulator"):
            host = torch.from_numpy(getattr(tables, name))
            host.copy_(self.tables[name][: len(host)])
        return super().flush(tables)
