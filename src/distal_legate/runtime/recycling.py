"""Arrays whose memory serves again once they are dropped, since fresh pages are slow to touch.

They own their memory as any array does. What is kept is at most twice what has lately been alive
at once, and a quarter of the budget. All of it goes back when none has been asked for a while.
"""

import _thread
import math
import mmap
import os
import threading
import time
from contextlib import suppress

import numpy as np

from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.allocator import PLACES
from distal_legate.leaves.llvm.processor import LINE
from distal_legate.notation.dtypes import Array, DType
from distal_legate.runtime import config
from distal_legate.runtime.workarounds import allocator
from distal_legate.runtime.workarounds.allocator import c_function

#: The system's allocator uses less than this again by itself.
_LEAST_RECYCLED = 1 << 15
#: Sizes are rounded to this many leading bits, so that a block serves similar arrays.
_SIZE_BITS = 4
_MOST_SLACK = 1.5
#: From this size on, NumPy asks for huge pages too.
_HUGE = 4 << 20
#: A block that lies unused through a whole period goes back.
PERIOD_SECONDS = 2.0


def empty(
    shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...] | None = None
) -> tuple[Array, int]:
    """An array and its address. Its strides, by default those of C order, leave no gaps."""
    if (size := math.prod(shape) * dtype.itemsize) >= _LEAST_RECYCLED:
        shelf, context = allocator.installed()
        run = context.copy().run
        with _blocks.lock:
            shelf.offer = start = _blocks.take(size + -size % _grain(size))
            return run(np.ndarray, shape, dtype, None, 0, strides), start
    array: Array = np.ndarray(shape, dtype, None, 0, strides)
    return array, address(array)


def kept_bytes() -> int:
    return _blocks.kept_bytes() if _blocks.is_watched else 0


def keep_at_most(size: int) -> None:
    """Give back what is kept beyond this."""
    if kept_bytes() > max(size, 0):
        with _blocks.lock:
            _blocks.trim(size)


def give_back() -> None:
    """All that is kept, and the pages of whatever else has been freed inside the heap."""
    keep_at_most(0)
    c_function("malloc_trim", 1)(0)


def _grain(size: int) -> int:
    return 1 << max(size.bit_length() - _SIZE_BITS, 0)


class _Blocks:
    def __init__(self) -> None:
        self.lock, self.is_watched = threading.RLock(), False
        #: By size, from the least recently used size on: addresses, with their true sizes.
        self._spare: dict[int, list[tuple[int, int]]] = {}
        #: These only grow: the bytes that arrays were given, and that have left the shelf for good.
        self._given = self._unshelved = 0
        #: In this period and in the last: the sizes asked for, and the most that was alive.
        self._asked, self._asked_before = set[int](), set[int]()
        self._peak = self._peak_before = self._most_kept = 0

    def kept_bytes(self) -> int:
        return int(allocator.installed()[0].shelved_bytes - self._unshelved)

    def take(self, size: int) -> int:
        """An address, or 0 if the system has no room."""
        shelf = allocator.installed()[0]
        self._sort_shelf()
        if size not in self._spare:
            size = min((n for n in self._spare if size < n <= _MOST_SLACK * size), default=size)
        if found := self._spare.pop(size, None):
            start, length = found.pop()
            self._unshelved += length
            if found:
                self._spare[size] = found
        else:
            self._most_kept = config.memory_budget() // 4
            self.trim(self._allowance() - size)
            start, length = self._new(size)
        self._asked.add(size)
        self._given = max(self._given, shelf.dropped_bytes) + length  # an array may have grown
        self._peak = max(self._peak, self._given - shelf.dropped_bytes)
        if not self.is_watched:
            self._start_watching()
        shelf.limit = self._unshelved + self._allowance()
        return start

    def trim(self, size: int) -> None:
        self._sort_shelf()
        while self._spare and self.kept_bytes() > size:
            self._free(next(iter(self._spare)))

    def forget_watcher(self) -> None:
        """A forked child lacks the thread, and would have to copy the pages before it used them."""
        was_watched, self.lock, self.is_watched = self.is_watched, threading.RLock(), False
        if was_watched:
            self._free_all()

    def _allowance(self) -> int:
        return min(2 * max(self._peak, self._peak_before), self._most_kept) * self.is_watched

    def _new(self, size: int) -> tuple[int, int]:
        if not (start := c_function("aligned_alloc", 2)(LINE, size)) and self._spare:
            self.trim(0)
            return self._new(size)
        if start and size >= _HUGE:
            skipped = -start % mmap.PAGESIZE
            c_function("madvise", 3)(start + skipped, size - skipped, mmap.MADV_HUGEPAGE)
        return start, c_function("malloc_usable_size", 1)(start)

    def _sort_shelf(self) -> None:
        shelf = allocator.installed()[0]
        while (taken := shelf.taken) < shelf.shelved:
            start, shelf.taken = shelf.ring[taken % PLACES], taken + 1
            length = c_function("malloc_usable_size", 1)(start)
            size = 0 if start % LINE else length - length % _grain(length)  # `resize` may move it
            self._spare.setdefault(size, []).append((start, length))

    def _free(self, size: int) -> None:
        for start, length in self._spare.pop(size):
            self._unshelved += length
            c_function("free", 1)(start)

    def _free_all(self) -> None:
        allocator.installed()[0].limit = 0
        self.trim(0)

    def _start_watching(self) -> None:
        """The thread is none of the program's business, so `threading` is not told of it."""
        with suppress(RuntimeError):  # at exit no thread starts, and so nothing is kept
            _thread.start_new_thread(self._watch, ())
            self.is_watched = True

    def _watch(self) -> None:
        while True:
            time.sleep(PERIOD_SECONDS)
            with self.lock:
                self._sort_shelf()
                for size in self._spare.keys() - self._asked - self._asked_before:
                    self._free(size)
                if not (self._asked or self._asked_before):
                    self._free_all()
                    self.is_watched = False
                    return
                self._asked, self._asked_before = set(), self._asked
                self._peak, self._peak_before = 0, self._peak
                self.trim(max(self._allowance(), sum(self._asked_before)))


_blocks = _Blocks()
os.register_at_fork(after_in_child=_blocks.forget_watcher)
