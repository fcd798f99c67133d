"""Which thread may do what. Legion aborts on a call from any thread but the main one.

So in one process other threads compute by themselves, on the same memory, one at a time.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from distal_legate.runtime import cluster

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Local(threading.local):
    #: Whether this thread is running the work of a point.
    is_task = False


local = _Local()
#: Held by whoever records or runs work on tensors.
lock = threading.RLock()
#: Whether this process was forked while another thread held that.
was_interrupted = False


def is_main() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def check_may_use_tensors() -> None:
    if local.is_task:
        raise RuntimeError("A function that runs in a task cannot use tensors. Give it arrays.")
    if not is_main() and cluster.job_size()[0] > 1:
        raise RuntimeError(
            "Every rank must make the same calls in the same order, so on several ranks tensors "
            f"can be used from the main thread alone, and not from {threading.current_thread()}."
        )


def one_at_a_time(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        check_may_use_tensors()
        with lock:
            return function(*arguments, **keywords)

    return call


@contextmanager
def as_task() -> Iterator[None]:
    was_task, local.is_task = local.is_task, True
    try:
        yield
    finally:
        local.is_task = was_task


def _in_child() -> None:
    global lock, was_interrupted  # noqa: PLW0603
    if was_interrupted := not lock.acquire(blocking=False):
        lock = threading.RLock()
    else:
        lock.release()


os.register_at_fork(after_in_child=_in_child)
