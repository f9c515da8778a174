"""The limits of Linux's control groups, v1 and v2. A limit on any ancestor holds too, as SLURM and systemd set them."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROCESS = Path("/proc/self")


def memory_limits() -> Iterator[int]:
    """In bytes."""
    for group in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            yield from _numbers(group / name, r"^(\d+)$")
        # This one also covers the ancestors that a container cannot see.
        yield from _numbers(group / "memory.stat", r"^hierarchical_memory_limit (\d+)$")


def cpu_limits() -> Iterator[int]:
    """In cores, rounded up."""
    for group in _groups("cpu"):
        quotas = _numbers(group / "cpu.max", r"^(\d+) ") + _numbers(group / "cpu.cfs_quota_us", r"^(\d+)$")
        periods = _numbers(group / "cpu.max", r" (\d+)$") + _numbers(group / "cpu.cfs_period_us", r"^(\d+)$")
        if quotas and periods:
            yield math.ceil(quotas[0] / periods[0])


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of its ancestors, in each hierarchy that may hold the controller."""
    memberships = [line.split(":", 2)[1:] for line in _text(_PROCESS / "cgroup").splitlines()]
    own = {name: Path(path) for names, path in memberships for name in names.split(",")}
    mounts = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _text(_PROCESS / "mountinfo"), re.M)
    for escaped_root, mount, kind, options in mounts:
        name = "" if kind == "cgroup2" else controller
        if name in own and name in ("", *options.split(",")):
            root = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped_root)
            below = own[name].relative_to(root) if own[name].is_relative_to(root) else Path()
            yield from (mount / part for part in (below, *below.parents))


def _numbers(path: Path, pattern: str) -> list[int]:
    return [int(number) for number in re.findall(pattern, _text(path), re.M)]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
