"""Writes the elements that arrays of positions, or masks, name."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distal_legate.arrays.keys import Key, check_mask, is_mask, parts_of
from distal_legate.arrays.operands import DeclinedError, plain
from distal_legate.arrays.selecting import Places
from distal_legate.arrays.shapes import broadcast_to
from distal_legate.compiler.graph.recording import values_of
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.notation.dtypes import Array
from distal_legate.planning.launches import Mode
from distal_legate.runtime import threads
from distal_legate.runtime.contents import is_one_memory
from distal_legate.tensor.base import gathered, whole_of
from distal_legate.tensor.creation import zeros
from distal_legate.tensor.operators import OVERRIDES
from distal_legate.tensor.sparse import check_dense
from distal_legate.tensor.stored import is_all_here
from distal_legate.tensor.tensor import Tensor


def assign(x: Any, key: Any, value: Any, *, adds: bool = False) -> None:
    """`x[key] = value`, or `np.add.at`, for a key that holds arrays. All is checked first."""
    if not x.is_writable:
        x.write_through(lambda twin: assign(twin, key, value, adds=adds))
        return
    values = _apart_from(x, value)
    given = tuple(p.copy() if _may_follow(p, x) else p for p in parts_of(key))
    if len(given) == 1 and is_mask(mask := given[0]) and values.size == 1 and not adds:
        check_mask(mask, x.shape, 0)
        mask = plain(mask)[(..., *[None] * (x.ndim - mask.ndim))]
        x[...] = np.where(mask, values.reshape(()), x)
    elif x.symmetry or x.dtype != x.variable.signature.dtype:
        # Of a packed tensor, the assignment then checks that the symmetry still holds.
        assign(twin := plain(x).copy(), key, values, adds=adds)
        x[...] = twin
    else:
        try:
            _scatter(x, given, values, adds=adds)
        except DeclinedError:
            whole = gathered("Assigning by a mask", x)
            _write(whole, _on_host(given), values.numpy(), adds=adds)
            x[...] = whole


def _apart_from(x: Any, value: Any) -> Any:
    """As a dense tensor of the type of `x`, which writing to `x` does not change."""
    is_ready = isinstance(value, Tensor) and value.signature.is_plain and value.dtype == x.dtype
    if is_ready and not _may_follow(value, x):
        return value
    values = zeros(np.shape(value), x.dtype)
    values[...] = value
    return values


def _may_follow(part: Any, x: Any) -> bool:
    """Whether a write to `x` may change this value or part of a key."""
    return isinstance(part, Tensor) and (part.is_indirect or part.variable is x.variable)


def _scatter(x: Any, given: tuple[Any, ...], values: Any, *, adds: bool) -> None:
    key = Key(x.shape, given)
    values = values.squeeze(tuple(range(values.ndim - len(key.shape))))
    spread = broadcast_to(values, key.shape)
    if not math.prod(key.shape):
        return
    whole, view = whole_of(x), x.signature.view
    if x.signature.is_plain and is_all_here(whole.contents):
        parts, read = _on_host(given), _reader(values)
        with threads.lock:
            memory = whole.contents.array(Mode.UPDATE)
            _write(view.of(memory) if view else memory, parts, read(), adds=adds)
        return
    check_dense(key.shape, x, values)
    places = Places(x, list(key.coordinates()), key.shape)
    for box, _ in places.rounds():
        at, part = places.within(box), spread[box].copy()
        whole.write_pairs(at.local_pairs()[1], part.local_pairs()[1], adds)


def _reader(values: Any) -> Callable[[], Array]:
    """It gives the values without taking room in the pool, which could move other tensors."""
    contents, view = values_of(values.variable), values.signature.view
    if not is_one_memory() or contents.is_shared:
        copy = values.numpy()
        return lambda: copy

    def read() -> Array:
        memory: Array = contents.array(Mode.READ)
        return view.of(memory) if view else memory

    read()  # any room that they need is taken now
    return read


def _on_host(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(np.asarray(part) if isinstance(part, Tensor) else part for part in parts)


def _write(memory: Array, key: tuple[Any, ...], values: Array, *, adds: bool) -> None:
    quietly(np.add.at if adds else operator.setitem, memory, key, values)


OVERRIDES[operator.setitem] = assign
