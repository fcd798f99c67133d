"""Limits the process's BLAS libraries to one thread while leaves run."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import Any

from distal_legate.leaves.forking import no_forks

_lock = threading.Lock()
_holders = 0
#: For each limited library's file, what sets its number of threads, and the number that it had.
_limited: dict[str, tuple[Callable[[int], object], int]] = {}


@contextmanager
def one_thread() -> Iterator[None]:
    """Every core has its own leaf, and a fork would hang while a task used OpenBLAS's threads.

    The setting is process-wide, so the last to leave ends it.
    """
    global _holders  # noqa: PLW0603
    with _lock:
        _holders += 1
        for library, set_threads in libraries():
            if library.filepath not in _limited:
                _limited[library.filepath] = set_threads, library.num_threads
                set_threads(1)
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _restore()


@cache
@no_forks()
def libraries() -> list[tuple[Any, Callable[[int], object]]]:
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [(library, _setter(library)) for library in found]


def _setter(library: Any) -> Callable[[int], object]:
    """OpenBLAS's own keeps the GIL, so that no fork comes while it starts threads.

    threadpoolctl's would also obey one thread alone, and has a lock that a child could inherit.
    """
    if library.internal_api == "openblas" and library.threading_layer != "openmp":
        loaded = ctypes.PyDLL(library.filepath)
        for prefix, suffix in product(("", "scipy_"), ("", "64_", "_64")):
            if hasattr(loaded, name := f"{prefix}openblas_set_num_threads{suffix}"):
                return loaded[name]
    general: Callable[[int], object] = library.set_num_threads
    return general


def _restore() -> None:
    for set_threads, count in _limited.values():
        set_threads(count)
    _limited.clear()


def _forget_holders() -> None:
    """A forked child lacks the threads that would have ended the limit."""
    global _holders, _lock
    _holders, _lock = 0, threading.Lock()
    _restore()


os.register_at_fork(after_in_child=_forget_holders)
