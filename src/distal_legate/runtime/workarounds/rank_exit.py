"""Legate's shutdown waits for all ranks, so one that fails would wait for those that wait for it.

A rank that fails leaves at once instead, and the launcher then stops the others.
"""

import gc
import io
import os
import sys
from contextlib import suppress
from functools import cache
from types import TracebackType
from typing import NoReturn

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def abort(code: object) -> NoReturn:
    """Leave at once with a `SystemExit` code; the launcher then stops the other ranks.

    An orderly exit shuts Legate down, which waits for ranks that are waiting for this one.
    """
    if not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    # An orderly exit would have closed the files that the program left open.
    files = (one for one in gc.get_objects() if type(one) in _BUFFERED)
    for stream in (sys.stdout, sys.stderr, *files):
        with suppress(OSError, ValueError, RuntimeError):
            stream.flush()
    os._exit(code % 256 or 1)


class _RankExit(SystemExit):
    """Aborts the job if nothing catches it. Python has no hook that sees the exit status."""

    def __getattribute__(self, name: str) -> object:
        value = super().__getattribute__(name)
        # Only the exiting interpreter reads the code with no Python frame on the stack.
        if name == "code" and value not in (None, 0) and sys._getframe().f_back is None:
            abort(value)
        return value


@cache
def abort_on_failure() -> None:
    """From now on, an uncaught exception or a failing `sys.exit` ends the whole job."""
    report = sys.excepthook

    def report_and_abort(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        try:
            report(kind, error, traceback)
        finally:
            abort(1)

    def exit_rank(code: object = None, /) -> NoReturn:
        raise _RankExit(code)

    sys.excepthook = report_and_abort
    sys.exit = exit_rank
