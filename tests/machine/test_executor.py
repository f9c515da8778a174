"""Block work on Dask's threaded scheduler."""

import threading
import time

import dask
import dask.threaded
import pytest
from dask.callbacks import Callback

from graphshoal.stages.blockwise.executor import Executor


@pytest.mark.parametrize("threads", [1, 3])
def test_results_come_in_order_and_few_wait(threads):
    started, running, most_running = [], set(), 0

    def task(item):
        nonlocal most_running
        started.append(item)
        running.add(item)
        most_running = max(most_running, len(running))
        time.sleep(0.002 * (item % 5 == 0))
        running.remove(item)
        return item, "a tuple is not taken for a task"

    with Executor() as executor:
        for number, (item, _) in enumerate(executor.on_threads(task, range(200), "test", threads)):
            time.sleep(0.1 * (number == 0))
            assert item == number and len(started) - number <= 16 * threads
    assert sorted(started) == list(range(200)) and most_running <= threads


def test_only_a_scheduler_that_ran_is_recorded(monkeypatch):
    keys, get = [], dask.threaded.get
    monkeypatch.setattr(
        dask.threaded, "get", lambda graph, *args, **more: keys.extend(graph) or get(graph, *args, **more)
    )
    with Executor() as executor:
        assert list(executor.on_threads(abs, [], "test", 2)) == executor.schedulers == []
        assert list(executor.on_threads(abs, [-1, -2], "test", 2)) == [1, 2]
    assert executor.schedulers == ["Dask threads"] and len(keys) == 2


@pytest.mark.parametrize("where", ["task", "consumer"])
def test_no_thread_outlives_a_failure(where):
    before, done = set(threading.enumerate()), []

    def task(item):
        done.append(item)
        time.sleep(0.001)
        return 1 / (item != 20 or where != "task")

    with pytest.raises(ZeroDivisionError), Executor() as executor:
        kept = executor.on_threads(task, range(10_000), "test", 3)
        for number, _ in enumerate(kept):
            assert 1 / (number != 20)
    assert set(threading.enumerate()) <= before and len(done) < 100


def test_the_host_programs_dask_settings_neither_apply_nor_change():
    seen, cache = [], {}
    with dask.config.set(scheduler="processes", chunksize=50, cache=cache), Callback(pretask=seen.append):
        callbacks = set(Callback.active)
        with Executor() as executor:
            assert list(executor.on_threads(lambda item: item, range(99), "test", 2)) == list(range(99))
        assert Callback.active == callbacks
    assert not seen and not cache
