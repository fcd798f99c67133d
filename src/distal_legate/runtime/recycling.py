"""Memory on the host that serves again once it is dropped, since fresh pages are slow to touch."""

import math
import os
import threading
from collections import deque

import numpy as np

from distal_legate.leaves.dense.records import address
from distal_legate.leaves.llvm.processor import LINE
from distal_legate.notation.dtypes import Array, DType

#: What is kept is at most this much, and at most twice what has been alive at once.
_MOST_KEPT = 256 << 20
#: The system's allocator uses less than this again by itself.
_LEAST_RECYCLED = 1 << 15
#: Sizes are rounded up to this many leading bits, so that a block serves similar arrays.
_SIZE_BITS = 4

_Memory = tuple[Array, int]
_lock = threading.RLock()
#: `__del__` may run at any moment, even while the lock is held, so it only adds to this.
_dropped: deque[_Memory] = deque()
#: By size, from the least recently used size on.
_spare: dict[int, list[_Memory]] = {}
_alive = _most_alive = _kept = 0


def empty(shape: tuple[int, ...], dtype: DType) -> tuple[Array, int]:
    """An array in C order, and its address."""
    if (size := math.prod(shape) * dtype.itemsize) < _LEAST_RECYCLED:
        return (array := np.empty(shape, dtype)), address(array)
    block = _Block(shape, dtype, size)
    return np.asarray(block), block.address


class _Block:
    """Aligned memory for one array. `np.asarray(block)` is that array, and keeps the block."""

    __slots__ = ("_dtype", "_memory", "_shape", "address")

    def __init__(self, shape: tuple[int, ...], dtype: DType, size: int) -> None:
        self._memory = memory = _taken(size + -size % (1 << max(size.bit_length() - _SIZE_BITS, 6)))
        self._shape, self._dtype, self.address = shape, dtype, memory[1]

    @property
    def __array_interface__(self) -> dict[str, object]:
        data = (self.address, False)
        return {"data": data, "shape": self._shape, "typestr": self._dtype.str, "version": 3}

    def __del__(self, dropped: deque[_Memory] = _dropped) -> None:
        if hasattr(self, "address"):
            dropped.append(self._memory)


def _taken(size: int) -> _Memory:
    global _alive, _kept, _most_alive  # noqa: PLW0603
    size += LINE
    with _lock:
        while _dropped:
            length = len((memory := _dropped.pop())[0])
            _spare.setdefault(length, []).append(memory)
            _alive, _kept = _alive - length, _kept + length
        if found := _spare.pop(size, None):
            memory, _kept = found.pop(), _kept - size
            if found:
                _spare[size] = found
        else:
            raw = np.empty(size, np.uint8)
            memory = raw, address(raw) + -address(raw) % LINE
        _alive += size
        _most_alive = max(_most_alive, _alive)
        while _kept > min(_MOST_KEPT, 2 * _most_alive):
            oldest = next(iter(_spare))
            _kept -= oldest * len(_spare.pop(oldest))
    return memory


def _in_child() -> None:
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_in_child)
