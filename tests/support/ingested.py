"""Run the ingest stage alone, and read back what it made in terms of the user's ids."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphshoal.resources import Resources
from graphshoal.settings import Inputs, Settings
from graphshoal.stages import ingest
from graphshoal.stages.context import Context
from graphshoal.storage.artifacts.graph import Graph
from graphshoal.storage.artifacts.ids import NodeIds
from graphshoal.storage.artifacts.matrix import Matrix
from graphshoal.storage.run.results import Results
from graphshoal.storage.run.store import Store

AMPLE = Resources(2**36, 2)
STARVED = Resources(1, 1)
"""No spare memory at all, so that every buffer has its least size."""


@dataclass
class Ingested:
    store: Store
    facts: dict

    @property
    def ids(self):
        ids = NodeIds.open(self.store)
        return [value for block in range(len(ids.blocks)) for value in ids.block(block).to_pylist()]

    @property
    def typed_ids(self):
        return list(zip(NodeIds.open(self.store).types(np.arange(len(self.ids))).to_pylist(), self.ids, strict=True))

    def entries(self):
        """Rows, neighbours and weights, in the stored order."""
        graph = Graph.open(self.store)
        blocks = [graph.block(block) for block in range(len(graph.blocks))]
        degrees = np.concatenate([np.diff(block.offsets) for block in blocks])
        stored = (np.concatenate([block[part] for block in blocks]) for part in (1, 2))
        return np.repeat(np.arange(len(degrees)), degrees), *stored

    @property
    def edges(self):
        ids, (rows, neighbours, weights) = self.ids, self.entries()
        weights = weights.tolist() or [1] * len(rows)
        return {(ids[a], ids[b]): weight for a, b, weight in zip(rows, neighbours, weights, strict=True) if a < b}

    def by_id(self, name):
        return dict(zip(self.ids, Matrix.open(self.store, name).read_all()[:, 0].tolist(), strict=True))

    def contents(self):
        return {name: self.store.checked(name).read_bytes() for name in self.store.names()}


def ingested(folder, edges=None, features=None, labels=None, resources=AMPLE, earlier=None, **flags):
    paths = {"edges": edges, "features": features, "labels": labels}
    paths |= {role: flags.pop(role, None) for role in ("source_features", "target_features")}
    inputs = Inputs(**{role: str(path) for role, path in paths.items() if path})
    store = Store(Path(folder), durable=False)
    context = Context(inputs, Settings(ingest=flags), resources, store, {}, Results({}), earlier=earlier)
    return Ingested(store, ingest.run(context).model_dump())
