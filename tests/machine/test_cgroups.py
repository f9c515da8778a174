"""The default budget and thread count, under mocked control groups, and the measure of memory on macOS."""

import ctypes
import os
import struct
from types import SimpleNamespace

import psutil
import pytest

from graphshoal import cgroups
from graphshoal.resources import Resources, anonymous_bytes

MIB = 2**20
UNLIMITED_V1 = 9223372036854771712
V2 = "30 23 0:26 / {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """40 36 0:36 {root} {top}/memory rw - cgroup cgroup rw,memory
41 36 0:37 {root} {top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
42 36 0:38 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset"""
LAYOUTS = {
    "v2, on an ancestor": (V2, "/", "0::/slurm/job_7/step_0", {
        "slurm/memory.max": 900 * MIB, "slurm/job_7/memory.max": 400 * MIB, "slurm/job_7/step_0/memory.max": "max",
        "slurm/cpu.max": "50000 100000", "slurm/job_7/cpu.max": "max 100000", "slurm/job_8/memory.max": MIB,
    }),
    "v2, MemoryHigh": (V2, "/", "0::/user.slice/a:b.scope", {
        "user.slice/memory.high": 400 * MIB, "user.slice/a:b.scope/cpu.max": "100000 100000",
    }),
    "v2, in a container": (V2, "/", "0::/", {"memory.max": 400 * MIB, "cpu.max": "100000 100000"}),
    "v1, on an ancestor": (V1, "/", "4:memory:/job/step\n3:cpu,cpuacct:/job/step\n2:cpuset:/\n0::/", {
        "memory/job/memory.limit_in_bytes": 400 * MIB, "memory/job/step/memory.limit_in_bytes": UNLIMITED_V1,
        "cpu,cpuacct/job/cpu.cfs_quota_us": 100000, "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/job/step/cpu.cfs_quota_us": -1, "cpu,cpuacct/job/step/cpu.cfs_period_us": 100000,
    }),
    "v1, above a container": (V1, "/docker/f00", "4:memory:/docker/f00\n3:cpu,cpuacct:/docker/f00", {
        "memory/memory.limit_in_bytes": UNLIMITED_V1,
        "memory/memory.stat": f"rss 12\nhierarchical_memory_limit {400 * MIB}\ntotal_rss 12",
        "cpu,cpuacct/cpu.cfs_quota_us": 100000, "cpu,cpuacct/cpu.cfs_period_us": 100000,
    }),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_defaults_keep_to_the_smallest_limit(layout, tmp_path, monkeypatch):
    mounts, root, membership, files = LAYOUTS[layout]
    files = files | {"self/mountinfo": mounts.format(top=tmp_path, root=root), "self/cgroup": membership}
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path / "self")
    monkeypatch.setattr("dask.system.cpu_count", lambda: 64)
    assert Resources.resolve() == Resources(300 * MIB, 1)
    assert Resources.resolve("1GiB", 8) == Resources(1024 * MIB, 8)


def test_without_control_groups_the_machine_is_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path / "absent")
    assert 0 < Resources.resolve().memory_bytes < psutil.virtual_memory().total


def test_on_macos_the_footprint_counts_and_not_the_resident_size(monkeypatch):
    def proc_pid_rusage(pid, flavour, buffer):
        """Fills a rusage_info_v0: a UUID, six counters, the resident size, the footprint and two times."""
        assert (pid, flavour) == (os.getpid(), 0)
        memoryview(buffer).cast("B")[:] = struct.pack("16s10Q", b"", *[1] * 6, 9000 * MIB, 200 * MIB, 1, 1)
        return 0

    monkeypatch.setattr(psutil, "MACOS", True)
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: SimpleNamespace(proc_pid_rusage=proc_pid_rusage))
    assert anonymous_bytes() == 200 * MIB
