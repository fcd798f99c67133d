"""legate-sparse's `csr_array`, through its stores.

`pos` has an inclusive range of positions for each row, `crd` is int64, and `vals` has the values.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.planning import placement
from distal_legate.planning.launches import Mode
from distal_legate.runtime import access, config, execution, interop, pool
from distal_legate.runtime.contents import Contents
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.runtime.sparse import Vector
from distal_legate.runtime.stores import Allocation, Store
from distal_legate.storage.boxes import Boxes, expand
from distal_legate.storage.homes import home_of, spread_layout

#: NumPy sees a tile of ranges as records with no fields, of which it copies nothing.
_RANGE = np.dtype("i8, i8")


def is_csr_array(value: object) -> bool:
    return all(interop.is_foreign(getattr(value, name, None)) for name in ("pos", "crd", "vals"))


def entries(array: Any) -> tuple[list[NDArray[Any]], NDArray[Any]]:
    crd, values = (_read(interop.Foreign(store)) for store in (array.crd, array.vals))
    ranges = np.zeros((array.shape[0], 2), np.int64)
    if tuple(array.pos.shape) != (len(ranges),):
        raise ValueError(f"pos has shape {tuple(array.pos.shape)}, not a range for each row.")
    if len(ranges):
        ranks = config.hardware().ranks

        def read(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
            ranges.view(_RANGE)[:, 0] = tile.view(_RANGE)

        store = Store(Allocation(array.pos, size=0), (len(ranges),))
        _visit(store, Boxes.whole((len(ranges),), ranks), Mode.READ, read)
    counts = (ranges[:, 1] + 1 - ranges[:, 0]).clip(min=0)
    used = ranges[counts > 0]
    if (used < 0).any() or (used >= min(len(crd), len(values))).any() or counts.sum() > len(crd):
        raise ValueError(f"pos has ranges that do not fit the {len(crd)} stored values.")
    row, nth = expand(counts)
    position = ranges[row, 0] + nth
    return [row, crd[position]], values[position]


def stores(pos: NDArray[Any], crd: NDArray[Any], values: NDArray[Any]) -> tuple[Any, Any, Any]:
    """`vals`, `crd` and `pos`, in the order that `csr_array` takes them."""
    core, rows = access.legate(), len(pos) - 1
    ranges = np.stack([pos[:-1], pos[1:] - 1], axis=1, dtype=np.int64)

    def write(tile: NDArray[Any], lo: tuple[int, ...]) -> None:
        tile.view(_RANGE)[...] = ranges[lo[0] : lo[0] + len(tile)].view(_RANGE).ravel()

    kind = core.types.rect_type(1)
    if rows:
        pool.check_room(ranges.nbytes, "The ranges of the rows")
        store = pool.new_store((rows,), kind, ranges.nbytes)
        store.allocation.is_shared = True
        home = home_of(spread_layout((rows,), config.hardware().ranks), (rows,))
        _visit(store, home.tiles, Mode.WRITE, write)
    logical = store.logical if rows else core.get_legate_runtime().create_store(kind, (0,))
    vals, columns = (
        interop.logical_store(Vector.of(array), is_kept=True)
        for array in (values, crd.astype(np.int64))
    )
    return vals, columns, logical


def _read(source: interop.Foreign) -> NDArray[Any]:
    contents = Contents(source.shape, source.dtype, None)
    source.copy_into(contents)
    return contents.download()


def _visit(store: Store, tiles: Boxes, mode: Mode, function: Any) -> None:
    launch, errors = placement.visit((len(tiles),), tiles, mode, function), HostBuffer(np.empty(1))
    launch.add(1, Boxes.whole((1,), len(tiles)), Mode.WRITE)
    execution.launch([launch], [store, errors])
    execution.raise_failure(errors.health.failure)
