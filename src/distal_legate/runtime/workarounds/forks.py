"""Cuts a forked child off from Legate: any call would wait for threads that the child lacks.

Destructors call Legate too, so in a child none of them may run.
"""

import ctypes
import os
import sys
import threading
from pathlib import Path

from distal_legate.runtime import config, threads
from distal_legate.runtime.workarounds import collector, exit_handler, openblas

#: `Py_tp_dealloc` of CPython's typeslots.h.
_DEALLOC_SLOT = 52
#: `PF_FORKNOEXEC` of Linux's sched.h.
_FORKED_WITHOUT_EXEC = 0x40
_HOLDERS_OF_STORES = (
    *("LogicalStore", "LogicalStorePartition", "LogicalArray"),
    *("PhysicalStore", "PhysicalArray", "AutoTask", "ManualTask"),
)

#: Whether this process was forked from one that had started Legate.
is_orphaned = False


def _in_child() -> None:
    global is_orphaned  # noqa: PLW0603
    threads.forget_requests()
    if is_orphaned or not config.runtime_exists():
        return
    is_orphaned = True
    for name in _HOLDERS_OF_STORES:
        _keep_instances(getattr(sys.modules["legate.core"], name))
    exit_handler.take()
    _skip_static_destructors()
    collector.forget_holds()


def _keep_instances(kind: type) -> None:
    """Revive an instance in place of freeing it. cuPyNumeric has some too, which no list holds."""
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    destructor = get_slot(("PyType_GetSlot", ctypes.pythonapi))(kind, _DEALLOC_SLOT)
    words = (ctypes.c_void_p * 16).from_address(id(kind))  # the start of its PyTypeObject
    words[list(words).index(destructor)] = ctypes.cast(ctypes.pythonapi.Py_IncRef, ctypes.c_void_p)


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
