"""Realm takes SIGUSR1 and aborts on it, and UCX and MPI take SIGHUP and the signals of crashes.

Realm sends SIGUSR1 only to cancel a running task, which nothing in Legate does.
"""

import ctypes
import signal
from collections.abc import Iterator
from contextlib import contextmanager

#: Room for a `struct sigaction`, which begins with the handler.
_Action = ctypes.c_void_p * 32
_SENT_BY_USERS = {signal.SIGUSR1, signal.SIGHUP}


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Put back every handler, C's too. Meanwhile the two signals that users send are held back.

    Threads that start inside keep those blocked, so they reach the program's own threads.
    """
    sigaction = ctypes.CDLL(None).sigaction

    def action_of(number: int) -> ctypes.Array[ctypes.c_void_p]:
        sigaction(number, None, action := _Action())
        return action

    before = {number: action_of(number) for number in signal.valid_signals()}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SENT_BY_USERS)
    try:
        yield
    finally:
        for number, action in before.items():
            if action_of(number)[0] != action[0]:
                sigaction(number, action, None)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
