"""Write the list of the kernels that usual runs call, to the file named: `make kernel-list`."""

import runpy
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse

import graphshoal
from graphshoal.compute.kernels.ahead import entry
from graphshoal.compute.kernels.jit import Kernel

SHOP = Path(__file__).parents[2] / "examples" / "shop.py"


def papers(nodes=600, words=300, k=20):
    """A small citation graph with bags of words."""
    random = np.random.default_rng(0)
    sources = random.integers(nodes, size=4 * nodes)
    targets = (sources + k * random.integers(nodes, size=len(sources)) + (random.random(len(sources)) < 0.1)) % nodes
    is_typical = np.arange(nodes)[:, None] % k == np.arange(words) % k
    np.save("edges.npy", np.unique(np.sort(np.stack([sources, targets], axis=1)), axis=0))
    sparse.save_npz("words.npz", sparse.csr_array(random.random((nodes, words)) < 0.01 + 0.4 * is_typical, dtype="f"))
    graphshoal.run(edges="edges.npy", features="words.npz", out="papers", threads=1)


def shop():
    runpy.run_path(SHOP, run_name="__main__")
    graphshoal.run(edges="bought_together.csv", features="products.csv", weight_column="orders", out="shop", threads=1)


def usual():
    """Helpers start from the end of a run and meet it halfway. Then they turn to what tables and bare graphs need."""
    called, compile_or_load = [], Kernel.compile

    def recorded(kernel, signature):
        called.append(entry(kernel, signature))
        return compile_or_load(kernel, signature)

    Kernel.compile = recorded
    with TemporaryDirectory() as folder, chdir(folder):
        papers()
        called.reverse()
        shop()
        graphshoal.run(edges="edges.npy", out="edges", threads=1)
    return called


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("".join(f"{line}\n" for line in usual()))
