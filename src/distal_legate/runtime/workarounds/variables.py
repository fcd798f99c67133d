"""Legate, UCX and MPI set variables behind `os.environ` as they start, which children inherit."""

import ctypes
import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def set_meanwhile(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these inside the block. Afterwards they, and all that libraries set, are as before."""
    own, before = {name: os.environ.get(name) for name in variables}, _of_the_process()
    known_before = dict(os.environb)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in own.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        now = _of_the_process()
        for key in now.keys() | before.keys():
            # What was set through `os.environ` is the program's own.
            if now.get(key) != before.get(key) and os.environb.get(key) == known_before.get(key):
                if key in before:
                    os.putenv(key, before[key])
                else:
                    os.unsetenv(key)


def _of_the_process() -> dict[bytes, bytes]:
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    pairs = (entry.partition(b"=") for entry in itertools.takewhile(bool, entries))  # type: ignore
    return {name: value for name, _, value in pairs}
