"""Advice to the system about the pages of Legate's pool, which never returns one by itself."""

import ctypes
import mmap
from functools import cache
from pathlib import Path
from typing import Any

from distal_legate.leaves.llvm.workspace import HUGE_PAGE
from distal_legate.runtime import config


def make_huge(start: int, size: int) -> None:
    _advise(start, size, mmap.MADV_HUGEPAGE)


def give_back(start: int, size: int) -> None:
    """They read as zeros afterwards."""
    # A small pool is shared memory on several ranks, and only the first advice frees that.
    if size >= HUGE_PAGE and not _are_pinned() and not _advise(start, size, mmap.MADV_REMOVE):
        _advise(start, size, mmap.MADV_DONTNEED)


def _advise(start: int, size: int, what: int) -> bool:
    """On the whole huge pages among these bytes. False if it is not taken."""
    first = -(-start // HUGE_PAGE) * HUGE_PAGE
    length = max((start + size - first) // HUGE_PAGE * HUGE_PAGE, 0)
    return not _libc().madvise(ctypes.c_void_p(first), ctypes.c_size_t(length), what)


def _are_pinned() -> bool:
    """A network card that has the pool registered would go on using the old pages."""
    if config.rank_count() == 1:
        return False
    lines = map(str.split, Path("/proc/self/status").read_text().splitlines())
    return any(words[0] in ("VmPin:", "VmLck:") and int(words[1]) for words in lines)


@cache
def _libc() -> Any:
    return ctypes.CDLL(None)
