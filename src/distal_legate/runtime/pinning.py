"""Gives each point a core of its own while a launch uses them all.

Linux often wakes two of Legate's processors on one core, and takes milliseconds to part them. A
smaller launch is left free, so that several processes do not crowd onto the same few cores.
"""

import contextlib
import os
import threading
from functools import cache

from distal_legate.runtime import config

_local = threading.local()


def settle(point: int, points: int) -> None:
    """Call this in the task of a point."""
    cores, hardware = _cores(), config.hardware()
    is_full = hardware.ranks == 1 and points >= hardware.processors == len(cores)
    _pin((cores[point * len(cores) // points],) if is_full else cores)


def settle_beside(taken: int, helper: int, helpers: int) -> None:
    """Call this in a task that helps a thread, which is on the core `taken`."""
    free = tuple(core for core in _cores() if core != taken)
    _pin((free[helper],) if len(free) == helpers else _cores())


def _pin(wanted: tuple[int, ...]) -> None:
    if wanted != getattr(_local, "cores", _cores()):
        with contextlib.suppress(OSError):  # the process may have lost a core since
            os.sched_setaffinity(0, wanted)
        _local.cores = wanted


@cache
def _cores() -> tuple[int, ...]:
    return tuple(sorted(os.sched_getaffinity(os.getpid())))
