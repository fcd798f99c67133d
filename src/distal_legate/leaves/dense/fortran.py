"""SciPy's BLAS and LAPACK by address."""

import ctypes
import os
from functools import cache
from importlib import import_module
from typing import Any

from distal_legate.leaves.dense import blas_threads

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
        blas_threads.libraries.cache_clear()
