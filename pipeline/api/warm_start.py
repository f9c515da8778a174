"""What an estimator with `warm_start` keeps of one fit for the next: the run's own files, in memory."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphshoal.errors import InputError
from graphshoal.pipeline import chain, updates
from graphshoal.pipeline.api.alignment import Nodes
from graphshoal.pipeline.api.held_inputs import HeldInputs
from graphshoal.settings import Settings
from graphshoal.storage.artifacts.handles import FEATURES
from graphshoal.storage.artifacts.ids import NODE_IDS, write_ids
from graphshoal.storage.run.folder import RunFolder
from graphshoal.storage.run.predecessor import digest


@dataclass(frozen=True)
class HeldRun:
    files: dict[Path, bytes]
    ids: list[pa.Array]
    """Of each kind of node."""

    @classmethod
    def of(cls, run: RunFolder, given: HeldInputs) -> "HeldRun":
        stages = chain.stages(run.job.settings)
        unread = {artifact.name for stage in stages for artifact in stage.intermediates} - {FEATURES.name}
        names = (path.relative_to(run.root) for path in run.root.rglob("*") if path.is_file())
        return cls(
            {name: (run.root / name).read_bytes() for name in names if unread.isdisjoint(name.parts)},
            _by_side(given),
        )

    def restored(self, root: Path, given: HeldInputs, settings: Settings) -> Settings:
        """Write the run folder, and return the settings of an update from it.

        The pipeline knows an estimator's nodes by their places, so each gets its place in `given` as its id.
        """
        if len(present := _by_side(given)) != len(self.ids):
            raise InputError("Only one of this fit and the last has two kinds of node, so warm_start cannot be used.")
        places = np.concatenate([Nodes(len(new), new).find(old) for old, new in zip(self.ids, present, strict=True)])
        if places.max() < 0:
            raise InputError("No node was in the last fit, so warm_start has nothing to start from.")
        for name, content in self.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        ids = NODE_IDS.open(run := RunFolder.open(root))
        ids = replace(ids, store=replace(ids.store, durable=False), type=pa.int64(), stored=True)
        ids.store.remove(NODE_IDS.name)
        for block in range(len(ids.blocks)):
            write_ids(ids.store, block, pa.array(places[slice(*ids.blocks.span(block))].astype(np.int64)))
        ids.save_header()
        update = settings.update.model_copy(update={"earlier": str(root), "digest": digest(run)})
        updates.require_same_model(settings := settings.model_copy(update={"update": update}))
        return settings


def _by_side(given: HeldInputs) -> list[pa.Array]:
    ids, sides = given.nodes.names(), given.sides
    return [ids.filter(sides.is_target == side) for side in (False, True)] if sides else [ids]
