"""Each thread's scratch memory for packed blocks, on huge pages where the system gives them."""

import threading

import numpy as np

from distal_legate.leaves.dense.records import address

HUGE_PAGE = 2 << 20
_local = threading.local()


def workspace(size: int, cleared: int) -> int:
    """The address of `size` bytes, the first `cleared` of them zero, until the next request."""
    if getattr(_local, "size", -1) < size:
        # NumPy asks for huge pages for allocations of 4 MiB and more.
        memory = np.empty(size + 2 * HUGE_PAGE, np.uint8)
        _local.memory, _local.size = memory[-address(memory) % HUGE_PAGE :], size + HUGE_PAGE
        _local.address = address(_local.memory)
    _local.memory[:cleared] = 0
    return int(_local.address)
