"""Stores of boxes, whose images give the points of one launch any boxes at all."""

import ctypes
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.runtime import access, pool, tasks
from distal_legate.runtime.stores import Store
from distal_legate.storage.boxes import Boxes


def bounds_of(boxes: Boxes) -> Store:
    """Legate keeps the image of a store until the store changes, so equal boxes share one."""
    inclusive = np.concatenate([boxes.lo, boxes.hi - 1], axis=1, dtype=np.int64)
    return _bounds(
        inclusive.tobytes(),
        len(boxes),
        boxes.lo.shape[1],
        (len(access.legate().get_machine()), pool.generation),
    )


def forget() -> None:
    """Drop the stores that are kept, each of which may split a gap in the pool."""
    _bounds.cache_clear()


@lru_cache(maxsize=4096)
def _bounds(rectangles: bytes, points: int, dimensions: int, machine_and_layout: object) -> Store:
    """Written one rectangle to a point.

    An automatic launch reuses the partition that a store was last written with, as long as the
    machine is the same. So a launch that reads this store has one point for each rectangle.
    """
    core, size = access.legate(), len(rectangles) // points
    store = pool.new_store((points,), core.types.rect_type(dimensions), len(rectangles))

    def write(context: Any) -> None:
        start = context.task_index[0] * size
        target = context.outputs[0].data().get_inline_allocation().ptr
        ctypes.memmove(target, rectangles[start : start + size], size)

    task = tasks.create((points,))
    task.add_output(store.tiling((1,), (points,)))
    tasks.Job(points, write).submit(task)
    return store
