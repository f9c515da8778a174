"""The block stages on one and on two Dask workers of one thread each, on loopback.

    python benchmarks/workers.py --edges 100e6 --folder /big/disk

The graph is that of floors.py. A small run first loads the code on every worker. Training stays on the client, so it
is left out of the times. Beside each stage's seconds stand the CPU seconds of the client, with the scheduler, and of
each worker: what remains of the seconds is a worker's idle time.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

from distributed import Client, LocalCluster

from graphshoal.pipeline import runner
from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Job, Settings
from markdown_rows import header, row

STAGES = ("ingest", "features", "propagate", "embed")
DEGREE, WIDTH, K = 55, 64, 100
WARM_UP_NODES, WARM_UP_EDGES = 140_000, 600_000


def generated(folder, nodes, edges):
    made = synthesize(folder, nodes, edges, WIDTH, K)
    settings = Settings(cluster={"k": K}, train={"epochs": 1})
    return Job(inputs=Inputs(edges=str(made.edges), features=str(made.features)), settings=settings)


def timed(job, root, client, resources):
    """For each stage its seconds, and the CPU seconds of this process and of each worker."""

    def clocks():
        return time.process_time(), *client.run(time.process_time).values()

    found = {}
    with tempfile.TemporaryDirectory(dir=root) as folder:
        for earlier, stage in zip(("fetch", None, None, "train"), STAGES, strict=True):
            if earlier:
                runner.run(Path(folder), job, resources, until=earlier)
            before = clocks()
            state = runner.run(Path(folder), job, resources, until=stage)
            cpu = [after - start for start, after in zip(before, clocks(), strict=True)]
            found[stage] = state.require(stage).facts["seconds"], *cpu
    return found | {"all": tuple(map(sum, zip(*found.values(), strict=True)))}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edges", type=float, default=10e6)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--memory", default="4GiB", help="of the client, and of each worker")
    parser.add_argument("--folder", type=Path, help="where the files go; the system's temporary folder by default")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as root:
        small = generated(Path(root, "small"), WARM_UP_NODES, WARM_UP_EDGES)
        job, first = generated(Path(root, "large"), int(2 * args.edges / DEGREE), int(args.edges)), None
        header("workers", "stage", "seconds", "gain", "the client's CPU", "each worker's CPU")
        for count in args.workers:
            options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
            with (
                LocalCluster(n_workers=count, threads_per_worker=1, memory_limit=args.memory, **options) as cluster,
                Client(cluster, set_as_default=False) as client,
            ):
                resources = Resources.resolve(args.memory, device="cpu", scheduler=cluster.scheduler_address)
                timed(small, root, client, resources)
                found = timed(job, root, client, resources)
            first = first or found
            for stage, (seconds, own, *workers) in found.items():
                row(count, stage, seconds, first[stage][0] / seconds, own, ", ".join(f"{cpu:.2f}" for cpu in workers))


if __name__ == "__main__":
    main()
