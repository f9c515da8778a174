"""Helpers fill the cache for a first run, from a list that is true, and leave with it."""

import subprocess
import sys
import time

import numba
import psutil
import pytest
from numba.core import event

import kernel_list
from graphshoal.compute.kernels import ahead
from graphshoal.compute.kernels.jit import Kernel

USUAL = ahead.USUAL.read_text().splitlines()


def test_the_list_is_what_usual_runs_call(tmp_path):
    subprocess.run([sys.executable, kernel_list.__file__, tmp_path / "usual"], check=True)
    assert set((tmp_path / "usual").read_text().splitlines()) == set(USUAL), "Run `make kernel-list`."
    assert [ahead.entry(*ahead.parsed(line)) for line in USUAL] == USUAL


def missed(kernel, signature):
    """Numba announces that it has to compile."""
    with event.trigger_event("numba:compile", data={"dispatcher": kernel, "args": signature}):
        pass


def test_helpers_start_for_a_usual_kernel_fill_the_cache_and_leave(tmp_path, monkeypatch):
    kernel, signature = ahead.parsed(USUAL[0])
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    before = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt), ahead.compiling_ahead(1):
        missed(kernel, signature[:-1])
        assert set(psutil.Process().children()) <= before
        missed(kernel, signature)
        missed(kernel, signature)
        (helper,) = set(psutil.Process().children()) - before
        while not any(tmp_path.rglob("*.nbc")):
            assert helper.status() != psutil.STATUS_ZOMBIE
            time.sleep(0.02)
        raise KeyboardInterrupt
    assert not helper.is_running()
    again = Kernel(kernel.py_func)
    again.compile(signature)
    assert again.stats.cache_hits


def test_stale_entries_and_busy_kernels_are_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(ahead.gc, "set_threshold", lambda _: None)
    monkeypatch.setattr(ahead, "USUAL", tmp_path / "usual")
    monkeypatch.setitem(globals(), "twice", twice := Kernel(lambda value: 2 * value))
    entries = [
        '["graphshoal.gone:kernel"]',
        *(f'["{__name__}:twice", {kinds}]' for kinds in ('"int8", "int8"', '"int8"')),
    ]
    ahead.USUAL.write_text("\n".join(entries))
    with twice._cache.turn(0):
        ahead._compile_usual(psutil.Process().ppid())
    assert not twice.signatures
    ahead._compile_usual(psutil.Process().ppid())
    assert twice.signatures == [(numba.int8,)]
