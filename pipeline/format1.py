"""What went into the fingerprints of the first run folders. Users hold such folders, so nothing here ever changes,
not even when a setting is removed or a stage comes to need another."""

from typing import Any, NamedTuple

from graphshoal.settings import Settings

# fmt: off
DEFAULTS: dict[str, Any] = {
    "method": "s3gc",
    "seed": 0,
    "ingest": {"id_column": None, "source_column": None, "target_column": None, "weight_column": None,
               "label_column": None, "block_rows": 65536},
    "features": {"width": None, "scaling": "auto", "unit_rows": None, "sample_rows": 50000, "ignore": [],
                 "categories": [], "text": [], "day_first": None},
    "propagate": {"hops": "auto", "weights": None, "normalise": "walk", "self_loops": True},
    "walk": {"steps": "auto", "p": 1.0, "q": 1.0, "restart": 0.0},
    "train": {"dimensions": 64, "use_features": "auto", "encoder_steps": 100, "encoder_batch_walks": 256,
              "epochs": "auto", "joint": False, "batch_walks": "auto", "loss": "log", "temperature": 0.5,
              "group_walks": 64, "encoder_rate": 0.005, "identity_rate": 0.3, "dropout": 0.6, "placement": "auto",
              "gpu_batch_limit": 32768, "checkpoint_seconds": 90.0},
    "embed": {"smoothing_hops": "auto", "keep_features": True},
    "landmarks": {"count": 1000, "choice": "kmeans", "neighbours": 5, "hops": None},
    "autoencode": {"linear": False, "width": None, "layers": 3, "activation": "sigmoid", "steps": 200,
                   "learning_rate": 0.01, "sparsity": 0.05, "sparsity_weight": 0.1, "weight_decay": 0.0001,
                   "orthogonality": 0.01, "noise": 0.5},
    "cluster": {"k": "auto", "restarts": 10, "sample_rows": None, "sweeps": None},
}
# fmt: on


class Hashed(NamedTuple):
    """The stages, the sections and the continued settings in one stage's fingerprint."""

    needs: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    continues: tuple[str, ...] = ()


def stages(settings: Settings) -> dict[str, Hashed]:
    both = {
        "ingest": Hashed((), ("ingest",)),
        "features": Hashed(("ingest",), ("features", "method", "seed")),
        "evaluate": Hashed(("ingest", "embed", "cluster")),
        "report": Hashed(("ingest", "features", "embed", "cluster", "evaluate")),
    }
    if settings.method == "segsc":
        autoencode = ("autoencode", "seed") if settings.autoencode.width else ("autoencode", "cluster", "seed")
        return both | {
            "landmarks": Hashed(("ingest", "features"), ("landmarks", "propagate", "seed")),
            "autoencode": Hashed(("landmarks",), autoencode),
            "embed": Hashed(("landmarks", "autoencode")),
            "cluster": Hashed(("ingest", "embed"), ("cluster", "seed")),
        }
    continues = ("train.epochs", "train.placement", "train.gpu_batch_limit", "train.checkpoint_seconds")
    return both | {
        "propagate": Hashed(("ingest", "features"), ("propagate",)),
        "train": Hashed(("ingest", "propagate"), ("walk", "train", "seed"), continues),
        "embed": Hashed(("ingest", "propagate", "train"), ("embed",)),
        "cluster": Hashed(("ingest", "features", "propagate", "embed"), ("cluster", "seed")),
    }
