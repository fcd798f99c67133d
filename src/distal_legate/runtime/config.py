"""Legate's flags: the user's, with the gaps filled from what this rank may use.

Nothing here starts the runtime.
"""

import argparse
import math
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from distal_legate.runtime import cluster, driver, resources
from distal_legate.runtime.flags import check_others, is_automatic, parse, refuse, user_text
from distal_legate.runtime.threads import one_at_a_time
from distal_legate.runtime.workarounds import libcuda
from distal_legate.storage.hardware import Hardware

_MIB = 1 << 20
_MEMORY_FRACTION = 0.8  # as in Legate's own configuration: the rest is for Python and NumPy
_MINIMAL_POOL = 256  # MiB that Legate takes when its own configuration is off, of a GPU too
# Legion is built for this many processors on a rank, of all kinds, and aborts on more.
_MOST_PROCESSORS, _DEFAULT_UTILITY = 64, 2
_OLDEST_CUPY = 14  # the first with `Stream.from_external`
_FBMEM_FRACTION = 0.85  # the rest is for CUDA's modules, cuBLAS and the user's own arrays
_PLANNED_FRACTION = 0.9  # of --fbmem: instances never move, so they leave gaps
#: MiB of address space that Legate's libraries and threads take, and each CPU processor with its
#: heap and its BLAS's buffers.
_RUNTIME_SPACE, _CPU_SPACE = 1024, 256
_SMALLEST_POOL = 64


class Means(NamedTuple):
    """What one rank may use."""

    cores: int
    memory: int  # bytes
    reservable: float  # MiB of address space, which may be infinite


class _Size(NamedTuple):
    ranks: int
    cpus: int  # on each rank
    sysmem: int  # MiB on each rank
    gpus: int  # on each rank
    fbmem: int  # MiB on each GPU
    rank: int = 0  # known once the runtime has started


_running: _Size | None = None
_agreed_means: Means | None = None


def own_means() -> Means:
    ranks_here, reservable = cluster.job_size()[1], resources.reservable_memory()
    return Means(
        resources.usable_cores(ranks_here),
        resources.usable_memory(ranks_here),
        math.inf if reservable is None else reservable // _MIB,
    )


def agree_on(everyones: list[Means]) -> None:
    """Ranks must have the same size, so each takes what the poorest has."""
    global _agreed_means  # noqa: PLW0603
    _agreed_means = Means(*map(min, zip(*everyones, strict=True)))
    _planned_size.cache_clear()


def can_start() -> bool:
    """False if the process has no room for the runtime, or a driver on which it would abort."""
    if runtime_exists() or _agreed_means:
        return True
    if libcuda.is_blocked():
        return False
    reservable = resources.reservable_memory()
    if reservable is None or reservable // _MIB >= _RUNTIME_SPACE + _CPU_SPACE + _SMALLEST_POOL:
        return True
    user = parse(user_text())
    return bool(user.cpus or user.sysmem) or rank_count() > 1


def size_text() -> str:
    """The flags that must be the same on every rank."""
    size = _size()
    return f"--cpus {size.cpus} --gpus {size.gpus} --sysmem {size.sysmem} --fbmem {size.fbmem}"


def rank_count() -> int:
    """The ranks of this job."""
    return _size().ranks


def running_rank() -> int:
    """This process's number, if the runtime has started."""
    return _size().rank


def processor_count() -> int:
    """The CPU processors, over all ranks, that the runtime has or will have."""
    size = _size()
    return size.ranks * size.cpus


def hardware() -> Hardware:
    return _hardware(_size())


def asks_for_gpus() -> bool:
    """Whether the user gave `--gpus`, and not 0."""
    return bool(parse(user_text()).gpus)


def is_profiled() -> bool:
    """Whether Legate is asked to name its tasks, as it is for a profile."""
    return _is_profiled(user_text())


@cache
def _is_profiled(text: str) -> bool:
    flags = parse(text)
    return any(word.partition("=")[0] in ("--profile", "--provenance") for word in flags.others)


def memory_budget() -> int:
    """The bytes of `--sysmem` that the runtime has, or will have, on this rank."""
    return _size().sysmem * _MIB


def runtime_exists() -> bool:
    """Whether Legate is running: importing `legate.core` starts it."""
    return "legate.core" in sys.modules


def legate_config(gpus: int) -> str:
    """The `LEGATE_CONFIG` to start with, on a machine that has this many GPUs."""
    text = user_text()
    user = parse(text)
    _check_against_machine(user, text, gpus)
    check_others(text)
    _planned_size.cache_clear()  # free memory may have changed since plans were made
    size = _planned_size(text)
    if (shortfall := _shortfall(size)) > 0:
        reason = (
            f"with --cpus {size.cpus} and --sysmem {size.sysmem}, Legate needs {shortfall:,} MiB "
            "more than this process's limits on address space and data allow (ulimit -v and -d)"
        )
        if user.cpus or user.sysmem:
            refuse(text, reason)
        raise MemoryError(f"Even {reason}.")
    defaults = {"cpus": size.cpus, "sysmem": size.sysmem, "omps": 0}
    # Realm warns when its threads have no cores of their own, and when it finds no GPU. Legion
    # warns of its own data structures, such as a KD tree that it cannot refine.
    logging = ["threads=error", "legion=error"]
    defaults |= {"gpus": size.gpus, "fbmem": size.fbmem} if size.gpus else {"gpus": 0}
    if not gpus:
        logging.append("gpu=none")
    if user.logging:
        logging.append(user.logging)
    gaps = [f"--{flag} {value}" for flag, value in defaults.items() if getattr(user, flag) is None]
    # Legate keeps the last of a repeated flag, and Realm the last level of a logger.
    return " ".join([*gaps, text, "--logging", ",".join(logging)])


@one_at_a_time
def record_running() -> _Size:
    """Fix the counts at those of the runtime, which started from the present `LEGATE_CONFIG`."""
    global _running  # noqa: PLW0603
    from legate.core import TaskTarget, get_legate_runtime

    runtime = get_legate_runtime()
    flags = parse(user_text())
    cpus = flags.cpus or runtime.get_machine().count(TaskTarget.CPU) // runtime.node_count
    gpus = runtime.get_machine().count(TaskTarget.GPU) // runtime.node_count
    sysmem = flags.sysmem or _legates_own_sysmem(flags)
    fbmem = _legates_own_fbmem(flags, gpus)
    _running = _Size(runtime.node_count, cpus, sysmem, gpus, fbmem, runtime.node_id)
    return _running


@cache
def _hardware(size: _Size) -> Hardware:
    has_cupy = size.gpus > 0 and _has_cupy()
    framebuffer = int(_PLANNED_FRACTION * size.fbmem * _MIB)
    cpus, gpus, memory = (size.ranks * each for each in (size.cpus, size.gpus, size.sysmem * _MIB))
    return Hardware(size.ranks, cpus, gpus, framebuffer, has_cupy, memory)


def _has_cupy() -> bool:
    version = import_module("cupy").__version__ if find_spec("cupy") else "0"
    return int(version.split(".")[0]) >= _OLDEST_CUPY


def _size() -> _Size:
    if _running:
        return _running
    return record_running() if runtime_exists() else _planned_size(user_text())


@cache
def _planned_size(text: str) -> _Size:
    user = parse(text)
    ranks, ranks_here = cluster.job_size()
    means = _agreed_means or own_means()
    gpus = _planned_gpus(user)
    # OpenMP groups, where the user asks for them, take the cores.
    cpus = user.cpus or (1 if user.omps else cpus_for(means.cores))
    sysmem = user.sysmem or int(_MEMORY_FRACTION * means.memory / _MIB)
    if (room := means.reservable - _RUNTIME_SPACE) < math.inf:
        # What is reserved is lost to the program's own arrays, so they keep half.
        cpus = user.cpus or max(min(cpus, int(room / 2 / _CPU_SPACE)), 1)
        sysmem = user.sysmem or max(min(sysmem, int(room - cpus * _CPU_SPACE) // 2), _SMALLEST_POOL)
    fbmem = (user.fbmem or 0) * bool(gpus)
    if gpus and user.fbmem is None:
        # Ranks must agree on it, and those of a node may share their GPUs.
        sizes = (driver.device_memory(number)[ranks > 1] for number in range(gpus))
        fbmem = int(_FBMEM_FRACTION * min(sizes) / ranks_here / _MIB)
    return _Size(ranks, cpus, sysmem, gpus, fbmem)


def _shortfall(size: _Size) -> int:
    """The MiB of address space that are missing to start with this size."""
    needed = _RUNTIME_SPACE + size.cpus * _CPU_SPACE + size.sysmem
    return int(max(needed - own_means().reservable, 0))


def cpus_for(cores: int) -> int:
    """The default `--cpus` of a rank that has this many cores."""
    return max(min(cores, _room_for_cpus(parse(user_text()))), 1)


def _room_for_cpus(user: argparse.Namespace) -> int:
    others = (user.utility or _DEFAULT_UTILITY) + (user.omps or 0) + _planned_gpus(user)
    return _MOST_PROCESSORS - others


def _planned_gpus(user: argparse.Namespace) -> int:
    present = driver.device_count() if user.gpus != 0 and libcuda.is_usable() else 0
    has_use = present and is_automatic(user) and (_has_cupy() or find_spec("cupynumeric"))
    return min(user.gpus or (present if has_use else 0), present)


def _legates_own_fbmem(flags: argparse.Namespace, gpus: int) -> int:
    """With no flag it took 95% of what was free then, and has no call that tells how much."""
    if not gpus or flags.fbmem is not None:
        return flags.fbmem if gpus else 0
    if not is_automatic(flags):
        return _MINIMAL_POOL
    return int(_FBMEM_FRACTION * driver.device_memory(0)[1] / _MIB)


def _legates_own_sysmem(flags: argparse.Namespace) -> int:
    """The MiB that Legate takes when no flag says. It has no call that tells."""
    if not is_automatic(flags) or flags.numamem:
        return _MINIMAL_POOL
    return int(_MEMORY_FRACTION * resources.physical_memory() / _MIB)


def _check_against_machine(user: argparse.Namespace, text: str, gpus: int) -> None:
    memory = resources.physical_memory() // _MIB
    reserved = (user.sysmem or 0) + (user.regmem or 0)
    if reserved > memory:
        refuse(text, f"it reserves {reserved} MiB, but this machine has {memory} MiB of RAM")
    if (user.gpus or 0) > gpus:
        reason = f"--gpus is {user.gpus}, but this process can use {gpus} GPUs"
        refuse(text, ". ".join(filter(None, [reason, libcuda.complaint()])))
    if user.omps:
        from legate import install_info

        if not install_info.use_openmp:
            refuse(text, f"--omps is {user.omps}, but this Legate was built without OpenMP")
    if (user.cpus or 1) > (room := _room_for_cpus(user)):
        refuse(
            text,
            f"a rank has at most {_MOST_PROCESSORS} processors of all kinds, which leaves room "
            f"for --cpus {max(room, 0)}. To use more cores, run several ranks",
        )
    if user.cpus == 0:
        refuse(text, "--cpus is 0, but Legate needs a CPU processor")
