"""Legate has no call that tells what its pool holds, and cuPyNumeric's arrays take room in it.

So their storages are noted as they are made, by watching the private class that has their stores.
"""

import gc
import itertools
import re
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from distal_legate.runtime import config

#: cuPyNumeric cuts no array into pieces that are smaller than this.
SMALLEST_PIECE = 1 << 14

#: The "bytes" and "pieces" of the storages that are alive, and of all that have been made.
alive: Counter[str] = Counter()
made: Counter[str] = Counter()
#: Those of everything that has been destroyed since the last fence, and so may still take room.
leaving: Counter[str] = Counter()
#: Each is called with the bytes of an array that cuPyNumeric has just made, and has yet to use.
on_new_array: list[Callable[[int], None]] = []

_numbers = itertools.count()
_storages: "weakref.WeakValueDictionary[int, Storage]" = weakref.WeakValueDictionary()
#: Arrays that a task has yet to give a size.
_unbound: "weakref.WeakSet[Any]" = weakref.WeakSet()


class Storage:
    """The store that an array was made with. It lives for as long as any view of it."""

    def __init__(self, store: Any, size: int) -> None:
        self.logical, self.size, self.number = store, size, next(_numbers)
        #: Where its instances were last seen.
        self.spans: list[tuple[int, int]] = []
        hardware = config.hardware()
        pieces = min(hardware.processors // hardware.ranks, -(-size // SMALLEST_PIECE))
        alive.update(bytes=size, pieces=pieces)
        made.update(bytes=size, pieces=pieces)
        _storages[self.number] = self
        weakref.finalize(self, _forget, size, pieces).atexit = False


def may_exist() -> bool:
    """Whether another library may have launched work."""
    return "cupynumeric" in sys.modules or "legate_sparse" in sys.modules


def all_arrays() -> list[Any]:
    """Found by a search of the whole heap, if cuPyNumeric has been imported."""
    kind = _array_class()
    return [one for one in gc.get_objects() if type(one) is kind] if kind else []


def update() -> None:
    """Bring the counts up to date."""
    if kind := _array_class():
        _watch(kind)
        _note_those_now_bound()


def storages_beside(counted: Iterable[Any]) -> list[Storage]:
    """The storages, oldest first, without those of these stores."""
    counted = list(counted)
    return [one for one in list(_storages.values()) if not any(map(one.logical.overlaps, counted))]


def keep_while_alive(kept: object, array: Any) -> None:
    weakref.finalize(array._thunk, id, kept).atexit = False


def _array_class() -> Any:
    return getattr(sys.modules.get("cupynumeric._thunk.deferred"), "DeferredArray", None)


class _Base:
    """Sees each store that an array is given. It has no `__get__`, so reading costs nothing."""

    def __set__(self, array: Any, store: Any) -> None:
        vars(array)["base"] = store
        # Views are compared with every storage. What cuPyNumeric makes afresh need not be.
        maker = getattr(sys._getframe(1).f_back, "f_code", None)
        _note(array, is_new=maker is not None and maker.co_name == "create_deferred_thunk")


@cache
def _watch(kind: Any) -> None:
    kind.base = _Base()
    # The largest come first, so that views find what they are views of.
    arrays = all_arrays()
    for one in sorted(arrays, key=lambda one: 0 if one.base.unbound else -one.base.volume):
        _note(one)


def _note_those_now_bound() -> None:
    bound = [array for array in _unbound if not array.base.unbound]
    _unbound.difference_update(bound)
    for array in bound:
        _note(array)


def _note(array: Any, *, is_new: bool = False) -> None:
    store = array.base
    if store.unbound:
        _unbound.add(array)
    else:
        array._distal_legate_storage = _storage_of(store, is_new=is_new)


def _storage_of(store: Any, *, is_new: bool) -> Storage | None:
    if store.has_scalar_storage:
        return None
    if not is_new:
        _note_those_now_bound()
        for storage in reversed(list(_storages.values())):
            if storage.logical.overlaps(store):
                return storage
        # A broadcast takes no room, and only its text tells that it is one.
        if store.transformed and re.search("Promote|Broadcast", repr(store)):
            return None
    size = store.volume * store.type.size
    for listener in on_new_array if is_new else ():
        listener(size)
    # One that is larger than the pool can only be attached, or untouched.
    return Storage(store, size) if 0 < size <= config.hardware().memory else None


def _forget(size: int, pieces: int) -> None:
    alive.update(bytes=-size, pieces=-pieces)
    leaving.update(bytes=size, pieces=pieces)
