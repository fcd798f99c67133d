"""Writes the elements that arrays of positions, or masks, name."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distal_legate.arrays.creation import full
from distal_legate.arrays.keys import Key, check_mask, is_mask, parts_of
from distal_legate.arrays.operands import DeclinedError, along, plain
from distal_legate.arrays.positions import POSITION, positions
from distal_legate.arrays.selecting import Places, selected
from distal_legate.arrays.shapes import broadcast_to, moveaxis
from distal_legate.compiler.graph.recording import values_of
from distal_legate.leaves.elementwise.interpreted import quietly
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.dtypes import Array
from distal_legate.notation.machine import Machine
from distal_legate.planning.footprint import most_exchanged
from distal_legate.planning.launches import Mode
from distal_legate.runtime import config, threads
from distal_legate.runtime.contents import is_one_memory
from distal_legate.tensor.base import gathered, whole_of
from distal_legate.tensor.creation import zeros
from distal_legate.tensor.operators import OVERRIDES
from distal_legate.tensor.sparse import check_dense
from distal_legate.tensor.stored import is_all_here
from distal_legate.tensor.tensor import Tensor

#: Sending an element with its address takes about as long as a pass over this many.
_PASSES_PER_PAIR = 32
#: Slices of this many elements are much larger than their positions.
_LONG_SLICE = 8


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
    if not adds and _is_most_slices(x, key):
        _replace_slices(x, key, values)
        return
    check_dense(key.shape, x, values)
    places = Places(x, list(key.coordinates()), key.shape)
    for box, _ in places.rounds():
        whole.write_pairs(_own_run(places.within(box)), _own_run(spread[box]), adds)


def _own_run(x: Any) -> Array:
    """This rank's part of the elements in C order, wherever they lie. So a later one wins."""
    runs = zeros(x.size, x.dtype, distribution=Distribution("x->x", Machine(config.rank_count())))
    runs.reshape(x.shape)[...] = x
    values: Array = runs.local_pairs()[1]
    return values


def _is_most_slices(x: Any, key: Key) -> bool:
    """Whether the key is one vector of positions, and takes enough to be worth a pass over `x`."""
    if not x.signature.is_plain or len(key.arrays) != 1 or len(key.batch) != 1:
        return False
    size = math.prod(key.shape)
    return size >= _LONG_SLICE * key.batch[0] and size * _PASSES_PER_PAIR >= x.size


def _replace_slices(x: Any, key: Key, values: Any) -> None:
    """Each slice looks up the last value that names it, so that no element needs an address."""
    (at,), (count,) = key.arrays, key.batch
    values = moveaxis(values[(*[None] * (len(key.shape) - values.ndim), ...)], key.start, 0)
    slices = key.slices_of(x)
    chosen = full(len(slices), -1, POSITION)
    assign(chosen, key.parts[at], positions(count))
    is_named = chosen[(..., *[None] * (slices.ndim - 1))] >= 0
    if len(values) == 1:
        slices[...] = np.where(is_named, values, slices)
        return
    # What is looked up lies in another cut, so it is made and put back a part at a time.
    axis, sources = 1 + int(np.argmax(slices.shape[1:])), np.maximum(chosen, 0)
    values = broadcast_to(values, (count, *slices.shape[1:]))
    room = most_exchanged(x.nbytes, config.rank_count(), is_one_pass=True) * config.rank_count()
    width = max(slices.shape[axis] * room // (2 * slices.nbytes), 1)
    for start in range(0, slices.shape[axis], width):
        part = along(axis, slice(start, start + width))
        slices[part] = np.where(is_named, selected(values[part], sources), slices[part])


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
