"""Carries values straight between the caller's arrays and the GPUs.

Legion's way has two more copies on the host: in its system memory, and in its pinned buffer.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from distal_legate.notation.dtypes import Array, DType
from distal_legate.planning.claims import claims_of
from distal_legate.planning.devices import Device
from distal_legate.planning.launches import Buffer, Demand, Launch, Mode, Program, Routine
from distal_legate.runtime import config, copies, execution
from distal_legate.runtime.launcher import HostBuffer
from distal_legate.runtime.stores import Store
from distal_legate.storage.boxes import Boxes
from distal_legate.storage.hardware import Hardware

#: A larger part of a framebuffer would push out the other operands of the statement to come.
_FRAMEBUFFER_PARTS = 3


def fits(shape: tuple[int, ...], dtype: DType) -> bool:
    """Whether our tasks can give each GPU a slab of such a store."""
    hardware = config.hardware()
    if not (hardware.has_cupy and hardware.ranks == 1 and shape and all(shape)):
        return False
    most = _slabs(shape, hardware.gpus).volumes.max() * dtype.itemsize
    return most <= hardware.framebuffer // _FRAMEBUFFER_PARTS


def suits(array: Array) -> bool:
    """Whether each GPU can copy one run of the array's bytes."""
    return array.flags.c_contiguous and fits(array.shape, array.dtype)


def carry(store: Store, mode: Mode, array: Array) -> None:
    """Write the store from an array that `suits`, or read it into one. Blocks."""
    host = HostBuffer(array)
    _run(store, mode, _to_host if mode is Mode.READ else _to_device, host)
    execution.raise_failure(host.health.failure or store.health.failure)


def clear(store: Store) -> None:
    """Zero a store that `fits`."""
    _run(store, Mode.WRITE, _zeros)


def _run(store: Store, mode: Mode, function: Callable[..., None], *hosts: HostBuffer) -> None:
    hardware = config.hardware()
    launch, demand = _planned(store.shape, store.dtype, mode, function, len(hosts), hardware)
    copies.claim(demand, [store], hardware.framebuffer)
    execution.launch([launch], [store, *hosts])


def _slabs(shape: tuple[int, ...], gpus: int) -> Boxes:
    height = -(-shape[0] // gpus)
    return Boxes.slabs(shape, np.arange(0, shape[0], height), height)


@lru_cache(maxsize=256)
def _planned(
    shape: tuple[int, ...],
    dtype: DType,
    mode: Mode,
    function: Callable[..., None],
    hosts: int,
    hardware: Hardware,
) -> tuple[Launch, Demand]:
    slabs = _slabs(shape, hardware.gpus)
    launch = Launch((len(slabs),), on_gpus=True, label="copy" if hosts else "fill")
    regions = [launch.add(0, slabs, mode)]
    if hosts:
        regions.append(launch.add(1, slabs, Mode.WRITE if mode is Mode.READ else Mode.READ))
    launch.work.append(Routine(tuple(regions), function))
    program = Program([Buffer(shape, dtype), Buffer(shape, dtype, is_on_host=True)], [], [launch])
    return launch, Demand(True, claims_of(program, Device.gpus(hardware).memories, True), 0)


def _zeros(point: int, tile: Any) -> None:
    tile.fill(0)


def _to_device(point: int, tile: Any, values: Array) -> None:
    tile.set(values)


def _to_host(point: int, tile: Any, values: Array) -> None:
    tile.get(out=values)
