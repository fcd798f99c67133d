"""SciPy's BLAS and LAPACK by address, and the limit on their threads."""

import ctypes
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from itertools import repeat
from typing import Any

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


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_lock = threading.Lock()
#: For each holder of the limit, the libraries' numbers of threads before there was any holder.
_before: list[list[int]] = []


@contextmanager
def one_thread() -> Iterator[None]:
    """Every core has its own leaf. The setting is process-wide, so the last to leave ends it."""
    with _lock:
        _before.append(_before[0] if _before else _set_threads(repeat(1)))
    try:
        yield
    finally:
        with _lock:
            counts = _before.pop()
            if not _before:
                _set_threads(counts)


def _set_threads(counts: Iterable[int]) -> list[int]:
    """Gives the numbers that the libraries had."""
    libraries = _controller().lib_controllers
    old = [library.num_threads for library in libraries]
    for library, count in zip(libraries, counts, strict=False):
        library.set_num_threads(count)
    # threadpoolctl 3.8 ignores all other threads until the one that set a limit leaves a block.
    with _controller().limit():
        return old
