"""Carries values straight between the caller's arrays and the GPUs.

Legion's way has two more copies on the host: in its system memory, and in its pinned buffer.
"""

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


def suits(array: Array) -> bool:
    """Whether each GPU can copy one run of the array's bytes."""
    hardware = config.hardware()
    if not (hardware.has_cupy and hardware.ranks == 1 and array.size and array.ndim):
        return False
    most = _slabs(array.shape, hardware.gpus).volumes.max() * array.itemsize
    fits = most <= hardware.framebuffer // _FRAMEBUFFER_PARTS
    return fits and array.flags.c_contiguous


def carry(store: Store, mode: Mode, array: Array) -> None:
    """Write the store from an array that `suits`, or read it into one. Blocks."""
    hardware, host = config.hardware(), HostBuffer(array)
    program = _program(array.shape, array.dtype, mode, hardware)
    assert program.demand is not None
    copies.claim(program.demand, [store], hardware.framebuffer)
    execution.launch(program.launches, [store, host])
    execution.raise_failure(host.health.failure or store.health.failure)


def _slabs(shape: tuple[int, ...], gpus: int) -> Boxes:
    height = -(-shape[0] // gpus)
    starts = np.arange(0, shape[0], height)
    slabs = Boxes.whole(shape, len(starts))
    lo, hi = slabs.lo.copy(), slabs.hi.copy()
    lo[:, 0], hi[:, 0] = starts, np.minimum(starts + height, shape[0])
    return Boxes(lo, hi)


@lru_cache(maxsize=256)
def _program(shape: tuple[int, ...], dtype: DType, mode: Mode, hardware: Hardware) -> Program:
    slabs, is_read = _slabs(shape, hardware.gpus), mode is Mode.READ
    launch = Launch((len(slabs),), on_gpus=True, label="copy")
    regions = launch.add(0, slabs, mode), launch.add(1, slabs, Mode.WRITE if is_read else Mode.READ)
    launch.work.append(Routine(regions, _to_host if is_read else _to_device))
    program = Program([Buffer(shape, dtype), Buffer(shape, dtype, is_on_host=True)], [], [launch])
    program.demand = Demand(True, claims_of(program, Device.gpus(hardware).memories, True), 0)
    return program


def _to_device(point: int, tile: Any, values: Array) -> None:
    tile.set(values)


def _to_host(point: int, tile: Any, values: Array) -> None:
    tile.get(out=values)
