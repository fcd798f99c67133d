"""Limits the process's BLAS libraries to one thread while leaves run."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from distal_legate.leaves.forking import no_forks

_SET_BY_THREADPOOLCTL = "KMP_DUPLICATE_LIB_OK"

_lock = threading.RLock()  # a signal's handler may come to it again
#: The thread of each section that is under way.
_holders: dict[object, int] = {}
#: For each limited library's file, the number of threads that the program has asked for.
_wanted: dict[str, int] = {}
_limited: list["_Library"] = []


class _Library(NamedTuple):
    file: str
    get_threads: Callable[[], int]
    set_threads: Callable[[int], object]


@contextmanager
def one_thread() -> Iterator[None]:
    """Every core has its own leaf, and a fork would hang while a task used OpenBLAS's threads.

    The setting is process-wide, so the last to leave ends it.
    """
    section = object()
    try:
        with _lock:
            _holders[section] = threading.get_ident()
            for library in libraries():
                if library.file not in _wanted:
                    _wanted[library.file] = library.get_threads()
                    _limited.append(library)
                    library.set_threads(1)
        yield
    finally:
        with _lock:
            _holders.pop(section, None)
            if not _holders:
                _restore()


def find_libraries() -> list[Any]:
    """threadpoolctl's controllers of the BLAS libraries that are loaded now."""
    had_variable = _SET_BY_THREADPOOLCTL in os.environ
    from threadpoolctl import ThreadpoolController

    if not had_variable:
        os.environ.pop(_SET_BY_THREADPOOLCTL, None)
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
@no_forks()
def libraries() -> list[_Library]:
    found = find_libraries()
    known = [_Library(one.filepath, one.get_num_threads, _setter(one)) for one in found]
    for kind in set(map(type, found)):
        _defer_settings(kind)
    return known


@cache
def _defer_settings(controller: Any) -> None:
    """While leaves run, the program's `threadpool_limits` sees and sets what holds after them.

    Otherwise each side would take the other's limit for the original, and put it back for good.
    """
    get_threads, set_threads = controller.get_num_threads, controller.set_num_threads

    def is_deferred(library: Any) -> bool:
        return library.filepath in _wanted and threading.get_ident() not in _holders.values()

    def get_num_threads(library: Any) -> Any:
        with _lock:
            return _wanted[library.filepath] if is_deferred(library) else get_threads(library)

    def set_num_threads(library: Any, num_threads: int) -> Any:
        with _lock:
            if not is_deferred(library):
                return set_threads(library, num_threads)
            _wanted[library.filepath] = num_threads
            return None

    controller.get_num_threads, controller.set_num_threads = get_num_threads, set_num_threads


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
    for library in _limited:
        # Any other number is one that the program has set meanwhile, with the library's own call.
        if (count := _wanted.pop(library.file, 1)) != 1 and library.get_threads() == 1:
            library.set_threads(count)
    _limited.clear()
    _wanted.clear()


def _forget_holders() -> None:
    """A forked child lacks the threads that would have ended the limit."""
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()
    _holders.clear()
    _restore()


os.register_at_fork(after_in_child=_forget_holders)
