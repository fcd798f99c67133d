"""Has a fork wait until other threads have left the sections that it would break."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_POLL_SECONDS = 0.001

# There is no lock for a child to inherit. Each side says that it is here, then looks for the other.
_inside: dict[object, int] = {}
_forking: set[int] = set()


@contextmanager
def no_forks() -> Iterator[None]:
    """Any number of threads can be inside. None enters afresh while another waits to fork.

    That fork may in turn wait for a lock of the main thread's, so keep this off a launch's path.
    """
    thread, section = threading.get_ident(), object()
    has_passed = thread in _forking or thread in [*_inside.values()]
    try:
        _inside[section] = thread
        while _forking and not has_passed:
            del _inside[section]
            time.sleep(_POLL_SECONDS)
            _inside[section] = thread
        yield
    finally:
        _inside.pop(section, None)


def _before() -> None:
    _forking.add(threading.get_ident())
    try:
        while not _forking.issuperset([*_inside.values()]):
            time.sleep(_POLL_SECONDS)
    except BaseException:  # such as Ctrl-C, after which Python forks all the same
        _before()
        raise


def _in_parent() -> None:
    _forking.discard(threading.get_ident())


def _in_child() -> None:
    _forking.clear()
    _inside.clear()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
