"""The arrays of cuPyNumeric, which take room in the same pool as tensors.

Legate has no call that tells what its pool holds, so they are noted as they are made.
"""

import gc
import re
import sys
import weakref
from collections import Counter
from collections.abc import Iterable
from functools import cache, wraps
from typing import Any

from distal_legate.runtime import config

#: Smaller arrays are left to the pool's margin.
_NOTICEABLE = 1 << 16

#: What has been destroyed since the last fence, and so may still take room.
leaving: Counter[str] = Counter()
_sizes: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()
#: Those that a task has yet to give a size.
_unbound: "weakref.WeakSet[Any]" = weakref.WeakSet()


def all_arrays() -> list[Any]:
    """Found by a search of the whole heap, if cuPyNumeric has been imported."""
    module = sys.modules.get("cupynumeric._thunk.deferred")
    kind = getattr(module, "DeferredArray", None)
    return [one for one in gc.get_objects() if type(one) is kind] if kind else []


def upper_bounds() -> list[int]:
    """The bytes of each array, views included."""
    if module := sys.modules.get("cupynumeric._thunk.deferred"):
        _watch(module.DeferredArray)
    for array in [array for array in _unbound if not array.base.unbound]:
        _unbound.remove(array)
        _note(array)
    return list(_sizes.values())


def bytes_beside(counted: Iterable[Any]) -> int:
    """The bytes of the arrays, each storage once, without those of these stores."""
    counted, total = list(counted), 0
    for array, size in sorted(_sizes.items(), key=lambda one: (one[0].base.transformed, -one[1])):
        # One that is larger than the pool can only be attached, or untouched.
        if size <= config.hardware().memory and not any(map(array.base.overlaps, counted)):
            counted.append(array.base)
            total += size
    return total


def keep_while_alive(kept: object, array: Any) -> None:
    weakref.finalize(array._thunk, id, kept).atexit = False


@cache
def _watch(kind: Any) -> None:
    make = kind.__init__

    @wraps(make)
    def make_and_note(self: Any, *arguments: Any, **keywords: Any) -> None:
        make(self, *arguments, **keywords)
        _note(self)

    kind.__init__ = make_and_note
    for one in all_arrays():
        _note(one)


def _note(array: Any) -> None:
    store = array.base
    if store.unbound:
        _unbound.add(array)
        return
    size = store.volume * array.dtype.itemsize
    # A broadcast takes no room, and only its text tells that it is one.
    if size >= _NOTICEABLE and not re.search("Promote|Broadcast", repr(store)):
        _sizes[array] = size
        weakref.finalize(array, leaving.update, bytes=size, stores=1).atexit = False
