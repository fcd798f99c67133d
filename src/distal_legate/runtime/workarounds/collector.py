"""Keeps Python's garbage collector out of tasks, where destroying a store aborts the process.

Legate turns the collector off in a task, but the first of two to end turns it on again. And other
libraries' stores, such as cuPyNumeric's, do end up in cycles.
"""

import gc
import threading

_lock = threading.Lock()
_holds = 0
_threshold = 0
_was_enabled = True


def hold() -> None:
    """On the main thread, before a launch. A threshold of 0 stops automatic collection."""
    global _holds, _threshold, _was_enabled  # noqa: PLW0603
    with _lock:
        if not _holds:
            _threshold, _was_enabled = gc.get_threshold()[0], gc.isenabled()
            gc.set_threshold(0)
        _holds += 1
    # A program that always has launches pending must still collect.
    if _threshold and gc.isenabled() and gc.get_count()[0] > 10 * _threshold:
        gc.collect(1)


def release() -> None:
    """The last thing that a launch's last task does."""
    global _holds  # noqa: PLW0603
    _lock.acquire()  # `with` would allocate on leaving, which could start a collection here
    _holds -= 1
    if not _holds and not gc.get_threshold()[0]:
        gc.set_threshold(_threshold)
    _lock.release()


def forget_holds() -> None:
    """In a forked child, where the pending launches will never end."""
    if _holds:
        gc.set_threshold(gc.get_threshold()[0] or _threshold)
        if _was_enabled:
            gc.enable()
