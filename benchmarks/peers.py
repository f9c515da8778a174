"""PyAGC's S3GC, SSGC, MS2CAG and NS4GC, at the settings of its `benchmark/*/train.conf.yaml`.

The models, losses and k-means are PyAGC's own. Where pyg-lib is missing, its S3GC borrows a Numba walker.
"""

# ruff: noqa: E402
import copy
import math
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numba
import numpy as np
import torch

sys.modules["outdated"] = None  # or importing PyAGC has ogb ask PyPI for its newest version
warnings.filterwarnings("ignore", "Sparse (invariant|CSR)")

from pyagc.clusters import KMeansClusterHead
from pyagc.encoders import create_tuned_gnn
from pyagc.models import MS2CAG, NS4GC, SSGC
from pyagc.models import s3gc as pyagc_s3gc
from pyagc.transforms import GSSLTransform
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor

BORROWS_WALKER = not pyagc_s3gc.WITH_PYG_LIB


@dataclass(frozen=True)
class Recipe:
    epochs: int
    walk_nodes: int
    hops: int
    batch: int | None = None
    """None for all nodes at once."""
    width: int = 256
    scale: str = "small"
    """With "large", the features and I stay on the host."""


S3GC = {
    "cora": Recipe(200, 3, 3),
    "photo": Recipe(200, 5, 2),
    "physics": Recipe(50, 5, 2),
    "arxiv": Recipe(20, 5, 3, 256, scale="medium"),
    "products": Recipe(20, 5, 2, 16_384, scale="medium"),
    "papers100m": Recipe(1, 5, 2, 32_768, 64, "large"),
}
SSGC_HOPS = {"cora": 12, "photo": 12, "physics": 20}
MS2CAG_OPTIONS = {
    "cora": {"T": 16, "alpha": 1.2, "tau": 100},
    "photo": {"T": 4, "alpha": 1.5, "tau": 50},
    "physics": {"T": 50, "alpha": 1.2, "tau": 50},
}
NS4GC_DROPS = {"cora": (0.2, 0.3), "photo": (0.0, 0.8)}
"""The shares of features and of edges that a view drops."""


@numba.njit(parallel=True, cache=True)
def _walks(offsets, neighbours, starts, uniforms):
    walks = np.empty((len(starts), uniforms.shape[1] + 1), np.int64)
    for walker in numba.prange(len(starts)):
        node = starts[walker]
        walks[walker, 0] = node
        for step in range(uniforms.shape[1]):
            degree = offsets[node + 1] - offsets[node]
            if degree > 0:
                node = neighbours[offsets[node] + int(np.float64(uniforms[walker, step]) * degree)]
            walks[walker, step + 1] = node
    return walks


if BORROWS_WALKER:

    @torch.library.custom_op("pyg::random_walk", mutates_args=())
    def _random_walk(
        offsets: torch.Tensor, neighbours: torch.Tensor, starts: torch.Tensor, steps: int, p: float, q: float
    ) -> torch.Tensor:
        assert p == q == 1
        uniforms = torch.rand(len(starts), steps).numpy()
        return torch.from_numpy(_walks(offsets.numpy(), neighbours.numpy(), starts.numpy(), uniforms))

    pyagc_s3gc.WITH_PYG_LIB = True


@dataclass
class Training:
    """PyAGC's S3GC so far. The seconds leave out what the callback took."""

    model: torch.nn.Module
    setup_seconds: float
    """Propagation, and building the model."""
    train_seconds: float = 0.0
    batches: int = 0
    nodes_seen: int = 0

    @property
    def epochs(self):
        return self.nodes_seen / self.model.num_nodes

    @torch.no_grad()
    def embed(self, nodes=None):
        """Unit rows on the model's device, for all nodes or for some."""
        nodes = torch.arange(self.model.num_nodes) if nodes is None else torch.as_tensor(nodes)
        return torch.cat([self.model.embed(part) for part in nodes.split(2**20)])


def train_s3gc(
    x, edge_index, recipe: Recipe, *, device="cpu", seed=0,
    callback: Callable[[Training], bool | None] | None = None, every: int | None = None,
) -> Training:  # fmt: skip
    """`x` is float32 and `edge_index` int64 (2, entries) with both directions, on the host.

    The callback runs after each epoch, or after `every` batches, and stops the training by returning True.
    """
    torch.manual_seed(seed)
    started, on_host = time.perf_counter(), recipe.scale == "large"
    x, edge_index = torch.as_tensor(x), torch.as_tensor(edge_index)
    propagated = pyagc_s3gc.precompute_features(x, edge_index, len(x), k_hop=recipe.hops, alpha=0.2, verbose=False)
    model = pyagc_s3gc.S3GC(
        edge_index, len(x), x.shape[1], recipe.width, recipe.walk_nodes, recipe.walk_nodes,
        walks_per_node=10, scale=recipe.scale, keep_embeddings_on_cpu=on_host,
    )  # fmt: skip
    model.encoder.to(device)
    model.set_precomputed_features(*propagated, keep_on_cpu=on_host)
    optimiser = torch.optim.Adam(model.encoder.parameters(), lr=0.01)
    if on_host:
        rows = torch.optim.SparseAdam(model.iden_embedding.parameters(), lr=0.01)
        optimiser = pyagc_s3gc.CompositeOptimizer(sparse=rows, dense=optimiser)
    loader = model.loader(batch_size=recipe.batch or len(x), shuffle=True)
    training, stopped = Training(model, time.perf_counter() - started), False

    def watched():
        """PyAGC's loop asks for the next batch only after it has waited for the last one's loss."""
        nonlocal stopped
        resumed = time.perf_counter()
        for walks, negatives in loader:
            yield walks, negatives
            training.train_seconds += time.perf_counter() - resumed
            training.batches += 1
            training.nodes_seen += len(walks) // model.walks_per_node
            if callback and training.batches % (every or len(loader)) == 0 and callback(training):
                stopped = True
                return
            resumed = time.perf_counter()

    def epoch(number):
        return None if stopped else model.train_epoch(watched(), optimiser, number, verbose=False)

    _fit(model, epoch, recipe.epochs, patience=20, keeps_best=recipe.scale == "small" and not callback)
    return training


def _fit(model, epoch, epochs, patience, keeps_best=True):
    """PyAGC's schedule: stop when the loss has not fallen for `patience` epochs, and go back to its lowest."""
    lowest, lowest_at, state = math.inf, 0, None
    for number in range(1, epochs + 1):
        if (loss := epoch(number)) is None:
            break
        if loss < lowest:
            lowest, lowest_at, state = loss, number, copy.deepcopy(model.state_dict()) if keeps_best else None
        if number - lowest_at >= patience:
            break
    if state:
        model.load_state_dict(state)


def kmeans(embedding, k, seed=0):
    head = KMeansClusterHead(k, backend="torch", n_init=10, max_iter=300, random_state=seed)
    return head.fit_predict(torch.nn.functional.normalize(embedding)).cpu().numpy()


def _tensors(problem):
    """As PyAGC's loader gives them: dense rows that sum to 1, which PyG first makes binary for two data sets."""
    x = torch.from_numpy(problem.features.toarray())
    if problem.name in ("photo", "physics"):
        x.sign_()
    x /= x.sum(dim=1, keepdim=True).clamp(min=1)
    return x, torch.from_numpy(np.stack(problem.graph.nonzero()).astype(np.int64))


def _published(settings, problem):
    """PyAGC has no settings for three of the graphs. They take those of the one that is most like them."""
    return settings[{"citeseer": "cora", "pubmed": "cora", "blogcatalog": "photo"}.get(problem.name, problem.name)]


def s3gc(problem, seed, epochs=None):
    recipe = _published(S3GC, problem)
    recipe = replace(recipe, epochs=epochs or recipe.epochs)
    return kmeans(train_s3gc(*_tensors(problem), recipe, seed=seed).embed(), problem.k, seed)


def ssgc(problem, seed, epochs=None):
    x, edge_index = _tensors(problem)
    # From an edge list it makes a message for each edge and feature, 18 GB on Physics. CSR is faster too.
    adjacency = to_torch_csr_tensor(edge_index, size=len(x))
    return kmeans(SSGC(alpha=0.05, K=_published(SSGC_HOPS, problem)).embed(x, adjacency), problem.k, seed)


def ms2cag(problem, seed, epochs=None):
    torch.manual_seed(seed)
    model = MS2CAG(problem.k, gamma=1.0, **_published(MS2CAG_OPTIONS, problem))
    return kmeans(model.embed(*_tensors(problem)), problem.k, seed)


def ns4gc(problem, seed, epochs=None):
    torch.manual_seed(seed)
    data = Data(*_tensors(problem))
    views = [GSSLTransform(*_published(NS4GC_DROPS, problem)) for _ in range(2)]
    encoder = create_tuned_gnn("gcn", data.num_features, 64, 2)
    model = NS4GC(encoder, *views, s=0.6, tau=0.1, lam=1.0, gam=1.0)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.001, weight_decay=1e-5)
    _fit(model, lambda number: model.train_full(data, optimiser, number, verbose=False), epochs or 200, patience=50)
    return kmeans(model.infer_full(data), problem.k, seed)
