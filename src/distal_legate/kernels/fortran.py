"""SciPy's BLAS and LAPACK by address, and the limit on their threads."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from distal_legate.forking import no_forks

PREFIX = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


@cache
def routine_address(library: str, name: str) -> int:
    """SciPy publishes them as capsules. Numba can open those too, but is slow to import."""
    capsule = _loaded(library).__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))


def _loaded(library: str) -> Any:
    """OpenBLAS keeps the cores of the thread that loads it, and a task may be pinned to one."""
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, os.sched_getaffinity(os.getpid()))
    try:
        return import_module(f"scipy.linalg.cython_{library}")
    finally:
        os.sched_setaffinity(0, own)
        _controller.cache_clear()


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_lock = threading.Lock()
_holders = 0
#: Each limited library by its file, and the number of threads that it had.
_limited: dict[str, tuple[Any, int]] = {}


@contextmanager
def one_thread() -> Iterator[None]:
    """Every core has its own leaf, and a fork would hang while a task used OpenBLAS's threads.

    The setting is process-wide, so the last to leave ends it.
    """
    global _holders  # noqa: PLW0603
    with no_forks(), _lock:
        _holders += 1
        for library in _controller().lib_controllers:
            if library.filepath not in _limited:
                _limited[library.filepath] = library, library.num_threads
                _set_threads(library, 1)
    try:
        yield
    finally:
        with no_forks(), _lock:
            _holders -= 1
            if not _holders:
                _restore()


def _restore() -> None:
    while _limited:
        _set_threads(*_limited.popitem()[1])


def _set_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # threadpoolctl 3.8 ignores all other threads until the one that set a limit leaves a block.
    with _controller().limit():
        pass


def _forget_holders() -> None:
    """A forked child lacks the threads that would have ended the limit."""
    global _holders  # noqa: PLW0603
    _holders = 0
    _restore()


os.register_at_fork(after_in_child=_forget_holders)
