"""A run that starts from a given embedding, for the tests of the stages that follow it."""

from dataclasses import asdict

import numpy as np
import pyarrow as pa
from scipy import sparse

from graphshoal.pipeline import chain
from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Settings
from graphshoal.shape import Shape
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import Adjacency, Graph, write_block
from graphshoal.storage.artifacts.ids import NodeIds, write_ids
from graphshoal.storage.artifacts.matrix import Blocks, Matrix
from graphshoal.storage.run.results import Results
from graphshoal.storage.run.store import Store


def blobs(sizes, width=16, noise=0.3, seed=0):
    """Shuffled rows of unit length around one centre for each size, and their labels."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = random.normal(size=(len(sizes), width))[labels] + noise * random.normal(size=(len(labels), width))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32), labels


def planted_graph(labels, degree=8, inside=0.8, weighted=False, seed=0):
    random, n = np.random.default_rng(seed), len(labels)
    order, sizes = np.argsort(labels), np.bincount(labels)
    sources = random.integers(n, size=n * degree // 2)
    mates = order[(np.cumsum(sizes) - sizes)[labels[sources]] + random.integers(sizes[labels[sources]])]
    targets = np.where(random.random(len(sources)) < inside, mates, random.integers(n, size=len(sources)))
    weights = random.uniform(0.1, 4, len(sources)) * (sources != targets)
    graph = sparse.csr_array((weights, (sources, targets)), shape=(n, n))
    graph = graph + graph.T
    return (graph if weighted else graph > 0).astype(np.float32).sorted_indices()


class Embedded:
    def __init__(self, folder, rows, graph=None, labels=None, ids=None, block_rows=65536):
        self.folder, self.block_rows = folder, block_rows
        self.blocks = blocks = Blocks(len(rows), min(block_rows, len(rows)))
        spans = [slice(*blocks.span(block)) for block in range(len(blocks))]
        ingest, weighted = self.store("ingest"), graph is not None and bool((graph.data != 1).any())
        self._save("embed", "embeddings.zarr", rows, np.float16)
        if labels is not None:
            self._save("ingest", "labels.zarr", labels[:, None], np.int32)
        NodeIds(ingest, blocks, pa.string() if ids else pa.int64(), stored=bool(ids)).save_header()
        for block, span in enumerate(spans):
            if ids:
                write_ids(ingest, block, pa.array(ids[span]))
            if graph is not None:
                part = graph[span]
                weights = part.data if weighted else part.data[:0]
                write_block(ingest, block, Adjacency(part.indptr.astype("i8"), part.indices.astype("i4"), weights))
        if graph is not None:
            Graph(ingest, blocks, graph.nnz, weighted, float(graph.data.mean())).save_header()
        labelled = 0 if labels is None else int((labels >= 0).sum())
        self.shape = Shape(len(rows), 0 if graph is None else graph.nnz, weighted, labelled=labelled)
        self.facts = {"ingest": {"shape": asdict(self.shape), "backend": "given", **_READINGS}}
        self.facts["features"], self.facts["embed"] = {"backend": "given", "width": 0}, {"backend": "given"}
        self.facts["propagate"] = {"backend": "given", "width": 0, "closure": 0.0}
        self.facts["train"] = {"backend": "given", "uses_encoder": False, "loss": [], "walks_per_second": {}}

    def store(self, name):
        return Store(self.folder / name, durable=False)

    def context(self, name, threads=1, seed=0, **cluster):
        settings = Settings(seed=seed, cluster=cluster, ingest={"block_rows": self.block_rows})
        stage = next(stage for stage in chain.stages(settings) if stage.name == name)
        stores = {needed: self.store(needed) for needed in stage.needs}
        resources = Resources(8 * 2**30, threads, "cpu")
        return stage.module(), Context(
            Inputs(edges="edges.csv"), settings, resources, self.store(name), stores, Results(self.facts), self.shape
        )

    def run(self, *names, **options):
        """Run stages, and return the facts of the last."""
        if "cluster" in names and self.shape.entries and "communities" not in {*names, *self.facts}:
            names = "communities", *names
        for name in names:
            module, context = self.context(name, **options)
            self.facts[name] = module.run(context).model_dump(mode="json") | _READINGS
        return self.facts[names[-1]]

    def read(self, stage, name):
        return Matrix.open(self.store(stage), name).read_all().squeeze()

    def _save(self, stage, name, rows, dtype):
        matrix = Matrix.create(self.store(stage), name, self.blocks, rows.shape[1], dtype)
        for block in range(len(self.blocks)):
            matrix.write(block, rows[slice(*self.blocks.span(block))])


_READINGS = {"seconds": 1.0, "peak_memory_bytes": 2**20}
