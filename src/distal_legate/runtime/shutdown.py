"""The end of the process: finish the work, report what failed, and stop Legate and MPI.

This comes after all of the program's `atexit` handlers, whenever they were registered, so those can
use tensors.
"""

import atexit
import ctypes
import os
import sys
import time
import traceback
from collections.abc import Callable

from distal_legate.runtime import lockstep
from distal_legate.runtime.workarounds import exit_handler, rank_exit

#: How long a rank that exits too early leaves the others to show their tracebacks.
_GRACE_SECONDS = 1.0

_steps: list[Callable[[], object]] = []
_arranged_in = 0


class _AfterExitHandlers:
    """`atexit` lets go of its handlers' arguments once it has called the last handler."""

    def __init__(self) -> None:
        self._process = os.getpid()

    def __del__(self) -> None:
        if self._process == os.getpid():
            _shut_down()


def arrange() -> None:
    """Have this process shut down in order when it exits."""
    global _arranged_in  # noqa: PLW0603
    if _arranged_in != os.getpid():
        _arranged_in = os.getpid()
        atexit.register(id, _AfterExitHandlers())


def add_step(step: Callable[[], object]) -> None:
    """Call `step()` while the runtime is still there, and before the steps that were added earlier.

    If it raises, the exception is printed and the exit status is 1.
    """
    _steps.append(step)


def _shut_down() -> None:
    if lockstep.has_peers():
        _run(lambda: lockstep.meet("exiting"), grace=_GRACE_SECONDS)
    for step in reversed(_steps):
        _run(step)
    exit_handler.run()
    lockstep.leave()


def _run(step: Callable[[], object], grace: float = 0) -> None:
    try:
        step()
    except BaseException as error:
        traceback.print_exception(error.with_traceback(None))
        sys.stderr.flush()
        if lockstep.is_lost():  # Legate's shutdown would wait for ranks that are elsewhere
            time.sleep(grace)
            rank_exit.abort(1)
        _exit_with_failure()


def _exit_with_failure() -> None:
    """Python has chosen its status by now. C's `exit` changes it, after Python has closed files."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.exit, ctypes.c_void_p(1), None)
