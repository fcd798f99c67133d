"""A forked child lacks Legate's threads, and any call of Legate would wait for them.

Destroying a store is such a call, so the child keeps the stores that it inherits for good.
"""

import ctypes
import os
import threading
from pathlib import Path
from typing import Any
from weakref import WeakSet

from distal_legate.runtime import config
from distal_legate.runtime.workarounds import exit_handler, neighbours, openblas

#: `PF_FORKNOEXEC` of Linux's sched.h.
_FORKED_WITHOUT_EXEC = 0x40

#: Whether this process was forked from one that had started Legate.
is_orphaned = False
#: The package's objects that hold Legate's.
holders: WeakSet[Any] = WeakSet()


def _in_child() -> None:
    global is_orphaned  # noqa: PLW0603
    if is_orphaned or not config.runtime_exists():
        return
    is_orphaned = True
    # A reference that is never given back outlasts the modules, which Python clears at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([*holders, *neighbours.all_arrays()]))
    exit_handler.take()
    _skip_static_destructors()


def _skip_static_destructors() -> None:
    """Realm's abort if a copy was under way. So after Python's exit, flush C's files and leave."""
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)
    libc["__cxa_atexit"](libc.fflush, None, None)


def _lacks_legates_threads() -> bool:
    flags = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6])
    if not flags & _FORKED_WITHOUT_EXEC:
        return False
    openblas.shorten_spinning()  # which stops its threads
    return sum(1 for _ in Path("/proc/self/task").iterdir()) <= threading.active_count()


os.register_at_fork(after_in_child=_in_child)
if config.runtime_exists() and _lacks_legates_threads():  # the fork came before this import
    _in_child()
