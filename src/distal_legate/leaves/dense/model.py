"""The rates that the performance model assumes, in cycles of one core."""

from typing import Any

import numpy as np

from distal_legate.leaves.llvm.processor import LINE, Processor

#: Cycles for a byte that comes from memory, and from the last cache.
MEMORY_BYTE, CACHE_BYTE = 0.14, 0.04
#: And for one that is written past the caches.
STREAMED_BYTE = 0.08
#: A run of consecutive bytes costs this many more: its partial lines, and the jump to the next.
RUN_OVERHEAD = 2 * LINE
#: The part of the shorter of computing and waiting for memory that the longer does not hide.
EXPOSED = 0.3


def traffic_cycles(processor: Processor, size: Any, run: Any = np.inf) -> Any:
    """One pass over a tensor of `size` bytes, in runs of `run` bytes."""
    rate = np.where(size > processor.l3, MEMORY_BYTE, CACHE_BYTE * (size > processor.l2 // 4))
    return size * rate * (1 + RUN_OVERHEAD / run)


def overlapped(compute: Any, traffic: Any) -> Any:
    return np.maximum(compute, traffic) + EXPOSED * np.minimum(compute, traffic)


def copy_cycles(lanes: int, along_target: Any, along_source: Any, is_straight: bool) -> Any:
    """For each element of a copy within the cache, given the contiguous extent on each side."""
    vectors = np.ceil(along_target / lanes)
    if is_straight:
        return (4 + 1.2 * vectors) / along_target
    is_whole = (along_target % lanes == 0) & (along_source % lanes == 0)
    tiles = vectors * np.ceil(along_source / lanes)
    return np.minimum(tiles * lanes * np.where(is_whole, 3, 5) / (along_target * along_source), 2)
