"""The library leaves the program that calls it as it was, in threads and across a fork."""

import gc
import logging
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from graphshoal.compute.kernels.pools import library_threads
from graphshoal.compute.kernels.threads import Team


def pool_sizes(**kind):
    return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info() if kind.items() <= pool.items()}


def test_limits_that_overlap_in_threads_hold_until_the_last_ends():
    limits = threadpool_limits(3)
    with threadpool_limits():  # lets other threads resize the pools
        before = pool_sizes(threading_layer="pthreads")
    try:
        with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
            first, second = library_threads(2), library_threads(1)
            one.submit(first.__enter__).result()
            other.submit(second.__enter__).result()
            one.submit(first.__exit__, None, None, None).result()
            assert pool_sizes(threading_layer="pthreads") == dict.fromkeys(before, 1)
            other.submit(second.__exit__, None, None, None).result()
        assert pool_sizes(threading_layer="pthreads") == before
    finally:
        with threadpool_limits():
            limits.restore_original_limits()


def test_a_teams_threads_keep_to_the_limit():
    import faiss

    with library_threads(1), Team(2) as team:
        assert team.each(lambda _: faiss.omp_get_max_threads(), range(4)) == [1] * 4


def test_fits_leave_their_process_as_it_was():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def _state():
    import dask
    import faiss
    import pyarrow
    import torch

    return {
        "torch": (torch.get_num_threads(), torch.get_rng_state().numpy().tobytes(), torch.is_grad_enabled()),
        "pools": pool_sizes(),
        "faiss": faiss.omp_get_max_threads(),
        "arrow": (pyarrow.cpu_count(), pyarrow.io_thread_count()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGBUS)],
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), list(gc.callbacks)),
        "dask": pickle.dumps(dask.config.config),
        "random": (random.getstate(), pickle.dumps(np.random.get_state())),  # noqa: NPY002
        "numpy": np.geterr(),
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "threads": set(threading.enumerate()),
    }


def _host():
    import faiss
    import sklearn.cluster  # noqa: F401  # SciPy and Zarr add warnings filters of their own as they load
    import zarr  # noqa: F401

    from graphshoal import S3GC, SEGSC

    rows = np.random.default_rng(0).normal(size=(600, 12)).astype(np.float32) + 9 * np.eye(12)[np.arange(600) % 3]
    edges = np.c_[np.arange(600), (np.arange(600) + 3) % 600]

    def fit(number, threads=1):
        if number % 2:
            return SEGSC(3, threads=threads, device="cpu").fit(rows).labels_.tolist()
        return S3GC(3, threads=threads, device="cpu").fit(rows, graph=edges).labels_.tolist()

    def in_a_fork(work):
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0, "the forked child hung or failed"

    def search():
        faiss.knn(many := np.tile(rows, (4, 1)), many, 2)

    def fit_again():
        assert [fit(0, 2), fit(1, 2)] == alone

    before = _state()
    alone = [fit(0, 2), fit(1, 2)]
    assert warnings.filters == before["warnings"]
    # scikit-learn's input checks use catch_warnings, which Python does not make safe across threads.
    with warnings.catch_warnings(), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, range(4))) == alone * 2
    assert not (changed := {name: now for name, now in _state().items() if now != before[name]}), changed
    in_a_fork(search)  # the fits left no OpenMP pool behind
    search()
    in_a_fork(fit_again)  # nor does the host's own pool stop a fit


if __name__ == "__main__":
    _host()
