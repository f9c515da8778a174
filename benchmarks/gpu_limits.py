"""What bounds training with I on the host: each part of a step alone, then all of them overlapped."""

import time

import numpy as np
import torch

from graphshoal.compute.kernels.float16 import bits
from graphshoal.compute.kernels.simd import aligned
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.s3gc.batches import batches
from graphshoal.compute.s3gc.engines import HostEngine
from graphshoal.compute.s3gc.rows import Tables, gather
from graphshoal.compute.s3gc.step import Step, torch_threads
from graphshoal.compute.s3gc.weights import first_weights
from graphshoal.settings.s3gc import Train
from graphshoal.stages.train.budget import GPU_DEPTH

FEATURES, DIMENSIONS, LENGTH, BATCHES = 128, 64, 5, 64


def limits(nodes, batch_walks, threads, device):
    """Walks a second, on uniformly random rows of tables far beyond the cache."""
    random = np.random.default_rng(0)
    tables = Tables(*(aligned(nodes, width, "f2") for width in (2 * FEATURES, DIMENSIONS)), np.ones(nodes, "f4"))
    walks = random.integers(nodes, size=(BATCHES * batch_walks, LENGTH), dtype=np.int32)
    step = Step(first_weights(FEATURES, DIMENSIONS, (1, 1), random), Train(), 0, torch.device(device))

    def rate(work):
        for _ in range(2):  # the first pass warms up
            started = time.perf_counter()
            work()
            if device == "cuda":
                torch.cuda.synchronize()
            seconds = time.perf_counter() - started
        return round(BATCHES * batch_walks / seconds)

    with Team(threads) as team, torch_threads(1):
        for table in (tables.inputs, tables.identity):
            pattern = random.normal(0, 0.1, (4096, table.shape[1])).astype("f2")
            team.each(
                lambda part, rows=pattern: np.copyto(part, rows[: len(part)]), np.split(table, range(4096, nodes, 4096))
            )
        engine = HostEngine(step, tables, (batch_walks, LENGTH), batch_walks * LENGTH, GPU_DEPTH, team)
        channel, made = engine.channels[0], list(batches(walks, batch_walks, team))

        def gather_all(start, stop):
            """Each thread takes whole minibatches and never waits for another."""
            for batch in made[start:stop]:
                for name in ("inputs", "identity"):
                    gather(0, len(batch.rows), batch.rows, bits(getattr(tables, name)), own[start][name])

        own = {
            BATCHES * part // threads: {name: np.ones_like(channel.arrays[name]) for name in ("inputs", "identity")}
            for part in range(threads)
        }

        def copy_in():
            for _ in made:
                for name in channel.sent:
                    channel.device[name].copy_(channel.host[name], non_blocking=True)

        return {
            "overlapped": rate(lambda: list(engine.train(tables, walks))),
            "host gather": rate(lambda: team.split(gather_all, BATCHES)),
            "PCIe to the card": rate(copy_in),
            "the card's step": rate(lambda: [channel.work() for _ in made]),
            "deduplication": rate(lambda: list(batches(walks, batch_walks, team))),
            "write-back": rate(lambda: [engine.finish(tables, batch, 0) for batch in made]),
            "gather and launch": rate(lambda: [engine.launch(tables, batch, 0) for batch in made]),
        }
