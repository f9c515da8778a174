"""Ten of Lloyd's iterations by FAISS and by our kernel, which shows where one takes over from the other."""

import argparse
import time

import numpy as np

from graphshoal.compute.clustering import lloyd
from markdown_rows import header, row

SHAPES = [(8192, 128, 7), (8192, 128, 100), (65536, 128, 32), (65536, 128, 100), (131072, 96, 512)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    limit, lloyd._SETTLED = lloyd._MOST_FAISS_PRODUCTS, 0.0
    header("rows", "columns", "k", "FAISS, ms", "kernel, 1 thread", f"kernel, {threads} threads", "a run takes")
    for count, width, k in SHAPES:
        rows, taken = np.random.default_rng(0).standard_normal((count, width), np.float32), []
        for lloyd._MOST_FAISS_PRODUCTS, used in ((np.inf, 1), (0, 1), (0, threads)):
            lloyd.Lloyd(used).iterate(rows[: 2 * k], rows[:k], 1)
            started = time.perf_counter()
            lloyd.Lloyd(used).iterate(rows, rows[:k], 10)
            taken.append(round(1000 * (time.perf_counter() - started)))
        row(f"{count:,}", width, k, *taken, "FAISS" if rows.size * k <= limit else "the kernel")


if __name__ == "__main__":
    main()
