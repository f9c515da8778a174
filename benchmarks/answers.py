"""What follows the embedding: `-k auto`, confidence, and the time and memory of the last three stages.

planted   whole runs with k left open, on separable block models
real      whole runs on public graphs: NMI with k left open beside the true k, and accuracy by confidence
scale     the stages from communities to report on a generated embedding, with no training before them
"""

import argparse
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import graphshoal
from graphshoal.pipeline import chain
from graphshoal.pipeline.cli.synth import synthesize
from graphshoal.pipeline.meter import metered
from graphshoal.resources import Resources, anonymous_bytes
from graphshoal.settings import Inputs, Settings
from graphshoal.shape import Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import Adjacency, Graph, write_block
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.artifacts.matrix import Blocks, Matrix
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.results import Results
from graphshoal.storage.run.store import Store
from markdown_rows import header, row

GRAPHS = ("cora", "citeseer", "pubmed", "photo", "physics", "blogcatalog", "arxiv-graph")
WIDTH, DEGREE = 128, 8


def planted(folder, options):
    header("planted k", "chosen k, by seed", "least NMI")
    for k in (3, 5, 10, 23, 50, 77, 100):
        found = []
        for seed in range(options.seeds):
            nodes = max(150 * k, 3000)
            made = synthesize(folder / f"{k}-{seed}", nodes, 10 * nodes, 32, k, seed=seed, within=0.8, sigma_c=1)
            files = {"edges": made.edges, "features": made.features, "labels": made.labels}
            found.append(graphshoal.run(folder / "run", **files, seed=seed, threads=options.threads).scores)
        row(k, ", ".join(str(scores["clusters"]) for scores in found), f"{min(scores['nmi'] for scores in found):.3f}")


def accuracy_by_confidence(run):
    """In each fifth of the labelled nodes, least confident first, under one matching of clusters to classes."""
    classes = Matrix.open(RunFolder.open(run.path).store("ingest"), "labels.zarr").read_all().ravel()
    clusters, confidence = (run.clusters()[name].to_numpy()[classes >= 0] for name in ("cluster", "confidence"))
    classes = classes[classes >= 0]
    table = np.zeros((max(clusters.max(), classes.max()) + 1,) * 2)
    np.add.at(table, (clusters, classes), 1)
    right = linear_sum_assignment(table, maximize=True)[1][clusters] == classes
    return [part.mean() for part in np.array_split(right[np.argsort(confidence, kind="stable")], 5)]


def real(folder, options):
    header("graph", "true k", "NMI", "chosen k, by seed", "NMI", "change", "accuracy by fifth of confidence")
    changes = []
    for graph in options.graphs:
        true, chosen, fifths = [], [], []
        for seed in range(options.seeds):
            shared = {"dataset": graph, "seed": seed, "threads": options.threads}
            run = graphshoal.run(folder / "run", **shared)
            true.append(run.scores)
            fifths.append(accuracy_by_confidence(run))
            chosen.append(graphshoal.run(folder / "run", k="auto", **shared).scores)
        with_k, without = (np.mean([scores["nmi"] for scores in runs]) for runs in (true, chosen))
        changes.append(without - with_k)
        ks = ", ".join(str(scores["clusters"]) for scores in chosen)
        rising = " ".join(f"{share:.2f}" for share in np.mean(fifths, axis=0))
        row(graph, true[0]["clusters"], f"{with_k:.3f}", ks, f"{without:.3f}", f"{changes[-1]:+.3f}", rising)
    print(f"\nMean change in NMI: {np.mean(changes):+.3f}")


def generate(stores, nodes, k):
    """Planted clusters, a tenth of them labelled. Neighbours are random, which is the worst case for the cache."""
    random, blocks = np.random.default_rng(0), Blocks(nodes, min(65536, nodes))
    centres, noise = (random.standard_normal((rows, WIDTH), np.float32) / 16 for rows in (k, blocks.block_rows))
    embeddings = Matrix.create(stores["embed"], "embeddings.zarr", blocks, WIDTH, np.float16)
    labels, labelled = Matrix.create(stores["ingest"], "labels.zarr", blocks, 1, np.int32), 0
    for block in range(len(blocks)):
        count = len(range(*blocks.span(block)))
        classes, known = random.integers(k, size=count), random.random(count) < 0.1
        embeddings.write(block, centres[classes] + noise[:count])
        labels.write(block, np.where(known, classes, -1)[:, None])
        labelled += int(known.sum())
        neighbours = random.integers(nodes, size=count * DEGREE, dtype=np.int32)
        write_block(stores["ingest"], block, Adjacency(np.arange(count + 1) * DEGREE, neighbours, np.empty(0, "f4")))
    NodeIds.numbered(stores["ingest"], blocks).save_header()
    Graph(stores["ingest"], blocks, nodes * DEGREE, False, 1.0).save_header()
    return Shape(nodes, nodes * DEGREE, columns=WIDTH // 2, labelled=labelled)


def scale(folder, options):
    names = ("ingest", "features", "embed", "communities", "cluster", "levels", "evaluate", "summary", "report")
    stores = {name: Store(folder / name) for name in names}
    shape = generate(stores, options.nodes, options.k)
    settings = Settings(cluster={"k": options.k, "sweeps": 0})
    resources = Resources.resolve(options.memory, options.threads, "cpu")
    facts = {
        "ingest": {"backend": "generated", "shape": asdict(shape)},
        "features": {"backend": "generated", "width": 0},
        "embed": {"backend": "generated"},
        "propagate": {"backend": "generated", "width": 0, "closure": 0},
        "train": {"backend": "generated", "uses_encoder": False, "loss": [], "walks_per_second": {}},
    }
    header("stage", "seconds", "CPU seconds", "planned seconds", "peak MiB", "MiB added", "MiB planned")
    for stage in chain.stages(settings)[-6:]:
        module, name = stage.module(), stage.name
        need, started, held = module.estimate(shape, settings, resources), time.process_time(), anonymous_bytes()
        with metered() as readings:
            found = module.run(
                Context(Inputs(dataset="generated"), settings, resources, stores[name], stores, Results(facts), shape)
            )
        facts[name], peak = found.model_dump() | readings, readings["peak_memory_bytes"]
        seconds = (readings["seconds"], time.process_time() - started, need.seconds)
        row(name, *(f"{s:.1f}" for s in seconds), *(b >> 20 for b in (peak, peak - held, need.ample_memory_bytes)))
    page_bytes = stores["report"].path("report.html").stat().st_size
    print(f"\nAccuracy {facts['evaluate']['scores']['accuracy']:.4f}; report.html has {page_bytes:,} bytes")


def main():
    parts = {"planted": planted, "real": real, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--nodes", type=int, default=10_000_000)
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--memory")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder), options)
        print()


if __name__ == "__main__":
    main()
