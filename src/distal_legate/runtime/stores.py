"""Legate stores, with an account of the memory that they take."""

import gc
import itertools
import math
from collections import deque
from typing import Any
from weakref import WeakValueDictionary

from distal_legate.notation.dtypes import DType
from distal_legate.runtime import access, config
from distal_legate.runtime.failures import Health

MAX_DIMENSIONS = 6
_MIB = 1 << 20

#: Destroying a store calls Legion, which only the main thread may do. They wait here until it does.
_dropped: deque[tuple[int, Any]] = deque()
_held = 0
_live: "WeakValueDictionary[int, Store]" = WeakValueDictionary()
_numbers = itertools.count()


class Store:
    """A buffer in Legate. Axes past the sixth are folded into it, so boxes span those whole."""

    def __init__(self, logical: Any, shape: tuple[int, ...], dtype: DType, held: int = 0) -> None:
        global _held  # noqa: PLW0603
        self.logical, self.shape, self.dtype = logical, shape, dtype
        self.health = Health()
        self._tilings: dict[object, Any] = {}
        self._held = held
        _held += held
        _live[next(_numbers)] = self

    @classmethod
    def create(cls, shape: tuple[int, ...], dtype: DType, held: int) -> "Store":
        """`held` is the most of it, in bytes, that one rank keeps."""
        core = access.legate()
        release_dropped()
        kind = getattr(core, "bool_" if dtype.kind == "b" else dtype.name)
        return cls(core.get_legate_runtime().create_store(kind, folded(shape)), shape, dtype, held)

    def tiling(self, tile: tuple[int, ...], colours: tuple[int, ...]) -> Any:
        if (tile, colours) not in self._tilings:
            self._tilings[tile, colours] = self.logical.partition_by_tiling(tile, colours)
        return self._tilings[tile, colours]

    def drop(self, dropped: deque[tuple[int, Any]] = _dropped) -> None:
        dropped.append((self._held, (self.logical, self._tilings)))
        self.logical, self._tilings, self._held = None, {}, 0

    __del__ = drop


def folded(shape: tuple[int, ...]) -> tuple[int, ...]:
    kept = MAX_DIMENSIONS - 1
    return shape if len(shape) <= MAX_DIMENSIONS else (*shape[:kept], math.prod(shape[kept:]))


def release_dropped() -> None:
    global _held  # noqa: PLW0603
    while _dropped:
        _held -= _dropped.popleft()[0]


def release_all() -> None:
    for store in list(_live.values()):
        store.drop()
    release_dropped()


def check_room(need: int, purpose: str) -> None:
    """Legate aborts the process when it runs out of memory, so that must be foreseen."""
    budget = config.memory_budget()
    usable = budget - min(budget // 16, 64 * _MIB)  # Legion keeps its own data in the same pool
    release_dropped()
    if _held + need > usable:
        gc.collect()
        release_dropped()
    if _held + need > usable:
        raise MemoryError(
            f"{purpose} needs {need / _MIB:,.0f} MiB on a rank, where tensors already take "
            f"{_held / _MIB:,.0f} MiB of the {budget / _MIB:,.0f} MiB that Legate has. "
            'Raise that with the flag --sysmem, as in LEGATE_CONFIG="--sysmem MIB".'
        )
