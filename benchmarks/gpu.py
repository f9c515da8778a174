"""`make bench-gpu`: check and time the GPU path in one go. Each piece prints, and appends, one line of JSON."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np

import graphshoal
from graphshoal.compute.clustering.metrics import contingency, label_scores
from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.storage.datasets import catalogue
from graphshoal.storage.run.folder import RunFolder

GRAPHS = {  # nodes, edges, features, clusters
    "peer": (500_000, 7_300_000, 128, 40),
    "products": (2_449_029, 61_859_140, 100, 47),
    "wide": (4_000_000, 58_000_000, 128, 172),
    "quarter": (28_000_000, 400_000_000, 128, 172),
}
REAL = ("cora", "citeseer", "pubmed", "photo", "physics", "blogcatalog", "arxiv-graph")
TO_CLUSTERS = ("features", "propagate", "train", "embed", "cluster")
HOST_SIDE = ("train.placement=host",)
JOINT = (*HOST_SIDE, "features.width=128", "train.joint=true", "train.encoder_steps=0", "walk.steps=4")


class Bench:
    def __init__(self, options):
        self.options, self.work, self.device = options, options.work, options.device

    def graph(self, name):
        nodes, edges, features, k = GRAPHS[name]
        sizes = (round(count * self.options.shrink) for count in (nodes, edges))
        made = synthesize(self.work / name, *sizes, features, k)
        return ["--edges", made.edges, "--features", made.features, "--labels", made.labels, "-k", str(k)]

    def command(self, graph, *settings, flags=(), cores=None):
        """The real command in a new process, and what its run folder says."""
        out = self.work / "run"
        shutil.rmtree(out, ignore_errors=True)
        command = [sys.executable, "-m", "graphshoal", "run", *self.graph(graph), "--out", out, "--device", self.device]
        command += [*flags, *(part for setting in settings for part in ("--set", setting))]
        started = time.perf_counter()
        done = subprocess.run(
            command, capture_output=True, text=True, preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores))
        )
        seconds = round(time.perf_counter() - started, 1)
        if done.returncode:
            raise RuntimeError(done.stderr[-3000:])
        folder = RunFolder.open(out)
        facts = {stage: folder.require(stage).facts for stage in folder.finished()}
        return {
            "seconds": seconds,
            "nmi": round(facts["evaluate"]["scores"]["nmi"], 4) if "evaluate" in facts else None,
            "stages": {stage: round(found["seconds"], 2) for stage, found in facts.items()},
            "host_gib": round(max(found["peak_memory_bytes"] for found in facts.values()) / 2**30, 1),
            "gpu_gb": round(facts["train"].get("gpu_peak_bytes", 0) / 1e9, 2),
            "walks_per_second": {name: round(rate) for name, rate in facts["train"]["walks_per_second"].items()},
            "train": [facts["train"]["backend"], *facts["train"]["notes"]],
        }

    def tests(self):
        command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short", "tests/pipeline/test_gpu.py"]
        done = subprocess.run(
            [*command, "tests/compute/test_trainer.py", "tests/compute/test_segsc_maths.py"],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(done.stdout[-6000:])
        return done.stdout.splitlines()[-1]

    def quality(self):
        """Mean NMI on each device, for the real graphs that are on this machine."""
        scores = {}
        for name in filter(catalogue.locate, REAL):
            for device in dict.fromkeys(("cpu", self.device)):
                runs = (
                    graphshoal.run(self.work / f"{name}-{device}", dataset=name, seed=seed, device=device, threads=4)
                    for seed in range(self.options.seeds)
                )
                scores.setdefault(name, {})[device] = round(float(np.mean([run.scores["nmi"] for run in runs])), 4)
        gaps = [abs(found["cpu"] - found[self.device]) for found in scores.values()]
        if not gaps or max(gaps) > 0.01:
            raise RuntimeError(f"NMI must be within 0.01 on the real graphs under GRAPHSHOAL_DATA: {scores}")
        return scores

    def limits(self):
        from gpu_limits import limits

        batch_walks = 64 * max(round(512 * self.options.shrink), 1)
        return limits(
            round(GRAPHS["quarter"][0] * self.options.shrink), batch_walks, len(os.sched_getaffinity(0)), self.device
        )

    def products(self):
        self.command("peer")  # so that every kernel is compiled
        return {"rows on the card": self.command("products"), "on the host": self.command("products", *HOST_SIDE)}

    def cores(self):
        """With the GPU left out, so that training counts as a CPU stage too."""
        every, flags = sorted(os.sched_getaffinity(0)), ("--device", "cpu")
        self.command("peer", flags=flags)
        few, many = (self.command("products", flags=flags, cores=cores) for cores in (every[:2], every))
        gains = {name: round(few["stages"][name] / taken, 1) for name, taken in many["stages"].items() if taken}
        return {"cores": len(every), "on two": few, "on all": many, "times faster": gains}

    def quarter(self):
        return self.command("quarter", *HOST_SIDE)

    def joint(self, graph="wide", epochs=20):
        """Θ and I together, with 128 features, 64 dimensions and walks of 4 steps."""
        return self.command(graph, *JOINT, f"train.epochs={epochs}", flags=("--until", "train"))

    def peer(self):
        """PyAGC at its settings for papers100M, for `--peer-seconds`. Its times leave out k-means; ours do not."""
        from dataclasses import replace

        import peers

        self.command("peer")  # makes the graph, and compiles our kernels
        edges, features, labels = (
            np.load(self.work / "peer" / f"{name}.npy") for name in ("edges", "features", "labels")
        )
        edges = (edges if len(edges) == 2 else edges.T).astype(np.int64)
        k, scored, curve = GRAPHS["peer"][3], np.arange(min(len(labels), 100_000)), []

        def score(training):
            clusters = peers.kmeans(training.embed(scored).to(self.device), k)
            nmi = label_scores(contingency(labels[scored].astype(np.int32), clusters.astype(np.int32), k))["nmi"]
            curve.append((round(training.setup_seconds + training.train_seconds, 1), round(nmi, 4)))
            return training.train_seconds >= self.options.peer_seconds * self.options.shrink

        recipe = replace(peers.S3GC["papers100m"], epochs=1000)
        training = peers.train_s3gc(
            features, np.hstack([edges, edges[::-1]]), recipe, device=self.device, callback=score, every=8
        )
        ours = {}
        for name, settings in {"default": HOST_SIDE, "1 epoch": (*HOST_SIDE, "train.epochs=1")}.items():
            shutil.rmtree(self.work / "run", ignore_errors=True)
            files = {name: self.work / "peer" / f"{name}.npy" for name in ("edges", "features", "labels")}
            chosen = dict(setting.split("=") for setting in settings)
            run = graphshoal.run(self.work / "run", **files, k=k, settings=chosen, device=self.device)
            seconds = {stage: RunFolder.open(run.path).require(stage).facts["seconds"] for stage in TO_CLUSTERS}
            ours[name] = seconds | {"nmi": round(run.scores["nmi"], 4)}
        return {
            "peer walks_per_second": round(10 * training.nodes_seen / training.train_seconds),
            "peer seconds and NMI, every 8 minibatches": curve,
            "ours": ours,
            "ours, joint": self.joint("peer", 40),
        }


PIECES = ("tests", "quality", "limits", "products", "joint", "peer", "cores", "quarter")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pieces", nargs="+", choices=PIECES, default=PIECES)
    parser.add_argument("--work", type=Path, default=Path("runs/bench"), help="where graphs and runs lie meanwhile")
    parser.add_argument("--results", type=Path, default=Path("runs/bench/gpu.jsonl"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peer-seconds", type=float, default=120)
    parser.add_argument("--shrink", type=float, default=1.0, help="a share of each size, for a trial")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"), help="cpu is for a trial of this script")
    options = parser.parse_args()
    for folder in (options.work, options.results.parent):
        folder.mkdir(parents=True, exist_ok=True)
    options.work = Path(tempfile.mkdtemp(dir=options.work))
    bench, failed = Bench(options), False
    try:
        for piece in options.pieces:
            started = time.perf_counter()
            try:
                found = getattr(bench, piece)()
            except Exception:  # the card is scarce, so the other pieces still run
                traceback.print_exc()
                failed = True
                continue
            line = json.dumps({"piece": piece, "took": round(time.perf_counter() - started), "found": found})
            print(line, flush=True)
            with options.results.open("a") as file:
                print(line, file=file)
    finally:
        shutil.rmtree(options.work)
    sys.exit(failed)


if __name__ == "__main__":
    main()
