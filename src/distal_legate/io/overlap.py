"""Parses several blocks of a file at once, in threads: reading need not start Legate."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from distal_legate.runtime import config

Item = TypeVar("Item")
Result = TypeVar("Result")

#: One thread reads the file, and cannot keep more than these busy.
_MOST_THREADS = 8


def mapped(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on this rank's cores, for a function that mostly releases the GIL."""
    hardware, rest = config.hardware(), iter(items)
    threads = min(hardware.processors // hardware.ranks, _MOST_THREADS)
    is_exiting = not threading.main_thread().is_alive()
    first = list(islice(rest, 2)) if threads > 1 and not is_exiting else []
    if len(first) < 2:
        yield from map(function, chain(first, rest))
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        waiting = deque[Callable[[], Result]]()
        for item in chain(first, rest):
            try:
                waiting.append(pool.submit(function, item).result)
            except RuntimeError:  # no thread can start
                waiting.append(partial(function, item))
            if len(waiting) > threads:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()
