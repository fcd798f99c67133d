"""Destroying a store in a task aborts the process, and Legate's guard against it is faulty.

It turns Python's garbage collector off in a task and on after it. So the first of two tasks to end
exposes the other, and the program's own `gc.disable()` is undone. Stores of other libraries, such
as cuPyNumeric's, do end up in cycles.

Here Legate leaves the collector alone. A collection in a task sets its garbage aside, and the main
thread frees it. None of the program's settings changes.
"""

import gc
import operator
import sys
import threading
from types import SimpleNamespace
from typing import Any

_set_aside: list[Any] = []
#: The program's debugging flags and the length of its `gc.garbage`, while a task collects.
_before = [0, 0]
_oldest = 0


class _Callback(threading.local):
    """Calls this thread's `handler`. Outside tasks no Python runs, which could swallow Ctrl-C."""

    handler: Any = slice  # it takes two arguments and does nothing
    __call__ = property(operator.attrgetter("handler"))


_callback = _Callback()


def install() -> None:
    """Before the first task. Legate asks `gc.isenabled()` as each begins, in the task's thread."""
    if _callback not in gc.callbacks:
        gc.callbacks.append(_callback)  # type: ignore[arg-type]
    tasks: Any = sys.modules["legate.core._ext.task.python_task"]
    tasks.gc = SimpleNamespace(isenabled=_enter_task)


def free_garbage() -> None:
    """On the main thread, collect what tasks have set aside."""
    global _oldest
    if _set_aside:
        _set_aside.clear()
        generation, _oldest = min(_oldest + 1, 2), 0  # it has survived a collection
        gc.collect(generation)


def _enter_task() -> bool:
    _callback.handler = _in_task
    return False


def _in_task(phase: str, details: dict[str, int]) -> None:
    global _oldest  # noqa: PLW0603
    if phase == "start":
        _before[:] = gc.get_debug(), len(gc.garbage)
        gc.set_debug(_before[0] | gc.DEBUG_SAVEALL)
        return
    flags, count = _before
    gc.set_debug(flags)
    if not flags & gc.DEBUG_SAVEALL and len(gc.garbage) > count:
        _oldest = max(_oldest, details["generation"])
        # One by one, so that this thread never has the last reference to any.
        while len(gc.garbage) > count:
            _set_aside.append(gc.garbage.pop())
