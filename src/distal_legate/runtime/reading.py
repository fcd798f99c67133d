"""Reads a small store on several ranks: each copies its own tiles, and a collective shares them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distal_legate.planning import placement
from distal_legate.planning.launches import Mode
from distal_legate.runtime import collectives, execution
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.runtime.stores import Store
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.homes import Home

#: Up to this many bytes, the extra copies on the host cost less than the launches that they save.
SMALL = 1 << 22


def read_everywhere(store: Store, home: Home, into: NDArray[Any]) -> None:
    """Fill `into` with the store's values on every rank, in one launch that moves nothing.

    It needs no room in the pool. If a task has spoiled the values, all ranks raise.
    """
    tiles: list[tuple[tuple[int, ...], NDArray[Any]]] = []
    errors = HostBuffer(np.empty(1))
    launch = placement.visit(
        home.layout.grid, home.originals, Mode.READ, lambda x, lo: tiles.append((lo, x.copy()))
    )
    launch.label = "a read of a tensor"
    launch.add(1, Boxes.whole((1,), home.points), Mode.WRITE)
    execution.launch([launch], [store, errors])
    execution.raise_failure(errors.health.failure)
    whole = into if into.ndim else into[None]
    for part in collectives.all_gather("reading a tensor", tiles):
        for lo, tile in part:
            whole[tuple(slice(at, at + n) for at, n in zip(lo, tile.shape, strict=True))] = tile
