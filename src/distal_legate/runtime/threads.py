"""Has the main thread make other threads' calls of Legate, since Legion aborts on any other.

A real-time signal interrupts whatever the main thread waits for, and its handler makes the calls.
"""

import ctypes
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import cache, partial, wraps
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from distal_legate.leaves.forking import is_forking
from distal_legate.runtime import cluster

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

#: A call must not begin in the middle of one of these packages' own.
_NOT_REENTRANT = ("distal_legate", "legate", "cupynumeric")
_RETRY_SECONDS, _FIRST_ANSWER_SECONDS = 0.005, 10

#: Has `is_task` set in Legate's own threads.
local = threading.local()
_requests: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
_listening, _waking = threading.Event(), threading.Lock()


def is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def on_main_thread(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if not is_main():
            return _forward(partial(copy_context().run, function, *arguments, **keywords))
        if not _listening.is_set():
            _listen()
        if getattr(local, "is_inside", False):
            return function(*arguments, **keywords)
        _serve()  # a program that does nothing but such calls is never found outside one
        local.is_inside = True
        try:
            return function(*arguments, **keywords)
        finally:
            local.is_inside = False

    return call


def forget_requests() -> None:
    """In a forked child, which lacks the threads that made them."""
    _requests.clear()


def _forward(work: Callable[[], Result]) -> Result:
    if getattr(local, "is_task", False):
        raise RuntimeError("A function that runs in a task cannot use tensors. Give it arrays.")
    if cluster.job_size()[0] > 1:
        raise RuntimeError(
            "Every rank must make the same calls in the same order, so on several ranks tensors "
            f"can be used from the main thread alone, and not from {threading.current_thread()}."
        )
    if not _listening.is_set():
        _wake_main_thread()
    future: Future[Result] = Future()
    _requests.append((future, work))
    while not (future.running() or future.done()):
        _interrupt()
        wait([future], _RETRY_SECONDS)
    return future.result()


def _serve() -> None:
    for _ in range(len(_requests)):
        future, work = _requests.popleft()
        future.set_running_or_notify_cancel()
        local.is_inside = True
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
            if _is_for_the_main_thread_too(error):
                raise
        finally:
            local.is_inside = False


def _is_for_the_main_thread_too(error: BaseException) -> bool:
    """As Ctrl-C is, and whatever a signal's handler raises, such as a timeout."""
    handlers = {getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()}
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return not isinstance(error, Exception) or any(frame.f_code in handlers for frame in frames)


def _handle(number: int, frame: FrameType | None) -> None:
    if is_forking():  # a first call would wait for the fork, which may need a lock held here
        return
    modules = (one.f_globals.get("__name__", "") for one, _ in traceback.walk_stack(frame))
    if not any(str(name).partition(".")[0] in _NOT_REENTRANT for name in modules):
        _serve()


@cache
def _signal() -> int:
    numbers = range(signal.SIGRTMAX, signal.SIGRTMIN, -1)
    return next(number for number in numbers if signal.getsignal(number) is signal.SIG_DFL)


def _interrupt() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, _signal())


def _listen(_: object = None) -> int:
    signal.signal(_signal(), _handle)
    _listening.set()
    return 0


_listen_from_c = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_listen)


def _wake_main_thread() -> None:
    """Only it can install a handler. It runs pending calls when its wait for a lock is broken."""
    with _waking:
        if not _listening.is_set():
            harmless = ctypes.pythonapi.Py_IsInitialized
            ctypes.pythonapi.PyOS_setsig(_signal(), harmless)
            ctypes.pythonapi.Py_AddPendingCall(_listen_from_c, None)
        deadline = time.monotonic() + _FIRST_ANSWER_SECONDS
        while not _listening.wait(_RETRY_SECONDS):
            _interrupt()
            if time.monotonic() > deadline:
                raise RuntimeError(
                    "Legate takes work from the main thread, which does not answer. Call "
                    "distal_legate.start() there before other threads use tensors."
                )
