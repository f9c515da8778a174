"""Each stage's share of CPU time that falls on the main thread, with more threads than this machine may have cores.

The main thread also takes its turn in shared kernels, so the share of work that is truly serial is a little lower.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import graphshoal
from graphshoal.pipeline import runner
from graphshoal.pipeline.cli.synth import synthesize, synthesize_nested
from markdown_rows import header, row


def measure(out, inputs, **options):
    """For each stage, the CPU seconds of the process and of the main thread."""
    seconds, execute = {}, runner._execute

    def timed(state, stage, *others):
        before = np.array([time.process_time(), time.thread_time()])
        execute(state, stage, *others)
        seconds[stage.name] = [time.process_time(), time.thread_time()] - before

    with patch.object(runner, "_execute", timed):
        graphshoal.run(out, edges=inputs.edges, features=inputs.features, **options)
    return seconds | {"all": sum(seconds.values())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000_000)
    parser.add_argument("--threads", type=int, default=32)
    options, found = parser.parse_args(), []
    for make, extra, k in (synthesize, (32, 20), 20), (synthesize_nested, (32,), "auto"):
        for nodes in 300_000, options.nodes:  # the first run compiles the kernels
            with tempfile.TemporaryDirectory() as folder:
                inputs = make(Path(folder, "input"), nodes, 8 * nodes, *extra)
                seconds = measure(Path(folder, "run"), inputs, k=k, threads=options.threads)
        found.append(seconds)
    header("CPU seconds; main thread's %", "flat, k=20", "nested")
    for stage in found[0]:
        row(stage, *(f"{each[stage][0]:.1f}; {100 * each[stage][1] / each[stage][0]:.0f}" for each in found))


if __name__ == "__main__":
    main()
