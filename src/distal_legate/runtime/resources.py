"""The cores and memory that this process may really use."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

_THIS_PROCESS = Path("/proc/self")


def physical_memory() -> int:
    """Bytes of RAM in the machine."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def usable_memory(ranks_here: int = 1, process: Path = _THIS_PROCESS) -> int:
    """One rank's share, in bytes, of the RAM that the cgroup limits allow."""
    limits = [
        int(text)
        for group in _groups("memory", process)
        for text in _words(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        if text != "max"
    ]
    return min([physical_memory(), *limits]) // ranks_here


def reservable_memory(process: Path = _THIS_PROCESS) -> int | None:
    """The bytes that this process may still map, if any limit counts pages that are never used.

    Those on address space and data do, and so does a kernel that never overcommits.
    """
    used, room = _sizes(process / "status"), []
    for limit, field in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (most := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:
            room.append(most - used.get(field, 0))
    if _words(process.parent, "sys/vm/overcommit_memory") == ["2"]:
        system = _sizes(process.parent / "meminfo")
        room.append(system["CommitLimit"] - system["Committed_AS"])
    return min(room, default=None)


def usable_cores(ranks_here: int = 1, process: Path = _THIS_PROCESS) -> int:
    """One rank's share of the cores that affinity and the cgroup limits allow."""
    shared = min([os.cpu_count() or 1, *_cpuset_sizes(process), *_quotas(process)])
    # Affinity is not divided: a launcher that binds its ranks has shared it out already.
    return max(1, min(len(os.sched_getaffinity(0)), shared // ranks_here))


def _sizes(path: Path) -> dict[str, int]:
    """The bytes in each line such as `VmSize: 4 kB`."""
    lines = (line.split() for line in _text(path).splitlines() if line.endswith(" kB"))
    return {name.rstrip(":"): int(count) << 10 for name, count, _ in lines}


def _quotas(process: Path) -> Iterator[int]:
    for group in _groups("cpu", process):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():  # no limit is "max" or "-1"
                yield math.ceil(int(quota) / int(period))


def _cpuset_sizes(process: Path) -> Iterator[int]:
    for group in _groups("cpuset", process):
        for text in _words(group, "cpuset.cpus.effective", "cpuset.effective_cpus"):
            spans = (span.split("-") for span in text.split(","))
            yield sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def _groups(controller: str, process: Path) -> Iterator[Path]:
    """The process's cgroup directories, v1 and v2, with their ancestors, whose limits hold too."""
    memberships = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            memberships["cgroup2"] = Path(path)
        elif controller in controllers.split(","):
            memberships["cgroup"] = Path(path)

    for line in _text(process / "mountinfo").splitlines():
        fields = line.split(" ")
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1]
        if kind in memberships and (kind == "cgroup2" or controller in options.split(",")):
            # A container mounts only its own part of the hierarchy.
            member = memberships[kind]
            inside = member.relative_to(root) if member.is_relative_to(root) else Path()
            yield from (mount_point / level for level in (inside, *inside.parents))


def _words(group: Path, *names: str) -> list[str]:
    return [word for name in names for word in _text(group / name).split()]


def _text(path: Path) -> str:
    """A file's text. Most groups lack most files, which means that they set no limit."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
