"""SciPy's BLAS and LAPACK by address, and the limit on their threads."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

PREFIX = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


@cache
def routine_address(library: str, name: str) -> int:
    """SciPy publishes them as capsules. Numba can open those too, but is slow to import."""
    capsule = import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_lock = threading.Lock()
_limits: list[Any] = []


@contextmanager
def one_thread() -> Iterator[None]:
    """Every core has its own leaf. The setting is process-wide, so the last to leave ends it."""
    with _lock:
        _limits.append(_controller().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()
