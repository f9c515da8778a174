"""Cached kernels are those of the installed source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from graphshoal import source

CALLEE = """
from graphshoal.compute.kernels.jit import inline
from graphshoal.constant import FACTOR

@inline
def callee():
    return %d * FACTOR
"""
CALLER = """
from graphshoal.compute.callee import callee
from graphshoal.compute.kernels.jit import kernel

@kernel
def caller():
    return callee()
"""


def test_the_cache_follows_callees_and_constants(tmp_path):
    package, cache = tmp_path / "graphshoal", tmp_path / "cache"
    shutil.copytree(Path(source.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))

    def after_writing(files):
        """The kernel's result in a new process, and whether it came from the cache."""
        for name, text in files.items():
            (package / name).write_text(text)
        script = "from graphshoal.compute.caller import caller; print(caller(), len(caller.stats.cache_hits))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(cache)}
        printed = subprocess.check_output([sys.executable, "-B", "-c", script], env=environment)
        return tuple(map(int, printed.split()))

    files = {"compute/caller.py": CALLER, "compute/callee.py": CALLEE % 2, "constant.py": "FACTOR = 3"}
    assert after_writing(files) == (6, False)
    (code,) = cache.rglob("*.nbc")
    first_code = code.read_bytes()
    assert after_writing({"pipeline/unrelated.py": ""}) == (6, True)
    assert after_writing({"compute/callee.py": CALLEE % 5}) == (15, False)
    assert after_writing({"constant.py": "FACTOR = 7"}) == (35, False)
    code.write_bytes(first_code)  # as a kill between the index and the code leaves it
    assert after_writing({}) == (35, False)
